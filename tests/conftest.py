"""Fixtures that run a test on every device that is present."""

import functools
import gc
import os
import shutil
import tempfile
import zlib

import pytest
from hypothesis import settings
from support.common import CUDA, HAS_GPU, OPENCL

import towpath as tp
from towpath.backends import registry, sim
from towpath.backends.cuda import libcuda
from towpath.compiler.codegen import sources

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

# OpenCL's compilers are slow, so one of this many of its tests runs, unless TOWPATH_TEST_OPENCL is "all".
OPENCL_SPREAD = 64


def pytest_configure(config):
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")  # or it compiles each kernel again at its launch
    # Workers inherit the variable, and so share one cache that starts empty.
    if "TOWPATH_CACHE" not in os.environ:
        folder = os.environ["TOWPATH_CACHE"] = tempfile.mkdtemp(prefix="towpath-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder))


def pytest_collection_modifyitems(config, items):
    if os.environ.get("TOWPATH_TEST_OPENCL") != "all":
        left_out = {item for item in items if is_outside_the_spread(item)}
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


def is_on_opencl(item):
    given = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return any(isinstance(value, str) and value == OPENCL for value in given)


def is_outside_the_spread(item):
    return (
        is_on_opencl(item)
        and not item.get_closest_marker("always_on_opencl")
        and zlib.crc32(item.nodeid.encode()) % OPENCL_SPREAD
    )


def pytest_collection_finish():
    # Many tests collect garbage, and each time would go through every module and every test.
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _cuda_code_is_compiled():
    """With a GPU, keeps its context between tests. Without one, NVRTC compiles every kernel that `sim` runs."""
    if HAS_GPU:
        libcuda.driver().retain(0)
        yield
        libcuda.driver().release(0)
        return
    from support import cuda_code

    load = sim.SimulatedDriver.load

    def load_and_compile(self, kernel, source, device):
        cuda_code.check(sources.gpu_source(kernel, device.target))
        return load(self, kernel, source, device)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sim.SimulatedDriver, "load", load_and_compile)
        yield


@functools.cache
def keep_opencl_context():
    """A driver may take a third of a second to make one."""
    registry.driver_for("opencl").retain(0)


def pytest_runtest_setup(item):
    if is_on_opencl(item):
        keep_opencl_context()


@pytest.fixture(autouse=True)
def _finalized_afterwards():
    """Also raises any fault or race that the test left behind."""
    yield
    tp.finalize()


@pytest.fixture(params=["cpu", "sim:0", CUDA, OPENCL])
def device(request):
    """Each kind of device in turn, as the default."""
    tp.init(request.param)
    return tp.device()


@pytest.fixture(params=["sim:0", CUDA, OPENCL])
def gpu(request):
    """Each asynchronous kind of device in turn, as the default."""
    tp.init(request.param)
    return tp.device()


@pytest.fixture
def driver():
    """The simulated driver, with whatever the test changed in it put back."""
    simulated = sim.driver()
    capacity = simulated.capacity
    yield simulated
    simulated.capacity, simulated.misreports = capacity, 0.0
