"""What goes wrong on OpenCL gets an error that gives the cause, and the next call works."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest
from support.common import run_script

import towpath as tp
from towpath.backends import registry
from towpath.backends.gpu.device import Gpu
from towpath.backends.gpu.workspace import MAILBOX_BYTES, CopiedMailbox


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


class Changed(SimpleNamespace):
    """The `real` device, but for the properties given."""

    def __getattr__(self, name):
        return getattr(self.real, name)


@pytest.mark.parametrize(
    ("changes", "lacking"),
    [
        ({"extensions": ""}, "double precision"),
        ({"type": 2, "platform": SimpleNamespace(version="OpenCL 3.0 PoCL 3.1+debian  Linux")}, "sound barriers"),
        ({"type": 2, "platform": SimpleNamespace(version="OpenCL 2.0 pocl 1.8  Linux")}, "sound barriers"),
    ],
)
def test_an_opencl_device_that_lacks_a_feature(monkeypatch, changes, lacking):
    driver = registry.driver_for("opencl")
    with monkeypatch.context() as patch, pytest.raises(tp.DeviceError, match=f"lacks {lacking}"):
        patch.setattr(driver, "_devices", [Changed(real=driver._devices[0], **changes), *driver._devices[1:]])
        tp.empty(1, device="opencl:0")
    assert tp.asarray(np.ones(2), device="opencl:0").tolist() == [1, 1]


def test_an_array_larger_than_any_opencl_buffer_is_told_the_limit(monkeypatch):
    from towpath.backends.opencl import devices

    driver = registry.driver_for("opencl")
    real = driver._devices[0]
    limited = devices.info_of(Changed(real=real, max_mem_alloc_size=1 << 20, vendor_id=0))
    monkeypatch.setattr(driver, "_infos", [limited, *driver._infos[1:]])
    with pytest.raises(MemoryError, match="at most 1,048,576 in one array"):
        tp.empty(real.global_mem_size + 4096, np.uint8, device="opencl:0")


def test_a_copied_mailbox_knows_that_it_filled_after_its_last_refresh():
    def copy_now(copy):
        ctypes.memmove(copy.destination, copy.source, copy.size)

    original = np.zeros(MAILBOX_BYTES // 8, np.int64)
    mailbox = CopiedMailbox(original.ctypes.data, copy_now)
    for refreshed, written, threads in (2, 3, [0, 0]), (4, 2 + 32, [0, None]):
        original[0] = refreshed
        copy_now(mailbox.refresh)
        original[0] = written
        assert [fault.thread for fault in mailbox.take_faults()] == threads
        assert original[1] == refreshed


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
