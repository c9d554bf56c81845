"""What a copy for the host keeps of an array."""

import pickle

import numpy as np
import pytest

import towpath as tp


def test_to_numpy_and_pickles_keep_the_layout(device):
    x = tp.asarray(np.asfortranarray(np.arange(6.0).reshape(2, 3)))
    for copy in (tp.to_numpy(x), tp.to_numpy(pickle.loads(pickle.dumps(x)))):
        assert copy.flags.f_contiguous and copy.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_a_pickled_scalar_stays_a_scalar_and_an_array_an_array(device):
    for original, earlier in ((tp.ones(3).sum(), 3), (tp.asarray(3.0), 6)):
        alias = loaded = pickle.loads(pickle.dumps(original))
        loaded *= 2
        assert (float(loaded), float(alias), loaded.device) == (6, earlier, device)


def test_a_mask_that_hides_an_element_is_refused():
    ways = tp.from_dlpack, lambda masked: tp.parallel_reduce(2, lambda i, x: x[i], masked)
    for way in (*ways, lambda masked: tp.to_numpy(tp.ones(2, device="cpu"), out=masked)):
        with pytest.raises(TypeError, match="mask that hides"):
            way(np.ma.array([1.0, 2.0], mask=[False, True]))
        way(np.ma.ones(2))
