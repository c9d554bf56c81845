"""Towpath's own special functions, beside SciPy's."""

import functools
import itertools
import math
import tempfile
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from support.common import counted

import towpath as tp
from towpath.compiler.ir.special import NAMES, OF_INTEGER_ORDER
from towpath.scipy import _special, special

RNG = np.random.default_rng(0)
UNARY = sorted(name for name in NAMES if getattr(scipy.special, name).nin == 1)
BINARY = sorted(NAMES - {*UNARY, *OF_INTEGER_ORDER})
X = np.concatenate([RNG.uniform(-1, 2, 150), RNG.uniform(-40, 40, 150), 10 ** RNG.uniform(-20, 2.8, 100)])
X = np.concatenate([X, 1 - 10 ** RNG.uniform(-16, 0, 20), [0, 1, 2, 0.5, -2.5, 20, 25, 700, np.nan]])
# Near a zero of these, only the absolute error is small. CUDA promises 5e-12 for J and Y, which recurrences enlarge.
TOLERANCES = dict.fromkeys("j0 j1 y0 y1 jv yv yn".split(), (1e-9, 2e-11))
TOLERANCES |= dict.fromkeys("psi gammaln betaln".split(), (1e-11, 1e-12))


@functools.cache
def kernel_for(names, count):
    operands = ", ".join(f"args[{at}][i]" for at in range(count))
    lines = [f"    out[{row}, i] = special.{name}({operands})\n" for row, name in enumerate(names)]
    with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
        print("def evaluate(i, out, args):\n", *lines, sep="", file=file, flush=True)
        exec(compile(Path(file.name).read_text(), file.name, "exec"), scope := {"special": special})
        return tp.kernel(scope["evaluate"])


def in_a_kernel(names, *args):
    """One kernel runs them all. A small array on the CPU would get SciPy's own loops."""
    out = tp.empty((len(names), len(args[0])))
    tp.parallel_for(out.shape[1], kernel_for(tuple(names), len(args)), out, tuple(map(tp.asarray, args)))
    return dict(zip(names, tp.to_numpy(out), strict=True))


def assert_as_scipy(names, *args, compared=None):
    found = in_a_kernel(names, *args)
    for name in compared or names:
        expected = getattr(scipy.special, name)(*args)
        np.testing.assert_allclose(found[name], expected, *TOLERANCES.get(name, (1e-11, 1e-280)), err_msg=name)


def test_functions_of_one_number(device):
    assert_as_scipy(UNARY, X)
    assert_as_scipy(UNARY, 10 ** RNG.uniform(-300, 0, 50), compared=["erfcinv", "ndtri", "k0", "k1e", "logit"])


def test_functions_of_two_numbers(device):
    pairs = np.array([*itertools.product([0, 1, 2, 0.5, 3, 40], repeat=2), (-3, 2), (-3, 1), (-2.5, 0.5), (3, -2.5)])
    near, orders = 10 ** RNG.uniform(-1, 4, 200), RNG.normal(0, 3, 200)
    a = np.concatenate([X[:-9], pairs[:, 0], near])
    b = np.concatenate([RNG.permutation(X[:-9]), pairs[:, 1], abs(near + orders * np.sqrt(near))])
    assert_as_scipy(BINARY, a, b, compared=set(BINARY) - {"beta"})  # SciPy's has too few digits for large numbers.
    assert_as_scipy(BINARY, a[:-200], b[:-200])


def test_bessel_functions_of_integer_order(device):
    orders, x = (grid.ravel() for grid in np.meshgrid([0, 1, 2, -3, 7, 40], np.append(X[:300:6], [90, 600, 0.01])))
    assert_as_scipy(OF_INTEGER_ORDER, orders, x)


def test_values_at_poles_and_infinities(device):
    inf, nan = math.inf, math.nan
    found = in_a_kernel(UNARY, np.array([inf, -inf, 0.0, -0.0, -1.0]))
    for name, expected in {
        "erfcx": [0, inf, 1, 1], "erfinv": [nan, nan, 0, 0, -inf], "erfcinv": [nan, nan, inf, inf, nan],
        "log_ndtr": [0, -inf], "ndtr": [1, 0, 0.5], "ndtri": [nan, nan, -inf, -inf, nan], "expit": [1, 0],
        "psi": [inf, nan, -inf, inf, nan], "gammaln": [inf, -inf, inf, inf, inf], "rgamma": [0, 0, 0, 0, 0],
        "gammasgn": [1, nan, 1, -1, nan], "exprel": [inf, 0, 1], "entr": [-inf, -inf, 0, 0, -inf],
        "i0e": [0, 0, 1], "k0": [0, nan, inf, inf, nan], "j0": [nan, nan, 1], "y1": [nan, nan, -inf, -inf, nan],
    }.items():  # fmt: skip
        np.testing.assert_allclose(found[name][: len(expected)], expected, rtol=1e-14, err_msg=name)


def test_huge_parameters_take_few_steps_and_lose_no_digits(device):
    a = np.array([1e12, 1e20, 1e300])
    found = in_a_kernel(BINARY, a, a)
    # Ramanujan's expansion about the mean, and Legendre's duplication formula.
    np.testing.assert_allclose(found["gammainc"], 0.5 + 1 / (3 * np.sqrt(2 * np.pi * a)), rtol=1e-13)
    np.testing.assert_allclose(found["betaln"], (1 - 2 * a) * np.log(2) + np.log(np.pi / a) / 2, rtol=1e-14)
    found = in_a_kernel(OF_INTEGER_ORDER, np.array([10**15]), np.array([3.0]))
    assert [found[name][0] for name in ("jv", "iv", "yv", "kv")] == [0, 0, -np.inf, np.inf]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_they_fuse_whichever_name_is_used(device, dtype):
    def formula(library, x):
        return library.jv(2, x) * library.i0e(x) + library.gammainc(1.5, x) * library.ndtr(x) + library.expit(-x)

    x = RNG.uniform(0, 9, 100).astype(dtype)
    on_device, expected = tp.asarray(x), formula(scipy.special, x)
    for library in (special, scipy.special):
        with counted() as grown:
            result = tp.to_numpy(formula(library, on_device))
        assert grown.launches == 1 and result.dtype == expected.dtype
        np.testing.assert_allclose(result, expected, rtol=1e-5 if dtype is np.float32 else 1e-10)


def test_numbers_integers_and_out():
    tp.init("cpu")
    assert special.digamma(2) == scipy.special.digamma(2)
    out = tp.zeros((2, 3))
    assert special.xlogy(tp.arange(3), [[1], [2]], out=out) is out
    np.testing.assert_array_equal(tp.to_numpy(out), scipy.special.xlogy(np.arange(3), [[1], [2]]))


@pytest.mark.parametrize("interpret", ["0", "1"])
def test_a_kernel_calls_them_by_scipys_name_and_on_small_arrays(interpret, monkeypatch):
    monkeypatch.setenv("TOWPATH_INTERPRET", interpret)
    tp.init("cpu")

    def modes(i, out, x):
        out[i] = scipy.special.jn(i, x[i]) + special.erfinv(0.1 * i)

    x, out = RNG.random((4, 3)), tp.empty((4, 3))
    tp.parallel_for(4, modes, out, tp.asarray(x))
    orders = np.arange(4)[:, None]
    np.testing.assert_allclose(tp.to_numpy(out), scipy.special.jv(orders, x) + scipy.special.erfinv(0.1 * orders))


@pytest.mark.parametrize(
    ("function", "words"),
    [(lambda i, x: special.jv(0.5, x[i]), "integer type"), (lambda i, x: special.erf(1j * x[i]), "real numbers")],
)
def test_what_kernels_refuse(function, words):
    tp.init("cpu")
    with pytest.raises(tp.CompileError, match=words):
        tp.parallel_reduce(2, function, tp.ones(2))


ROWS = np.array([[1000, 1000, 999], [0, -40, -np.inf], [-np.inf] * 3, [np.inf, 1, 2], [np.nan, 0, 1], [-3, 2, 0.5]])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_sums_of_exponentials(device):
    for name in ("logsumexp", "softmax", "log_softmax"):
        ours, theirs = (getattr(library, name)(ROWS, axis=1) for library in (_special, scipy.special))
        np.testing.assert_allclose(tp.to_numpy(ours), theirs, rtol=1e-13, atol=1e-17, err_msg=name)
    assert float(special.logsumexp(tp.asarray(ROWS[1]))) == pytest.approx(math.exp(-40), rel=1e-13, abs=0)


def test_logsumexp_with_weights():
    tp.init("cpu")
    a, b = RNG.normal(0, 3, (4, 5)).astype(np.float32), np.float32([1, -2, 0, 0.5, 1])
    a[:, 2] = np.inf
    for options in ({"axis": 1, "keepdims": True}, {"axis": (0, 1)}, {"axis": -1, "return_sign": True}):
        ours, theirs = special.logsumexp(tp.asarray(a), b=b, **options), scipy.special.logsumexp(a, b=b, **options)
        np.testing.assert_allclose(np.asarray(ours), theirs, rtol=1e-5, strict=True)
    assert special.logsumexp(tp.zeros((2, 0)), axis=1).tolist() == [-np.inf] * 2
    assert float(special.logsumexp(tp.asarray(3), b=2)) == pytest.approx(3 + math.log(2))
