"""Seeded random programs that mix views, queues, held expressions, scalars and replays equal their NumPy run.

Many run in one process, since what one program leaves behind, such as launchers and pooled blocks, meets the next.
"""

import contextlib
import os
import random
from collections import deque

import numpy as np
import pytest
from support.common import writes_overtaking_expressions

import towpath as tp

SIZE, PART, MODULUS = 12, 4, 97


@tp.kernel
def add_part(i, out, x):
    out[i] = (out[i] + x[i]) % MODULUS


@tp.kernel
def add_number(i, out, number):
    out[i] = (out[i] + number[()]) % MODULUS


def assign(xp, out, x, y, factor):
    out[...] = (x + y * factor) % MODULUS


def update(xp, out, x, y, factor):
    out += x
    out %= MODULUS


def copy(xp, out, x, y, factor):
    out[...] = x.copy() if xp is np else x  # NumPy overlooks some overlaps.


def fill_where(xp, out, x, y, factor):
    out[x > y] = factor


def into(xp, out, x, y, factor):
    xp.maximum(x, y, out=out)


def hold_across_a_write(xp, out, x, y, factor):
    before = out + x
    out[...] = factor
    out[...] = (out + before) % MODULUS


def through_temporaries(xp, out, x, y, factor):
    out[...] = (xp.cumsum(x.copy()) + xp.cumsum(y) + x.sum()) % MODULUS


STATEMENTS = [assign, update, copy, fill_where, into, hold_across_a_write, through_temporaries]


class Program:
    """Every value is a pair: Towpath's, and its NumPy twin."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.arrays = [(tp.arange(float(SIZE)) + at, np.arange(float(SIZE)) + at) for at in range(3)]
        self.pinned = tp.pinned(SIZE), np.ones(SIZE)
        self.pinned[0][...] = 1
        self.queues = [contextlib.nullcontext(), tp.Queue(), tp.Queue()]
        self.held, self.scalars, self.recordings = deque(maxlen=6), deque(maxlen=4), deque(maxlen=4)

    def part(self, or_pinned=False):
        if self.held and self.random.random() < 0.35:
            return self.random.choice(self.held)
        array, twin = self.random.choice(self.arrays + [self.pinned] * or_pinned)
        start = self.random.randrange(SIZE - PART + 1)
        key = self.random.choice([slice(start, start + PART)] * 2 + [slice(start % 3, None, 3)])
        return array[key], twin[key]

    def statement(self):
        """As two functions, for Towpath and for NumPy."""
        function, factor = self.random.choice(STATEMENTS), float(self.random.randrange(5))
        parts, twins = zip(self.part(), self.part(), self.part(), strict=True)
        return lambda: function(tp, *parts, factor), lambda: function(np, *twins, factor)

    def execute(self):
        for run in self.statement():
            run()

    def hold(self):
        factor = float(self.random.randrange(5))
        self.held.append([(x + y * factor) % MODULUS for x, y in zip(self.part(), self.part(), strict=True)])

    def hold_from_a_failed_block(self):
        with contextlib.suppress(KeyError), tp.Queue():
            self.held.append([x + 1 for x in self.part()])
            raise KeyError

    def take_scalar(self):
        x, twin = self.part()
        total = tp.parallel_reduce(PART, lambda i, x: x[i], x), np.array(twin.sum())
        self.scalars.append(self.random.choice([total, (x.sum(), twin.sum()), (x[1], twin[1])]))

    def overwrite_scalar(self):
        if mutable := [pair for pair in self.scalars if isinstance(pair[1], np.ndarray)]:
            (scalar, scalar_twin), (x, twin) = self.random.choice(mutable), self.part()
            tp.wait()  # so that the old value is in the mailbox
            scalar_twin[...] = twin.sum()
            match self.random.randrange(3):
                case 0:
                    tp.sum(x, out=scalar)
                case 1:
                    scalar.reshape(1)[0] = float(scalar_twin)
                case 2:
                    scalar[...] = scalar_twin
            assert float(scalar) == scalar_twin

    def launch(self):
        (out, out_twin), (x, twin) = self.part(), self.part()
        if self.scalars and self.random.random() < 0.5:
            x, twin = self.random.choice(self.scalars)
            tp.parallel_for(PART, add_number, out, x)
        elif np.may_share_memory(out_twin, twin):
            return
        else:
            tp.parallel_for(PART, add_part, out, x)
        out_twin[...] = (out_twin + twin) % MODULUS

    def transfer(self):
        (out, out_twin), (x, twin) = self.part(or_pinned=True), self.part(or_pinned=True)
        out[...], out_twin[...] = x, twin.copy()

    def record(self):
        statements = [self.statement() for _ in range(self.random.randint(1, 3))]
        with tp.record() as steps:
            for run, _ in statements:
                run()
        self.recordings.append((steps, [twin for _, twin in statements]))

    def replay(self):
        if self.recordings:
            (steps, twins), times = self.random.choice(self.recordings), self.random.randint(1, 3)
            steps.replay(times)
            for twin in twins * times:
                twin()

    def read(self):
        x, twin = self.random.choice([self.part(or_pinned=True), *self.scalars])
        assert x.tolist() == twin.tolist()

    def run(self, length):
        steps = [self.execute] * 4 + [self.hold, self.launch, self.read] * 2 + [self.hold_from_a_failed_block]
        steps += [self.take_scalar, self.overwrite_scalar, self.transfer, self.record, self.replay]
        for step in self.random.choices(steps, k=length):
            with self.random.choice(self.queues):
                step()
        for x, twin in [*self.arrays, self.pinned, *self.held, *self.scalars]:
            assert x.tolist() == twin.tolist()


def run_programs(count):
    for seed in range(count):
        try:
            Program(seed).run(80)
        except Exception as error:
            error.add_note(f"In the program of seed {seed}.")
            raise


def test_programs_equal_numpys(device):
    run_programs(int(os.environ.get("TOWPATH_TEST_PROGRAMS", "40" if device.kind == "cpu" else "2")))


def test_twin_a_write_that_overtakes_a_held_expression_is_found():
    tp.init("cpu")
    with writes_overtaking_expressions(), pytest.raises(AssertionError):
        run_programs(40)
