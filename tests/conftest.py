"""Fixtures that run a test on every device that is present."""

import gc
import os
import shutil
import tempfile

import pytest
from hypothesis import settings
from support.common import HAS_GPU, needs_gpu

import towpath as tp
from towpath.backends import sim
from towpath.backends.cuda import libcuda
from towpath.compiler.codegen import sources

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

CUDA = pytest.param("cuda:0", marks=needs_gpu)


def pytest_configure(config):
    # Workers inherit the variable, and so share one cache that starts empty.
    if "TOWPATH_CACHE" not in os.environ:
        folder = os.environ["TOWPATH_CACHE"] = tempfile.mkdtemp(prefix="towpath-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder))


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


@pytest.fixture(autouse=True)
def _finalized_afterwards():
    """Also raises any fault or race that the test left behind."""
    yield
    tp.finalize()


@pytest.fixture(params=["cpu", "sim:0", CUDA])
def device(request):
    """Each kind of device in turn, as the default."""
    tp.init(request.param)
    return tp.device()


@pytest.fixture(params=["sim:0", CUDA])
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
