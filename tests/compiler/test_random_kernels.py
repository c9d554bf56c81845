"""Seeded random kernels equal plain Python, or their interpreted run. TOWPATH_TEST_SEEDS=500 tries more."""

import os
import re

import numpy as np
import pytest
from support import random_python_kernels
from support.random_array_kernels import ArrayWriter
from support.random_kernels import Writer
from support.random_team_kernels import TeamWriter

import towpath as tp

DEFAULT_SEEDS = {Writer: 10, ArrayWriter: 1, TeamWriter: 1}
CASES = [
    pytest.param(writer, seed, id=f"{writer.__name__}-{seed}")
    for writer, count in DEFAULT_SEEDS.items()
    for seed in range(int(os.environ.get("TOWPATH_TEST_SEEDS", count)))
]


PYTHON_CASES = [
    pytest.param(writer, seed, id=f"{writer.__name__}-{seed}")
    for writer, count in {random_python_kernels.Writer: 16, random_python_kernels.EverydayWriter: 4}.items()
    for seed in range(int(os.environ.get("TOWPATH_TEST_SEEDS", count)))
]


def assert_as_in_python(writer, load):
    print(source := writer.source())
    expected, ending, raising = random_python_kernels.in_python(writer, source)
    kernel, found = tp.kernel(load(source).kernel, independent=True), [tp.asarray(out) for out in writer.outputs()]
    args = *found, *map(tp.asarray, writer.arrays.values()), writer.number

    def launch(iterations):
        tp.parallel_for(len(iterations), kernel, tp.asarray(iterations, tp.int64), *args)
        tp.wait()

    launch(ending)
    for ours, pythons in zip(found, expected, strict=True):
        assert_same_bits(tp.to_numpy(ours)[ending], pythons[ending], "")
    for iteration, error in raising.items():
        with pytest.raises(error):
            launch([iteration])


@pytest.mark.parametrize(("writer", "seed"), PYTHON_CASES)
def test_a_random_kernel_equals_the_plain_function(device, writer, seed, load):
    assert_as_in_python(writer(seed), load)


@pytest.mark.parametrize(("writer", "seed"), PYTHON_CASES)
def test_an_interpreted_random_kernel_equals_the_plain_function(cpu, interpreted, writer, seed, load):
    assert_as_in_python(writer(seed), load)


def run(case, module):
    """Every buffer afterwards, and the sums or the line of the IndexError."""
    buffers = {name: tp.asarray(buffer, copy=True) for name, buffer in case.buffers.items()}
    args = [*(buffer[case.keys[name]] for name, buffer in buffers.items()), *case.numbers]
    sums, line = [], None
    try:
        result = getattr(tp, case.pattern)(case.policy, tp.kernel(module.kernel), *args, **module.OPTIONS)
        if result is not None:
            sums = [tp.to_numpy(part) for part in (result if isinstance(result, tuple) else [result])]
        tp.wait()
    except IndexError as error:
        line = re.search(r"line (\d+)", str(error))[1]
    return {name: tp.to_numpy(buffer) for name, buffer in buffers.items()}, sums, line


def assert_same_bits(found, expected, name):
    """But for the sign and payload of NaN."""
    for part in (np.real, np.imag):
        np.testing.assert_array_equal(part(found), part(expected), name, strict=True)
        zeros = part(expected) == 0
        np.testing.assert_array_equal(np.signbit(part(found)[zeros]), np.signbit(part(expected)[zeros]), name)


@pytest.mark.parametrize(("writer", "seed"), CASES)
def test_a_random_kernel_equals_its_interpreted_run(device, writer, seed, load, monkeypatch):
    case = writer(seed).case()
    print(case.source)
    module = load(case.source)
    found, sums, line = run(case, module)
    monkeypatch.setenv("TOWPATH_INTERPRET", "1")
    expected, expected_sums, expected_line = run(case, module)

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
