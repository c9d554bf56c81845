"""Values at the edges of what a function takes."""

import numpy as np
import pytest

import towpath as tp

TOP = 2**63
SPIKED = np.array([0, 1, np.inf, 2, 3])

AS_IN_NUMPY = {
    "isin, signed in unsigned": lambda xp: xp.isin(xp.asarray([TOP - 1, -1, 5]), np.uint64([TOP, 2 * TOP - 1, 5])),
    "isin, unsigned in signed": lambda xp: xp.isin(xp.asarray(np.uint64([TOP, TOP - 1, TOP - 2])), [TOP - 1, -TOP]),
    "gradient": lambda xp: xp.gradient(xp.asarray(SPIKED), edge_order=2),
    "gradient, even coordinates": lambda xp: xp.gradient(xp.asarray(SPIKED), [0, 1, 2, 3, 4]),
    "gradient, uneven coordinates": lambda xp: xp.gradient(xp.asarray(SPIKED), [0, 1, 2, 3, 5]),
    "quantile at an end": lambda xp: xp.quantile(xp.asarray([2**53 + 1, 2**53 + 3]), [0, 1]),
    "quantile of float32": lambda xp: xp.quantile(xp.arange(11), np.float32(0.3), method="higher"),
    "percentile of float32": lambda xp: xp.percentile(xp.arange(101), np.float32(30), method="midpoint"),
    "round, many places": lambda xp: xp.round(xp.asarray([1.5, 0.0]), 400),
    "round, many places to the left": lambda xp: xp.round(xp.asarray([1.5, 0.0]), -400),
    "round, tiny numbers": lambda xp: xp.round(xp.asarray([1.23456e-20]), 23),
    "hanning": lambda xp: xp.concat([xp.hanning(length) for length in (0.7, 1, 1.5, 4.0, 4.5, 4.7)]),
    "flat, compared": lambda xp: xp.stack([(flat := xp.eye(2)[::-1].flat) == 1, flat != 1, flat < 1, flat >= flat]),
    "NumPy's permutation": lambda xp: np.random.default_rng(0).permutation(xp.arange(5)),
    "cond of NaN": lambda xp: xp.linalg.cond(xp.asarray([[np.nan, 1], [1, 1]]), 1),
}


@pytest.mark.parametrize("name", AS_IN_NUMPY)
def test_as_in_numpy(device, name):
    with np.errstate(all="ignore"):
        got, expected = (np.asarray(AS_IN_NUMPY[name](xp)) for xp in (tp, np))
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(got, expected, rtol=1e-14, atol=1e-300, strict=True)
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


def test_a_quantile_stays_between_its_neighbours(device):
    assert float(tp.quantile(tp.asarray([-128, 127], tp.int8), 0.5)) == -0.5
    assert float(tp.percentile(tp.asarray([1, np.inf]), 100)) == np.inf


def test_flat_sees_writes_that_are_made_while_it_is_gone_through(device):
    x, seen = tp.zeros((2, 2)), []
    for value in x.T.flat:
        seen.append(float(value))
        x += 1
    assert seen == [0, 1, 2, 3]


def test_a_product_with_numpys_matrix_type_is_not_taken_element_by_element(device):
    x, matrix = tp.ones((2, 2)), np.ones((2, 2)).view(np.matrix)
    for left, right in ((x, matrix), (matrix, x)):
        with pytest.raises(TypeError, match="Write @"):
            left * right
    assert (x @ matrix).tolist() == [[2, 2], [2, 2]]


def test_polyfit_warns_of_a_fit_that_is_not_determined(device):
    with pytest.warns(np.exceptions.RankWarning, match="only 2 of 3"):
        tp.polyfit(tp.asarray([1.0, 1, 2]), [1, 1, 2], 2)


def test_put_along_axis_refuses_a_numpy_target(device):
    with pytest.raises(TypeError, match="changes a Towpath array"):
        tp.put_along_axis(np.zeros(2), tp.asarray([0]), 1, 0)
