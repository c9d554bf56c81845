"""How many of NumPy's names Towpath has, and the ones that are about memory, files and testing."""

import inspect
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize
from support.common import counted

import towpath as tp
from towpath.lib.stride_tricks import as_strided, sliding_window_view

MANUAL = (Path(__file__).parents[3] / "docs" / "numpy.md").read_text("utf-8")
FUNCTIONS = {
    name
    for name in np.__all__
    if not name.startswith("_") and callable(found := getattr(np, name)) and not inspect.isclass(found)
}
ATTRIBUTES = {name for name in dir(np.ndarray) if not name.startswith("_")}


def left_out():
    """The names in the first column of the manual's table. Attributes start with a dot."""
    section = MANUAL.partition("## Left out")[2].partition("\n## ")[0]
    return {name for cell in re.findall(r"(?m)^\| `(.+?)` \|", section) for name in cell.split()}


@pytest.mark.parametrize(("names", "owner", "prefix"), [(FUNCTIONS, tp, ""), (ATTRIBUTES, tp.Array, ".")])
def test_nine_in_ten_are_there_and_the_manual_lists_the_rest(names, owner, prefix):
    missing = {prefix + name for name in names if not hasattr(owner, name)}
    assert len(missing) <= len(names) / 10
    assert not left_out() & ({prefix + name for name in names} - missing)
    if np.__version__.startswith("2.4."):  # Other versions have a few other names.
        assert missing <= left_out()


def test_a_view_names_its_base(device):
    x = tp.arange(12.0) + 1  # whose work is pending
    views = [x[1:], x.reshape(3, 4).T[0], x.view(np.int64), sliding_window_view(x, 2)]
    assert all(view.base is x and not view.flags.owndata for view in views)
    assert all(y.base is None and y.flags.owndata for y in (x, x[0], x[[1, 2]], x[1:].copy(), x.flatten(), x[1:] + 1))
    del x
    assert views[0].base is None and views[0][1:].base is views[0]


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[:, 1], lambda x: x[:1], np.diagonal])
def test_flags(view):
    ours, numpys = view(tp.ones((2, 3))).flags, view(np.ones((2, 3))).flags
    assert repr(ours) == repr(numpys)
    assert all(ours[key] == numpys[key] for key in ("C", "F", "W", "O", "FNC", "FORC", "CA", "CONTIGUOUS"))


def test_an_array_can_be_made_read_only(device):
    x = tp.zeros(3)
    earlier = x[1:]
    x.flags.writeable = False
    for write in (lambda: x.fill(1), lambda: x[1:].fill(1), lambda: tp.add(x, 1, out=x), lambda: x.__iadd__(1)):
        with pytest.raises(ValueError, match="read-only"):
            write()
    earlier[0] = 5
    x.setflags(write=True)
    x[0] = 4
    assert x.tolist() == [4, 5, 0]
    with pytest.raises(ValueError, match="Copy this one"):
        tp.broadcast_to(x, (2, 3)).setflags(write=True)


def test_windows_are_views_that_stay_inside_the_array(device):
    x = tp.asarray(np.arange(6.0))
    with counted() as grown:
        windows, evens = sliding_window_view(x, 3), as_strided(x, (3,), (16,))
    assert not grown.launches and not windows.flags.writeable and not as_strided(x, (2, 2), (8, 8)).flags.writeable
    evens[...] = 0
    assert windows.sum(axis=1).tolist() == [1, 4, 3, 8]
    for shape, strides in (((4,), (16,)), ((2,), (-8,)), ((2,), (4,)), ((2, 2), (8,))):
        with pytest.raises(ValueError, match="as_strided"):
            as_strided(x, shape, strides)


def test_a_write_to_an_array_from_a_buffer_is_never_lost(device):
    memory = bytearray(b"\1\2\3")
    x = tp.frombuffer(memory, tp.ubyte, offset=1)
    assert x.tolist() == [2, 3] and x.device == device and x.flags.writeable == (device.kind == "cpu")
    if x.flags.writeable:
        x[0] = 9
        assert memory == b"\1\x09\3"
    assert not tp.frombuffer(b"\1\2", tp.ubyte).flags.writeable


def test_raw_files_and_dumps(device, tmp_path):
    x = tp.asarray([[1, 2], [3, 4]], np.int16).T
    x.tofile(tmp_path / "raw"), x.dump(tmp_path / "pickle")
    assert tp.fromfile(tmp_path / "raw", np.int16).tolist() == [1, 3, 2, 4]
    assert pickle.loads((tmp_path / "pickle").read_bytes()).tolist() == pickle.loads(x.dumps()).tolist() == x.tolist()


@pytest.mark.parametrize("name", ["equal", "array_equal", "allclose", "almost_equal", "array_max_ulp"])
def test_assertions(device, name):
    check, x = getattr(tp.testing, f"assert_{name}"), tp.asarray([1.0, 2.0])
    check(x, [1.0, 2.0]), check(x[1], 2.0)
    with pytest.raises(AssertionError):
        check(x, x[::-1])
    tp.testing.assert_equal({"x": [x]}, {"x": [np.array([1.0, 2.0])]})
    tp.testing.assert_equal(tp.ones(2, [("mass", "f8")]), np.ones(2, [("mass", "f8")]))
    tp.testing.assert_raises(IndexError, x.__getitem__, 2)


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="NumPy 2.2 added them")
def test_products_of_stacks_of_matrices_and_vectors():
    a, v = np.arange(18.0).reshape(2, 3, 3), np.array([[1j, 2, 3]])
    for found, expected in ((np.matvec(tp.asarray(a), v), np.matvec(a, v)), (tp.vecmat(v, a), np.vecmat(v, a))):
        np.testing.assert_allclose(tp.to_numpy(found), expected, strict=True)


def test_the_manuals_line_for_l_bfgs_b(device):
    centre = tp.asarray([1.0, -2.0, 3.0])

    def f(x):
        return ((x - centre) ** 2).sum(), 2 * (x - centre)

    found = eval(re.search(r"`(minimize\(.*)`", MANUAL)[1], {"minimize": minimize, "tp": tp, "f": f, "x0": tp.zeros(3)})
    np.testing.assert_allclose(found.x, [1, -2, 3], rtol=1e-6)


def test_xarrays_rolling_keeps_the_array(device):
    xarray, values = pytest.importorskip("xarray"), np.array([1, 4, np.nan, 2, 8, 5])
    ours, theirs = (
        xarray.DataArray(x, dims="t").rolling(t=3, min_periods=1).mean() for x in (tp.asarray(values), values)
    )
    assert ours.data.device == device
    np.testing.assert_allclose(tp.to_numpy(ours.data), theirs.data)
