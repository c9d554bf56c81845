"""Seeded random kernels equal their interpreted run. TOWPATH_TEST_SEEDS=500 tries more of them."""

import os
import re

import numpy as np
import pytest
from random_kernels import random_case

import towpath as tp

SEEDS = range(int(os.environ.get("TOWPATH_TEST_SEEDS", "10")))


def run(case, function):
    """Every buffer afterwards, and the sums or the line of the IndexError."""
    buffers = {name: tp.asarray(each, copy=True) for name, each in case.buffers.items()}
    args = [*(each[case.keys[name]] for name, each in buffers.items()), *case.numbers]
    sums, line = [], None
    try:
        if case.reduces:
            result = tp.parallel_reduce(case.policy, tp.kernel(function), *args)
            sums = [tp.to_numpy(each) for each in (result if isinstance(result, tuple) else [result])]
        else:
            tp.parallel_for(case.policy, tp.kernel(function), *args)
        tp.wait()
    except IndexError as error:
        line = re.search(r"line (\d+)", str(error))[1]
    return {name: tp.to_numpy(each) for name, each in buffers.items()}, sums, line


def assert_same_bits(found, expected, name):
    """But for the sign and payload of NaN."""
    for part in (np.real, np.imag):
        np.testing.assert_array_equal(part(found), part(expected), name, strict=True)
        zeros = part(expected) == 0
        np.testing.assert_array_equal(np.signbit(part(found)[zeros]), np.signbit(part(expected)[zeros]), name)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_kernel_equals_its_interpreted_run(device, seed, load, monkeypatch):
    case = random_case(seed)
    print(case.source)
    function = load(case.source).kernel
    found, sums, line = run(case, function)
    monkeypatch.setenv("TOWPATH_INTERPRET", "1")
    expected, expected_sums, expected_line = run(case, function)

    assert line == expected_line
    for name, key in case.keys.items():
        if line:
            # Which iterations ran before the fault is not defined. The margins must still be untouched.
            found[name][key] = expected[name][key]
        if name == "rough":
            np.testing.assert_allclose(found[name], expected[name], rtol=5 * np.finfo(float).eps)
        else:
            assert_same_bits(found[name], expected[name], name)
    for total, expected_total in zip(sums, expected_sums, strict=True):
        np.testing.assert_array_equal(total, expected_total, strict=True)
