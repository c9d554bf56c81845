"""Timing that treats Towpath and its peers alike."""

import statistics
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

from harness.jobs import environment


class Row(NamedTuple):
    """One line of the results: Towpath's figure for some work, and optionally a peer library's."""

    work: str
    unit: str
    ours: float
    peer: str | None = None
    theirs: float | None = None
    target: float | None = None  # the lowest acceptable `ratio` or, with no peer, the highest acceptable `ours`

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
    return {name: statistics.median(samples[1:]) for name, samples in times.items()}


def repeated(count, function, *args, then=None):
    """Returns a function that makes `count` calls, and then calls `then`, which is usually a wait."""

    def run():
        for _ in range(count):
            function(*args)
        if then:
            then()

    return run


def per_iteration(solvers, few, many, **options):
    """Returns each solver's seconds per iteration: the difference of two solves, which cancels the setup time."""
    runs = {(name, count): (lambda s=solve, c=count: s(c)) for name, solve in solvers.items() for count in (few, many)}
    seconds = medians(runs, **options)
    return {name: (seconds[name, many] - seconds[name, few]) / (many - few) for name in solvers}


def seconds_in_new_process(program, rounds, **variables):
    """Returns the median of the number that `program` prints. Runs have an empty kernel cache and cached bytecode."""
    seconds = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            settings = environment(PYTHONDONTWRITEBYTECODE="", TOWPATH_CACHE=cache, **variables)
            seconds.append(float(subprocess.check_output([sys.executable, "-c", program], env=settings)))
    return statistics.median(seconds)
