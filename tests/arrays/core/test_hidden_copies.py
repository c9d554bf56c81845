"""A write arrives where it would in NumPy, or raises. It never vanishes into a copy, or changes a scalar."""

import numpy as np
import pytest
import scipy.ndimage

import towpath as tp

pytestmark = pytest.mark.filterwarnings("ignore::towpath.HostFallbackWarning")

LOST_WRITES = [
    lambda x: np.asarray(x).fill(1),
    lambda x: np.asarray(x, float).fill(1),
    lambda x: np.asarray(x[0, 0, ...]).fill(1),
    lambda x: np.asarray(x.flat).fill(1),
    lambda x: scipy.ndimage.uniform_filter(np.ones((2, 2)), 3, output=x),
    lambda x: np.lib.stride_tricks.as_strided(x).fill(1),
    lambda x: np.put(tp.broadcast_to(x, (2, 2, 2)), 0, 1),
    lambda x: x.imag.fill(1),
]


@pytest.mark.parametrize("write", LOST_WRITES)
def test_a_write_that_could_not_arrive_raises(device, write):
    with pytest.raises((ValueError, RuntimeError), match="read-only"):
        write(tp.zeros((2, 2)))


def test_copies_that_were_asked_for_can_be_written(device):
    x = tp.zeros(2)
    for values in (np.array(x), tp.to_numpy(x), np.asarray(x, np.float32), np.asarray(x.sum()), np.asarray([x, x])):
        values[...] = 1
    assert x.tolist() == [0, 0]


WRITES = [
    lambda xp, x: np.putmask(x, x > 1, 9),
    lambda xp, x: np.choose([[0, 1], [1, 0]], [5.0, 6.0], x),
    lambda xp, x: np.apply_along_axis(lambda row: row.fill(row.sum()), 1, x),
    lambda xp, x: np.hsplit(x, 2)[0].fill(9),
    lambda xp, x: np.rollaxis(x, 1).fill(9),
    lambda xp, x: x.T.flat.__setitem__(1, 9),
    lambda xp, x: x.conj().fill(9),
    lambda xp, x: x.real.fill(9),
]


@pytest.mark.parametrize("write", WRITES)
def test_a_write_arrives_as_in_numpy(device, write):
    ours, theirs = (xp.arange(4.0).reshape(2, 2) for xp in (tp, np))
    write(tp, ours)
    write(np, theirs)
    assert ours.tolist() == theirs.tolist() != [[0, 1], [2, 3]]


def test_a_users_function_that_fails_is_not_called_again(device):
    def add_and_fail(row):
        row += 1
        return row.tolist() if isinstance(row, np.ndarray) else int("many")

    x = tp.zeros((1, 2))
    with pytest.raises(ValueError, match="many"):
        np.apply_along_axis(add_and_fail, 1, x)
    assert x.tolist() == [[1, 1]]


def test_our_functions_change_a_numpy_array_where_asked_to():
    tp.init("cpu")
    values = np.array([np.nan, 1.0])
    tp.nan_to_num(values, copy=False)
    tp.reshape(values, (2, 1), copy=False)[1] = 5
    assert values.tolist() == [0, 5]


VIEWS = [tp.asarray, tp.atleast_1d, tp.ravel, lambda s: s.reshape(1, 1), lambda s: s[None], lambda s: s[...]]


@pytest.mark.parametrize("view", VIEWS)
def test_a_scalar_has_no_views(device, view):
    x = tp.arange(4.0)
    for scalar in (x.sum(), x[2] * 3, (x * 2)[3], tp.median(x * 4)):
        array = view(scalar)
        array += 1
        assert (float(scalar), array.item()) == (6, 7)
