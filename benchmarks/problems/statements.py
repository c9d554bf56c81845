"""Small statements, of the kinds that fill a scientist's loops. Each runs unchanged in every library."""

import statistics

import numpy as np
from harness.measure import Row, medians

import towpath as tp

TURNS = 600
# `done` submits a result without waiting, so that no statement can be dropped or merged with the next.
STATEMENTS = [
    "v = a[1:-1]",
    "r = b + 0.4 * c; done(r)",
    "a += 0.1 * c; done(a)",
    "a[1:-1] = 0.5 * (b[:-2] + b[2:]); done(a)",
    "a[k:k + 99] = b[:99] * 2; done(a)",
    "r = (a * b).sum(); done(r)",
    "r = float((a * b).sum())",
    "m[3, 4] = m[3, 5] + m[2, 4]; done(m)",
    "m[k, :k] -= m[0, :k] * m[k, 0]; done(m)",
    "r = m[k, :k] @ b[:k]; done(r)",
    "r = m @ m; done(r)",
    "r = xp.zeros_like(a); done(r)",
    "r = xp.roll(m, 1, 0) - m; done(r)",
    "r = xp.where(a > 0, a, b); done(r)",
    "r = b[pick]; done(r)",
    "r = xp.concatenate([a, b]); done(r)",
]


def _loop(statement, xp, upload, done, wait):
    rng = np.random.default_rng(0)
    arrays = [*rng.random((3, 1024)), rng.random((64, 64)) / 999, rng.integers(0, 1024, 512)]
    names = {"xp": xp, "done": done, "wait": wait}
    body = f"for turn in range({TURNS}):\n  k = 2 + turn % 60\n  {statement}\n wait()"
    exec(f"def loop(a, b, c, m, pick):\n {body}", names)
    uploaded = [upload(array) for array in arrays]
    return lambda: names["loop"](*uploaded)


def compare(peers, targets):
    """`peers` has each one's module, upload function and wait. `targets` are for the geometric means."""
    libraries = {"ours": (tp, tp.asarray, tp.evaluate, tp.wait)}
    libraries |= {name: (xp, upload, id, wait) for name, (xp, upload, wait) in peers.items()}
    times = {name: [] for name in libraries}
    for statement in STATEMENTS:
        seconds = medians({name: _loop(statement, *library) for name, library in libraries.items()}, rounds=5)
        for name, total in seconds.items():
            times[name].append(total / TURNS * 1e6)
        for peer in peers:
            yield Row(statement.partition(";")[0], "µs", times["ours"][-1], peer, times[peer][-1])
    means = {name: statistics.geometric_mean(values) for name, values in times.items()}
    for peer in peers:
        yield Row("Small statements, geometric mean", "µs", means["ours"], peer, means[peer], targets[peer])
