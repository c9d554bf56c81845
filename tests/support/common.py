"""What several test files share."""

import contextlib
import functools
import itertools
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import towpath as tp
from towpath.arrays.core.fusion import schedule
from towpath.runtime.core import deferred
from towpath.runtime.core.buffers import Allocator
from towpath.runtime.devices.lifecycle import engine_of
from towpath.runtime.interop.libraries import lacks_library

HAS_GPU = any(device.kind == "cuda" for device in tp.devices())
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="no GPU")
CUDA, OPENCL = pytest.param("cuda:0", marks=needs_gpu), "opencl:0"  # as parameters of tests
# For tests of what OpenCL lacks: addresses that other libraries can use, and graphs.
cuda_and_sim_only = pytest.mark.parametrize("gpu", ["sim:0", CUDA], indirect=True)

EXHAUSTIVE = bool(os.environ.get("TOWPATH_TEST_EXHAUSTIVE"))  # as in `make soak`
SLOW_ROUNDS = int(os.environ.get("TOWPATH_TEST_SLOW_ROUNDS", "3000000"))
DATA = Path(os.environ.get("TOWPATH_TEST_DATA", Path(__file__).parents[3] / "shared" / "data"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason=f"the public test matrices are not in {DATA}")
# A GPU that has no library runs such routines on the host, which test_without_libraries.py checks.
no_needless_fallback = pytest.mark.filterwarnings(
    "error::towpath.HostFallbackWarning", "ignore:.* has no library for it:towpath.HostFallbackWarning"
)


def has_library(device):
    return not lacks_library(engine_of(device))


def exported(x):
    """Hands the array to another library, in the way that its device allows."""
    return tp.to_pyopencl(x) if x.device.kind == "opencl" else x.__dlpack__()


@contextmanager
def counted():
    """After the block, holds how much each counter grew."""
    grown, before = SimpleNamespace(), vars(tp.counters())
    yield grown
    vars(grown).update({name: value - before[name] for name, value in vars(tp.counters()).items()})


def assert_as_in_python(function, count, *args):
    """The kernel leaves its arrays as a plain loop over the function leaves NumPy's."""
    expected = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]
    found = [tp.asarray(arg, copy=True) if isinstance(arg, np.ndarray) else arg for arg in args]
    with np.errstate(all="ignore"):
        for i in range(count):
            function(i, *expected)
    tp.parallel_for(count, function, *found)
    for one, other in zip(found, expected, strict=True):
        if isinstance(other, np.ndarray):
            np.testing.assert_array_equal(tp.to_numpy(one), other, strict=True)


def in_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def run_script(folder, text, **variables):
    """Runs a program in a fresh interpreter, with these environment variables added."""
    script = folder / "script.py"
    script.write_text(textwrap.dedent(text))
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    path = os.pathsep.join([str(Path(tp.__file__).parents[1]), str(Path(__file__).parents[1]), *inherited])
    environment = {**os.environ, "PYTHONPATH": path, **variables}
    return subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, timeout=120)


@tp.kernel
def _slow_fill(i, x, value, rounds):
    state = i
    for _ in range(rounds):
        state = state * 6364136223846793005 + 1442695040888963407 ^ (state >> 17)
    x[i] = value if state != 12345 else 0


def slow_fill(x, value):
    """Takes tens of milliseconds on a real GPU. The simulator holds work back by itself."""
    rounds = 1 if x.device.kind in ("cpu", "sim") else SLOW_ROUNDS
    if x.device.kind == "opencl" and is_opencl_on_cpu():  # which takes the elements one after another
        rounds = 16 * rounds // len(x)
    tp.parallel_for(len(x), _slow_fill, x, value, rounds)


@functools.cache
def _opencl_device():
    from towpath.backends.opencl import devices

    return devices.find()[0]


def is_opencl_on_cpu():
    import pyopencl

    return bool(_opencl_device().type & pyopencl.device_type.CPU)


def assert_still_busy(queue):
    """Bare PyOpenCL shows that NVIDIA's and Intel's events can also wait for other queues, which OpenCL allows."""
    if queue.done() and queue.device.kind == "opencl" and "PoCL" not in _opencl_device().platform.version:
        pytest.xfail("this OpenCL made one queue wait for another")
    assert not queue.done()


@contextlib.contextmanager
def writes_overtaking_expressions():
    """Takes a guard away: a write no longer submits the pending expressions that read its memory."""
    deferred.set_scheduler(lambda work, _: deferred.forget_pending(work.__contains__))
    try:
        yield
    finally:
        deferred.set_scheduler(schedule.evaluate_nodes)


class WatchedPool(Allocator):
    """Stands in for a pool, and calls a function before each allocation."""

    def __init__(self, pool, before_allocating):
        vars(self).update(pool=pool, before_allocating=before_allocating)

    def allocate(self, size, lane):
        self.before_allocating()
        return self.pool.allocate(size, lane)

    def __getattr__(self, name):
        return getattr(self.pool, name)

    def __setattr__(self, name, value):
        setattr(self.pool, name, value)


@contextmanager
def out_of_memory(module, name, here, after=0):
    """If `here`, one call of that function raises MemoryError."""
    calls, original = itertools.count(), getattr(module, name)

    def failing(*args):
        if here and next(calls) == after:
            raise MemoryError("none left")
        return original(*args)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, name, failing)
        yield


@contextmanager
def full_device(device, here):
    """If `here`, every allocation of the device's memory fails."""

    def fail():
        if here:
            raise MemoryError("none left")

    engine = engine_of(device)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "pools", [WatchedPool(engine.pools[0], fail), *engine.pools[1:]])
        yield
