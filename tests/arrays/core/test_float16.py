"""float16 gives NumPy's results, in arrays and in kernels."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.common import assert_as_in_python

import towpath as tp

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, about overflow and NaN

EVERY = np.arange(1 << 16).astype(np.uint16).view(np.float16)
CORNERS = np.array([0, -0.0, 1, -1, 2, 0.1, 65504, -65504, 6e-8, -6e-8, 6.1e-5, np.inf, -np.inf, np.nan], np.float16)
ULP = 2.0**-10


def pairs():
    rng = np.random.default_rng(0)
    grid = [side.ravel() for side in np.meshgrid(CORNERS, CORNERS)]
    return [np.concatenate([side, rng.choice(EVERY, 500), rng.normal(size=500).astype("e")]) for side in grid]


def assert_same_bits(found, expected):
    found = np.asarray(found)
    assert_array_equal(found, expected, strict=True)
    assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


def test_conversions_round_once_and_ties_go_to_even(every_way):
    assert_same_bits(tp.asarray(EVERY).astype("f8"), EVERY.astype("f8"))
    ordered = np.append(EVERY[:0x7C00].astype("f8"), 65536)
    ties = (ordered[1:] + ordered[:-1]) / 2
    for dtype in "df":
        middle = np.append(ties, [1e-30, 1e30, np.inf, np.nan]).astype(dtype)
        for values in (middle, -np.nextafter(middle, np.inf), np.nextafter(middle, 0)):
            assert_same_bits(tp.asarray(values).astype("e"), values.astype("e"))
    whole = np.array([0, -3, 2049, 2051, 65519, 65520, -(2**40)])
    assert_same_bits(tp.asarray(whole).astype("e"), whole.astype("e"))
    assert tp.asarray([-2.7, 0, 300], "e").astype("i2").tolist() == [-2, 0, 300]


def exact(xp, a, b):
    steps = [
        (a * b + a) / b - 0.1,
        xp.sqrt(abs(a)),
        -a,
        xp.where(a < b, a, 3),
        xp.copysign(a, 1 - 2 * (b < 0).astype("e")),
    ]
    return xp.stack([*steps, xp.nextafter(a, b), xp.spacing(a), xp.floor(a), xp.deg2rad(a)])


def test_each_operation_rounds(every_way):
    a, b = pairs()
    assert_array_equal(tp.to_numpy(exact(tp, tp.asarray(a), tp.asarray(b))), exact(np, a, b), strict=True)


def test_functions_are_within_an_ulp(every_way):
    def functions(xp, a, b):
        return xp.stack([xp.exp(a), xp.log(a), xp.tanh(a), xp.hypot(a, b), a**3, a % b, xp.maximum(a, b)])

    a, b = pairs()
    found = tp.to_numpy(functions(tp, tp.asarray(a), tp.asarray(b)))
    assert_allclose(found, functions(np, a, b), rtol=ULP, atol=2.0**-24, strict=True)


def test_dtypes_of_results(device):
    half, small = tp.ones(2, "e"), tp.ones(2, "i1")
    results = half + 1, half * 0.5, half + small, tp.sqrt(small, dtype="e"), half.sum(), half.mean(), half @ half
    assert {result.dtype for result in results} == {np.dtype("e")}
    assert {result.dtype for result in (tp.sqrt(small), half + tp.ones(2, "i2"), half + np.float32(1))} == {
        np.dtype("f")
    }
    assert (half * 1j).dtype == np.complex64
    with pytest.raises(IndexError):
        small[half]
    with pytest.raises(TypeError, match="not an integer"):
        range(half[0])


def test_single_numbers(device):
    x = tp.asarray([0.1, 2048], "e")
    x[0] = 1 / 3
    assert x[0].item() == float(np.float16(1 / 3))
    assert float(x[1] + 1) == 2048 and float(x[1] * 32) == math.inf and int(x[1]) == 2048


def test_totals_are_rounded_once(every_way):
    ones = tp.ones((5000, 2), "e")  # A total in float16 would stop at 2,048.
    assert float(ones.sum()) == 10000 and ones.sum(axis=0).tolist() == [5000, 5000]
    assert float(ones.cumsum()[-1]) == 10000 and ones.cumsum(axis=0)[-1].tolist() == [5000, 5000]
    assert (ones.T @ ones).tolist() == [[5000, 5000]] * 2
    large = tp.asarray([[300, 300, 1 / 256, 1 / 256]] * 2, "e")  # Partial results would overflow.
    assert large.prod(axis=1).tolist() == [np.float16(90000 / 65536)] * 2
    assert float(tp.asarray([60000, 60000], "e").mean()) == 60000
    x, y = tp.asarray([300, 300, 1], "e"), tp.asarray([300, -300, 1], "e")
    assert float(x @ y) == float(tp.einsum("i,i", x, y)) == float(tp.vecdot(x, y)) == 1


def test_sorting_and_searching(device):
    values = np.random.default_rng(1).choice(np.append(CORNERS[2:], -CORNERS[-1]), 50)
    x = tp.asarray(values)
    assert_array_equal(tp.to_numpy(tp.sort(x)), np.sort(values), strict=True)
    assert tp.argsort(x).tolist() == np.argsort(values, kind="stable").tolist()
    assert tp.searchsorted(tp.sort(x), x).tolist() == np.searchsorted(np.sort(values), values).tolist()
    assert int(x.argmax()) == values.argmax()


def test_libraries_widen_it_or_refuse_it(device):
    x = tp.asarray([[2, 1], [1, 3]], "e")
    assert_allclose(tp.to_numpy(tp.fft.fft(x)), np.fft.fft(tp.to_numpy(x)), strict=True)
    assert tp.linalg.norm(x[0] + 2).item() == 5
    for name in ("inv", "det", "svd", "eig", "eigvals", "eigh", "cholesky"):
        with pytest.raises(TypeError, match="no float16"):
            getattr(tp.linalg, name)(x)


def test_pickles_and_dlpack(device):
    x = tp.asarray(CORNERS)
    for other in (pickle.loads(pickle.dumps(x)), tp.from_dlpack(x), tp.from_dlpack(CORNERS)):
        assert_same_bits(other, CORNERS)


TABLE = np.array([0.1, 0.7], np.float16)


def steps(i, a, b, scale, out, whole):
    total = 0.0
    for k in range(2):
        total += a[i] * TABLE[k] * scale
    out[i, 0] = total - b[i] / 3
    out[i, 1] = min(a[i], 0.1) if b[i] > 0 else np.float16(i / 7)
    out[i, 2] = math.sqrt(abs(a[i])) + np.float32(b[i])
    out[i, 3] = tp.fma(a[i], b[i], scale)
    if abs(a[i]) < 1000:
        whole[i] = int(a[i])


def test_a_kernel_means_what_python_does(device):
    a, b = pairs()
    assert_as_in_python(steps, len(a), a, b, np.float16(1.3), np.zeros((len(a), 4), "e"), np.zeros(len(a), "i2"))


def count(i, bins, counts, twice, most):
    counts[bins[i]] += 1
    twice[bins[i]] = twice[bins[i]] + 1 + 2
    most[bins[i]] = max(most[bins[i]], np.float16(i))


def test_updates_of_shared_elements_are_not_lost(device):
    assert_as_in_python(count, 1500, np.arange(1500) % 3, *np.zeros((3, 3), "e"))


def test_a_kernels_totals_are_rounded_once(device):
    def term(i, x):
        return x[i]

    ones = tp.ones(5000, "e")
    total, running = tp.parallel_reduce(5000, term, ones), tp.parallel_scan(5000, term, ones)
    assert total.dtype == running.dtype == np.float16 and float(total) == float(running[-1]) == 5000
