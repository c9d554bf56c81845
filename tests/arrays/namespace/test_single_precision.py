"""Sums and solvers in single precision are at least as exact as NumPy's."""

import numpy as np
import pytest

import towpath as tp

RNG = np.random.default_rng(0)
OFFSET = (1000 + RNG.random(300_000)).astype(np.float32)
DATA = {"offset": OFFSET, "equal": np.full_like(OFFSET, 1000.1), "short": OFFSET[:3000]}

REDUCTIONS = {
    "sum": lambda xp, x: xp.sum(x),
    "complex": lambda xp, x: xp.sum(x * (1 + 2j)),
    "mean": lambda xp, x: xp.mean(x),
    "var": lambda xp, x: xp.var(x),
    "nanmean": lambda xp, x: xp.nanmean(x),
    "dot": lambda xp, x: x @ x,
    "norm": lambda xp, x: xp.linalg.norm(x),
    "rows": lambda xp, x: xp.sum(x.reshape(3, -1), axis=1),
    "columns": lambda xp, x: xp.std(x.reshape(-1, 3), axis=0),
    "cumsum": lambda xp, x: xp.cumsum(x),
    "cumsum of rows": lambda xp, x: xp.cumsum(x.reshape(3, -1), axis=1),
}


@pytest.mark.parametrize("name", REDUCTIONS)
def test_the_error_is_no_larger_than_numpys(device, name):
    reduce = REDUCTIONS[name]
    for values in DATA.values():
        got, theirs = tp.to_numpy(reduce(tp, tp.asarray(values))), reduce(np, values)
        exact = reduce(np, values.astype(float))
        last_bit = np.spacing(abs(theirs)).max()
        assert got.dtype == theirs.dtype and abs(got - exact).max() <= max(abs(theirs - exact).max(), last_bit)


def test_a_sum_is_rounded_once(every_way):
    values = np.ones((2, 200_000), np.float32)
    values[:, 0], values[:, -1] = 1e12, -1e12
    x = tp.asarray(values)
    assert (float(x.sum()), x.sum(axis=1).tolist()) == (399_996, [199_998] * 2)


def test_equal_values_do_not_deviate(every_way):
    x = tp.full(100_000, 1000.1, tp.float32)
    assert (float(x.mean()), float(x.std())) == (np.float32(1000.1), 0)


def test_least_squares_keep_a_small_singular_value(device):
    x = np.arange(1000, 1050, dtype=np.float32)
    a, b = tp.asarray(np.stack([np.ones_like(x), x + 9000], axis=1)), tp.asarray(x)
    solution, residuals, rank, s = tp.linalg.lstsq(a, b)
    assert (solution.tolist(), int(rank)) == ([-9000, 1], 2)
    assert solution.dtype == residuals.dtype == s.dtype == np.float32


def test_pinv_has_numpys_cutoffs(device):
    a = np.diag(np.float32([1, 2**-24]))
    assert tp.linalg.pinv(a).tolist() == [[1, 0], [0, 2**24]]
    assert tp.linalg.pinv(a, rtol=None).tolist() == tp.linalg.pinv(a, 1e-3).tolist() == [[1, 0], [0, 0]]


HILBERT = np.float32(1 / (1 + np.add.outer(np.arange(6), np.arange(6))))
SOLVERS = {
    "solve": lambda linalg, a: linalg.solve(a, a[0] * a[1]),
    "qr": lambda linalg, a: abs(linalg.qr(a, "r")),
    "slogdet": lambda linalg, a: linalg.slogdet(a)[1],
    **{
        name: lambda linalg, a, name=name: getattr(linalg, name)(a)
        for name in ("inv", "det", "cholesky", "svdvals", "eigvalsh")
    },
}


@pytest.mark.parametrize("name", SOLVERS)
def test_solvers_work_in_double_precision(device, name):
    got, expected = (np.asarray(SOLVERS[name](xp.linalg, xp.asarray(HILBERT))) for xp in (tp, np))
    np.testing.assert_allclose(got, expected, rtol=1e-6, strict=True)
