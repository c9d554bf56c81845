import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import towpath as tp
from towpath.compiler.ir.types import C_NAMES

SHAPE = (4, 3, 5)


def same(array, expected):
    np.testing.assert_array_equal(tp.to_numpy(array), expected, strict=True)


@pytest.mark.parametrize("dtype", C_NAMES, ids=str)
def test_creation_in_every_dtype(device, dtype):
    same(tp.zeros((2, 3), dtype), np.zeros((2, 3), dtype))
    same(tp.ones_like(tp.empty(5, dtype)), np.ones(5, dtype))
    same(tp.asarray([[1, 0, 2]], dtype), np.array([[1, 0, 2]], dtype))
    same(tp.zeros((0, 3), dtype), np.zeros((0, 3), dtype))


def test_creation_infers_numpys_dtypes(device):
    for value in (True, 3, 2.5, 1j, np.float32(2), 2**63):
        same(tp.full(2, value), np.full(2, value))
        same(tp.asarray(value), np.asarray(value))
    same(tp.arange(2, 11, 3), np.arange(2, 11, 3))
    same(tp.arange(4), np.arange(4))
    same(tp.full_like(np.ones(2, np.int8), 7), np.full(2, 7, np.int8))


def test_numpy_data_of_any_layout_is_copied(device):
    values = np.arange(24.0).reshape(4, 6)
    for layout in (values.T, values[::-1, ::2], values.astype(">f8"), np.broadcast_to(values[0], (3, 6))):
        same(tp.asarray(layout), layout.astype(float))
    x = tp.asarray(values)
    values[:] = 0
    assert float(x[3, 5]) == 23 and tp.asarray(x) is x and tp.asarray(x, copy=True) is not x


def test_indexing_and_assignment_match_numpy(device):
    @given(npst.basic_indices(SHAPE, allow_newaxis=True), st.sampled_from(["number", "numpy", "array", "reversed"]))
    def check(key, source):
        twin = np.arange(60).reshape(SHAPE)
        x = tp.asarray(twin)
        same(x[key], np.asarray(twin[key]))
        values = -np.asarray(twin[key])
        if source == "reversed":
            x[key], twin[key] = x[::-1, ::-1, ::-1][key], twin[::-1, ::-1, ::-1][key].copy()
        else:
            x[key] = {"number": 7, "numpy": values, "array": tp.asarray(values)}[source]
            twin[key] = 7 if source == "number" else values
        same(x, twin)

    check()


@pytest.mark.parametrize("other", ["cpu", "pinned", "sim:0", "sim:3"])
def test_copies_between_devices_convert_and_broadcast(device, other):
    there = tp.pinned((3, 4), np.float32) if other == "pinned" else tp.empty((3, 4), np.float32, device=other)
    twin = np.arange(12).reshape(3, 4)
    there[...] = tp.asarray(twin)
    there[1:, ::2] = tp.asarray([-1.0, -2.0])
    twin[1:, ::2] = [-1, -2]
    same(there.to_device(device), twin.astype(np.float32))
    here = tp.zeros((4, 3), np.complex128)
    here[...] = there.T
    same(here, twin.T.astype(complex))


def test_overlapping_assignment_is_numpys(device):
    x, square = tp.arange(8), tp.arange(9).reshape(3, 3)
    x[1:] = x[:-1]
    square[...] = square.T
    same(x, np.array([0, 0, 1, 2, 3, 4, 5, 6]))
    same(square, np.arange(9).reshape(3, 3).T)


def test_one_element_is_a_copy_as_numpys_scalar_is(device):
    x = tp.asarray([1, 2])
    x[0], x[1] = x[1], x[0]
    view = x[1, ...]
    view[...] = 9
    assert x.tolist() == [2, 9]
    with pytest.raises(ValueError, match=r"x\[i, \.\.\.\]"):
        x[0][...] = 5


@given(st.sampled_from([(2, 6), (12,), (3, -1), (2, 1, 3, 2), (4, 3)]), st.sampled_from(range(4)))
def test_reshape_is_a_view_exactly_where_numpys_is(shape, layout):
    twin = np.arange(48).reshape(4, 12)
    x = tp.asarray(twin, device="cpu")
    pick = [lambda a: a[0], lambda a: a[:, :3], lambda a: a[:2, ::2], lambda a: a[::-1, ::4].T][layout]
    pick(x).reshape(shape)[0] = pick(twin).reshape(shape)[0] = -1
    same(pick(x).reshape(*shape), pick(twin).reshape(shape))
    same(x, twin)


def test_reading_values(device):
    x = tp.asarray([[1.5, 2.0], [3.0, 0.0]])
    assert (float(x[0, 0]), int(x[0, 0]), complex(x[1, 0]), bool(x[1, 1]), x[:1, 1].item()) == (1.5, 1, 3, False, 2)
    assert [10, 20][tp.asarray(1)] == 20 and [row.tolist() for row in x] == x.tolist() == [[1.5, 2], [3, 0]]
    assert f"{x[0, 0]:.2f}" == "1.50" and repr(x[0]) == f"Array([1.5, 2. ], dtype=float64, device='{device}')"
    out = np.zeros((2, 2), complex, order="F")
    assert tp.to_numpy(x, out=out) is out and out[1, 0] == 3
    duplicate = copy.deepcopy(x)
    x[...] = 0
    assert float(duplicate[0, 0]) == 1.5


def test_complex_to_real_warns_as_numpy_does(device):
    with pytest.warns(np.exceptions.ComplexWarning):
        same(tp.asarray([1 + 2j]).astype(float), np.array([1.0]))


MISTAKES = [
    (lambda x: tp.zeros(-1), ValueError, "negative"),
    (lambda x: tp.zeros(2.5), TypeError, "shape"),
    (lambda x: tp.zeros(2, "M8[s]"), TypeError, "cannot hold datetime64"),
    (lambda x: tp.asarray(["a"]), TypeError, "cannot hold"),
    (lambda x: tp.asarray([1], copy=False), ValueError, "copy=False"),
    (lambda x: x[4], IndexError, "index 4 is out of bounds for axis 0 with size 4"),
    (lambda x: x[0, 0], IndexError, "too many"),
    (lambda x: x["a"], IndexError, "a str cannot index"),
    (lambda x: x.__setitem__(..., tp.zeros(3)), ValueError, r"shape \(3,\)"),
    (lambda x: x.__setitem__(..., [1, 2]), ValueError, r"shape \(2,\)"),
    (lambda x: x.__setitem__(0, 300), OverflowError, "300"),
    (lambda x: x.reshape(3), ValueError, "size 4"),
    (lambda x: tp.to_numpy(x, out=np.zeros(3)), ValueError, "shape"),
    (float, TypeError, "0-d"),
    (bool, ValueError, "one element"),
]


def test_mistakes_are_named_and_change_nothing(device):
    x = tp.ones(4, np.uint8)
    for mistake, error, message in MISTAKES:
        with pytest.raises(error, match=message):
            mistake(x)
    same(x, np.ones(4, np.uint8))
