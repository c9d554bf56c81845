"""As in NumPy, only an element-wise function broadcasts its result to `out`."""

import numpy as np
import pytest

import towpath as tp

CALLS = """
concatenate([x[:1]], out=out); stack([x[0]], out=out); take(x, [0], out=out); median(x, out=out); ptp(x, out=out)
nanmean(x, out=out); nanmax(x, out=out); nanstd(x, out=out); trace(x[None], out=out); sum(x, out=out)
dot(x, x[None, :, None], out=out); fft.ihfft(x, out=out.astype(complex))
"""


@pytest.mark.parametrize("call", CALLS.strip().replace("\n", "; ").split("; "))
def test_a_larger_out_is_refused(call):
    for xp, message in (np, None), (tp, "out has shape"):
        place = {"device": "cpu"}
        with pytest.raises(ValueError, match=message):
            eval(f"xp.{call}", {"xp": xp, "x": xp.ones(2, **place), "out": xp.zeros((2, 2), **place)})


def test_a_number_clipped_by_nothing_fills_out():
    assert tp.clip(3, None, None, out=tp.zeros(2, device="cpu")).tolist() == [3, 3]
