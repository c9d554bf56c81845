"""A small program that touches every layer, step by step, and what must hold after any step is cut short."""

import contextlib
import gc

import numpy as np
from soak.operations import PRIME, SIZE, mix, term

import towpath as tp
from towpath import blas, blocks
from towpath.backends.contract import Copy
from towpath.backends.registry import driver_for
from towpath.runtime.core import state
from towpath.runtime.devices import lifecycle
from towpath.runtime.submission import queues

VALUES = np.arange(SIZE, dtype=float)
SQUARE = VALUES.reshape(8, 8)


def add(out, x):
    tp.parallel_for(SIZE, mix, out, x, 1, 0)


def recorded_add(arrays):
    """A recording looks through all that its function can reach, which from a method would be the whole simulator."""
    with tp.record() as recording:
        add(*arrays)
    return recording


class SmallProgram:
    """Each step checks its own result, and leaves `older` and `pinned` as they are."""

    STEPS = "kernels fused sum host recording foreign sharing blas tiled_blas memory queue blocks".split()

    def __init__(self, device="sim:0"):
        tp.init(device)
        self.driver, self.other = driver_for(tp.device().kind), tp.Queue()
        self.older, self.total, self.pinned = tp.asarray(VALUES), tp.asarray(0 * VALUES), tp.pinned(SIZE, float)
        self.pinned[...] = VALUES

    def kernels(self):
        """`total` stays a multiple of `older`, whichever of these happen."""
        add(self.total, self.older)
        with self.other:
            add(self.total, self.older)

    def fused(self):
        x = self.older.copy()
        with self.other:
            pending = x + self.older
        x[...] = self.older
        assert (tp.to_numpy(pending) == 2 * VALUES).all()

    def sum(self):
        assert float(tp.parallel_reduce(SIZE, term, self.older)) == VALUES.sum()

    def host(self):
        copy = tp.pinned(SIZE, float)
        copy[...] = self.older
        add(copy, self.pinned)
        with tp.host_view(copy) as lent:
            assert (lent == 2 * VALUES).all()

    def recording(self):
        x = self.older.copy()
        recorded_add([x, self.older]).replay(2)
        assert (tp.to_numpy(x) == 3 * VALUES).all()

    def foreign(self):
        for contract in ("stream", "unknown"):
            x = tp.empty(SIZE)
            with tp.foreign([self.older], [x], contract) as queue:
                self.driver.copy(Copy("device", x.data_ptr(), self.older.data_ptr(), x.nbytes), queue.handle)
            with self.other:
                assert (tp.to_numpy(x) == VALUES).all()

    def sharing(self):
        x = self.older.copy()
        add(
            tp.asarray(tp.to_pyopencl(x), copy=False) if x.device.kind == "opencl" else tp.from_dlpack(_Exporter(x)),
            self.older,
        )
        assert (tp.to_numpy(x) == 2 * VALUES).all()

    def blas(self, right=None):
        product = blas.gemm(self.older.reshape(8, 8), (self.older if right is None else right).reshape(8, 8))
        assert (tp.to_numpy(product) == SQUARE @ SQUARE).all()

    def tiled_blas(self):
        self.blas(self.pinned)

    def memory(self):
        x = tp.asarray(np.ones(1000))
        del x
        tp.trim()

    def queue(self):
        with tp.Queue() as queue:
            add(self.total, self.older)
        queue.done()
        queue.wait()

    def blocks(self):
        a = blocks.BlockMatrix.from_dense(self.older.reshape(8, 8), [4, 4])
        assert (tp.to_numpy((a @ a).to_dense()) == SQUARE @ SQUARE).all()

    @staticmethod
    def check_nothing_is_held(kind="sim"):
        """While the exception is still alive, as it is at a prompt."""
        engines = lifecycle.open_engines()
        locks = [state.lock, lifecycle._opening, *(engine.loading for engine in engines)]
        locks += [pool.lock for engine in engines for pool in engine.pools]
        assert not any(lock.held_here() for lock in locks), "a lock is held"
        assert not state.claims, "an array is claimed"
        assert queues.current_scope() is None, "a queue or a recording is still current"
        assert driver_for(kind).current_context() == 0, "a context is still current"

    def check_older_arrays(self):
        """The simulator also reports a race, if ordering has lost track of some work."""
        with self.other:
            add(self.total, self.older)
        older, pinned, total = map(tp.to_numpy, (self.older, self.pinned, self.total))
        assert (older == VALUES).all() and (pinned == VALUES).all()
        assert (total == total[1] * VALUES % PRIME).all()


class _Exporter:
    """Makes a Towpath array pass for another library's."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def bytes_in_use():
    tp.wait()
    gc.collect()
    return tp.counters().bytes_in_use


@contextlib.contextmanager
def noted(text):
    try:
        yield
    except BaseException as error:
        error.add_note(text)
        raise
