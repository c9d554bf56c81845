"""What OpenCL's kernels do otherwise than CUDA's, each beside NumPy or SciPy."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.special
from support.common import counted

import towpath as tp
from towpath.backends import registry
from towpath.backends.gpu.device import GpuKernel
from towpath.runtime.devices.lifecycle import engine_of


@pytest.fixture
def limits(monkeypatch):
    """Opens the device as one with smaller limits, such as AMD's GPUs have."""

    def open_with(**changes):
        infos = registry.driver_for("opencl").devices()
        changed = infos[0]._replace(target=dataclasses.replace(infos[0].target, **changes))
        monkeypatch.setattr(registry.driver_for("opencl"), "_infos", [changed, *infos[1:]])
        tp.init("opencl:0")

    return open_with


def test_a_scan_of_many_blocks_keeps_its_terms_in_order(limits):
    limits()
    values = np.random.default_rng(0).integers(0, 9, 300_001) * (np.arange(300_001) % 7919 == 5)
    latest = tp.Reducer(lambda earlier, later: later or earlier, 0)
    expected = values[np.maximum.accumulate(np.where(values, np.arange(len(values)), 0))]
    x = tp.asarray(values)
    tp.parallel_scan(len(x), lambda i, x: x[i], x, op=latest, exclusive=True, out=x)
    np.testing.assert_array_equal(x, [0, *expected[:-1]])


def by_members(team, sums, totals, x):
    own = team.private(1, np.int64)
    for k in team.range(x.shape[1]):
        own[0] += x[team.index, k]
    for member in team.range(team.size):
        sums[team.index, member] = own[0]
    totals[team.index] = team.sum(x[team.index, k] for k in team.range(x.shape[1]))


def test_a_team_may_be_larger_than_a_block(limits):
    limits(most_threads=64)
    x = np.random.default_rng(0).integers(0, 99, (3, 5 * 150))
    sums, totals = tp.zeros((3, 150), np.int64), tp.zeros(3, np.int64)
    tp.parallel_for(tp.Teams(3, 150), by_members, sums, totals, tp.asarray(x))
    np.testing.assert_array_equal(sums, x.reshape(3, 5, 150).sum(1))
    np.testing.assert_array_equal(totals, x.sum(1))


def test_arguments_that_a_launch_cannot_carry_go_in_a_buffer(limits):
    limits(argument_bytes=32)
    x = tp.asarray(np.arange(9.0))
    for step in range(20):
        tp.parallel_for(9, shift, x, step)
    np.testing.assert_array_equal(x, np.arange(9.0) + sum(range(20)))


def shift(i, x, step):
    x[i] += step


def test_faults_keep_arriving_after_the_mailbox_has_gone_round(limits):
    limits()
    x = tp.zeros(3)
    for _ in range(70):
        with pytest.raises(IndexError, match="index 3"):
            tp.parallel_for(4, shift, x, 1)
            tp.wait()


def test_a_poll_between_a_scans_launches_does_not_hide_the_seconds_fault(limits, monkeypatch):
    limits()
    x, passes = tp.asarray(np.ones(3)), GpuKernel._passes

    def polling(kernel, payload):
        for one in passes(kernel, payload):
            engine_of(x.device).default_lane.stream.done()  # as another thread's wait may
            yield one

    monkeypatch.setattr(GpuKernel, "_passes", polling)
    with pytest.raises(IndexError):
        tp.parallel_scan(4, lambda i, x: x[i], x)
        tp.wait()


def test_a_kernel_comes_back_from_the_disk_cache(limits, cache):
    for compiles in 1, 0:
        limits()
        x = tp.asarray(np.arange(3.0))
        with counted() as grown:
            tp.parallel_for(3, shift, x, 2)
        assert (grown.compiles, x.tolist()) == (compiles, [2, 3, 4])
        tp.finalize()


def bessel(i, first, second, n, x):
    first[i], second[i] = scipy.special.jv(n[i], x[i]), scipy.special.yn(n[i], x[i])


def test_bessel_functions_are_scipys(limits):
    limits()
    n, x = (axis.ravel() for axis in np.meshgrid([0, 1, 2, 7, 30, 200], [*np.geomspace(1e-12, 1e5, 400), 24.99, 25]))
    first, second = tp.empty(len(x)), tp.empty(len(x))
    tp.parallel_for(len(x), bessel, first, second, tp.asarray(n), tp.asarray(x))
    for found, expected in (first, scipy.special.jv(n, x)), (second, scipy.special.yv(n, x)):
        oscillates, is_normal = x > n, (abs(expected) > 1e-290) & (abs(expected) < 1e290)
        error = abs(tp.to_numpy(found)[is_normal] - expected[is_normal])
        assert (error <= 1e-12 * np.where(oscillates, np.maximum(abs(expected), 0.1), abs(expected))[is_normal]).all()


def test_a_block_may_be_narrower_than_a_tile(limits):
    limits(most_threads=32)
    x = np.arange(600.0).reshape(3, 200)
    np.testing.assert_array_equal(tp.asarray(x)[:, 1:] + 1, x[:, 1:] + 1)


def test_heavy_work_covers_its_range_in_small_blocks(limits):
    limits(most_threads=32)
    x = np.linspace(1, 2, 100, dtype=np.float32)
    found, expected = (xp.exp(xp.sin(xp.log(xp.cosh(xp.tanh(xp.asarray(x)))))) for xp in (tp, np))
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def count_in_own_arrays(i, x, steps):
    first, second = np.zeros(1024, complex), np.zeros(1024, complex)
    for k in range(1024):
        first[k * steps[i] % 1024] += k
        second[k * steps[i] % 1023] += k
    x[i] = first[steps[i]] + second[steps[i]]


def test_the_largest_local_arrays_fit_a_cpus_stack(limits):
    limits()
    x = tp.zeros(300, complex)
    tp.parallel_for(300, count_in_own_arrays, x, tp.ones(300, int))
    np.testing.assert_array_equal(x, np.full(300, 2))


def test_memory_is_committed_and_pinned_as_a_gpu_needs(limits, monkeypatch):
    limits()
    monkeypatch.setattr("pyopencl.device_type", SimpleNamespace(CPU=0))  # No device is then taken for a CPU.
    driver, lent = registry.driver_for("opencl"), tp.pinned(5000, float)
    before = len(driver._mappings)
    lent[...] = tp.asarray(np.arange(5000.0))
    np.testing.assert_array_equal(lent.to_device("opencl:0"), np.arange(5000.0))
    assert len(driver._mappings) > before
    tp.finalize()
    assert not driver._mappings
