import contextlib
import os

import pytest
from support import libraries
from support.common import needs_gpu, slow_fill

import towpath as tp

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX would take most of the GPU


REAL = [pytest.param(name, marks=needs_gpu, id=f"{name}-cuda") for name in ("CuPy", "PyTorch")]


def _opened(name, *args):
    tp.init("sim:0" if "Mock" in name else "cuda:0")
    library = getattr(libraries, name)(*args)
    # Compiling would give slow work the time to finish.
    x = libraries.zeros()
    slow_fill(x, 0)
    for out in (x, libraries.zeros()):
        tp.parallel_for(libraries.SIZE, libraries.add, out, x, 0)
    tp.wait()
    yield library
    with contextlib.suppress(tp.DeviceError):  # the races that a twin left behind
        library.close()


@pytest.fixture(params=["Mock", *REAL])
def library(request):
    """Each other GPU library in turn, with its device as the default."""
    yield from _opened(request.param)


@pytest.fixture(params=["cupy", "torch", *REAL])
def neighbour(request, monkeypatch):
    """Each library whose current stream Towpath follows, as a mock and for real."""
    name = request.param
    yield from _opened("NamedMock", name, monkeypatch) if name.islower() else _opened(name)


@pytest.fixture
def mock():
    yield from _opened("Mock")
