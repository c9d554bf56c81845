"""Runs one program on one library: timed, once for its answer, or under the profiler."""

import collections
import contextlib
import json
import signal
import tempfile
import time
from pathlib import Path

import towpath as tp
from whole_programs.answers import Answer
from whole_programs.checkout import as_list

_MOST_WARM_RUNS = 5
_ENOUGH_WARM_SECONDS = 0.15
_DEVICE_WORK = {"kernel", "copy", "replay", "library", "operation"}  # categories of events in a trace


class OutOfTime(BaseException):
    """Not an `Exception`, so that no library's handler swallows it."""


def _raise_out_of_time(*_):
    raise OutOfTime


@contextlib.contextmanager
def _time_limit(seconds):
    signal.signal(signal.SIGALRM, _raise_out_of_time)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


class Runner:
    """Holds a program's arrays on a library's device. Every run gets fresh copies of them."""

    def __init__(self, library, function, program, arguments, limit):
        self._library, self._function, self._arguments, self._limit = library, function, arguments, limit
        self._originals = {name: library.upload(arguments[name]) for name in program.array_names}
        self._arrays = self._returned = None

    def run(self, around=contextlib.nullcontext):
        """Returns the seconds of one run with its final wait, and by how much the library's counters grew."""
        library = self._library
        self._arrays = self._returned = None
        self._arrays = {name: library.copy(array) for name, array in self._originals.items()}
        given = list((self._arguments | self._arrays).values())
        library.wait(None)
        before = library.counts()
        with around(), _time_limit(self._limit):
            start = time.perf_counter()
            self._returned = self._function(*given)
            library.wait(self._returned)
            seconds = time.perf_counter() - start
        return seconds, {name: count - before[name] for name, count in library.counts().items()}

    def timings(self, around_first, around_warm):
        """The first run's seconds, and the least of the later ones. Only compiles are counted over all runs."""
        first, counts = self.run(around_first)
        warm, compiles = [], counts.get("compiles", 0)
        while len(warm) < _MOST_WARM_RUNS and sum(warm) < _ENOUGH_WARM_SECONDS:
            seconds, counts = self.run(around_warm)
            warm.append(seconds)
            compiles += counts.get("compiles", 0)
        return {"first": first, "warm": min(warm), **(counts and counts | {"compiles": compiles})}

    def answer(self):
        """The answer of the latest run."""
        changed = {name: array for name, array in self._arrays.items() if (array != self._originals[name]).any()}
        return Answer(self._library, as_list(self._returned), changed)

    def slowest_kernels(self, count):
        """Profiles one more run on Towpath. Returns the operations that took most device time, by the user's line."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "trace.json")
            self.run(lambda: tp.profile(path, table=False))
            events = json.loads(path.read_text())["traceEvents"]
        totals = collections.defaultdict(list)
        for event in events:
            if event["ph"] == "X" and event["cat"] in _DEVICE_WORK:
                totals[event["name"], Path(event["args"].get("called from", "")).name].append(event["dur"] / 1e6)
        ranked = sorted(totals.items(), key=lambda item: -sum(item[1]))[:count]
        return [{"name": name, "line": line, "count": len(all_), "seconds": sum(all_)} for (name, line), all_ in ranked]
