"""What goes wrong on OpenCL gets an error that gives the cause, and the next call works."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.common import run_script

import towpath as tp
from towpath.backends import registry
from towpath.backends.gpu.device import Gpu


@tp.kernel
def fill(i, x):
    x[i] = 2


def test_opencl_without_pyopencl_or_a_driver_and_then_with_both(tmp_path):
    """`towpath info` creates no context either."""
    program = """
        import sys
        import towpath as tp
        from towpath.backends import registry
        from towpath.cli import info

        def attempt():
            try:
                print("found", tp.device("opencl"))
            except tp.DeviceError as error:
                print(error)

        assert "pyopencl" not in sys.modules
        sys.modules["pyopencl"] = None
        attempt()
        del sys.modules["pyopencl"]

        import pyopencl
        platforms, pyopencl.get_platforms = pyopencl.get_platforms, list
        attempt()
        pyopencl.get_platforms, pyopencl.Context = platforms, None
        attempt()
        print(*info._gpus("opencl"))
        assert not registry.driver_for("opencl").has_context(0)
    """
    result = run_script(tmp_path, program)
    assert result.returncode == 0, result.stderr
    assert all(text in result.stdout for text in ('".[opencl]"', "OCL_ICD_VENDORS", "found opencl:0", "asked for"))


def test_an_opencl_device_that_lacks_a_feature(monkeypatch):
    driver = registry.driver_for("opencl")
    real = driver._devices[0]
    names = "version", "compiler_available", "address_bits", "endian_little", "single_fp_config", "type", "platform"
    lesser = SimpleNamespace(
        extensions=real.extensions.replace("cl_khr_fp64", ""), **{n: getattr(real, n) for n in names}
    )
    with monkeypatch.context() as patch, pytest.raises(tp.DeviceError, match="lacks double precision"):
        patch.setattr(driver, "_devices", [lesser, *driver._devices[1:]])
        tp.empty(1, device="opencl:0")
    assert tp.asarray(np.ones(2), device="opencl:0").tolist() == [1, 1]


def test_a_failed_opencl_build_and_too_little_memory(monkeypatch):
    tp.init("opencl:0")
    x = tp.empty(2)
    with (
        monkeypatch.context() as patch,
        pytest.raises(tp.CompileError, match=r"(?s)compiler for .* failed.*no_such_type"),
    ):
        patch.setattr(Gpu, "source", lambda self, kernel: "no_such_type x;")
        tp.parallel_for(2, fill, x)
    device = tp.to_pyopencl(tp.Queue()).device
    for size in (device.max_mem_alloc_size + 4096, device.global_mem_size + 4096):
        if size > device.global_mem_size or device.vendor_id != 0x10DE:  # NVIDIA's driver allows larger buffers.
            with pytest.raises(MemoryError, match="opencl:0"):
                tp.empty(size, np.uint8)
    tp.parallel_for(2, fill, x)
    assert x.tolist() == [2, 2]
