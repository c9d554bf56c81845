"""Transforms, sorts and random arrays in recordings, and what a transform keeps between its calls."""

import contextlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.common import needs_gpu

import towpath as tp
from towpath.backends.gpu import fft_plans

SIGNAL = np.random.default_rng(0).standard_normal((6, 10))
STEPS = {
    "fft": lambda xp, x: xp.fft.ifft(xp.fft.fft(x, axis=0) * 1j, n=6, axis=0).imag + x[::-1],
    "rfft2": lambda xp, x: xp.fft.irfft2(xp.fft.rfft2(x) * (1 + 0.5j), x.shape, (0, 1)),
    "sort": lambda xp, x: xp.sort(x.T * -0.5).T + xp.argsort(x, stable=True),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_replay_calls_the_library_again(device, name):
    x, expected = tp.asarray(SIGNAL), SIGNAL
    with tp.record() as step:
        x[...] = STEPS[name](tp, x)
    assert (tp.to_numpy(x) == SIGNAL).all()
    step.replay(2)
    with tp.Queue():
        step.replay()
    for _ in range(3):
        expected = STEPS[name](np, expected)
    np.testing.assert_allclose(tp.to_numpy(x), expected, atol=1e-12)


def test_a_solver_that_waits_cannot_be_recorded(device):
    a = tp.asarray(np.eye(2))
    with pytest.raises(RuntimeError, match="inv, which waits"), tp.record():
        tp.linalg.inv(a)


def draws(rng, totals):
    totals *= 0.5
    totals[0] += rng.normal(size=totals.shape[1])
    totals[1] += rng.integers(1000, size=totals.shape[1]) + rng.random(())
    totals[2] += rng.permutation(totals.shape[1])


@pytest.mark.parametrize("size", [7, 70_001])
def test_replays_draw_what_the_loop_would(device, size):
    def program(is_recorded):
        rng, totals, between = tp.random.default_rng(5), tp.zeros((3, size)), []
        if is_recorded:
            with tp.record() as step:
                draws(rng, totals)
        for times in (2, 0, 1):
            with tp.Queue():
                step.replay(times) if is_recorded else [draws(rng, totals) for _ in range(times)]
            between.append(rng.random())
        return tp.to_numpy(totals).tobytes(), between

    assert program(True) == program(False)


def test_draws_in_a_recording_of_replays_and_on_two_devices(gpu):
    def program(is_recorded):
        tp.random.seed(3)
        here, there = tp.zeros(5), tp.zeros(5, device="cpu")

        def inner():
            here[...] = here / 2 + tp.random.rand(5)
            there[...] = there / 2 + tp.random.rand(5, device="cpu")

        def outer():
            here[...] += tp.random.rand(5)
            step.replay(2) if is_recorded else (inner(), inner())
            there[...] += tp.random.rand(5, device="cpu")

        if is_recorded:
            with tp.record() as step:
                inner()
            with tp.record() as steps:
                outer()
        steps.replay(2) if is_recorded else (outer(), outer())
        tp.random.seed(4)
        step.replay() if is_recorded else inner()
        return here.tolist(), there.tolist(), tp.random.rand()

    assert program(True) == program(False)


@pytest.mark.parametrize(
    "use", [tp.random.rand, tp.random.default_rng, lambda: tp.random.seed(0), lambda: tp.random.shuffle([1, 2])]
)
def test_a_recording_refuses_what_a_replay_could_not_repeat(use):
    tp.init("cpu")
    with pytest.raises(RuntimeError, match=r"inside tp\.record"), tp.record():
        use()


def check_transforms(length):
    """On the current queue, and on another."""
    signal = np.cos(np.arange(length))
    x, spectra = tp.asarray(signal), []
    for queue in (contextlib.nullcontext(), tp.Queue()) * 2:
        with queue:
            spectra.append(tp.fft.rfft(x))
    for spectrum in spectra:
        np.testing.assert_allclose(tp.to_numpy(spectrum), np.fft.rfft(signal), atol=1e-7)


def test_transforms_across_finalize_on_several_queues_and_threads(gpu):
    with ThreadPoolExecutor(3) as threads:  # which outlive each context
        for _ in range(3):
            list(threads.map(check_transforms, [8, 10_007] * 3))
            tp.finalize()
            tp.init(gpu)


def test_a_plan_outlives_its_work_but_not_its_device(driver, monkeypatch):
    monkeypatch.setattr(fft_plans, "_MOST_PLANS", 2)
    tp.init("sim:0")
    signals = [np.arange(length) * 1j for length in range(2, 9)]
    spectra = [tp.fft.fft(x) for x in list(map(tp.asarray, signals))]
    for spectrum, signal in zip(spectra, signals, strict=True):
        np.testing.assert_allclose(tp.to_numpy(spectrum), np.fft.fft(signal), atol=1e-12)
    tp.finalize()
    assert driver.live_objects() == 0


@needs_gpu
def test_what_cupy_keeps_in_our_cuda_context_outlives_finalize():
    program = """if True:
        import towpath as tp
        for _ in range(3):
            tp.init("cuda:0")
            x = tp.sort(tp.asarray([3, 1, 2]))
            assert x.tolist() == [1, 2, 3] and round(abs(complex(tp.fft.rfft(x, n=8)[0]))) == 6
            tp.finalize()
    """
    subprocess.run([sys.executable, "-c", program], check=True)
