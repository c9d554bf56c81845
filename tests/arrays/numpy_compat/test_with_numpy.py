"""Towpath arrays in the hands of NumPy, pickle, Matplotlib and SciPy."""

import copy
import pickle
import pickletools

import numpy as np
import pytest
from support.common import no_needless_fallback, run_script

import towpath as tp
from towpath.arrays.core import assignment

pytestmark = no_needless_fallback

VALUES = np.array([[4.0, 1.0], [1.0, 3.0]])

# Written by version 0.1.0, of an int16 array on cuda:99. Never change it.
FROZEN_PICKLE = bytes.fromhex(
    "800495bf000000000000008c07746f7770617468948c115f726573746f72655f61727261795f76319493948c166e756d70792e5f636f7265"
    "2e6d756c74696172726179948c0c5f7265636f6e7374727563749493948c056e756d7079948c076e6461727261799493944b008594430162"
    "9487945294284b014b014b03869468068c0564747970659493948c02693294898887945294284b038c013c944e4e4e4affffffff4affffff"
    "ff4b007494628943060100feff0300947494628c07637564613a393994869452942e"
)


@pytest.fixture
def x():
    tp.init("cpu")
    return tp.asarray(VALUES)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.mean(x, axis=0),
        lambda x: np.concatenate([x, VALUES]),
        lambda x: np.linalg.inv(x),
        lambda x: np.fft.fft(x),
        lambda x: np.where(x > 1, x, 0),
        lambda x: np.ones(3, like=x),
        lambda x: np.tri(3, like=x),
        lambda x: np.modf(x / 3)[0],
        lambda x: np.histogram(x, "auto")[0],
        lambda x: np.lib.stride_tricks.sliding_window_view(x, 2, 0),
    ],
)
def test_numpys_functions_become_ours(x, call):
    assert isinstance(call(x), tp.Array)
    np.testing.assert_allclose(call(x), call(VALUES))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: np.emath.sqrt(x), "sqrt ran on the host.*no such function"),
        (lambda x: np.pad(x, 1, "median"), "numpy.pad ran on the host.*'median'"),
        (lambda x: np.nansum(x, 0, initial=1), "initial"),
        (lambda x: np.where(x > 1, "a", "b"), "numpy.where"),
        (lambda x: np.concatenate([x, np.ma.masked_array(VALUES)]), "MaskedArray"),
        (lambda x: np.concatenate([x, x.to_device("sim:0") if isinstance(x, tp.Array) else x]), "different devices"),
    ],
)
def test_what_we_lack_runs_on_the_host_with_a_warning(x, call, words):
    with pytest.warns(tp.HostFallbackWarning, match=words) as caught:
        result = call(x)
    assert [warning.filename for warning in caught] == [__file__]
    assert isinstance(result, np.ndarray) and np.array_equal(result, call(VALUES))
    with pytest.raises(tp.HostFallbackWarning):
        call(x)


def test_what_numpy_writes_on_the_host_comes_back(x):
    out = tp.zeros(2)
    with pytest.warns(tp.HostFallbackWarning):
        np.fill_diagonal(x, [7, 8], wrap=True)
        assert np.quantile(x, 1, 0, out, method="inverted_cdf", weights=[1, 2]) is out
    assert x.tolist() == [[7, 1], [1, 8]] and out.tolist() == [7, 8]


def test_questions_about_memory_are_not_asked_of_copies(x):
    assert np.may_share_memory(x, x[1:]) and np.shares_memory(x, x.T, max_work=10)
    assert not np.may_share_memory(x, x.copy()) and not np.may_share_memory(VALUES, x)


def test_a_wrong_call_raises_our_error(x):
    with pytest.raises(ValueError, match="q must be from 0 to 1"):
        np.quantile(x, 2)


def test_an_earlier_fault_is_not_taken_for_a_wrong_call(gpu):
    counts = tp.asarray([1, 2])
    tp.random.normal(0, tp.asarray([-1.0]))
    with pytest.raises(ValueError, match="negative"):
        np.bincount(counts)


def test_reading_needs_no_warning(x, tmp_path):
    assert (np.shape(x), np.ndim(x), np.size(x), np.result_type(x, 1j)) == ((2, 2), 2, 4, complex)
    assert np.array2string(x) == str(VALUES)
    np.testing.assert_allclose(x, x.T), np.testing.assert_array_equal(x, x.T)
    np.save(tmp_path / "x", x)
    for name in ("allclose", "array_equal", "almost_equal", "array_almost_equal"):
        check = getattr(np.testing, f"assert_{name}")
        for part in (..., (0, 0)):
            check(x[part], np.load(tmp_path / "x.npy")[part])
            with pytest.raises(AssertionError):
                check(x[part], VALUES[part] + 1)


def test_a_missing_name_gives_the_way_round(x):
    for owner, name, words in [
        (tp, "bmat", "tp.to_numpy"),
        (x, "ctypes", "tp.to_numpy"),
    ]:
        with pytest.raises(AttributeError, match=words):
            getattr(owner, name)
    for owner in (tp, x):
        with pytest.raises(AttributeError, match="has no attribute 'nonsense'"):
            _ = owner.nonsense


@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (1001,), (40, 50), (7, 1, 8, 9, 3)])
@pytest.mark.parametrize("options", [{}, {"edgeitems": 1, "precision": 2, "threshold": 4}])
def test_prints_as_numpy_does(x, shape, options):
    values = np.random.default_rng(0).lognormal(0, 3, shape).T
    with tp.printoptions(**options):
        assert str(tp.asarray(values.T).T) == f"{tp.asarray(values)}" == str(values)
        assert np.array2string(values, separator=", ", prefix="Array(") in repr(tp.asarray(values))


def test_a_summary_reads_only_the_edges(device, monkeypatch):
    x, sizes, read = tp.asarray(np.arange(2_000_000, dtype=np.int32)), [], assignment.read
    monkeypatch.setattr(assignment, "read", lambda view, out: (sizes.append(view.size), read(view, out)))
    values = "[      0,       1,       2, ..., 1999997, 1999998, 1999999]"
    assert repr(x) == f"Array({values}, shape=(2000000,), dtype=int32, device='{device}')" and sizes == [8]


def test_pickles_and_copies_keep_the_device(device):
    x = tp.asarray(VALUES)
    tp.init(device)
    for twin in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert twin.device == device and twin.tolist() == x.tolist() and not tp.shares_memory(x, twin)
    words = [argument for _, argument, _ in pickletools.genops(pickle.dumps(x)) if isinstance(argument, str)]
    assert words[:2] == ["towpath", "_restore_array_v1"] and "towpath" not in str(words[2:])


def test_a_released_pickle_opens_without_its_device(device):
    with pytest.warns(RuntimeWarning, match=f"pickled on cuda:99 is loaded on {device}"):
        x = pickle.loads(FROZEN_PICKLE)
    assert (x.tolist(), x.dtype, x.device) == ([[1, -2, 3]], np.int16, device)


def test_matplotlib_draws_the_same_picture(device):
    figures = pytest.importorskip("matplotlib.figure")
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    def picture(convert):
        t = np.linspace(0, 1, 6)
        x, y, z = map(convert, (t, t**2, np.outer(t, t)))
        canvas = FigureCanvasAgg(figures.Figure((2, 2), 50))
        axes = canvas.figure.add_axes((0, 0, 1, 1), xticks=[], yticks=[])
        axes.imshow(z, extent=(-1, 0, 0, 1))
        axes.contourf(x, y, z)
        axes.pcolormesh(x, y, z, alpha=0.5)
        axes.hist(y, alpha=0.5)
        axes.plot(x, y)
        axes.scatter(y, x, c=x)
        canvas.draw()
        return bytes(canvas.buffer_rgba())

    assert picture(tp.asarray) == picture(np.asarray)


def test_scipy_and_other_processes(tmp_path):
    script = """
        import multiprocessing, warnings
        import numpy as np, towpath as tp

        if __name__ == "__main__":
            from scipy import integrate, special
            warnings.simplefilter("error")
            values = np.linspace(0.0, 1.0, 5)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                x = pool.apply(tp.Array.copy, [tp.asarray(values, device="sim:1")])
            assert str(x.device) == "sim:1" and x.tolist() == values.tolist()
            for device in ("cpu", "sim:0"):
                for function in (special.softmax, integrate.trapezoid, integrate.cumulative_trapezoid):
                    result = function(tp.asarray(values, device=device))
                    assert isinstance(result, tp.Array) and str(result.device) == device, function
                    np.testing.assert_allclose(result, function(values))
    """
    finished = run_script(tmp_path, script, SCIPY_ARRAY_API="1")
    assert finished.returncode == 0, finished.stderr
