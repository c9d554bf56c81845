import pytest
from support.common import CUDA, OPENCL

import towpath as tp


@pytest.fixture(params=["cpu", "cpu, compiled", "sim:0", CUDA, OPENCL])
def every_way(request, monkeypatch):
    """Each device in turn, and the CPU again without its shortcut through NumPy."""
    name, _, compiled = request.param.partition(",")
    if compiled:
        monkeypatch.setenv("TOWPATH_SMALL", "0")
    tp.init(name)
    return tp.device()
