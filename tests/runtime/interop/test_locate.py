"""G5: memory is never guessed at, and host traffic never starts CUDA."""

import numpy as np
import pytest
from support.common import in_new_thread, needs_gpu, run_script
from support.libraries import SIZE, add, with_interface

import towpath as tp
from towpath.backends.gpu import pointers


def place(target):
    found = tp.locate(target)
    return found.kind, str(found.device)


def test_our_own_memory_is_known_without_asking(driver):
    tp.init("sim:2")
    driver.misreports = 1.0
    arrays = {
        ("device", "sim:2"): tp.zeros(9),
        ("pinned", "cpu"): tp.pinned(9),
        ("host", "cpu"): tp.zeros(9, device="cpu"),
    }
    before = driver.calls["describe_pointer"]
    for expected, x in arrays.items():
        assert place(x) == place(x[3:].data_ptr()) == expected
    assert driver.calls["describe_pointer"] == before


def test_foreign_device_memory_from_a_thread_with_no_context(library):
    theirs, expected = library.full(0), ("device", str(tp.device()))
    for target in (theirs, library.address(theirs) + 24, tp.from_dlpack(theirs)):
        assert in_new_thread(lambda target=target: place(target)) == expected
    assert place(np.zeros(4)) == place(bytearray(4)) == place(0) == ("host", "cpu")


def test_an_address_that_was_freed_and_reused(mock):
    x = tp.zeros(1 << 20, np.uint8)
    address = x.data_ptr()
    del x
    tp.trim()
    assert place(address) == ("host", "cpu")
    theirs, host = mock.call("allocate", 64), np.zeros(4096, np.uint8)
    mock.call("register", host.ctypes.data, 4096)
    assert (place(theirs), place(host[9:])) == (("device", "sim:0"), ("pinned", "cpu"))
    mock.call("free", theirs)
    mock.call("unregister", host.ctypes.data)
    assert place(theirs) == place(host) == ("host", "cpu")


def host_memory_under_a_lying_driver(driver):
    tp.init("sim:1")
    driver.misreports = 0.5
    host = np.arange(SIZE)
    for _ in range(50):
        assert place(host) == place(host.ctypes.data) == ("host", "cpu")
        tp.parallel_for(SIZE, add, host, host, 1)
        with pytest.raises(tp.DeviceError, match="finds no GPU memory"):
            tp.asarray(with_interface(host.ctypes.data))
    assert tp.asarray(host).tolist() == [*range(50, 50 + SIZE)] and driver.devices_with_context() == [1]


def test_a_driver_that_calls_host_memory_device_memory_is_not_believed(driver):
    before = driver.retains.copy()
    host_memory_under_a_lying_driver(driver)
    assert set(driver.retains - before) == {1}


def test_twin_without_the_second_query_it_is(driver, monkeypatch):
    monkeypatch.setattr(pointers, "_is_allocated", lambda *args: True)
    with pytest.raises(AssertionError, match="device"):
        host_memory_under_a_lying_driver(driver)


@pytest.mark.parametrize("default", ["sim", ""])
def test_host_traffic_starts_no_cuda(tmp_path, default):
    program = """
        import numpy as np, towpath as tp
        from towpath.backends import sim
        host = np.ones(4)
        assert tp.locate(host).kind == tp.locate(host.ctypes.data).kind == "host"
        x = tp.from_dlpack(host)
        with tp.foreign(writes=[x]):
            np.from_dlpack(x)[:] = 2
        assert float(tp.parallel_reduce(4, lambda i, x: x[i], host)) == 8
        assert not sim.driver().calls and "libcuda" not in open("/proc/self/maps").read()
    """
    result = run_script(tmp_path, program, TOWPATH_DEVICE=default)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(("target", "error"), [(-1, ValueError), ("x", TypeError), (1.5, TypeError), (None, TypeError)])
def test_what_has_no_address_is_named(target, error):
    with pytest.raises(error, match="locate"):
        tp.locate(target)


@needs_gpu
def test_every_kind_of_real_memory(tmp_path):
    program = """
        import mmap, numpy as np, towpath as tp, cupy, cupyx, torch
        from concurrent.futures import ThreadPoolExecutor
        from cuda.bindings import driver
        def kind(target):
            return ThreadPoolExecutor(1).submit(lambda: tp.locate(target).kind).result()
        host = np.frombuffer(mmap.mmap(-1, 1 << 20), np.uint8)
        assert kind(host) == "host" and driver.cuDeviceGetCount()[0] != 0, "locate started the driver"
        driver.cuInit(0)
        assert kind(host) == "host" and not driver.cuDevicePrimaryCtxGetState(0)[2], "locate made a context"

        size = 50 << 20  # several of the expandable segment's chunks
        with cupy.cuda.using_allocator(cupy.cuda.malloc_async):
            pooled = cupy.zeros(size, np.uint8)
        with cupy.cuda.using_allocator(cupy.cuda.malloc_managed):
            managed = cupy.zeros(size, np.uint8)
        expandable = torch.zeros(size, dtype=torch.uint8, device="cuda")
        assert torch.cuda.memory_snapshot()[0]["is_expandable"]
        plain = cupy.zeros(size, np.uint8)
        for expected, array in [("device", plain), ("device", pooled), ("device", expandable), ("managed", managed)]:
            assert kind(array) == kind(array[size - 9 :]) == kind(tp.from_dlpack(array)) == expected
            tp.from_dlpack(array)[...] = 3
            assert int(array[-1]) == 3 and str(tp.locate(array).device) == "cuda:0"
        pinned = torch.zeros(9).pin_memory()
        assert kind(cupyx.zeros_pinned(9)) == kind(pinned[3:]) == kind(tp.from_dlpack(pinned)) == "pinned"
        assert kind(torch.zeros(9)) == "host" and kind(torch.zeros(9, dtype=torch.half, device="cuda")) == "device"

        cupy.cuda.runtime.hostRegister(host.ctypes.data, host.size, 0)
        assert kind(host[5000:]) == "pinned"
        cupy.cuda.runtime.hostUnregister(host.ctypes.data)
        assert kind(host[5000:]) == "host"

        x = tp.empty(size, np.uint8)
        address = x.data_ptr()
        del x
        tp.trim()
        assert kind(address) == "host"
        reused = [cupy.cuda.runtime.malloc(size) for _ in range(3)]
        assert [kind(each + 9) for each in reused] == ["device"] * 3
        cupy.cuda.runtime.free(reused[0])
        assert kind(reused[0] + 9) == "host"
    """
    result = run_script(tmp_path, program, PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True", TOWPATH_DEVICE="")
    assert result.returncode == 0, result.stderr
