"""Fused array expressions beside NumPy."""

import numpy as np
import scipy.special
from harness.measure import Row, medians, repeated
from problems import products, statements
from problems.numpy_style import black_scholes, options, priced_by_towpath, stencil_step

import towpath as tp


def fused_black_scholes():
    theirs = options(10**7)
    ours = [tp.asarray(array) for array in theirs]
    runs = {"ours": lambda: priced_by_towpath(*ours), "theirs": lambda: black_scholes(np, scipy.special.erf, *theirs)}
    np.testing.assert_allclose(tp.to_numpy(runs["ours"]()[1]), runs["theirs"]()[1], atol=1e-12)
    seconds = medians(runs, rounds=7)
    yield Row("Black-Scholes, 10⁷", "ms", seconds["ours"] * 1e3, "NumPy", seconds["theirs"] * 1e3, 4)


def fused_stencil():
    theirs = np.zeros((216,) * 3), np.random.default_rng(0).random((216,) * 3)
    ours = [tp.asarray(array) for array in theirs]
    seconds = medians(
        {"ours": repeated(1, stencil_step, *ours, then=tp.wait), "theirs": repeated(1, stencil_step, *theirs)}
    )
    np.testing.assert_array_equal(tp.to_numpy(ours[0]), theirs[0])
    yield Row("Slice stencil, 216³", "ms", seconds["ours"] * 1e3, "NumPy", seconds["theirs"] * 1e3, 4)


def small_statements():
    return statements.compare({"NumPy": (np, np.array, int)}, {"NumPy": 0.7})


def products_and_transforms():
    return products.compare("NumPy", np, np.asarray, None, 4000)


BENCHMARKS = [products_and_transforms, small_statements, fused_black_scholes, fused_stencil]
