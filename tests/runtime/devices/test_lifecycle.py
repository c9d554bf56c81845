"""Finalize, fork, exit, debugging output and devices that are missing."""

import weakref

import pytest
from support.common import HAS_GPU, run_script

import towpath as tp


@tp.kernel
def bump(i, x):
    x[i] += 1


def test_older_objects_raise_after_finalize(device):
    x, queue = tp.zeros(4), tp.Queue()
    tp.parallel_for(4, bump, x)
    with tp.record() as recording:
        tp.parallel_for(4, bump, x)
    tp.finalize()
    tp.init(device)
    fresh = tp.zeros(4)
    uses = [
        lambda: tp.parallel_for(4, bump, x),
        lambda: tp.parallel_for(0, bump, x),
        lambda: tp.to_numpy(x),
        lambda: x[1:],
        lambda: x.__setitem__(0, 1),
        lambda: fresh.__setitem__(..., x),
        lambda: tp.zeros_like(x),
        x.copy,
        recording.replay,
        queue.wait,
        queue.__enter__,
    ]
    for use in uses:
        with pytest.raises(tp.DeviceError, match="finalize"):
            use()
    tp.parallel_for(4, bump, fresh)
    assert fresh.tolist() == [1] * 4 and "shape=(4,)" in repr(x)


@pytest.mark.parametrize(
    ("name", "message"),
    [("gpu", "not a device"), ("sim:4", "sim:3"), (3, "not a device"), (tp.Device("sim", 9), "no sim:9")],
)
def test_an_unknown_device_is_named(name, message):
    with pytest.raises(tp.DeviceError, match=message):
        tp.init(name)


@pytest.mark.skipif(HAS_GPU, reason="needs a machine without a GPU")
def test_no_driver_is_a_clear_error_and_the_next_call_works(monkeypatch, recwarn):
    monkeypatch.delenv("TOWPATH_DEVICE", raising=False)
    with pytest.raises(tp.DeviceError, match=r"CUDA is not available: .*driver"):
        tp.zeros(3, device="cuda")
    assert str(tp.zeros(3).device) == "cpu" and not recwarn


def test_a_forked_child_has_the_cpu_but_not_the_parents_gpu(gpu, tmp_path):
    program = """
        import os, sys, towpath as tp
        def bump(i, x):
            x[i] += 1
        on_gpu, on_cpu = tp.zeros(4), tp.zeros(1 << 20, device="cpu")
        tp.parallel_for(1 << 20, bump, on_cpu)
        if os.fork() == 0:
            tp.parallel_for(1 << 20, bump, on_cpu)
            print(float(on_cpu[-1]))
            for use in (lambda: tp.parallel_for(4, bump, on_gpu), lambda: tp.zeros(4)):
                try:
                    use()
                except tp.DeviceError as error:
                    print("spawn" in str(error))
            sys.exit()
        print(os.wait()[1], float(on_gpu[0]))
    """
    result = run_script(tmp_path, program, TOWPATH_DEVICE=str(gpu), TOWPATH_THREADS="3")
    assert result.stdout.split() == ["2.0", "True", "True", "0", "0.0"], result.stderr


def test_a_fault_that_nobody_waits_for_is_printed_at_exit(gpu, tmp_path):
    program = """
        import towpath as tp
        def beyond(i, x):
            x[i + 1] = 1
        tp.parallel_for(4, beyond, tp.zeros(4))
    """
    result = run_script(tmp_path, program, TOWPATH_DEVICE=str(gpu))
    assert "IndexError: index 4 is out of bounds" in result.stderr and "line 4, in beyond" in result.stderr


@pytest.mark.parametrize("level", range(5))
def test_each_debug_level_adds_to_the_last(level, monkeypatch, capsys):
    monkeypatch.setenv("TOWPATH_DEBUG", str(level))
    tp.init("sim:0")
    x = tp.zeros(4)
    with tp.Queue():
        tp.parallel_for(4, bump, x)
    printed = capsys.readouterr().err
    signs = ["opened sim:0", "submit: kernel bump on sim:0 queue 1", "because of buffer", "tp_main"]
    assert [sign in printed for sign in signs] == [at < level for at in range(4)]


@pytest.mark.parametrize("variable", ["TOWPATH_DEBUG", "TOWPATH_THREADS"])
def test_a_bad_setting_is_named(variable, monkeypatch):
    monkeypatch.setenv(variable, "many")
    with pytest.raises(tp.DeviceError, match=f"{variable} is 'many'"):
        tp.init("cpu")


def test_finalize_frees_host_memory_that_launchers_and_old_arrays_can_reach():
    tp.init("cpu")
    kept, dropped = tp.zeros(1000), tp.zeros(1000)
    tp.parallel_for(4, bump, dropped)
    memories = [weakref.ref(array._view.block.memory) for array in (kept, dropped)]
    del dropped
    tp.finalize()
    assert [memory() for memory in memories] == [None, None]


def test_interrupts_and_handlers_never_leave_an_array_stuck(tmp_path):
    program = """
        import signal, towpath as tp
        def bump(i, x):
            x[i] += 1
        def handle(*_):
            try:
                tp.to_numpy(x)
            except RuntimeError as error:
                assert "signal handler" in str(error)
            raise KeyboardInterrupt
        x, kernel = tp.zeros(100), tp.kernel(bump)
        tp.parallel_for(100, kernel, x)
        signal.signal(signal.SIGALRM, handle)
        for turn in range(500):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-4 + turn * 1e-7)
                while True:
                    tp.parallel_for(100, kernel, x)
            except KeyboardInterrupt:
                assert len(set(x.tolist())) == 1
        tp.finalize()
    """
    result = run_script(tmp_path, program, TOWPATH_DEVICE="cpu")
    assert result.returncode == 0, result.stderr
