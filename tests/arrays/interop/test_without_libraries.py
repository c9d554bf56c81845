"""On a GPU that has no library, sorting is done by our own kernels, and other routines on the host with a warning."""

import warnings

import numpy as np
import pytest
import scipy.fft
import scipy.interpolate
import scipy.special
from support.common import EXHAUSTIVE, counted, slow_fill

import towpath as tp
from towpath.backends.contract import Fft, LibraryRoutines
from towpath.parallel.keyed.merging import TILE
from towpath.runtime.devices.engines import Engine
from towpath.runtime.devices.lifecycle import engine_of
from towpath.runtime.interop import libraries
from towpath.scipy import fft, interpolate, special

rng = np.random.default_rng(0)
SQUARE = rng.random((4, 4)) + 3 * np.eye(4)
DTYPES = "?bBhHiIlLefdFD" if EXHAUSTIVE else "eD"


@pytest.fixture(autouse=True)
def _no_library(gpu, monkeypatch):
    offers = Engine.offers
    monkeypatch.setattr(Engine, "offers", lambda self, part: part not in (Fft, LibraryRoutines) and offers(self, part))
    monkeypatch.setattr(libraries, "has_cuda_memory", lambda kind: False)
    assert libraries.lacks_library(engine_of(gpu))
    warnings.simplefilter("error", tp.HostFallbackWarning)


def awkward(shape, dtype):
    """Few distinct values, so that stability shows."""
    dtype = np.dtype(dtype)
    if dtype.kind in "fc":
        values = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -2.5], np.finfo(dtype).dtype)
        parts = rng.choice(values, (*shape, 1 + (dtype.kind == "c")))
        return parts.view(dtype)[..., 0]
    extremes = [0] if dtype.kind == "b" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    return rng.choice(np.array([*extremes, 0, 1, 7], dtype), shape)


def assert_equal(found, expected):
    np.testing.assert_array_equal(tp.to_numpy(found), expected, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_order_is_numpys(dtype):
    values = awkward((TILE + 9,), dtype)
    assert_equal(tp.argsort(tp.asarray(values)), np.argsort(values, kind="stable"))
    for side in ("left", "right"):
        found = tp.searchsorted(tp.asarray(np.sort(values)), tp.asarray(values[:60].reshape(3, 20)), side)
        assert_equal(found, np.searchsorted(np.sort(values), values[:60].reshape(3, 20), side))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((1,), 0),
        ((0, 3), 1),
        ((300, 2), 1),
        ((3, 37, 12), 1),
        ((TILE,), 0),
        pytest.param((2 * TILE + 3, 2), 0, marks=pytest.mark.always_on_opencl),
    ],
)
def test_lines_of_any_length_are_sorted_with_no_wait(shape, axis):
    values = np.where(rng.random(shape) < 0.5, awkward(shape, float), rng.normal(size=shape))
    x = tp.asarray(values)
    with counted() as grown:
        ordered, order = tp.sort(x, axis), tp.argsort(x, axis, descending=True)
    assert grown.host_waits == 0
    assert tp.to_numpy(ordered).tobytes() == np.sort(values, axis, kind="stable").tobytes()
    assert_equal(order, np.argsort(-values, axis, kind="stable"))
    assert tp.to_numpy(x).tobytes() == values.tobytes()


def test_what_is_built_on_sorting_or_products_stays_on_the_device():
    values = rng.integers(9, size=31).astype(float)
    x = tp.asarray(values)
    assert_equal(tp.unique(x), np.unique(values))
    assert_equal(tp.lexsort([x, x[::-1]]), np.lexsort([values, values[::-1]]))
    assert float(tp.median(x)) == float(tp.partition(x, 15)[15]) == values[int(tp.argpartition(x, 15)[15])]
    assert float(tp.median(x)) == np.median(values)
    assert int(tp.searchsorted(tp.sort(x), 4)) == (values < 4).sum()
    assert_equal(tp.top_k(x, 3)[0], np.sort(values)[:-4:-1])
    np.testing.assert_allclose(tp.to_numpy(tp.asarray(SQUARE) @ tp.asarray(SQUARE)), SQUARE @ SQUARE)


@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [
        ("inv", tp.linalg.inv, np.linalg.inv),
        ("eigvalsh", np.linalg.eigvalsh, np.linalg.eigvalsh),
        ("fft", lambda x: tp.fft.rfft(x[::-1, 0]), lambda x: np.fft.rfft(x[::-1, 0])),
        ("ellipk", lambda x: special.ellipk(x / 9), lambda x: scipy.special.ellipk(x / 9)),
        ("dct", fft.dct, scipy.fft.dct),
    ],
)
def test_other_routines_run_on_the_host_and_name_the_line(gpu, name, ours, theirs):
    with pytest.warns(tp.HostFallbackWarning, match=rf"{name} ran on the host.*{gpu} has no library") as caught:
        found = ours(tp.asarray(SQUARE))
    assert [warning.filename for warning in caught] == [__file__] and found.device == gpu
    np.testing.assert_allclose(tp.to_numpy(found), theirs(SQUARE), strict=True)


@pytest.mark.always_on_opencl
def test_objects_and_failures_work_on_the_host():
    with pytest.warns(tp.HostFallbackWarning):
        found = interpolate.PchipInterpolator(tp.arange(4.0), tp.asarray(SQUARE))(tp.asarray([0.5]))
    np.testing.assert_allclose(tp.to_numpy(found), scipy.interpolate.PchipInterpolator(np.arange(4), SQUARE)([0.5]))
    with pytest.warns(tp.HostFallbackWarning), pytest.raises(np.linalg.LinAlgError):
        tp.linalg.inv(tp.zeros((2, 2)))


def test_a_routine_on_the_host_is_ordered_between_writes():
    x = tp.zeros(64)
    with tp.Queue():
        slow_fill(x, 1)
    with pytest.warns(tp.HostFallbackWarning):
        found = tp.fft.fft(x)
    x[...] = 5
    assert_equal(found, np.fft.fft(np.ones(64)))


def test_a_recording_warns_once_and_repeats_the_routine():
    x = tp.asarray(SQUARE)
    with pytest.warns(tp.HostFallbackWarning), tp.record() as steps:
        x[...] = tp.sort(fft.dct(tp.fft.fft(x).real) + 1)
    steps.replay(2)
    expected = SQUARE
    for _ in range(2):
        expected = np.sort(scipy.fft.dct(np.fft.fft(expected).real) + 1)
    np.testing.assert_allclose(tp.to_numpy(x), expected)
