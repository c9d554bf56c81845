"""Seeded random programs over several queues, threads and devices equal their sequential NumPy run."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext

import numpy as np
import pytest

import towpath as tp

SIZE = 48
MODULUS = 1_000_003


@tp.kernel
def mix(i, out, x, factor):
    out[i] = (out[i] * factor + x[i] + i) % MODULUS


@tp.kernel
def term(i, x):
    return x[i]


class Program:
    """Each step does one thing to Towpath arrays and the same to their NumPy twins."""

    def __init__(self, seed, places):
        self.random, self.places = random.Random(seed), places
        self.queues = [None, *(tp.Queue(place) for place in places * 2 if place != "pinned")]
        self.pairs = [self.new_pair(place) for place in places * 2]
        self.recordings = []

    def new_pair(self, place):
        values = np.array([self.random.randrange(MODULUS) for _ in range(SIZE)])
        array = tp.pinned(SIZE, np.int64) if place == "pinned" else tp.empty(SIZE, np.int64, device=place)
        array[...] = values
        return array, values

    def part(self, pair, length):
        step = self.random.choice([1, 1, 1, 2, -1])
        start = self.random.randrange(SIZE - abs(step) * length + 1)
        return [array[start : start + abs(step) * length][::step] for array in pair]

    def two_parts(self, same_device):
        first = self.random.choice(self.pairs)
        fitting = [other for other in self.pairs if other is not first and other[0].device == first[0].device]
        length = self.random.randrange(SIZE // 2)
        return self.part(first, length), self.part(self.random.choice(fitting if same_device else self.pairs), length)

    def kernel(self):
        (out, out_twin), (x, x_twin) = self.two_parts(same_device=True)
        factor = self.random.randrange(100)
        tp.parallel_for(len(out), mix, out, x, factor)
        return lambda: np.copyto(out_twin, (out_twin * factor + x_twin + np.arange(len(x_twin))) % MODULUS)

    def copy(self):
        (out, out_twin), (x, x_twin) = self.two_parts(same_device=False)
        out[...] = x
        return lambda: np.copyto(out_twin, x_twin.copy())

    def fill(self):
        (out, twin), value = self.part(self.random.choice(self.pairs), 9), self.random.randrange(100)
        out[...] = value
        return lambda: twin.fill(value)

    def reduce(self):
        (out, out_twin), (x, x_twin) = (self.part(pair, 5) for pair in [self.random.choice(self.pairs)] * 2)
        tp.parallel_reduce(5, term, x, out=out[2, ...])
        tp.parallel_for(1, mix, out[2:], out[2:], 0)  # keeps the numbers small
        return lambda: out_twin.__setitem__(2, x_twin.sum() % MODULUS)

    def free(self):
        at = self.random.randrange(len(self.pairs))
        self.pairs[at] = None
        self.pairs[at] = self.new_pair(self.places[at % len(self.places)])

    def read(self):
        x, twin = self.part(self.random.choice(self.pairs), 7)
        if self.random.random() < 0.5:
            np.testing.assert_array_equal(x, twin)
        else:
            assert int(tp.parallel_reduce(7, term, x)) == twin.sum()

    def lend(self):
        for x, twin in self.random.sample(self.pairs, 2):
            if x.device.kind == "cpu":
                with tp.host_view(x) as lent:
                    lent[::3] = twin[::3] = lent[1::3]

    def record(self):
        steps = self.random.choices([self.kernel, self.copy, self.fill, self.reduce], k=self.random.randint(1, 4))
        with tp.record() as recording:
            twins = [step() for step in steps]
        self.recordings = [*self.recordings[-3:], (recording, twins)]

    def replay(self):
        if self.recordings:
            (recording, twins), times = self.random.choice(self.recordings), self.random.randint(1, 3)
            recording.replay(times)
            for twin in twins * times:
                twin()

    def poll(self):
        self.random.choice(self.queues[1:]).done()

    def step(self):
        weights = {self.kernel: 12, self.copy: 6, self.fill: 2, self.reduce: 2, self.free: 2, self.replay: 3}
        weights |= dict.fromkeys([self.read, self.lend, self.record, self.poll], 1)
        with self.random.choice(self.queues) or nullcontext():
            if twin := self.random.choices(list(weights), list(weights.values()))[0]():
                twin()

    def check(self):
        for array, twin in self.pairs:
            np.testing.assert_array_equal(array, twin)


@pytest.fixture(params=range(6))
def seed(request, monkeypatch):
    monkeypatch.setenv("TOWPATH_SIM_SEED", str(request.param))
    return request.param


def places(device, seed):
    return [[str(device)], [str(device), "pinned"], [str(device), "sim:1", "pinned", "cpu"]][seed % 3]


def test_threads_that_take_turns(seed, device):
    program = Program(seed, places(device, seed))
    with ExitStack() as stack:
        threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(3)]
        for _ in range(500):
            program.random.choice(threads).submit(program.step).result()
    program.check()


def test_threads_that_run_at_once_on_shared_queues_and_pools(seed, device):
    programs = [Program(seed * 10 + at, places(device, seed)) for at in range(4)]

    def run(program):
        program.queues = programs[0].queues
        for _ in range(200):
            program.step()
        program.check()

    with ThreadPoolExecutor(4) as threads:
        assert len(list(threads.map(run, programs))) == 4
