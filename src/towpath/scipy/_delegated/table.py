"""The table of delegated routines, which says how to call each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from . import differences
from .differences import Arguments


class Entry(NamedTuple):
    """How to call a function or a class."""

    # The parameters that take arrays. "name?" is left as it is, unless it is an array. "name*" is a sequence of
    # arrays. With none, the routine designs something small, such as a filter, and always runs in SciPy.
    arrays: str = ""
    outputs: str = ""  # the parameters that may be arrays to write
    # Gives the default dtype of `output` from that of `input`, if the only result is that array, with `input`'s shape.
    dtype: Callable[[np.dtype[Any]], Any] | None = None
    waits: bool = False  # whether the values decide the results' shapes, a count or an error
    keeps: bool = False  # whether an object may keep the arrays, which must then be copies
    gives_numbers: bool = False  # whether its scalars stay on the host, as coordinates do
    promoted: str = ""  # the arrays that CuPy must get in the precision of SciPy's result
    lacks: Callable[[Arguments], object] | None = None  # says what CuPy cannot do, or would take in another sense
    # Stands in for CuPy's function. It gets that, the library, the required arguments, and the others by name.
    in_cupy: Callable[..., Any] | None = None


def _same(dtype: np.dtype[Any]) -> Any:
    return dtype


def _boolean(dtype: np.dtype[Any]) -> Any:
    return bool


def _inexact(dtype: np.dtype[Any]) -> Any:
    return dtype if dtype.char in "fFD" else np.float64


def _complex(dtype: np.dtype[Any]) -> Any:
    return dtype if dtype.char == "F" else np.complex128


_LABELLED = "input labels index"
_PAIR = "in1 in2"
_DESIGN = Entry()

_NDIMAGE = {
    "minimum_filter maximum_filter minimum_filter1d maximum_filter1d median_filter rank_filter percentile_filter "
    "grey_erosion grey_dilation grey_opening grey_closing morphological_gradient morphological_laplace white_tophat "
    "black_tophat": Entry("input footprint structure", "output", _same, in_cupy=differences.with_footprint_and_mode),
    "binary_erosion binary_dilation binary_opening binary_closing": Entry(
        "input structure mask", "output", _boolean, in_cupy=differences.by_brute_force
    ),
    "binary_hit_or_miss binary_propagation binary_fill_holes": Entry(
        "input structure structure1 structure2 mask", "output", _boolean
    ),
    # For ours, which call these on the CPU where they are quicker.
    "correlate correlate1d uniform_filter1d": Entry("input", "output", _same),
    "fourier_gaussian fourier_uniform fourier_ellipsoid": Entry("input", "output", _inexact),
    "fourier_shift": Entry("input", "output", _complex),
    "distance_transform_edt": Entry(
        "input", "distances indices", lacks=differences.lacks_ranks, in_cupy=differences.into_given_arrays
    ),
    "label": Entry("input", "output", waits=True),
    "sum sum_labels mean variance standard_deviation": Entry(
        _LABELLED, promoted="input", in_cupy=differences.with_plain_index
    ),
    "minimum maximum median": Entry(_LABELLED, in_cupy=differences.with_consecutive_labels),
    "histogram": Entry(_LABELLED, waits=True, in_cupy=differences.with_plain_index),
    "extrema": Entry(_LABELLED, waits=True, in_cupy=differences.with_consecutive_labels),
    "minimum_position maximum_position": Entry(
        _LABELLED, waits=True, gives_numbers=True, in_cupy=differences.with_consecutive_labels
    ),
    "center_of_mass": Entry(_LABELLED, waits=True, gives_numbers=True, in_cupy=differences.as_coordinates),
    "find_objects": Entry("input", waits=True),
    "value_indices": Entry("arr", waits=True),
    "generic_filter generic_filter1d vectorized_filter geometric_transform labeled_comprehension": Entry(
        "input", "output", waits=True, lacks=differences.lacks_callbacks
    ),
    "distance_transform_bf distance_transform_cdt": Entry(
        "input", "distances indices", lacks=differences.lacks_routine
    ),
    "watershed_ift": Entry("input markers", "output", lacks=differences.lacks_routine),
    "generate_binary_structure iterate_structure": _DESIGN,
}

_SIGNAL = {
    "convolve correlate": Entry(_PAIR, promoted=_PAIR, in_cupy=differences.with_chosen_method),
    "convolve2d correlate2d fftconvolve oaconvolve": Entry(_PAIR, promoted=_PAIR),
    "lfilter filtfilt": Entry(
        "b a x zi", promoted="b a x", lacks=differences.lacks_high_orders, in_cupy=differences.with_vectors
    ),
    "sosfilt sosfiltfilt": Entry("sos x zi", promoted="sos x", lacks=differences.lacks_state),
    "medfilt medfilt2d order_filter": Entry("volume input a domain"),
    "wiener": Entry("im"),
    "hilbert hilbert2 savgol_filter czt zoom_fft gauss_spline": Entry("x", promoted="x"),
    "decimate": Entry("x", promoted="x", lacks=differences.lacks_all_but(ftype=("iir", "fir"))),
    "detrend": Entry("data", promoted="data"),
    "resample resample_poly": Entry(
        "x t window?",
        promoted="x",
        lacks=differences.lacks_all_but(domain=("time",), padtype=("constant",), cval=(None,)),
    ),
    "upfirdn": Entry("x h", promoted="x h"),
    "periodogram welch csd coherence stft spectrogram": Entry("x y window?", promoted="x y"),
    "istft": Entry("Zxx window?"),
    "lombscargle": Entry("x y freqs", promoted="x y freqs"),
    "vectorstrength": Entry("events period"),
    "deconvolve": Entry("signal divisor", promoted="signal divisor", lacks=differences.lacks_high_orders),
    "sepfir2d": Entry("input hrow hcol", promoted="input hrow hcol"),
    "cspline1d qspline1d cspline2d qspline2d symiirorder1 symiirorder2 spline_filter": Entry(
        "signal input Iin", waits=True, promoted="signal input"
    ),
    "cspline1d_eval qspline1d_eval": Entry("cj newx", promoted="cj newx"),
    "chirp sawtooth square gausspulse sweep_poly": Entry("t width? duty? poly?", promoted="t"),
    "find_peaks": Entry("x height? threshold? prominence? width? plateau_size?", waits=True),
    "peak_prominences peak_widths": Entry("x peaks prominence_data*", waits=True),
    "argrelmin argrelmax": Entry("data", waits=True),
    "argrelextrema": Entry("data", waits=True, lacks=differences.lacks_callbacks),
    "abcd_normalize band_stop_obj bessel besselap bilinear bilinear_zpk bode buttap butter buttord cheb1ap cheb1ord "
    "cheb2ap cheb2ord cheby1 cheby2 check_COLA check_NOLA cont2discrete correlation_lags czt_points dbode dfreqresp "
    "dimpulse dlsim dstep ellip ellipap ellipord findfreqs firls firwin firwin2 freqresp freqs freqs_zpk freqz "
    "freqz_sos freqz_zpk gammatone get_window group_delay iircomb iirdesign iirfilter iirnotch iirpeak impulse invres "
    "invresz kaiser_atten kaiser_beta kaiserord lfilter_zi lfiltic lp2bp lp2bp_zpk lp2bs lp2bs_zpk lp2hp lp2hp_zpk "
    "lp2lp lp2lp_zpk lsim max_len_seq minimum_phase normalize place_poles remez residue residuez savgol_coeffs sos2tf "
    "sos2zpk sosfilt_zi sosfreqz ss2tf ss2zpk step tf2sos tf2ss tf2zpk unique_roots unit_impulse zpk2sos zpk2ss "
    "zpk2tf": _DESIGN,
}

_WINDOWS = {
    "barthann bartlett blackman blackmanharris bohman boxcar chebwin cosine dpss exponential flattop gaussian "
    "general_cosine general_gaussian general_hamming get_window hamming hann kaiser kaiser_bessel_derived lanczos "
    "nuttall parzen taylor triang tukey": _DESIGN
}

_LINALG = {
    "lu lu_factor": Entry("a", waits=True, promoted="a", lacks=differences.lacks_stacks),
    "lu_solve": Entry(
        "lu_and_piv* b", waits=True, lacks=differences.lacks_stacks, in_cupy=differences.with_promoted_factors
    ),
    "solve_triangular": Entry(
        "a b", waits=True, promoted="a b", lacks=differences.lacks_stacks, in_cupy=differences.with_checks
    ),
    "solve_banded": Entry("ab b", waits=True, lacks=differences.lacks_routine),  # for ours, given one matrix
    "expm": Entry("A", promoted="A", lacks=differences.lacks_stacks),
    "khatri_rao": Entry("a b", lacks=differences.lacks_stacks),
    "block_diag": Entry("arrs*", lacks=differences.lacks_stacks),
    "bandwidth": Entry("a", waits=True, gives_numbers=True, lacks=differences.lacks_stacks),
    "toeplitz hankel circulant fiedler convolution_matrix": Entry("c r a", lacks=differences.lacks_batches),
    "companion fiedler_companion leslie": Entry("a f s", waits=True, lacks=differences.lacks_batches),
    "dft hadamard helmert hilbert": _DESIGN,
}

_FFT = {
    "dct idct dst idst dctn idctn dstn idstn": Entry("x", promoted="x", lacks=differences.lacks_all_but(type=(2, 3))),
    "fht ifht": Entry("a A", promoted="a A"),
    "fhtoffset next_fast_len prev_fast_len": _DESIGN,
}

_INTERPOLATE = {
    "interpn": Entry("points* values xi", waits=True),
    "griddata": Entry("points values xi", waits=True, lacks=differences.lacks_routine),
    "pchip_interpolate barycentric_interpolate krogh_interpolate": Entry("xi yi x", waits=True),
    "CubicSpline": Entry(
        "x y",
        waits=True,
        keeps=True,
        lacks=differences.lacks_end_conditions,
        in_cupy=differences.with_given_breakpoints,
    ),
    "make_interp_spline": Entry("x y t", waits=True, keeps=True, in_cupy=differences.along_any_axis),
    "PchipInterpolator Akima1DInterpolator CubicHermiteSpline PPoly BPoly BSpline interp1d "
    "make_lsq_spline UnivariateSpline InterpolatedUnivariateSpline LSQUnivariateSpline "
    "BarycentricInterpolator KroghInterpolator LinearNDInterpolator CloughTocher2DInterpolator NearestNDInterpolator "
    "RBFInterpolator": Entry("x y dydx c t w xi yi d points values smoothing? fill_value?", waits=True, keeps=True),
    "RegularGridInterpolator NdPPoly NdBSpline": Entry("points* values c x* t*", waits=True, keeps=True),
    "splder splantider": Entry("tck?", waits=True),
}
EVALUATION = Entry("x xi args*", waits=True)  # an interpolator's `__call__`
METHOD = Entry("x xi yi c t", waits=True, keeps=True)  # its other methods

_SPECIAL = {
    "lambertw sinc multigammaln polygamma spherical_yn": Entry("z x a n k?", promoted="z x a"),
    "zeta": Entry("x q", promoted="x q", in_cupy=differences.with_riemann_zeta),
    "sph_harm_y": Entry("n m theta phi"),
}

# Those of `scipy.special`'s ufuncs that CuPy has, apart from Towpath's own.
UFUNCS = (
    "bdtr bdtrc bdtri betainc betaincinv binom boxcox boxcox1p cbrt chdtr chdtrc chdtri cosdg cosm1 cotdg ellipeinc "
    "ellipj ellipk ellipkinc ellipkm1 exp1 exp10 exp2 expi expm1 expn fdtr fdtrc fdtri gammainccinv gammaincinv gdtr "
    "gdtrc huber inv_boxcox inv_boxcox1p kl_div log1p loggamma lpmv nbdtr nbdtrc nbdtri pdtr pdtrc pdtri poch "
    "pseudo_huber radian shichi sici sindg tandg wright_bessel zetac "
).split()

TABLE: dict[str, dict[str, Entry]] = {
    module: {name: entry for names, entry in rows.items() for name in names.split()}
    for module, rows in {
        "ndimage": _NDIMAGE,
        "signal": _SIGNAL,
        "signal.windows": _WINDOWS,
        "linalg": _LINALG,
        "fft": _FFT,
        "interpolate": _INTERPOLATE,
        "special": _SPECIAL,
    }.items()
}
