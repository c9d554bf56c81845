"""A masked array that hides an element is refused by every way in. One that hides none counts as its data."""

from collections import deque

import numpy as np
import pytest

import towpath as tp
from towpath import blas, blocks


class Variable:
    """Like netCDF4's, it gives a masked array when NumPy asks for its values."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


def assigned(key, values):
    x = tp.zeros(2)
    x[key] = values
    return x


def added_at(values):
    tp.add.at(x := tp.zeros(2), [0, 1], values)
    return x


def with_block(values):
    matrix = blocks.BlockMatrix([1], [2])
    matrix[0, 0] = values[None]
    return matrix.to_dense()


# Each takes the integers [1, 0].
WAYS_IN = {
    "asarray": tp.asarray,
    "array": lambda m: tp.array(m, float),
    "full": lambda m: tp.full(2, m),
    "a list": lambda m: tp.asarray([[m], [m]]),
    "a deque": lambda m: tp.mean(deque([m, m])),
    "initial=": lambda m: tp.max(tp.ones(2), initial=m[1]) + tp.sum(tp.ones(2), initial=m[1]),
    "a list with an array": lambda m: tp.asarray([tp.ones(2), m]),
    "a list of elements": lambda m: tp.asarray(list(m)),
    "__array__": lambda m: tp.asarray(Variable(m)),
    "a reduction": tp.mean,
    "an operator": lambda m: tp.ones(2) * m,
    "an element": lambda m: tp.ones(2) * m[1],
    "in place": lambda m: tp.ones(2).__iadd__(m),
    "NumPy's ufunc": lambda m: np.add(m, tp.ones(2)),
    "where": lambda m: tp.where(m, 1, tp.zeros(2)),
    "where=": lambda m: tp.sum(tp.ones(2), where=m > 0),
    "out=": lambda m: tp.add(tp.ones(2, int), 1, out=m),
    "concat": lambda m: tp.concat([tp.ones(2), m]),
    "matmul": lambda m: tp.eye(2) @ m,
    "assignment": lambda m: assigned(..., m),
    "assignment of an element": lambda m: assigned(0, m[1]),
    "assignment by index": lambda m: assigned([1, 0], m),
    "add.at": added_at,
    "an index": lambda m: tp.arange(2)[m],
    "a 0-d index": lambda m: tp.arange(2)[m[1, ...]],
    "a mask": lambda m: tp.arange(2)[m > 0],
    "take": lambda m: tp.take(tp.arange(2), m),
    "repeat": lambda m: tp.repeat(tp.arange(2), m),
    "delete": lambda m: tp.delete(tp.arange(3), m),
    "insert": lambda m: tp.insert(tp.arange(3), m, 7),
    "pad": lambda m: tp.pad(tp.arange(3), 1, constant_values=m),
    "quantile": lambda m: tp.quantile(tp.arange(3.0), m),
    "arange": lambda m: tp.arange(m[1, ...], 3),
    "fft": tp.fft.fft,
    "norm": tp.linalg.norm,
    "a distribution": lambda m: tp.random.default_rng(0).normal(m),
    "choice": lambda m: tp.random.default_rng(0).choice(m, 3),
    "gemm": lambda m: blas.gemm(m[:, None], np.ones((1, 2))),
    "gemm of a list": lambda m: blas.gemm([m], np.ones((2, 2))),
    "gemm's alpha": lambda m: blas.gemm(np.eye(2), np.eye(2), alpha=m[1, ...]),
    "from_dense": lambda m: blocks.BlockMatrix.from_dense(m[None], [1], [2]).to_dense(),
    "a block": with_block,
    "a block matrix's vector": lambda m: blocks.BlockMatrix.from_dense(np.eye(2), [2]) @ m,
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_a_hidden_element_is_refused(way):
    tp.init("cpu")
    with pytest.raises(TypeError, match="mask that hides"):
        WAYS_IN[way](np.ma.array([1, 0], mask=[False, True]))


@pytest.mark.parametrize("way", WAYS_IN)
def test_with_nothing_hidden_it_is_its_data(way):
    tp.init("cpu")
    np.testing.assert_array_equal(WAYS_IN[way](np.ma.array([1, 0], mask=False)), WAYS_IN[way](np.array([1, 0])))


def test_numpy_keeps_the_mask_where_it_does_the_work(device):
    product = np.ma.array([1.0, 2.0, 1e20], mask=[0, 0, 1]) * tp.ones(3)
    assert product.sum() == 3
