import numpy as np
import pytest
import scipy.stats

import towpath as tp
from towpath.parallel.philox import philox


def test_the_known_answers_of_random123():
    assert philox(0, 0, 0) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    assert philox(-1, -1, -1) == (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)
    digits_of_pi = (0x299F31D0A4093822, 0x85A308D3243F6A88, 0x0370734413198A2E)
    assert philox(*digits_of_pi) == (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1)


@tp.kernel
def draw(i, seed, out):
    out[0, i] = tp.random_uniform(seed, i)
    out[1, i] = tp.random_uniform(seed, i, draw=1)
    out[2, i] = tp.random_normal(seed, i, 2)


@pytest.mark.parametrize("seed", [0, -(2**62) - 7])
def test_one_seed_gives_plain_pythons_stream_on_every_device(device, seed):
    out, expected = tp.empty((3, 100_000)), np.zeros((3, 100_000))
    tp.parallel_for(100_000, draw, seed, out)
    found = tp.to_numpy(out)
    for i in range(0, 100_000, 997):
        draw(i, seed, expected)
    np.testing.assert_array_equal(found[:2, ::997], expected[:2, ::997])
    np.testing.assert_allclose(found[2, ::997], expected[2, ::997], rtol=0, atol=1e-14)
    for values, law in zip(found, ("uniform", "uniform", "norm"), strict=True):
        assert scipy.stats.kstest(values, law).pvalue > 0.001
    assert np.abs(np.corrcoef(found) - np.eye(3)).max() < 0.015
