"""Deals a seeded program out to threads and queues, and compares it with its sequential run.

A turn is a few operations of one thread. It starts once the earlier turns that it conflicts with have been submitted,
so the program has one right answer. It never waits for them to run: on the device, only Towpath keeps the order.
"""

import itertools
import random
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from soak.operations import QUEUES, Operations

THREADS = 8


class Mix(NamedTuple):
    kernel_weight: int  # of plain launches, against 558 for all the other kinds
    longest_turn: int
    chance_of_another_queue: float


# An H100 gets through a million of the light mix in about a minute.
MIXES = {"light": Mix(8000, 400, 0.02), "medium": Mix(2400, 100, 0.1), "heavy": Mix(440, 24, 0.2)}


class Turn:
    def __init__(self):
        self.steps, self.after = [], set()
        self.submitted = threading.Event()


class Stress:
    def __init__(self, seed, mix=MIXES["heavy"]):
        self.random, self._mix = random.Random(seed), mix
        self.operations = Operations(self.random, mix.kernel_weight)
        self.counts = Counter()  # of the operations that have been dealt, by kind
        self._failures = []

    def run(self, length):
        """That many more operations, with every kind among them. Then it checks every array."""
        weights = self.operations.weights
        kinds = [*weights, *self.random.choices(list(weights), list(weights.values()), k=length - len(weights))]
        self.random.shuffle(kinds)
        self.counts.update(kind.__name__ for kind in kinds)
        with ThreadPoolExecutor(THREADS) as threads:
            list(threads.map(self._take, self._deal(iter(kinds))))
        if self._failures:
            raise self._failures[0]
        self.operations.check()

    def _deal(self, kinds):
        operations, shares = self.operations, [[] for _ in range(THREADS)]
        writer, users = {}, defaultdict(list)
        while some := list(itertools.islice(kinds, self.random.randint(1, self._mix.longest_turn))):
            operations.begin_turn()
            turn = Turn()
            for kind in some:
                if self.random.random() < self._mix.chance_of_another_queue:
                    operations.queue = self.random.randrange(QUEUES)
                turn.steps.append((operations.queues[operations.queue], kind()))
            turn.after = {writer[name] for name in operations.reads | operations.writes if name in writer}
            for name in operations.writes:
                turn.after.update(users.pop(name, ()))
                writer[name] = turn
            for name in operations.reads - operations.writes:
                users[name].append(turn)
            self.random.choice(shares).append(turn)
        return shares

    def _take(self, turns):
        for turn in turns:
            for earlier in turn.after:
                earlier.submitted.wait()
            try:
                for queue, steps in itertools.groupby(() if self._failures else turn.steps, lambda step: step[0]):
                    with queue:
                        for _, run in steps:
                            run()
            except Exception as error:
                self._failures.append(error)
            finally:
                turn.submitted.set()
