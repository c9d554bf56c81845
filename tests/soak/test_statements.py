"""A short run of the small statements, and twins that show its check failing. `make soak` runs ten million."""

import ctypes
import sys

import numpy as np
import pytest
from soak.statements import PERIOD, STATEMENTS, Program, Watch

import towpath as tp

SLACK = 100


def check(program, turns, mistaken_turns, slip=lambda: None):
    """The first two runs fill the pools of memory and of events."""
    program.run(20 * PERIOD, 2 * PERIOD)
    watch = Watch(program)
    program.run(20 * PERIOD, 2 * PERIOD)
    first = watch.measure()
    program.run(turns, mistaken_turns)
    slip()
    watch.check_flat(first, watch.measure(), SLACK)


def test_memory_and_reference_counts_stay_flat(device):
    turns = 1000 if device.kind == "cpu" else 20
    check(Program(), turns * PERIOD, min(turns, 100) * PERIOD)


def test_twin_a_leak_of_each_kind_is_noticed():
    tp.init("cpu")
    program, kept = Program(STATEMENTS[:2]), []

    def slip():
        for _ in range(2 * SLACK):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(np.dtype(float)))
            kept.extend([program.arrays[0], tp.empty(64)])

    with pytest.raises(AssertionError, match=r"(?s)references to dtype\('float64'\).*bytes in the pool") as found:
        check(program, PERIOD, 0, slip)
    assert f"+{2 * SLACK} references to {program.arrays[0]!r:.80}" in str(found.value)
    # With PYTHONMALLOC=malloc, as in `make sanitize`, Python counts no blocks.
    assert "Python's blocks" in str(found.value) or not sys.getallocatedblocks()
