"""How each library gets a program's function and arrays, and how to wait for it."""

import importlib

import numpy as np

import towpath as tp


class NumPy:
    name = "numpy"
    updates_arguments = True

    def versions(self, program):
        """Yields a note and a loader for each way to run the program. The first one that works is timed."""
        yield None, lambda: program.with_import_changed(self.name)

    def upload(self, array):
        return array

    def copy(self, array):
        return array.copy(order="K")

    def wait(self, returned):
        pass

    def download(self, value):
        return np.asarray(value)

    def counts(self):
        return {}

    def release_memory(self):
        pass


class Towpath(NumPy):
    name = "towpath"

    def upload(self, array):
        return tp.asarray(array)

    def wait(self, returned):
        tp.wait()

    def counts(self):
        counters = tp.counters()
        return {"launches": counters.launches, "waits": counters.host_waits, "compiles": counters.compiles}

    def release_memory(self):
        tp.trim()


class CuPy(NumPy):
    name = "cupy"

    def __init__(self):
        self._cupy = importlib.import_module("cupy")

    def versions(self, program):
        yield None, lambda: program.port(self.name)
        yield "ran the NumPy program with its import changed", lambda: program.with_import_changed(self.name)

    def upload(self, array):
        # `asarray` would first pin a copy on the host, which takes seconds at these sizes.
        uploaded = self._cupy.empty(array.shape, array.dtype, "F" if np.isfortran(array) else "C")
        uploaded.set(array)
        return uploaded

    def wait(self, returned):
        self._cupy.cuda.Device().synchronize()

    def download(self, value):
        return self._cupy.asnumpy(value)

    def release_memory(self):
        self._cupy.get_default_memory_pool().free_all_blocks()


class Jax(NumPy):
    name = "jax"
    updates_arguments = False  # Its ports return other values than the NumPy programs do, so they are only timed.

    def __init__(self):
        self._jax = importlib.import_module("jax")
        self._jax.config.update("jax_enable_x64", True)

    def versions(self, program):
        yield None, lambda: program.port(self.name)

    def upload(self, array):
        return self._jax.numpy.array(array)

    def copy(self, array):
        return self._jax.block_until_ready(array.copy())

    def wait(self, returned):
        self._jax.block_until_ready(returned)


PEERS = {library.name: library for library in (NumPy, CuPy, Jax)}
