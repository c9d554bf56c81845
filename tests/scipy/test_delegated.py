"""A sample of the delegated routines, against SciPy. Only a real GPU takes the way through CuPy."""

import importlib

import numpy as np
import pytest
import scipy
from support.common import counted, has_library, no_needless_fallback, slow_fill

import towpath as tp
from towpath.scipy import fft, interpolate, linalg, ndimage, signal, special

rng = np.random.default_rng(0)
IMAGE, CUBE, LINE, TAPS = rng.random((12, 14)), rng.random((5, 6, 7)), rng.normal(size=300), rng.random(7)
SINGLE, BYTES, MASK = IMAGE.astype(np.float32), (IMAGE * 255).astype(np.uint8), IMAGE > 0.55
LABELS, INDEX, CROSS = rng.integers(4, size=IMAGE.shape, dtype=np.int32), np.array([1, 3]), np.eye(3, dtype=bool)
SQUARE, SPECTRUM, UNIT = rng.random((5, 5)) + 3 * np.eye(5), np.fft.fft2(IMAGE), rng.uniform(0.05, 0.95, 9)
KNOTS, POINTS, PLACES = np.linspace(0, 1, 7), rng.random((20, 2)), rng.uniform(0.1, 0.9, (6, 2))
B, A, SOS = np.array([0.2, 0.3, 0.1]), np.array([1, -0.5, 0.2]), np.array([[0.2, 0.3, 0.1, 1, -0.5, 0.2]] * 2)

# Each is evaluated with the names of one module, and the arrays above: first SciPy's and NumPy's, and then ours.
CALLS = {
    "ndimage": """
        minimum_filter(IMAGE, 3)
        maximum_filter(BYTES, footprint=CROSS, mode="grid-constant", cval=9)
        maximum_filter1d(CUBE[:, ::2], 3, axis=0, mode="wrap")
        median_filter(SINGLE, size=(3, 2), mode="mirror")
        percentile_filter(IMAGE.T, 30, 3, output=np.float32)
        minimum_filter(IMAGE[:0], 3)
        grey_opening(IMAGE, 3)
        white_tophat(BYTES, (3, 3))
        binary_erosion(MASK, CROSS)
        binary_dilation(MASK, iterations=2, mask=IMAGE > 0.2)
        binary_fill_holes(MASK)
        fourier_gaussian(SPECTRUM, 2)
        fourier_shift(SPECTRUM, (1, 0.5))
        distance_transform_edt(MASK, sampling=(1, 2))
        label(MASK, generate_binary_structure(2, 2))
        sum_labels(BYTES, LABELS, INDEX)
        mean(IMAGE, LABELS, 2)
        standard_deviation(IMAGE, LABELS, [1, 2])
        maximum(IMAGE, LABELS, INDEX)
        median(IMAGE)
        maximum_position(IMAGE, LABELS, INDEX)
        center_of_mass(IMAGE, LABELS, INDEX)
        histogram(IMAGE, 0, 1, 4)
        find_objects(LABELS)
    """,
    "signal": """
        convolve(LINE, TAPS, "same")
        correlate(IMAGE, SQUARE, "valid")
        convolve2d(SINGLE, CROSS, boundary="symm")
        fftconvolve(CUBE, CUBE[:2], axes=0)
        oaconvolve(LINE, TAPS)
        lfilter(B, A, IMAGE, axis=0)
        lfilter(TAPS, 1, LINE)
        filtfilt(*butter(2, 0.3), LINE)
        sosfilt(SOS, LINE)
        sosfiltfilt(butter(8, 0.02, output="sos"), LINE)
        medfilt(LINE, 5)
        wiener(IMAGE)
        hilbert(LINE)
        savgol_filter(LINE, 7, 2)
        detrend(IMAGE, axis=0)
        resample(LINE, 120)
        resample_poly(LINE, 2, 3)
        welch(LINE, 10.0, nperseg=64)
        periodogram(LINE, window=windows.hann(300))
        stft(LINE, nperseg=32)
        chirp(KNOTS, 1, 1, 5)
        find_peaks(LINE, height=1)
        freqz(firwin(9, 0.4), worN=8)
        step(lti(*butter(2, 1, analog=True)), N=5)
    """,
    "linalg": """
        lu(SQUARE)
        lu_solve(lu_factor(SQUARE), SQUARE[0])
        solve_triangular(SQUARE, IMAGE[:5], lower=True, trans="T")
        expm(SQUARE / 4)
        block_diag(SQUARE, CROSS)
        toeplitz(TAPS, KNOTS)
        circulant(TAPS)
        khatri_rao(SQUARE, SQUARE)
        hilbert(3)
    """,
    "fft": """
        dct(IMAGE, axis=0, norm="ortho")
        idct(SINGLE, n=9)
        dstn(CUBE, 3, axes=(0, 2), workers=2)
        dct(BYTES, overwrite_x=True)
        fht(LINE, 0.1, 0.5)
        rfft(SINGLE, 10, workers=-1)
        ifft2(SPECTRUM, norm="forward")
        hfft2(SPECTRUM)
        ihfftn(CUBE, axes=(0, 1), norm="ortho")
        next_fast_len(97)
    """,
    "interpolate": """
        interpn((KNOTS[:5], KNOTS), CUBE[:, 0], PLACES / 2)
        RegularGridInterpolator((KNOTS[:6], KNOTS), CUBE[0], bounds_error=False)(PLACES)
        CubicSpline(KNOTS, TAPS)(UNIT)
        CubicSpline(KNOTS, TAPS, bc_type="natural").derivative()(UNIT, 1)
        CubicSpline(KNOTS, TAPS).c
        CubicSpline(KNOTS, CUBE[0], axis=1).x
        CubicSpline(KNOTS, CUBE, axis=-1)(UNIT)
        CubicSpline(KNOTS, [1.0, 2, 5, 3, 0, 4, 1], bc_type="periodic")(UNIT + 1)
        PchipInterpolator(KNOTS, CUBE[0], axis=1)(UNIT)
        Akima1DInterpolator(KNOTS, TAPS)(0.3)
        make_interp_spline(KNOTS, TAPS)(UNIT)
        make_interp_spline(KNOTS, CUBE, axis=-1)(UNIT)
        RBFInterpolator(POINTS, LINE[:20])(PLACES)
        barycentric_interpolate(KNOTS, TAPS, UNIT)
    """,
    "special": """
        betainc(2, 3.5, UNIT)
        ellipk(UNIT)
        exp1(SINGLE)
        sici(CUBE[::2])
        binom(LABELS + 3, LABELS[0])
        boxcox(IMAGE[:0], 0.5)
        gammaincinv(2.0, UNIT)
        polygamma(1, UNIT)
        zeta(UNIT + 2, 1.5)
        lambertw(UNIT)
        sinc(LINE)
    """,
}
ARRAYS = {name: value for name, value in globals().items() if isinstance(value, np.ndarray)}


def evaluated(call, module, arrays):
    names = importlib.import_module(module)
    return eval(call, {"np": np} | {name: getattr(names, name) for name in names.__all__ if name in call} | arrays)


def assert_same(found, expected, device):
    if isinstance(expected, tuple | list | dict):
        assert type(found) is type(expected) and len(found) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_same(found[key], expected[key], device)
    elif isinstance(expected, np.ndarray):
        assert isinstance(found, tp.Array) and found.device == device
        tolerance = 1e-4 if expected.dtype.char in "fF" else 1e-8
        np.testing.assert_allclose(tp.to_numpy(found), expected, tolerance, tolerance, strict=True)
    else:
        assert (float(found) if isinstance(found, tp.Array) else found) == pytest.approx(expected)


@no_needless_fallback
@pytest.mark.parametrize(
    ("module", "call"), [(module, call.strip()) for module in CALLS for call in CALLS[module].strip().splitlines()]
)
def test_results_are_scipys(device, module, call):
    given = {name: value for name, value in ARRAYS.items() if name in call}
    ours = {name: tp.asarray(value) for name, value in given.items()}
    expected = evaluated(call, f"scipy.{module}", {name: value.copy() for name, value in given.items()})
    assert_same(evaluated(call, f"towpath.scipy.{module}", ours), expected, device)
    assert all(np.array_equal(tp.to_numpy(ours[name]), value) for name, value in given.items())


def test_every_listed_name_exists_and_others_say_where_to_look():
    for module in (*CALLS, "signal.windows"):
        names = importlib.import_module(f"towpath.scipy.{module}")
        assert all(getattr(names, name) for name in names.__all__)
    with pytest.raises(AttributeError, match=r"Use scipy\.linalg\.schur"):
        linalg.schur  # noqa: B018


def test_outputs_are_filled_and_returned(device):
    image, wide, on_host = tp.asarray(IMAGE), tp.zeros((12, 28)), np.zeros(IMAGE.shape, ">f8")
    for output in (wide[:, ::2], on_host, image):
        assert ndimage.minimum_filter(image, 3, output=output) is output
        np.testing.assert_array_equal(np.asarray(output), scipy.ndimage.minimum_filter(IMAGE, 3))
    labels, (expected, count) = tp.zeros(MASK.shape, np.int32), scipy.ndimage.label(MASK)
    assert ndimage.label(tp.asarray(MASK), output=labels) == count
    np.testing.assert_array_equal(tp.to_numpy(labels), expected)
    out = tp.full(9, -1.0)
    assert special.ellipk(tp.asarray(UNIT), out=out, where=tp.asarray(UNIT > 0.5)) is out
    np.testing.assert_allclose(tp.to_numpy(out), np.where(UNIT > 0.5, scipy.special.ellipk(UNIT), -1))


def test_a_call_is_ordered_between_writes_with_no_wait(gpu):
    x = tp.zeros(64)
    fft.dct(x + 1)  # CuPy may wait as it loads its kernels.
    with counted() as grown:
        with tp.Queue():
            slow_fill(x, 1)
        found = fft.dct(x)
        x[...] = 5
    assert grown.host_waits == (0 if has_library(gpu) else 1)
    np.testing.assert_allclose(tp.to_numpy(found), scipy.fft.dct(np.ones(64)), atol=1e-12)


def test_what_cupy_lacks_runs_on_the_host_with_a_warning(gpu):
    if not has_library(gpu):
        pytest.skip("every delegated routine runs on the host")
    with pytest.warns(tp.HostFallbackWarning, match="gives zi another meaning"):
        found = signal.lfilter(B, A, tp.asarray(LINE), zi=[1, 2])
    assert_same(found, scipy.signal.lfilter(B, A, LINE, zi=[1, 2]), gpu)
    with pytest.warns(tp.HostFallbackWarning, match="above order 2"):
        found = signal.lfilter(*scipy.signal.butter(6, 0.02), tp.asarray(LINE))
    assert_same(found, scipy.signal.lfilter(*scipy.signal.butter(6, 0.02), LINE), gpu)
    with pytest.warns(tp.HostFallbackWarning):
        found = interpolate.CubicSpline(KNOTS[:2], TAPS[:2], bc_type="clamped")(UNIT)
    assert_same(found, scipy.interpolate.CubicSpline(KNOTS[:2], TAPS[:2], bc_type="clamped")(UNIT), gpu)
    with pytest.warns(tp.HostFallbackWarning, match="Python function"):
        found = ndimage.generic_filter(tp.asarray(IMAGE), np.ptp, 2)
    assert_same(found, scipy.ndimage.generic_filter(IMAGE, np.ptp, 2), gpu)
    for function in (special.erf, scipy.special.erf):
        with pytest.warns(tp.HostFallbackWarning):
            assert_same(function(tp.asarray(SPECTRUM / 99)), scipy.special.erf(SPECTRUM / 99), gpu)


def test_an_interpolator_keeps_its_own_copy_of_the_data(device):
    values = tp.asarray(TAPS)
    spline = interpolate.PchipInterpolator(KNOTS, values)
    values[...] = 0
    assert_same(spline(UNIT), scipy.interpolate.PchipInterpolator(KNOTS, TAPS)(UNIT), device)


def test_bad_arguments_raise_at_the_call(device):
    with pytest.raises(TypeError, match=r"signal\.convolve: missing a required argument: 'in2'"):
        signal.convolve(tp.ones(3))
    with pytest.raises((RuntimeError, ValueError), match=r"sequence|sizes"):  # SciPy's, or CuPy's
        ndimage.minimum_filter(tp.ones((3, 3)), (1, 2, 3))
    with pytest.raises(ValueError, match="mode"):
        signal.fftconvolve(tp.ones(3), tp.ones(3), "most")
