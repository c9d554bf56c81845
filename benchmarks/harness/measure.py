"""Timing that treats Towpath and its peers alike."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import towpath as tp


class Row(NamedTuple):
    work: str
    unit: str
    ours: float
    peer: str | None = None
    theirs: float | None = None
    target: float | None = None  # the least ratio to the peer or, with no peer, the most that we may take

    @property
    def ratio(self):
        """How many times as fast as the peer."""
        if self.peer is None:
            return None
        return self.ours / self.theirs if self.unit.endswith("/s") else self.theirs / self.ours

    @property
    def met(self):
        if self.target is None:
            return None
        return bool(self.ours <= self.target if self.peer is None else self.ratio >= self.target)


def medians(contenders, rounds=15, pause=0.0):
    """The median seconds of each function. They take turns, so that a busy moment costs them all alike.

    Each must include its final wait. `pause` lets one library's idle threads stop spinning before the next runs.
    """
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, function in contenders.items():
            time.sleep(pause)
            start = time.perf_counter()
            function()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def repeated(count, function, *args, then=None):
    def run():
        for _ in range(count):
            function(*args)
        if then:
            then()

    return run


def per_iteration(solvers, few, many, **options):
    """Seconds an iteration, from two solves of different lengths, so that setting up counts for nobody."""
    runs = {(name, count): (lambda s=solve, c=count: s(c)) for name, solve in solvers.items() for count in (few, many)}
    seconds = medians(runs, **options)
    return {name: (seconds[name, many] - seconds[name, few]) / (many - few) for name in solvers}


def seconds_in_new_process(program, rounds, **variables):
    """The median of what the program prints. Each run has an empty kernel cache, and cached bytecode."""
    path = os.pathsep.join([str(Path(tp.__file__).parents[1]), str(Path(__file__).parents[1])])
    seconds = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            environment = {**os.environ, "PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "", "TOWPATH_CACHE": cache}
            seconds.append(float(subprocess.check_output([sys.executable, "-c", program], env=environment | variables)))
    return statistics.median(seconds)
