"""The simulated driver is as hostile as it claims."""

import ctypes

import numpy as np
import pytest
from support.common import run_script

import towpath as tp
from towpath.backends.contract import Copy
from towpath.backends.sim import SimulatedDriver


@pytest.fixture
def bare():
    """A driver of the test's own, with a context current."""
    driver = SimulatedDriver()
    driver.push_context(driver.retain(0))
    return driver


def download(driver, address, stream):
    values = np.zeros(1)
    driver.copy(Copy("download", values.ctypes.data, address, 8), stream)
    return values[0]


def test_new_memory_is_poisoned(bare):
    assert np.isnan(download(bare, bare.allocate(8), bare.create_stream()))


def test_the_host_cannot_read_device_memory(tmp_path):
    program = """
        import ctypes, resource, towpath as tp
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(tp.zeros(1, device="sim")._view.address, 8)
    """
    assert run_script(tmp_path, program).returncode < 0


def test_calls_need_the_right_context(bare):
    stream = bare.create_stream()
    bare.push_context(bare.retain(1))
    with pytest.raises(tp.DeviceError, match="another device's"):
        bare.wait_for_stream(stream)
    bare.release(1)
    with pytest.raises(tp.DeviceError, match="no live context"):
        bare.allocate(8)


def test_work_is_held_back_and_runs_in_a_seeded_order(monkeypatch):
    def finished_by_one_wait(seed):
        monkeypatch.setenv("TOWPATH_SIM_SEED", str(seed))
        driver = SimulatedDriver()
        driver.push_context(driver.retain(0))
        flags, streams = np.ones(8, np.uint64), [driver.create_stream() for _ in range(8)]
        mapped = driver.register(flags.ctypes.data, 64)
        for at, stream in enumerate(streams):
            driver.write_word(mapped + 8 * at, 0, stream)
        assert flags.all()
        driver.wait_for_stream(streams[0])
        return tuple(np.flatnonzero(flags == 0))

    outcomes = [finished_by_one_wait(seed) for seed in range(20)]
    assert outcomes == [finished_by_one_wait(seed) for seed in range(20)]
    assert all(0 in outcome for outcome in outcomes) and (0,) in outcomes and len(set(outcomes)) > 3


@pytest.mark.parametrize("ordered", [True, False])
def test_races_are_found_from_events_alone(bare, ordered):
    address, writer, reader, event = bare.allocate(8), bare.create_stream(), bare.create_stream(), bare.create_event()
    bare.write_word(address, 0, writer)
    if ordered:
        bare.record_event(event, writer)
        bare.order_after(reader, event)
        assert download(bare, address, reader) == 0
    else:
        with pytest.raises(tp.DeviceError, match="race"):
            download(bare, address, reader)
            bare.wait_for_stream(writer)


def test_using_freed_memory_is_a_sticky_error_that_says_so(bare):
    address, stream = bare.allocate(8), bare.create_stream()
    bare.write_word(address, 0, stream)
    bare.free(address)
    for call in (lambda: bare.wait_for_stream(stream), bare.create_stream):
        with pytest.raises(tp.DeviceError, match=r"(?s)illegal address.*fatal"):
            call()


def test_a_misreported_pointer_has_no_allocation(bare):
    host, address = ctypes.addressof(ctypes.c_double()), bare.allocate(64)
    assert (bare.describe_pointer(host).kind, bare.describe_pointer(address + 8).kind) == ("host", "device")
    bare.misreports = 1.0
    assert bare.describe_pointer(host).kind == "device"
    assert (bare.allocation_at(host), bare.allocation_at(address + 8)) == (None, (address, 64))


@pytest.mark.parametrize("call", ["retain", "create_stream", "allocate", "register", "load_module", "launch", "copy"])
def test_a_failed_call_is_a_clear_error_that_leaks_nothing(driver, call):
    def program():
        return tp.full(4, 2.0, device="sim").tolist()

    driver.fail(call)
    with pytest.raises(tp.DeviceError, match=f"failed in {call}"):
        program()
    assert program() == [2] * 4
    tp.finalize()
    assert driver.retains == driver.releases and driver.live_objects() == 0


def test_a_child_forked_during_a_call_collects_garbage_and_hears_ctrl_c(tmp_path):
    program = """
        import gc, os, signal, threading
        from towpath.backends.sim.undisturbed import undisturbed
        def fork():
            if not (child := os.fork()):
                print(gc.isenabled(), signal.getsignal(signal.SIGINT) is handler, flush=True)
                os._exit(0)
            os.waitpid(child, 0)
        signal.signal(signal.SIGINT, handler := lambda *_: None)
        thread = threading.Thread(target=fork)
        undisturbed(lambda: (thread.start(), thread.join()))
    """
    assert run_script(tmp_path, program).stdout == "True True\n"
