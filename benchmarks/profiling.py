"""What a profile costs: a launch with it off and on, the device's time for a run of kernels, and the file.

Run it as `python benchmarks/profiling.py [launches]`, on the default device.
"""

import statistics
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import towpath as tp

ROUNDS = 7


@tp.kernel
def axpy(i, y, a, x):
    y[i] += a * x[i]


def seconds_per_launch(launches, x, y):
    """Times a run of launches on the host's clock, including the final wait."""
    n = len(x)
    tp.wait()
    start = time.perf_counter()
    for _ in range(launches):
        tp.parallel_for(n, axpy, y, 2.0, x)
    tp.wait()
    return (time.perf_counter() - start) / launches


def compare(launches, n):
    x, y, off, on = tp.ones(n), tp.zeros(n), [], []
    for _ in range(ROUNDS):
        for times, block in ((off, nullcontext()), (on, tp.profile(table=False))):
            with block:
                times.append(seconds_per_launch(launches, x, y))
    with tp.Timer() as timer:
        for _ in range(launches):
            tp.parallel_for(n, axpy, y, 2.0, x)
    off, on, timed = 1e6 * statistics.median(off), 1e6 * statistics.median(on), 1e6 * timer.seconds / launches
    print(f"axpy of {n:>11,}: {off:8.2f} us off, {on:8.2f} us on, {timed:8.2f} us by tp.Timer")


def time_trace_file(launches):
    x, y = tp.ones(32), tp.zeros(32)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "run.json"
        with tp.profile(path, table=False):
            seconds_per_launch(launches, x, y)
            start = time.perf_counter()
        seconds = time.perf_counter() - start
        print(f"the file: {1e6 * seconds / launches:.1f} us and {path.stat().st_size // launches} bytes a launch")


def main(launches=5000):
    print(f"On {tp.device()}, the median of {ROUNDS} rounds")
    compare(launches, 32)
    for n in (1 << 22, 1 << 25) if tp.device().kind == "cuda" else (1 << 20,):
        compare(max(launches // 25, 1), n)
    time_trace_file(launches)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
