"""A ufunc of SciPy that Towpath lacks runs on the host, and says so."""

import numpy as np
import pytest
from scipy import special

import towpath as tp

X = np.linspace(0.1, 3, 6)


@pytest.mark.parametrize(
    "function",
    [special.dawsn, special.airy, lambda x: special.jv(0.5, x), special.log1p],
)
def test_the_result_is_scipys_and_on_the_arrays_device(gpu, function):
    with pytest.warns(tp.HostFallbackWarning, match="ran on the host") as caught:
        found = function(tp.asarray(X))
    assert caught[0].filename == __file__
    expected = function(X)
    for one, other in zip(*(x if isinstance(x, tuple) else (x,) for x in (found, expected)), strict=True):
        assert one.device == gpu
        np.testing.assert_array_equal(tp.to_numpy(one), other, strict=True)


def test_out_and_where_are_respected(device):
    out = tp.full(6, -1.0)
    with pytest.warns(tp.HostFallbackWarning):
        assert special.dawsn(tp.asarray(X), out=out, where=tp.asarray(X > 1)) is out
    np.testing.assert_array_equal(tp.to_numpy(out), np.where(X > 1, special.dawsn(X), -1))


def test_a_call_that_scipy_refuses_raises_its_error(device):
    with pytest.raises(TypeError, match="not supported for the input types"):
        special.ellipk(tp.asarray(X * 1j))
