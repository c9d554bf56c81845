"""A library's work is ordered like a kernel's."""

import sys

import numpy as np
import pytest
from support.common import counted, has_library, slow_fill

import towpath as tp
from towpath.runtime.core.lanes import Lane
from towpath.runtime.interop import libraries

CALLS = {
    "matmul": lambda xp, x: xp.broadcast_to(x.reshape(8, 8), (9000, 8, 8)) @ x.reshape(8, 8).T,
    "sort": lambda xp, x: xp.sort(x),
    "argsort": lambda xp, x: xp.argsort(x, stable=True),
    "searchsorted": lambda xp, x: xp.searchsorted(x[:1], x),
    "rfft": lambda xp, x: xp.fft.rfft(x),
    "det": lambda xp, x: xp.linalg.det(x[:1].reshape(1, 1)),
    "qr": lambda xp, x: xp.linalg.qr(x[:1].reshape(1, 1), "r"),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_follows_a_slow_writer_and_precedes_the_next(gpu, name):
    x, writer, caller = tp.asarray(np.arange(64.0, 0, -1)), tp.Queue(), tp.Queue()
    with caller:
        CALLS[name](tp, x)  # Libraries load and compile at first use.
    slow_fill(x, 1.0)
    tp.wait()
    with counted() as grown:
        with writer:
            slow_fill(x, 2.0)
        with caller:
            result = CALLS[name](tp, x)
        slow_fill(x, 3.0)
    if has_library(gpu) or name not in ("rfft", "det", "qr"):
        assert grown.host_waits == 0 and grown.queue_waits >= 2
    np.testing.assert_allclose(tp.to_numpy(result), CALLS[name](np, np.full(64, 2.0)), atol=1e-12)


def test_the_simulator_sees_a_call_that_is_not_ordered(monkeypatch):
    tp.init("sim:0")
    x = tp.asarray(np.zeros(64))
    with tp.Queue():
        slow_fill(x, 2.0)
    with monkeypatch.context() as patch:
        patch.setattr(Lane, "follow", lambda *_: None)
        tp.searchsorted(x, x)
    with pytest.raises(tp.DeviceError, match=r"a race: .*sort"):
        tp.wait()


def test_transforms_of_one_shape_on_two_queues_keep_apart(gpu):
    # cuFFT needs a workspace for a prime length.
    signals = np.random.default_rng(0).standard_normal((2, 1_000_003 if gpu.kind == "cuda" else 101)) + 0j
    arrays, queues, results = [tp.asarray(signal) for signal in signals], [tp.Queue(), tp.Queue()], []
    for at in (0, 1) * 4:
        with queues[at]:
            results.append(tp.fft.fft(arrays[at]))
    for result, expected in zip(results, [*np.fft.fft(signals)] * 4, strict=True):
        np.testing.assert_allclose(tp.to_numpy(result), expected, atol=1e-6)


def test_a_solver_waits_once_and_the_queue_outlives_its_failure(gpu):
    a = tp.asarray(np.diag([2.0, 4.0]))
    with pytest.raises(tp.linalg.LinAlgError, match="Singular"):
        tp.linalg.inv(tp.asarray(np.ones((2, 2))))
    with counted() as grown:
        inverse = tp.linalg.inv(a)
    assert grown.host_waits in ((1,) if has_library(gpu) else (0, 1))
    assert inverse.tolist() == [[0.5, 0], [0, 0.25]]


def test_a_pending_expression_keeps_the_values_from_before_out_is_written(device):
    a, out = tp.asarray(np.eye(300)), tp.asarray(np.zeros((300, 300)))
    before = out + 1
    tp.matmul(a, a, out=out)
    assert (tp.to_numpy(before) == 1).all() and (tp.to_numpy(out) == np.eye(300)).all()


def test_a_missing_cupy_is_named_with_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(tp.DeviceError, match=r"(?s)sort on a GPU needs CuPy.*pip install"):
        libraries._import_cupy("sort")
