"""NumPy's everyday functions, and its arrays' methods, give what NumPy gives."""

import io
import warnings

import numpy as np
import pytest
from support.common import HAS_GPU, counted

import towpath as tp

rng = np.random.default_rng(0)
DATA = {
    "x": rng.normal(size=11),
    "t": np.sort(rng.random(11)),
    "f": rng.normal(size=(4, 6)).astype(np.float32),
    "m": rng.normal(size=(3, 4, 5)),
    "i": rng.integers(0, 7, 11),
    "b": rng.integers(-100, 100, (4, 5)).astype(np.int8),
    "z": rng.normal(size=(3, 4)) + 1j * rng.normal(size=(3, 4)),
    "n": np.array([[1, np.nan, 3, -2], [np.nan] * 4, [4, 0, 2, 7]], np.float32),
    "w": np.array([np.inf, -np.inf, np.nan, 0, 1]),
    "v": np.array([1, np.inf, 2, 4, 3, 5, -np.inf]),
    "s": np.array([2**63 - 1, 2**63 - 3, -1, -(2**63), 5]),
    "u": np.array([2**63, 2**63 - 2, 2**63 - 3, 2**64 - 1, 5], np.uint64),
    "e": np.empty(0),
}

QUANTILE_METHODS = """
    inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen weibull median_unbiased
    normal_unbiased
""".split()

CALLS = """
np.isclose(w[:, None], w); np.isclose(w, w, equal_nan=True); np.isclose(i, 3, atol=1); np.isclose(1, f, rtol=0.5)
np.isclose(w, np.inf); np.allclose(x, x + 1e-9); np.allclose(b, -b); np.isclose(1.0, 1.0); np.allclose([1, 2], x[:2])
np.array_equal(w, w); np.array_equal(w, w, True); np.array_equal(x, f); np.array_equal(i, i.tolist())
np.isscalar(x.sum()), np.isscalar(x), np.isscalar(2), np.iscomplexobj(z), np.isrealobj(z), np.iscomplexobj([1])
np.shares_memory(x[::2], x[1::2]), np.shares_memory(x, x[::-1]), np.shares_memory(x, x + 0), np.shares_memory(e, e)
np.amin(m, 1); np.amax(b, keepdims=True); np.ptp(m, (0, 2)); np.ptp(b)
np.average(f, 1, returned=True); np.average(x, weights=t); np.average(b, 0, [1, 2, 3, 4], True, keepdims=True)
np.average(m, (2, 0), abs(m[:, 0].T)); np.cov(f); np.cov(x, t, ddof=0); np.cov(x); np.cov(z, rowvar=False, bias=True)
np.corrcoef(b); np.corrcoef(x, t); np.corrcoef(z); np.corrcoef(x); np.cov(f[:1], rowvar=False).shape
np.median(x); np.median(b, 0); np.median(m, (0, 2), keepdims=True); np.median(n, 1); np.median(w[[0, 0]]); np.median(e)
np.nanmedian(n, 1); np.nanmedian(i); np.quantile(f, 0.3); np.percentile(m, [[0, 25], [99, 100]], 1, keepdims=True)
np.percentile(i, 50); np.quantile(n, t, 1); np.nanquantile(n, 0.4, 1); np.nanpercentile(n, [10, 90]); np.quantile(f, t)
[np.quantile(i, [0.25, 0.35, 0.5], method=way) for way in ("lower", "higher", "midpoint", "nearest")]
np.nansum(n, 1); np.nanprod(n); np.nanmean(n, 1); np.nanmean(i); np.nanvar(n, 0, ddof=1); np.nanstd(n, 1); np.nanstd(b)
np.nanmin(n, 1); np.nanmax(n, 0, keepdims=True); np.nanmax(b); np.nanargmin(n, 0); np.nanargmax(n); np.nanvar(z)
np.nancumsum(n); np.nancumprod(n, 1); np.nan_to_num(w); np.nan_to_num(n, nan=5); np.nan_to_num(i)
np.nan_to_num(w, False, 1, 2, 3), w; np.nan_to_num(w.astype(complex), posinf=9)
np.histogram(x); np.histogram(f, 4, (-1, 1), True); np.histogram(i, 6); np.histogram(x, [-1, 0, 0.5, 1], weights=t)
np.histogram(i, np.arange(5), weights=i); np.histogram(e); np.histogram(x * 0, 3); np.histogram(w, 2, (0, 1))
np.histogram(np.arange(10, 21) / 10); np.histogram(b, 7); np.histogram(f, 5); np.histogram(x, 3, (x.min(), x.max()))
np.bincount(i); np.bincount(i, t, 12); np.bincount(i[:0], minlength=2); np.bincount(i > 3)
np.digitize(f, t); np.digitize(i, [5, 3, 1], True); np.digitize(i, [5, 3, 1]); np.digitize(w, [0, 1], True)
np.interp(f, t, x); np.interp(t, t, x); np.interp(w, t, i, -1, 9); np.interp(0.5, [0, 1], [1j, 2])
np.interp(x, [0], [3]); np.interp(t * 3, [0, 1, 3], [1, np.inf, 2]); np.interp(x, [-np.inf, 0], [1, 2])
np.histogram(i > 3)
np.interp(x, t, x, period=0.7); np.gradient(m); np.gradient(i, 0.5); np.gradient(f, 2, t[:6], edge_order=2)
np.gradient(x, t); np.gradient(m, 0.1, axis=1, edge_order=2); np.gradient(x, t[1] - t[0]); np.gradient(b)
np.gradient(v, t[:7]); np.gradient(v, np.arange(7)); np.gradient(v, 0.5, edge_order=2)
np.gradient(v, t[:7], edge_order=2); np.gradient(x[:2], t[:2]); np.isin(s, u); np.isin(u, s, invert=True)
np.isin(s, [2**63]); np.isin(u, -1); np.quantile(s, [0, 1]); np.nanquantile(i > 3, 1); np.percentile(i, [0, 100])
np.trapezoid(x, t); np.trapezoid(m, dx=2, axis=0); np.trapezoid(m, t[:4], axis=1); np.trapezoid(f, f); np.trapezoid(i)
[np.convolve(*pair, way) for way in ("full", "same", "valid") for pair in ((x, t[:4]), (i[:3], i), (x[:4], t[:4]))]
[np.correlate(*pair, way) for way in ("full", "same", "valid") for pair in ((x, z[0]), (z[0], x), (t[:4], z[0]))]
np.unravel_index(m.argmax(), m.shape); np.unravel_index(i, (2, 4)); np.triu_indices(4, 1); np.tril_indices(3, 0, 2)
np.mgrid[0:1:3j, 2:6]; np.mgrid[1:4]; np.ogrid[:2, 0:1:0.4]; np.r_[0, f[0], 1.5]; np.r_[1:4, i]; np.c_[x, t]
np.mgrid[:2, -1:3]; np.ogrid[2:5, 0:1, :0]; np.mgrid[1:4,]; np.arange(9, -4, -3); np.arange(2, 5, dtype=float)
np.c_[f, b]
np.delete(x, -1); np.delete(f, i[:2] % 4, 0); np.delete(x, x > 0); np.delete(m, slice(1, 3), 2); np.insert(x, 0, 9)
np.insert(f, 1, x[:4], 1); np.insert(f, [1], f[:, :2], 1); np.insert(i, [3, -1, 3], [7, 8, 9]); np.insert(b, 2, [1, 2])
np.hanning(6); np.hamming(5); np.hanning(1); np.hamming(0); np.polyfit(t, x, 2); np.polyfit(i[:4], m[0], 1, w=t[:4])
[0] * i[0], i[0] * (1, 2), [2.0] * i
f[np.ix_([0, 2], f[0] > 0)]; np.ix_([], i)
np.convolve(x, [np.inf, 1]); np.convolve(b[0], b[1]); np.convolve(z[0], 2); np.convolve(i > 3, i < 2)
np.polyval([1, -2, 3], f); np.polyval(x, 0.5); np.polyval(i[:3], b); np.polyval([], x); np.sinc(i); np.sinc(f)
np.flatnonzero(f > 0); np.argwhere(m > 1); np.argwhere(x[0]); np.select([f > 1, f > 0], [f, 2], -1)
np.select([i > 3, i > 1], [1, 2]); np.copyto(f, 1.5, where=f > 0), f; np.copyto(m, [1, 2, 3, 4, 5]), m
np.fill_diagonal(f, 0), f; np.fill_diagonal(b.T, [1, 2, 3]), b; np.fill_diagonal(m[:, :3, :3], x[:3]), m
np.add.at(x, i, t), x; np.add.at(b, (i % 4, i % 5), 100), b; np.maximum.at(f[:, ::2], [0, 0, -1], f[1:, :3]), f
np.subtract.at(z, [1, 1], 2j), z; np.add.at(x, i, x), x; np.add.reduce(b); np.maximum.reduce(m, 1, keepdims=True)
np.multiply.accumulate(f, 1); np.subtract.outer(x, f); np.logical_or.reduce([x > 1, x < 0]); np.add.accumulate(i)
np.maximum.accumulate(x); np.minimum.accumulate(n, 1)
m.mean(1), m.std(ddof=1), m.var((0, 1)), m.sum(), m.prod(0), m.min(), m.max(2), b.any(), b.all(0), m.argmin()
m.argmax(1)
m.ravel(), m.T.flatten(), m.ravel("F"), m.transpose(), m.transpose(1, 0, 2), m.transpose((2, 0, 1)), m.swapaxes(0, 2)
m[:1].squeeze(), m[:1, :1].squeeze(1), f.clip(0, 1), f.clip(max=0), m.round(2), z.conj(), z.conjugate(), f.dot(f.T)
m.fill(2), m; f.sort(), f; m.sort(0), m; f.argsort(), b.nonzero(), f.take([1, 7]), f.take([1], 1), i.repeat(2)
f.cumsum(), f.cumprod(1), f.itemsize, f.T.tobytes(), f.tobytes("F"), f.diagonal(1), f.trace(), t.searchsorted(0.5)
f.view(np.int32), f.view(np.float64), z.view(float), f.T.view(np.uint32), x[1:].view(np.uint8), x.view()
f[0, 0].view("i4"); f.copy("F").strides, f.T.copy("K").strides, f.reshape(3, 8, order="F"); len({*i, 1, 2, 3})
f.T.flat.__setitem__(slice(0, 9, 2), 5), f; b.flat.__setitem__([1, 7], [8, 9]), b
np.shares_memory(f, f.ravel()), np.shares_memory(f, f.flatten()); f.view(np.int32).fill(0), f; f.item(3), f.item(1, 2)
round(x[0]), round(x[0], 2), round(i[0]), 3 in i, 9 in i, x[2] in x, list(b.flat), b.flat[7]
np.partition(x, 3)[3]; np.partition(n, [0, -1], 0)[::2]; np.sort(x[np.argpartition(x, 4)[:4]]); np.sort_complex(b)
m.partition(1, 1), m[:, 1]; np.lexsort((x, i)); np.lexsort([f, f > 0], 0); np.lexsort(n); np.union1d(i, b)
np.intersect1d(i, b % 9); np.intersect1d(b % 9, i, return_indices=True); np.setdiff1d(b, i); np.setxor1d(w, n)
np.setxor1d(e, e); np.choose(i % 3, [x, 2, t]); np.choose(b, f[:, :5], mode="wrap"); (i > 3).choose(1, 2.5)
f.compress([0, 1, 1], 1); np.extract(b > 0, b); np.put(f.T, [1, 30, 1], [7, 8], "clip"), f; x.put(i, 0), x
np.putmask(b, b > 0, [1, 2, 3]), b; np.place(f.T, f > 0, [1, 2]), f; np.piecewise(x, [x < 0, x > 1], [abs, 1, np.sin])
np.apply_along_axis(np.diag, 1, m[:2, :, :2]); np.apply_over_axes(np.sum, m, (0, -1)); np.packbits(b > 0, 1)
np.packbits(i, bitorder="little"); np.unpackbits(b.view("u1"), 0, -3); np.unpackbits(b.view("u1")[0], count=45)
np.fix(f); np.modf(w - 0.5); np.frexp(np.r_[w, x, 5e-324, 8 - 2**-50, 1e308]); np.isposinf(w), np.isneginf(w)
np.isreal(z.round()), np.iscomplex(z.round()); np.real_if_close(x + 1e-20j), np.real_if_close(z); np.vander(i, 3)
np.polyadd(x, i[:2]), np.polysub(i[:2], x), np.polymul([0, 1, 2], t); np.polydiv(i[1:6] + 1, [2, 1]); np.polyder(i, 2)
np.polyint(x, 2, [1, 2]); np.poly(x[:4]); np.poly([1j, -1j]); np.poly(m[0, :, :4]); np.sort(np.roots([0, 1, -3, 2, 0]))
np.ravel_multi_index((i, i - 3), (7, 2), ("raise", "wrap"), "F"); np.diag_indices_from(f[:, :4]); np.tri(3, 4, -1)
np.mask_indices(3, np.triu, 1), np.tril_indices_from(f), np.triu_indices_from(f, 2); np.diagflat(b[:1], 1)
np.trim_zeros(np.r_[0, i, 0, 0]), np.trim_zeros(i * 0); np.block([[f, b], [x]]); np.block([1, i]); np.resize(i, (4, 6))
np.hsplit(f, 2), np.vsplit(f, [1]), np.dsplit(m, [2]), np.rollaxis(m, 2, 1); np.geomspace(t[:2], 9, 4, axis=1)
np.geomspace(1, 256, 9, dtype=int); np.bartlett(5), np.blackman(6), np.blackman(1), np.kaiser(5, 3)
np.kaiser(1, 2), np.i0([-3, 0, 30]); np.median(np.array([6e4, 5e4], "e"))
np.percentile(x, 5, None, None, True, "lower")
np.interp(t * 3, [0, 1, 2, 3], [1, 2 + 1j, np.inf, 4], right=2); np.unravel_index(i, (2, 4), "F")
np.isin(i, 1, kind="sort")
np.cov(m[0], fweights=i[:5]), np.cov(z, aweights=t[:4]), np.cov(x, t, ddof=2, fweights=i, aweights=t)
np.polyfit(x, t, 2, cov=True), np.polyfit(x, np.c_[t, i], 1, w=t, cov="unscaled"), np.polyfit(x, t, 1, full=True)[:4]
np.format_float_positional(f[0, 0]), np.format_float_scientific(f[0, 0]); np.logaddexp.reduce(m, (0, 2), keepdims=True)
np.bitwise_or.reduce(i), np.bitwise_and.reduce(b[:0]); np.logical_and.accumulate(b > -50, 1)
np.ediff1d(b, 1); np.unwrap(m * 5, axis=1); np.unwrap(i, period=4); np.array_equiv(x, [x, x]), np.array_equiv(x, f)
np.lib.stride_tricks.sliding_window_view(m, (2, 3), (0, 2)); np.lib.stride_tricks.as_strided(x, (3, 4), (16, 8))
[np.histogram(m, rule) for rule in ("auto", "fd", "doane", "scott", "rice", "sturges", "sqrt")]
np.histogram_bin_edges(m, "stone"); np.histogram(i, "sqrt", (1, 3)); np.histogram(e, "fd"); np.histogram(x * 0, "auto")
np.histogram2d(x, t, 3); np.histogram2d(x, i, [2, [0, 1, 5]], density=True); np.histogram2d(x, t, t[:4], weights=i)
np.histogramdd(f.T[:, :3], (2, 3, 1), [(-1, 1), None, (0, 2)]); np.histogramdd(x)
[np.quantile(x[:8], [0, 0.25, 0.3125, 0.9, 1], method=way) for way in QUANTILE_METHODS]
np.nanpercentile(n, 40, 1, method="hazen"); np.max(z), np.min(z.round(), 0), z.round().argmax(1), z.argmin()
np.max(n + 1j * n[::-1], 0), np.argmin(n + 1j, 1), np.min(z, (0, 1), keepdims=True, initial=-9); np.nanmax(n + 1j, 0)
f.byteswap().tobytes(), z.T.byteswap().tobytes(); x[::2].byteswap(True).shape, x.tobytes(); np.asarray_chkfinite(f)
np.fromiter(range(3), "i2"), np.fromstring("1 2", sep=" "), np.genfromtxt(["1,", "2,3"], delimiter=",")
np.min_scalar_type(i[0]), np.common_type(f), np.isfortran(f.T), np.may_share_memory(x[::2], x[1::2]), x[np.s_[1::2]]
list(np.ndenumerate(b[:2, :1])); np.require(f.T, "f8", "CW").strides; np.require(f[1:], None, "O").flags.owndata
"""


def outcome(call, namespace):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore" if namespace is np else "error")
        arrays = {name: namespace.asarray(array.copy()) for name, array in DATA.items()}
        return eval(call, {"np": namespace, "QUANTILE_METHODS": QUANTILE_METHODS} | arrays)


def assert_same(ours, numpys):
    if isinstance(numpys, tuple | list):
        assert len(ours) == len(numpys)
        for pair in zip(ours, numpys, strict=True):
            assert_same(*pair)
    elif isinstance(numpys, np.ndarray | np.generic):
        assert isinstance(ours, tp.Array) and (ours.shape, ours.dtype) == (numpys.shape, numpys.dtype)
        tolerance = 1e3 * np.finfo(numpys.dtype).eps if numpys.dtype.kind in "fc" else 0
        np.testing.assert_allclose(ours, numpys, tolerance, tolerance)
    else:
        assert ours == numpys


@pytest.mark.parametrize("place", ["cpu", "cuda:0"] if HAS_GPU else ["cpu"])
@pytest.mark.parametrize("call", CALLS.strip().replace("\n", "; ").split("; "))
def test_equals_numpy(call, place):
    tp.init(place)
    assert_same(outcome(call, tp), outcome(call, np))


@pytest.mark.parametrize(
    "call",
    [
        *("np.allclose(x, t)", "np.convolve(x, t)", "np.add.at(x, i, t), x", "np.nanmean(n, 1)", "np.max(z, 0)"),
        *("np.lexsort((x, i))", "np.partition(n, 2)[:, 2]", "np.histogram2d(x, t, 2)", "np.place(x, i, t), x"),
    ],
)
def test_on_a_gpu_nothing_waits(gpu, call):
    names = {name: tp.asarray(array) for name, array in DATA.items()}
    with counted() as grown:
        found = eval(call, {"np": tp} | names)
    assert grown.host_waits == 0
    assert_same(found, outcome(call, np))


def test_a_gpu_counts_into_copies_of_few_bins(gpu):
    values = rng.integers(0, 5, 3000)
    assert_same(tp.bincount(values), np.bincount(values))


def test_a_gpu_checks_values_without_waiting(gpu):
    x, weights = tp.ones(2), tp.asarray([1.0, -1.0])
    tp.average(x, weights=weights)
    with pytest.raises(ZeroDivisionError, match="add up to zero"):
        tp.wait()


@pytest.mark.parametrize(
    "call",
    """
np.average(f, weights=t); np.average(f, 0, t); np.average(x, weights=0 * t); np.quantile(x, 1.5); np.percentile(x, -t)
np.median(x, 1); np.nanargmax(n, 1); np.nanmin(e); np.histogram(w); np.histogram(x, 0); np.histogram(x, [1, 0])
np.histogram(x, 3, (1, 0)); np.bincount(x); np.bincount(-i); np.bincount(b); np.digitize(x, x); np.interp(x, t, t[1:])
np.gradient(x[:1]); np.gradient(m, 1, 2); np.gradient(x, t[1:]); np.convolve(x, e); np.convolve(x, t, "wide"); np.cov(m)
np.select([x], [x]); np.select([x > 0], []); np.copyto(i, x); np.copyto(b, 300); np.fill_diagonal(x, 0)
np.add.at(x, [11], 1); np.add.at(x, i, t[1:]); f.T.view(np.float64); b.view(np.int16); round(x); x[0].sort()
x.fill(t); hash(x); np.histogram([1, 1 + 2**-52]); np.partition(x, 11); np.partition(x, 0.5); np.lexsort((x, f))
np.choose(i, [1, 2]); np.choose(-i, m[0, 0]); np.put(x, 11, 1); np.put(e, 0, 1); np.place(x, x > 0, [])
np.block([x, [x]]); np.block((x, x)); np.block([[]])
np.putmask(x, f, 1); np.histogram(x, "wide"); np.histogram(x, "auto", weights=t)
np.histogram(w, "auto"); np.histogram2d(x, t[1:]); np.histogramdd(f, (2, 3)); np.quantile(x, 0.5, method="wide")
np.ravel_multi_index((i, i), (7, 2)); np.packbits(x); np.unpackbits(b); np.asarray_chkfinite(w); np.geomspace(i * 0, 2)
np.lib.stride_tricks.sliding_window_view(x, 12); np.lib.stride_tricks.sliding_window_view(f, 2); np.vsplit(x, 1)
np.apply_along_axis(np.sum, 1, f[:0]); np.piecewise(x, [x > 0], [1, 2, 3]); np.polyder(x, -1); np.modf(z)
np.unwrap(i.astype("u1"), period=4); np.cov(x, fweights=t); np.cov(x, aweights=-t); np.fmax.reduce(e)
""".strip().replace("\n", "; ").split("; "),
)  # fmt: skip
def test_raises_as_numpy_does(call):
    tp.init("cpu")
    with pytest.raises((ArithmeticError, IndexError, TypeError, ValueError)) as numpys:
        outcome(call, np)
    with pytest.raises(numpys.type):
        outcome(call, tp)


def test_files(device, tmp_path):
    x = tp.asarray(DATA["f"])
    tp.save(tmp_path / "one", x)
    tp.savez(tmp_path / "two", x, other=DATA["i"])
    tp.savetxt(text := io.StringIO(), x, delimiter=",")
    assert_same(tp.load(tmp_path / "one.npy"), DATA["f"])
    with tp.load(tmp_path / "two.npz") as archive:
        assert sorted(archive) == sorted(archive.files) == ["arr_0", "other"] and archive["other"].device == device
        assert_same(archive["arr_0"], DATA["f"])
    assert_same(tp.loadtxt(io.StringIO(text.getvalue()), np.float32, delimiter=","), DATA["f"])


def test_files_that_cannot_be_loaded(tmp_path):
    tp.init("cpu")
    np.savez(tmp_path / "mixed.npz", x=DATA["x"], label="text")
    with tp.load(tmp_path / "mixed.npz") as archive, pytest.raises(TypeError, match="'label' in the archive"):
        dict(archive)
    np.save(whole := io.BytesIO(), DATA["x"])
    for length in (20, -3):
        with pytest.raises(ValueError, match="EOF"):
            tp.load(io.BytesIO(whole.getvalue()[:length]))


def test_histogram_edges_cannot_be_nan():
    tp.init("cpu")
    with pytest.raises(ValueError, match="NaN"):
        tp.histogram(DATA["x"], [0, 1, np.nan])


def test_floating_point_errors_can_only_be_ignored():
    with tp.errstate(divide="ignore"):
        assert np.geterr()["divide"] == "ignore"
    for setting in (tp.errstate, tp.seterr):
        with pytest.raises(ValueError, match="isfinite"):
            setting(all="raise")
