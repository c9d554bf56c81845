"""Keeps a device open from test to test, as a product's dozens of kernels are translated again after `finalize`."""

import pytest
from support.common import CUDA, OPENCL

import towpath as tp


def _as_default(name):
    try:
        tp.init(name)
    except tp.DeviceError:
        tp.finalize()
        tp.init(name)
    return tp.device()


@pytest.fixture(scope="module", autouse=True)
def _finalized_afterwards():
    yield
    tp.finalize()


@pytest.fixture(autouse=True)
def _faults_are_raised():
    yield
    tp.wait()


@pytest.fixture(scope="module", params=["cpu", "sim:0", CUDA, OPENCL])
def _device_name(request):
    """Its scope makes pytest run one device's tests together."""
    return request.param


@pytest.fixture
def device(_device_name):
    return _as_default(_device_name)


@pytest.fixture(params=["cpu", CUDA, OPENCL])
def fast_device(request):
    return _as_default(request.param)


@pytest.fixture
def cpu():
    return _as_default("cpu")


@pytest.fixture
def memory_limit(monkeypatch):
    """Starts a device afresh, with this limit."""

    def start(name, size):
        tp.finalize()
        monkeypatch.setenv("TOWPATH_MEMORY_LIMIT", str(size))
        tp.init(name)

    yield start
    tp.finalize()
