"""Towpath's own filters and interpolation, against SciPy."""

import numpy as np
import pytest
from scipy import ndimage as theirs
from support.common import EXHAUSTIVE, counted

import towpath as tp
from towpath.scipy import ndimage

MODES = ["reflect", "mirror", "nearest", "wrap", "constant", "grid-wrap", "grid-constant"]
LARGE = (127, 131)  # enough for the CPU to use our kernels and not SciPy's


def values(shape, dtype=float, seed=0):
    rng = np.random.default_rng(seed)
    return (200 * rng.random(shape) + (50j * rng.random(shape) if np.dtype(dtype).kind == "c" else 0)).astype(dtype)


def check(name, x, *args, tolerance=0.0, **options):
    """With no tolerance, the bits are SciPy's."""
    expected = getattr(theirs, name)(x, *args, **options)
    found = getattr(ndimage, name)(tp.asarray(x), *args, **options)
    np.testing.assert_allclose(tp.to_numpy(found), expected, 0, tolerance, strict=True, err_msg=f"{name} {options}")


@pytest.mark.parametrize("dtype", [np.float64, *[np.uint8, np.float32, np.int16, np.complex64] * EXHAUSTIVE])
def test_filters_in_every_mode(device, dtype):
    rng = np.random.default_rng(1)
    for mode in MODES:
        x, size, axis = values(LARGE, dtype), int(rng.integers(1, 7)), int(rng.integers(-2, 2))
        options = {"mode": mode, "cval": 2.5, "origin": int(rng.integers(-(size // 2), (size + 1) // 2))}
        check("correlate1d", x, rng.random(size) / size, axis, **options)
        check("convolve1d", x[:3, :2], rng.random(size) / size, axis, **options)  # It reaches far beyond the edges.
        check("convolve", x, rng.random((size, size)) / size**2, **options)
        check("uniform_filter", x, size, tolerance=1e-4, **options)
        check("gaussian_filter", x, (1.0, 1.3), mode=mode, cval=1)


@pytest.mark.parametrize("name", ["sobel", "prewitt", "laplace", "gaussian_laplace", "gaussian_gradient_magnitude"])
def test_derivatives(device, name):
    check(name, values(LARGE).T, *[1.1] * name.startswith("gaussian"), mode=["wrap", "mirror"], tolerance=1e-12)


def test_axes_and_orders(device):
    x = values((3, 80, 70))
    check("gaussian_filter", x, 0.7, order=(1, 3), axes=(2, 1), tolerance=1e-12)
    check("gaussian_filter1d", x[:, ::-2], 5.0, axis=0, radius=9)
    check("uniform_filter1d", x, 70, tolerance=1e-11)
    expected = theirs.correlate(x, values((1, 3, 2)), origin=(0, 1, 0))
    found = ndimage.correlate(tp.asarray(x), tp.asarray(values((3, 2))), origin=(1, 0), axes=(1, 2))
    np.testing.assert_array_equal(tp.to_numpy(found), expected)


def test_weights_on_the_device_need_no_wait(gpu):
    x = values(LARGE)
    image, weights = tp.asarray(x), tp.asarray([-1.5, 0, 1.5])
    with counted() as grown:
        found = ndimage.convolve1d(image, weights, 0)
    assert grown.host_waits == 0
    np.testing.assert_array_equal(tp.to_numpy(found), theirs.convolve1d(x, [-1.5, 0, 1.5], 0))


def test_a_zero_weight_does_not_spread_nan(device):
    x = values(LARGE)
    x[60, 60] = x[0, 5] = np.nan
    check("correlate", x, np.eye(3))


def test_complex_numbers(device):
    check("convolve", values((5, 6), complex), values((2, 3), complex, 1), mode="constant", cval=1j, tolerance=1e-9)
    check("correlate1d", values((5, 6)), values(3, complex, 1), tolerance=1e-9)
    check("shift", values((5, 6), complex), 0.3, tolerance=1e-9)


@pytest.mark.parametrize("shape", [(0,), (0, 3), (2, 0, 2)])
def test_empty_arrays(device, shape):
    x = np.empty(shape, np.float32)
    check("gaussian_filter", x, 2)
    check("convolve", x, np.ones((3,) * x.ndim))
    check("map_coordinates", np.ones(4), np.empty((1, *shape)))


def test_an_array_with_no_dimensions(device):
    check("correlate", np.array(3.0), np.array(2.0))


def test_an_output_may_be_the_input_a_view_or_numpys(device):
    x = values(LARGE)
    expected = theirs.gaussian_filter1d(x, 1)
    image, wide, on_host = tp.asarray(x), tp.zeros((LARGE[0], 2 * LARGE[1])), np.zeros(LARGE)
    for output in (wide[:, ::2], on_host, image):
        assert ndimage.gaussian_filter1d(image, 1, output=output) is output
        np.testing.assert_array_equal(np.asarray(output), expected)
    assert not wide[:, 1::2].any()


@pytest.mark.parametrize(
    ("order", "shape"), [(0, (3, 1, 4)), (1, (6, 9)), (3, (20, 22)), *[(2, (40,)), (4, (40,)), (5, (40,))] * EXHAUSTIVE]
)
def test_map_coordinates_in_every_mode(device, order, shape):
    rng = np.random.default_rng(2)
    inside, outside = rng.random((len(shape), 400)) * np.reshape(shape, (-1, 1)), rng.uniform(-50, 70, (len(shape), 99))
    for points in (inside * 0.9, np.concatenate([outside, outside.round(), outside.round() / 2], 1)):
        for mode in MODES:
            check("map_coordinates", values(shape), points, order=order, mode=mode, cval=2.5, tolerance=1e-9)


def test_a_coordinate_that_is_nan_gives_nan_or_the_constant(device):
    for mode in ("nearest", "constant"):
        check("map_coordinates", values((6, 9)), np.array([[np.nan, 1], [2, 3]]), order=1, mode=mode, cval=2.5)


def test_filters_truncate_integers_and_interpolation_rounds_and_clips_them(device):
    check("correlate1d", values(9, np.uint8), [-0.7, 0.2, 0.4])
    check("map_coordinates", np.uint8([0, 255, 255, 0, 0, 9, 200]), np.linspace(-1, 7, 50)[None], mode="mirror")


def test_affine_maps(device):
    x = values((20, 22))
    check("rotate", x, 33, mode="nearest", tolerance=1e-9)
    check("rotate", values((4, 2, 5)), 90, (0, 2), tolerance=1e-9)
    check("zoom", x, (1.7, 0.6), mode="grid-wrap", grid_mode=True, tolerance=1e-9)
    check("affine_transform", x, [[0.1, 0.7, 2], [0.3, 1.1, -1]], output_shape=(5, 30), tolerance=1e-9)
    check("spline_filter", x, 5, tolerance=1e-9)


def test_a_recording_filters_the_values_of_each_replay(device):
    x = tp.asarray(expected := values((6, 7)))
    with tp.record() as step:
        x[...] = ndimage.maximum_filter(ndimage.gaussian_filter(x, 1), 2)
    step.replay(2)
    for _ in range(2):
        expected = theirs.maximum_filter(theirs.gaussian_filter(expected, 1), 2)
    np.testing.assert_array_equal(tp.to_numpy(x), expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: ndimage.gaussian_filter(x, 1, mode="edge"), RuntimeError, "Choose from reflect"),
        (lambda x: ndimage.gaussian_filter(x, (1, 2, 3)), RuntimeError, "2, not 3"),
        (lambda x: ndimage.sobel(x, output=x[1:]), RuntimeError, r"it is \(3, 4\)"),
        (lambda x: ndimage.convolve1d(x, [1, 2], origin=2), ValueError, "Invalid origin 2"),
        (lambda x: ndimage.map_coordinates(x, x), RuntimeError, "must start with 2"),
        (lambda x: ndimage.zoom(x, 2, order=6), RuntimeError, "from 0 to 5"),
    ],
)
def test_errors_have_scipys_types(device, call, error, message):
    with pytest.raises(error, match=message):
        call(tp.ones((4, 4)))
