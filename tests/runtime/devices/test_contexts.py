"""G1: the device is chosen before any context exists. G2: any call works in any thread, under any context."""

import numpy as np
import pytest
import scipy.sparse
from support.common import in_new_thread, needs_gpu, run_script

import towpath as tp
from towpath import sparse
from towpath.backends import registry
from towpath.backends.gpu.device import Gpu
from towpath.runtime.devices import lifecycle


@tp.kernel
def double(i, x):
    x[i] *= 2
    return x[i]


def test_import_loads_no_extra_and_starts_no_driver(tmp_path):
    program = """
        import sys, towpath as tp
        from towpath import sparse
        assert "towpath.compiler.ir.nodes" not in sys.modules
        from towpath.backends.cuda import libcuda; from towpath.backends import sim
        assert not {"scipy", "cuda", "cupy", "matplotlib", "mpi4py", "typer"} & set(sys.modules)
        assert float(tp.ones(3, device="cpu")[0]) == 1 and tp.pinned(3).device == tp.device("cpu")
        assert libcuda.driver.cache_info().misses == 0 and "libcuda" not in open("/proc/self/maps").read()
        tp.devices(), tp.device(), tp.counters(), tp.wait()
        assert not sim.driver().retains
    """
    result = run_script(tmp_path, program, TOWPATH_DEVICE="sim")
    assert result.returncode == 0, result.stderr


@needs_gpu
def test_the_real_context_exists_only_from_first_use_to_finalize(tmp_path):
    program = """
        import towpath as tp
        from cuda.bindings import driver
        active = lambda: driver.cuDevicePrimaryCtxGetState(0)[2]
        assert str(tp.device()) == "cuda:0" and len(tp.devices()) > 1 and not active()
        for _ in range(2):
            assert float(tp.ones(3)[0]) == 1 and active() and not int(driver.cuCtxGetCurrent()[1])
            tp.finalize()
            assert not active()
    """
    result = run_script(tmp_path, program, TOWPATH_DEVICE="")
    assert result.returncode == 0, result.stderr


def use_everything():
    x, staged = tp.ones(8), tp.pinned(8)
    with tp.Queue(), tp.record() as step:
        tp.parallel_for(8, double, x)
        staged[...] = x
    step.replay(2)
    with tp.Queue():
        assert float(tp.parallel_reduce(8, double, x)) == 64 and float(staged[0]) == 4


def test_unused_devices_get_no_context(driver):
    tp.init("sim:2")
    use_everything()
    assert driver.devices_with_context() == [2]


def test_twin_a_default_that_ignores_the_choice_touches_device_0(driver, monkeypatch):
    tp.init("sim:2")
    monkeypatch.setattr(lifecycle, "_default", tp.device("sim:0"))
    use_everything()
    assert driver.devices_with_context() == [0, 2]


@pytest.mark.parametrize("variable", ["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"])
def test_the_local_rank_picks_the_device(driver, monkeypatch, variable):
    monkeypatch.setenv(variable, "7")
    monkeypatch.setenv("TOWPATH_DEVICE", "sim")
    use_everything()
    assert driver.devices_with_context() == [3]


def test_finalize_gives_back_all_that_was_taken(driver):
    for name in ("sim:1", "sim:3", "sim:1"):
        tp.init(name)
        use_everything()
        kept = tp.ones(8, device="sim:2").to_device(name)
        assert tp.counters().bytes_in_use >= kept.nbytes
        tp.finalize()
        assert driver.retains == driver.releases
        assert (driver.devices_with_context(), driver.live_objects(), tp.counters().bytes_in_use) == ([], 0, 0)


def test_twin_without_closing_the_context_stays(driver, monkeypatch):
    tp.init("sim:1")
    gpu = tp.zeros(1)._view.engine.gpu
    with monkeypatch.context() as patch:
        patch.setattr(Gpu, "close", lambda self: None)
        tp.finalize()
    assert driver.retains != driver.releases
    gpu.close()


def test_the_default_device_never_changes_under_running_code():
    tp.init("sim:1")
    tp.init("sim:1")
    tp.init()
    with pytest.raises(tp.DeviceError, match=r"already sim:1.*\n.*finalize"):
        tp.init("sim:2")
    tp.finalize()
    tp.init("sim:2")
    assert str(tp.zeros(1).device) == "sim:2"


def _operations():
    """Every public operation, as a function that checks its own result."""
    x, staged, queue = tp.ones(8), tp.pinned(8), tp.Queue()
    with tp.record() as recording:
        x[...] = 3.0
    matrix = sparse.csr(scipy.sparse.eye(8) * 2)

    def assign(value, where=...):
        x[where] = value
        return x.tolist()[0]

    def lend():
        staged[...] = tp.full(8, 4.0)
        with tp.host_view(staged) as lent:
            return lent[0]

    def record():
        with tp.record() as inner:
            tp.parallel_for(8, double, x)
        return assign(1.0), inner.replay(3), x[0].item()

    def on_new_queue():
        with tp.Queue():
            return assign(6.0)

    return {
        "init": lambda: tp.init() is None,
        "devices": lambda: tp.device() in tp.devices(),
        "empty": lambda: tp.empty(1 << 20).size == 1 << 20,
        "zeros": lambda: tp.zeros(3, np.int16).tolist() == [0, 0, 0],
        "asarray": lambda: tp.asarray(np.ones(1 << 18))[5].item() == 1,
        "fill": lambda: assign(2.0) == 2,
        "upload": lambda: assign(np.full(4, 5.0), slice(None, None, 2)) == 5,
        "copy": lambda: assign(2.0) == float(x.copy().astype(np.float32)[0]),
        "to_device": lambda: assign(2.0) == float(x.to_device("cpu").to_device("sim:3").to_device(x.device)[0]),
        "for": lambda: (assign(1.0), tp.parallel_for(8, double, x), float(x[0])) == (1, None, 2),
        "reduce": lambda: assign(1.0) * 16 == float(tp.parallel_reduce(8, double, x)),
        "pinned": lambda: tp.pinned(1 << 12).size == 1 << 12,
        "host_view": lambda: lend() == 4,
        "record": lambda: record() == (1, None, 8),
        "replay": lambda: recording.replay() is None and tp.to_numpy(x)[0] == 3,
        "Queue": lambda: on_new_queue() == 6,
        "Queue.wait": lambda: queue.wait() is None and queue.done(),
        "wait": lambda: tp.parallel_for(8, double, x) is None and tp.wait() is None,
        "counters": lambda: tp.counters().bytes_in_use > 0,
        "product": lambda: float((matrix @ np.ones(8))[0]) == 2,
        "cg": lambda: sparse.cg(matrix, np.ones(8))[1].converged,
        "finalize": lambda: tp.parallel_for(8, double, x) is None and tp.finalize() is None,
    }


def test_every_operation_works_as_a_new_threads_first_call(gpu):
    driver = registry.driver_for(gpu.kind)
    for name, operation in _operations().items():
        assert in_new_thread(lambda run=operation: (run(), driver.current_context())) == (True, 0), name


def test_every_operation_leaves_a_foreign_context_current(gpu):
    driver = registry.driver_for(gpu.kind)
    if gpu.kind == "sim":
        foreign, drop = driver.retain(2), lambda: driver.release(2)
    elif gpu.kind == "opencl":  # The driver only notes each thread's context, so any number stands for another.
        foreign, drop = 1 << 20, lambda: None
    else:
        from cuda.bindings import driver as cuda

        _, created = cuda.cuCtxCreate(None, 0, 0)
        driver.pop_context()
        foreign, drop = int(created), lambda: cuda.cuCtxDestroy(created)
    operations = _operations()
    driver.push_context(foreign)
    try:
        for name, operation in operations.items():
            assert (operation(), driver.current_context()) == (True, foreign), name
    finally:
        driver.pop_context()
        drop()


def test_twin_without_the_gate_a_new_thread_fails(gpu, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Gpu, "call", lambda self, function, *args: function(*args))
        with pytest.raises(tp.DeviceError, match=r"(?i)context"):
            in_new_thread(lambda: tp.empty(1 << 20))
