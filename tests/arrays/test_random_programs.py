"""Seeded random array programs equal NumPy in values, dtypes and errors. TOWPATH_TEST_SEEDS=500 tries more."""

import os

import pytest
from support.random_programs import Program

import towpath as tp

SEEDS = os.environ.get("TOWPATH_TEST_SEEDS")


@pytest.mark.parametrize("seed", range(int(SEEDS or 1)))
def test_a_program_equals_numpy(every_way, seed):
    Program(seed).run(80)


@pytest.mark.parametrize("first", range(1000, 1000 + int(SEEDS or 60), 20))
def test_many_more_do_where_nothing_is_compiled(first):
    tp.init("cpu")
    for seed in range(first, first + 20):
        Program(seed).run(80)
