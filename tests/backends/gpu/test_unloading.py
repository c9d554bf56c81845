"""Loaded kernels are bounded in number, and none is unloaded while anything can still run it."""

import gc
from pathlib import Path

import pytest

import towpath as tp
from towpath.backends.gpu import device as cuda
from towpath.parallel import kernels
from towpath.runtime.devices import engines


@pytest.fixture(autouse=True)
def _few_are_kept(monkeypatch):
    monkeypatch.setattr(engines, "_MOST_KERNELS", 2)
    monkeypatch.setattr(cuda, "_UNLOADED_TOGETHER", 1)


def fresh_kernel(number):
    """Its code is unlike any other number's, and no table of launchers knows it."""
    layout = (0,) * number

    def add(i, x, layout=layout):
        x[i] += len(layout)

    kernels._launchers.cache_clear()
    made = tp.kernel(add)
    kernels._launchers.cache_clear()
    return made


def churn(numbers, x):
    for number in numbers:
        gc.collect()
        tp.parallel_for(1, fresh_kernel(number), x)


def loaded_count(device):
    if device.kind == "cuda":
        return len(tp.zeros(1)._view.engine.gpu._functions)
    lines = Path("/proc/self/maps").read_text().splitlines()
    return len({line.split()[5] for line in lines if len(Path(line.split()[-1]).name) == len(".so") + 40})


def test_old_kernels_are_unloaded_and_held_ones_keep_working(device):
    x, held = tp.zeros(1), fresh_kernel(1)
    tp.parallel_for(1, held, x)
    with tp.record() as step:
        tp.parallel_for(1, fresh_kernel(2), x)
    step.replay()
    churn(range(3, 7), x)
    before = loaded_count(device)
    churn([7, 8, 9, 3], x)
    assert loaded_count(device) <= before
    tp.parallel_for(1, held, x)
    step.replay(2)
    assert x.tolist() == [sum(range(1, 10)) + 3 + 1 + 2 * 2]


def test_the_most_recently_used_stay(driver):
    tp.init("sim")
    churn([3, 4], x := tp.zeros(1))
    before = driver.calls["load_module"]
    churn([3, 5, 3, 6, 3], x)
    assert driver.calls["load_module"] == before + 2


def test_twin_unloading_without_a_wait_takes_code_from_work_in_flight(monkeypatch):
    tp.init("sim")
    monkeypatch.setattr(cuda.Gpu, "wait", lambda gpu: None)
    with pytest.raises(tp.DeviceError, match="unloaded before it ran"):
        churn(range(3, 10), tp.zeros(1))
        tp.wait()
    with pytest.raises(tp.DeviceError, match="fatal"):
        tp.finalize()
