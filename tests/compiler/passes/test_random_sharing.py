"""Random kernels whose iterations may share elements, against the plain Python loop.

The loop runs on arrays that note which iteration touches which address. That says, with none of the compiler's
reasoning, whether a launch has shared updates or a dependence.
"""

import itertools
import os
import random
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest

import towpath as tp
from towpath.compiler.ir import nodes as ir
from towpath.parallel import versions
from towpath.runtime.submission.submit import Operation

SIZE = 48
SEEDS = int(os.environ.get("TOWPATH_TEST_SEEDS", "60"))


def random_index(rng, names):
    def part():
        name = rng.choice(names)
        return rng.choice([name] * 5 + [f"{rng.choice(['2', '3', 'n', 'n', '-1'])} * {name}"] * 3 + [f"{name} // 2"])

    text = " + ".join(
        [part() for _ in range(rng.choice([1, 1, 2]))] + rng.choice([[], [], ["1"], ["-1"], ["m"], ["n"]])
    )
    return rng.choice([text] * 12 + [f"({text}) % n", f"({text}) & 7", f"min({text}, m)", f"({text}) // n", "0", "m"])


def random_kernel(rng):
    """Its source, and how many ranges its policy has."""
    names = ["i", "j"][: rng.choice([1, 1, 2])]
    lines, indent, ranges = [f"def kernel({', '.join(names)}, a, b, c, n, m):"], "    ", len(names)
    if rng.random() < 0.35:
        bounds = rng.choice(
            ["n", "2", "i", "i + 1, n", "i, i + 2", "i * n, min(i * n + n, 20)", "i, 12, n", "i % 2, n, 2"]
        )
        lines.append(f"{indent}for k in range({bounds}):")
        names, indent = [*names, "k"], indent + "    "
    if rng.random() < 0.3:
        test = rng.choice(["{} % 2", "{} != m", "{} > m", "{} == m", "{} <= {}", "({} + {} + m) % 2 == 0", "{} != {}"])
        lines.append(f"{indent}if {test.format(rng.choice(names), names[-1])}:")
        indent += "    "
    usual = random_index(rng, names), random_index(rng, names)

    def element():
        row, column = (index if rng.random() < 0.6 else random_index(rng, names) for index in usual)
        return rng.choice([f"a[{row}]", f"a[{row}]", f"b[{row}]", f"c[{row}, {column}]", f"c[{row}, {column}]"])

    # No two iterations store one value, so any element that they share with a store is a dependence.
    value = " + ".join(f"{100**at} * {name}" for at, name in enumerate(names[:ranges]))
    for line in range(rng.choice([1, 2, 2])):
        forms = [
            "{0} += 1",
            "{0} -= i + 2",
            "{0} = 3 + {0}",
            f"{{0}} = {value} + {line}000000",
            f"{{0}} += {{1}} + {value}",
        ]
        lines.append(indent + rng.choice(forms).format(element(), element()))
    return "\n".join(lines), ranges


def random_launch(rng, ranges):
    def one_range():
        start, length = rng.randint(-3, 4), rng.randint(1, 6)
        step = rng.choice([1, 1, 1, 2, 3, -1])
        return rng.choice([length, range(start, start + length * step, step), range(-SIZE // 2, SIZE // 2 + 9, 8)])

    policy = tuple(one_range() for _ in range(ranges))
    cuts = [slice(SIZE, 2 * SIZE)] * 4 + [slice(SIZE), slice(1, SIZE + 1), slice(0, None, 2), slice(SIZE - 1, None, -1)]
    return policy, rng.choice(cuts), rng.randint(1, 6), rng.randint(-2, 7)


class Noting:
    """An array that notes its uses. Here a statement that reads is an update, and reads its element first."""

    def __init__(self, values, log):
        self.values, self.log = values, log

    def address(self, index):
        self.values[index]
        indexes = np.mod(index, self.values.shape)
        return self.values.ctypes.data + int(np.dot(indexes, self.values.strides))

    def __getitem__(self, index):
        self.log.reads.append(self.address(index))
        return self.values[index]

    def __setitem__(self, index, value):
        log, address = self.log, self.address(index)
        log.uses[address].add((log.iteration, "update" if log.reads else "store"))
        for read in log.reads[1:]:
            log.uses[read].add((log.iteration, "read"))
        log.reads.clear()
        self.values[index] = value


def run_the_loop(kernel, policy, arrays, numbers):
    """The ways in which different iterations use one element."""
    log = SimpleNamespace(reads=[], uses=defaultdict(set), iteration=None)
    noting = [Noting(values, log) for values in arrays]
    with np.errstate(over="ignore"):
        for log.iteration in itertools.product(*(part if isinstance(part, range) else range(part) for part in policy)):
            kernel(*log.iteration, *noting, *numbers)
    pairs = (pair for uses in log.uses.values() for pair in itertools.combinations(uses, 2))
    return {frozenset([one, other]) for (first, one), (second, other) in pairs if first != second} - {
        frozenset(["read"])
    }


def launches(seed, load, count):
    """Each launch that stays in bounds: a description, a function that makes it, its sharing and its results."""
    rng = random.Random(seed)
    source, ranges = random_kernel(rng)
    kernel = load(source).kernel
    for _ in range(count):
        policy, cut, *numbers = random_launch(rng, ranges)
        expected = np.arange(2 * SIZE), np.arange(SIZE * 9).reshape(SIZE, 9)
        line, grid = map(tp.array, expected)
        try:
            shared = run_the_loop(kernel, policy, (expected[0][:SIZE], expected[0][cut], expected[1]), numbers)
        except IndexError:
            continue
        call = policy, kernel, line[:SIZE], line[cut], grid, *numbers
        yield (
            f"{source}\n{policy}, b = [{cut}], n, m = {numbers}",
            call,
            shared,
            zip((line, grid), expected, strict=True),
        )


def test_the_verdicts_match_what_the_loop_shares(cpu, load, monkeypatch):
    """Nothing is compiled here, so there is time for many."""
    ran, verdicts = [], defaultdict(int)

    def program(engine, kernel):
        has_atomics = any(isinstance(statement, ir.Atomic) for statement in ir.walk(kernel.body))
        return SimpleNamespace(
            pack=lambda *_: b"", operation=Operation("", engine, run=lambda _: ran.append(has_atomics))
        )

    monkeypatch.setattr(versions, "Program", program)
    for seed in range(SEEDS):
        for description, call, shared, _ in launches(seed, load, 6):
            if shared - {frozenset(["update"])}:
                with pytest.raises(tp.DeviceError, match="not launched"):
                    tp.parallel_for(*call)
                    print(description)
                verdicts["refused"] += 1
            else:
                try:
                    tp.parallel_for(*call)
                except tp.DeviceError:
                    pytest.fail(f"wrongly refused:\n{description}")
                assert ran[-1] or not shared, description
                verdicts["atomic" if shared else "needlessly atomic" if ran[-1] else "plain"] += 1
    assert min(verdicts["refused"], verdicts["atomic"], verdicts["plain"]) > SEEDS // 3, verdicts
    assert verdicts["needlessly atomic"] < verdicts["plain"], verdicts


def test_what_runs_gives_the_loops_values(gpu, load):
    compared = 0
    for seed in range(8):
        for description, call, shared, results in launches(seed, load, 3):
            if shared <= {frozenset(["update"])}:
                tp.parallel_for(*call)
                for ours, expected in results:
                    np.testing.assert_array_equal(tp.to_numpy(ours), expected, description)
                compared += 1
    assert compared > 5
