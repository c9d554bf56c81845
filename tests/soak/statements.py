"""Loops of small statements, which must leave memory and reference counts flat.

The compiled core counts references by hand in places, and a slip there shows as one more, or one less, for each turn.
"""

import argparse
import gc
import sys
import time
import types
from typing import NamedTuple

import numpy as np
from soak import footprint

import towpath as tp
from towpath.backends import sim

SIZE = 128
PERIOD = 12  # turns, after which the offsets and numbers repeat
STATEMENTS = [
    # The kinds that benchmarks/problems/statements.py times.
    "r = a[1:-1]",
    "r = b + 0.4 * c; done(r)",
    "a += 0.1 * c",
    "a[1:-1] = 0.5 * (b[:-2] + b[2:])",
    "a[k:k + 99] = b[:99] * 2",
    "r = (a * b).sum(); done(r)",
    "r = float((a * b).sum())",
    "m[3, 4] = m[3, 5] + m[2, 4]",
    "m[k, :k] -= m[0, :k] * m[k, 0]",
    "r = m[k, :k] @ b[:k]; done(r)",
    "r = m @ m; done(r)",
    "r = tp.zeros_like(a); done(r)",
    "r = tp.roll(m, 1, 0) - m; done(r)",
    "r = tp.where(a > 0, a, b); done(r)",
    "r = b[pick]; done(r)",
    "r = tp.concatenate([a, b]); done(r)",
    # Other ways through the core.
    "r = b * step + c",  # dropped before it runs
    "r = a + b; a[k] = step",  # run by the write
    "r = m.T[None, ..., ::-2].reshape(-1)",
    "r = pick.astype(tp.int8) * np.float32(k) < 2; done(r)",
    "a[pick] = step",
    "r = bool(b[k] * c[k] > step)",
    "with queue: a[...] = b",
    "tp.parallel_for(SIZE, axpy, a, b, step)",
    "tp.parallel_for((k, k), scale, m[1:], 1.0)",
    "r = float(tp.parallel_reduce(SIZE, product, b, c))",
    "tp.parallel_scan(SIZE, product, b, c, out=a)",
]
MISTAKES = {
    "a[SIZE + k]": IndexError,
    "m[k, 0, 0] = step": IndexError,
    "a[::0]": ValueError,
    "a + b[:k]": ValueError,
    "a[:k] = b * c": ValueError,
    "pick += step": TypeError,
    "a * 'text'": TypeError,
    "pick + 2**70": OverflowError,
    "tp.parallel_for(SIZE, axpy, a, b)": (TypeError, tp.CompileError),
    "tp.parallel_for(SIZE + 1, axpy, a, b, step); tp.wait()": IndexError,
    "float(b[pick + SIZE].sum())": IndexError,
}


@tp.kernel
def axpy(i, y, x, alpha):
    y[i] += alpha * x[i]


@tp.kernel
def scale(i, j, m, alpha):
    m[i, j] *= alpha


@tp.kernel
def product(i, x, y):
    return x[i] * y[i]


def loop_of(statement):
    if statement in MISTAKES:
        statement = f"try: {statement}\n  except error: pass\n  else: raise AssertionError({statement!r})"
    return f"def loop(turns, a, b, c, m, pick):\n for turn in range(turns):\n  k = 2 + turn % {PERIOD}\n  {statement}"


class Program:
    """On the default device."""

    def __init__(self, statements=(*STATEMENTS, *MISTAKES)):
        rng = np.random.default_rng(0)
        values = [*rng.random((3, SIZE)), np.triu(rng.random((16, 16))), rng.permutation(SIZE)[:32]]
        self.arrays, self.loops = list(map(tp.asarray, values)), {}
        self.names = globals() | {"done": tp.evaluate, "queue": tp.Queue(), "step": 0.25}
        for statement in statements:
            exec(loop_of(statement), names := self.names | {"error": MISTAKES.get(statement)})
            self.loops[statement] = names["loop"]

    def run(self, turns, mistaken_turns):
        """It gives the number of statements."""
        counts = {statement: mistaken_turns if statement in MISTAKES else turns for statement in self.loops}
        for statement, count in counts.items():
            self.loops[statement](count, *self.arrays)
        return sum(counts.values())


class Counts(NamedTuple):
    python_blocks: int
    pool_bytes: int
    references: np.ndarray


# These lead to the whole process, or to records that the simulator replaces and that watching would keep alive.
_NOT_ENTERED = type | types.ModuleType | types.FunctionType | types.FrameType | sim.SimulatedDriver


class Watch:
    """Follows the reference count of every object that the program or one of Towpath's modules leads to."""

    def __init__(self, program):
        ours = [vars(module) for name, module in sys.modules.items() if name.startswith("towpath")]
        dtypes = list(map(np.dtype, "?bhilBHILfdFD"))
        singletons = [None, True, False, Ellipsis, NotImplemented, (), *range(-5, 257), *dtypes, np.ndarray, slice]
        found, unvisited = {}, [program.arrays, program.names["queue"], program.names["step"], *singletons, *ours]
        while unvisited:
            if id(thing := unvisited.pop()) not in found:
                found[id(thing)] = thing
                if not isinstance(thing, _NOT_ENTERED):
                    unvisited += gc.get_referents(thing)
        self.objects = list(found.values())

    def measure(self):
        tp.wait()
        if tp.device().kind == "sim":  # The simulator's own list of recent launches is bounded, but long.
            sim.driver()._schedule._numbered.clear()
        getattr(sys, "_clear_internal_caches", getattr(sys, "_clear_type_cache", None))()  # of attribute names
        gc.collect()
        references = np.fromiter(map(sys.getrefcount, self.objects), np.int64)
        return Counts(sys.getallocatedblocks(), pool_bytes(), references)

    def check_flat(self, first, last, slack):
        """`slack` is for what comes and goes, such as stamps and events."""
        changes = last.references - first.references
        found = [f"{changes[i]:+} references to {self.objects[i]!r:.80}" for i in np.flatnonzero(abs(changes) > slack)]
        if last.python_blocks - first.python_blocks > slack:
            found.append(f"{last.python_blocks - first.python_blocks} more of Python's blocks")
        if last.pool_bytes - first.pool_bytes > slack * 8:
            found.append(f"{last.pool_bytes - first.pool_bytes} more bytes in the pool")
        assert not found, f"Not flat: {'; '.join(found)}."


def pool_bytes():
    usage = tp.memory_usage()
    return usage.in_use + usage.cached


def soak(device, statements, reports=10):
    tp.init(device)
    program = Program()
    turns = -(-statements * 20 // (reports * (20 * len(STATEMENTS) + len(MISTAKES))))
    turns, mistaken_turns = turns + -turns % PERIOD, -(-turns // 20)
    program.run(turns, mistaken_turns)
    watch, total, start = Watch(program), 0, time.perf_counter()
    program.run(turns, mistaken_turns)
    first, resident = watch.measure(), footprint.resident_bytes()
    print(f"{device}, small statements, watching the references to {len(watch.objects):,} objects")
    print(
        *(
            f"{x:>15}"
            for x in ("statements", "seconds", "resident_bytes", "python_blocks", "pool_bytes", "largest_drift")
        )
    )
    for _ in range(reports):
        total += program.run(turns, mistaken_turns)
        last, seconds = watch.measure(), round(time.perf_counter() - start)
        drift = abs(last.references - first.references).max()
        row = total, seconds, footprint.resident_bytes(), last.python_blocks, last.pool_bytes, drift
        print(*(f"{x:15,}" for x in row), flush=True)
    watch.check_flat(first, last, slack=500)
    assert footprint.resident_bytes() - resident < 4 << 20, "The process has grown."
    tp.finalize()
    print("Memory and reference counts are flat.\n")


if __name__ == "__main__":
    present = ["cpu", *[str(device) for device in tp.devices() if device.kind == "cuda"][:1]]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="*", default=present, help="by default the CPU, and a GPU if there is one")
    parser.add_argument("--statements", type=int, default=10_000_000)
    options = parser.parse_args()
    for name in options.devices:
        soak(name, options.statements)
