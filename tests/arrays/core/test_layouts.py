"""Results keep NumPy's layouts, and their values, in every kind of kernel and copy."""

import pickle

import numpy as np
import pytest
from support.common import counted

import towpath as tp

VALUES = np.random.default_rng(0).integers(0, 9, (4, 5, 6)).astype(float).transpose(1, 2, 0)

WORK = {
    "asarray": lambda xp, x: x,
    "element-wise": lambda xp, x: xp.where(x > 3, x * 2, x[0]),
    "two layouts": lambda xp, x: x + x.copy("F"),
    "order=": lambda xp, x: xp.add(x, 1, order="F"),
    "a copy of pending work": lambda xp, x: (x + 1).copy(),
    "astype": lambda xp, x: x[::-1].astype(np.float32),
    "sum": lambda xp, x: (x + 1).sum(axis=1),
    "max": lambda xp, x: x.max(axis=0, keepdims=True),
    "argmax": lambda xp, x: x.argmax(axis=1),
    "cumsum": lambda xp, x: xp.cumulative_sum(x, axis=1, include_initial=True),
    "cumsum of all": lambda xp, x: x.cumsum(),
    "sort": lambda xp, x: xp.sort(x, axis=0),
    "concat": lambda xp, x: xp.concat([x, x * 2], axis=2),
    "an index array": lambda xp, x: x[:, [2, 0]],
    "a mask": lambda xp, x: (x * 2)[x > 3],
    "matmul": lambda xp, x: (x[0] + 1).T @ (x[1] + 1),
    "fft": lambda xp, x: xp.fft.rfft(x, axis=1),
    "pickle": lambda xp, x: pickle.loads(pickle.dumps(x[0] + 1)),
}


@pytest.mark.parametrize("work", WORK)
def test_values_and_strides(every_way, work):
    got, expected = WORK[work](tp, tp.asarray(VALUES)), WORK[work](np, VALUES)
    np.testing.assert_allclose(got, expected, atol=1e-12)
    long = np.greater(expected.shape, 1)
    for strides in (got.strides, np.asarray(got).strides, np.array(got).strides):
        assert np.array(strides)[long].tolist() == np.array(expected.strides)[long].tolist()


def test_a_reduction_in_segments(every_way):
    values = np.random.default_rng(0).integers(0, 9, (3, 2, 20_000)).T
    got = tp.asarray(values).sum(axis=0)
    assert (got.tolist(), got.strides) == (values.sum(axis=0).tolist(), (8, 16))


def test_a_write_through_ravel_arrives(device):
    x = tp.zeros_like(tp.zeros((2, 3), order="F")) + 1
    x.ravel("F")[1] = 5
    x.ravel("C")[0] = 7  # a copy, as in NumPy
    tp.add.at(x, (0, 1), 2)
    assert x.tolist() == [[1, 3, 1], [5, 1, 1]]


def test_moving_an_array_keeps_its_layout_and_takes_no_kernel(gpu):
    with counted() as count:
        x = tp.asarray(VALUES).to_device("cpu").to_device(gpu)
        back = np.asarray(x)
    assert count.launches == 0 and x.copy("K").strides == x.strides == back.strides == VALUES.strides
    np.testing.assert_array_equal(back, VALUES)
    np.testing.assert_array_equal(tp.to_numpy(x, out=np.empty(VALUES.shape, order="F")), VALUES)
