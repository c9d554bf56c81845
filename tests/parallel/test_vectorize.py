"""`vectorize` gives what NumPy's gives, in one kernel."""

import functools
import math
import pickle

import numpy as np
import pytest
from support.common import counted

import towpath as tp

MATRIX = np.arange(-5.0, 7).reshape(3, 4)
PIXELS = np.array([200, 255, 3, 0], np.uint8)
SCALE = 2


def soft(a, b=1, *, gain=1.0):
    return (a - b) * gain if a > b else math.exp(a)


def horner(coefficients, x):
    total = 0.0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


def scaled(x):
    return x * SCALE


def assert_as_numpy(function, *args, options=None, **kwargs):
    expected = np.vectorize(function, **options or {})(*args, **kwargs)
    given = [tp.asarray(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    found = tp.vectorize(function, **options or {})(*given, **kwargs)
    for ours, theirs in zip(*((x if isinstance(x, tuple) else (x,)) for x in (found, expected)), strict=True):
        np.testing.assert_allclose(tp.to_numpy(ours), theirs, rtol=1e-6, strict=True)
        assert ours.strides == theirs.strides or not ours.size


def test_broadcasting_keywords_and_several_results(device):
    assert_as_numpy(soft, MATRIX.T, [0, 1, 2], gain=3)
    assert_as_numpy(lambda a, b: (a // b, a > b), PIXELS, 7)
    assert_as_numpy(lambda a, b: a @ b, MATRIX, MATRIX[0], options={"signature": "(n), (n) -> ()"})


@pytest.mark.filterwarnings("ignore:overflow")  # from NumPy's trial of the first element
def test_other_ways_to_call():
    assert_as_numpy(lambda a, b: (a + b) / 2, PIXELS, PIXELS)  # Python's ints do not wrap.
    assert_as_numpy(math.erf, 0.5)
    assert_as_numpy(soft, MATRIX[:0], options={"otypes": "f"})
    assert_as_numpy(scaled, np.arange(4, dtype=np.float32).reshape(2, 1, 1, 1, 1, 1, 2))
    assert_as_numpy(horner, [1, 2, 3], x=MATRIX, options={"excluded": [0]})
    assert_as_numpy(lambda v: v / np.linalg.norm(v), MATRIX, options={"signature": "(n)->(n)"})
    assert_as_numpy(lambda x: np.array([x, -x]), MATRIX, options={"signature": "()->(2)"})
    assert_as_numpy(functools.partial(horner, (1, 2, 3)), MATRIX)
    assert_as_numpy(functools.partial(soft, b=2, gain=5.0), MATRIX, gain=[1, 2, 3, 4])
    assert_as_numpy(lambda x, limit: x if limit is None else min(x, limit), MATRIX, None)
    for way in ("whole", "half", "whole"):
        assert_as_numpy(lambda x, way: x if way == "whole" else x / 2, PIXELS, way)


def test_the_dtype_holds_every_path_and_follows_a_global(monkeypatch):
    assert tp.vectorize(lambda x: 0 if x < 0 else x)([-1.0, 0.5]).tolist() == [0, 0.5]
    assert tp.vectorize(lambda x: x**-1)([1, 2]).tolist() == [1, 0.5]
    function, x = tp.vectorize(scaled), tp.arange(3)
    for scale in (2, 0.5, 3):
        monkeypatch.setitem(globals(), "SCALE", scale)
        np.testing.assert_array_equal(tp.to_numpy(function(x)), np.arange(3) * scale, strict=True)
    with counted() as grown:
        tp.vectorize(scaled)(x)
    assert (grown.launches, grown.compiles) == (1, 0)


def test_as_a_decorator_and_as_a_helper():
    @tp.vectorize(otypes=[int])
    def twice(x):
        """Doubles."""
        return 2 * x

    assert (twice.__name__, twice.__doc__) == ("twice", "Doubles.")
    assert tp.vectorize(lambda x: twice(x) + 1)([1, 2]).tolist() == [3, 5]
    assert pickle.loads(pickle.dumps(tp.vectorize(scaled, "d"))).otypes == (np.float64,)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: tp.vectorize(lambda x: repr(x))([1]), tp.CompileError, r"repr\(x\).*\n.*np.vectorize"),
        (lambda: tp.vectorize(soft)([1], 2**70), TypeError, "cannot hold"),
        (lambda: tp.vectorize(lambda x: None)([1]), tp.CompileError, "returns None"),
        (lambda: tp.vectorize(soft)([1, 2], [1, 2, 3]), ValueError, "broadcast"),
        (lambda: tp.vectorize(soft)([1], **{"a b": 1}), TypeError, "not a Python name"),
        (lambda: tp.vectorize(soft, otypes=[object]), TypeError, "cannot hold"),
        (lambda: tp.vectorize(soft, signature="(n)"), ValueError, "not a signature"),
        (lambda: tp.vectorize(soft, signature="(n)->(m)"), ValueError, "'m'"),
        (lambda: tp.vectorize(soft, signature="(n),(n)->()")([1], [1, 2]), ValueError, "lengths 1 and 2"),
    ],
)
def test_what_cannot_be_done_is_an_error(call, error, words):
    with pytest.raises(error, match=words):
        call()
