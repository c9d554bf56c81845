"""NAS IS: ranks integer keys ten times over, with an atomic histogram and a scan, then sorts them by rank.

The problem and the verification values are NASA's, from the NAS Parallel Benchmarks 3.4.

    python examples/nas_is.py [S|W|A|B|C]
"""

import argparse
import sys
import time
from typing import NamedTuple

from nas_random import draw, jump

import towpath as tp

SEED = 314159265
ROUNDS = 10

# log2 of the number of keys and of their bound
CLASSES = {"S": (16, 11), "W": (20, 16), "A": (23, 19), "B": (25, 21), "C": (27, 23)}

# A key's position, its rank in the first round, and how that changes with each round
PROBES = {
    "S": [(48427, 1, 1), (17148, 19, 1), (23627, 347, 1), (62548, 64916, -1), (4431, 65462, -1)],
    "W": [(357773, 1248, 1), (934767, 11697, 1), (875723, 1039986, -1), (898999, 1043895, -1), (404505, 1048017, -1)],
    "A": [(2112377, 104, 1), (662041, 17523, 1), (5336171, 123928, 1), (3642833, 8288932, -1), (4250760, 8388264, -1)],
    "B": [(41869, 33422936, -1), (812306, 10245, 1), (5102857, 59150, 1), (18232239, 33135280, -1), (26860214, 100, 1)],
    "C": [
        (44172927, 61148, 1),
        (72999161, 882989, 1),
        (74326391, 266291, 1),
        (129606274, 133997594, -1),
        (21736814, 133525894, -1),
    ],
}


class Result(NamedTuple):
    ranks: list[list[int]]  # of the five probes, in each round
    in_order: bool
    verified: bool
    seconds: float


@tp.kernel
def make_key(i, keys, bound):
    state, total = jump(SEED, 4 * i), 0.0
    for _ in range(4):
        state, value = draw(state)
        total += value
    keys[i] = int(bound / 4 * total)


@tp.kernel
def edit_keys(_, keys, t, bound):
    keys[t], keys[t + ROUNDS] = t, bound - t


@tp.kernel
def count_key(i, keys, counts):
    tp.atomic_add(counts, keys[i], 1)


@tp.kernel
def element(i, x):
    return x[i]


@tp.kernel
def probe(i, found, positions, keys, ranks):
    found[i] = ranks[keys[positions[i]]]


@tp.kernel
def place_key(i, placed, keys, ranks):
    """Puts a key in its sorted place. Equal keys take successive places, so `ranks` is changed."""
    placed[tp.atomic_add(ranks, keys[i], 1)] = keys[i]


@tp.kernel
def ascends(i, placed):
    return 0 <= placed[i - 1] <= placed[i]


def run(size_class):
    n, bound = (2**power for power in CLASSES[size_class])
    probes = PROBES[size_class]
    keys, counts, ranks = tp.empty(n, tp.int32), tp.empty(bound, tp.int32), tp.empty(bound, tp.int32)
    positions, found = tp.asarray([position for position, _, _ in probes]), tp.empty((ROUNDS, len(probes)), tp.int32)

    def rank(t):
        """Leaves the probes' ranks on the device, so that no round waits for the one before."""
        tp.parallel_for(1, edit_keys, keys, t, bound)
        counts[...] = 0
        tp.parallel_for(n, count_key, keys, counts)
        tp.parallel_scan(bound, element, counts, dtype=tp.int32, out=ranks, exclusive=True)
        tp.parallel_for(len(probes), probe, found[t - 1], positions, keys, ranks)

    tp.parallel_for(n, make_key, keys, bound)
    rank(1)  # the warm-up
    tp.wait()

    start = time.perf_counter()
    for t in range(1, ROUNDS + 1):
        rank(t)
    tp.wait()
    seconds = time.perf_counter() - start

    placed = tp.full_like(keys, -1)
    tp.parallel_for(n, place_key, placed, keys, ranks)
    in_order = bool(tp.parallel_reduce(range(1, n), ascends, placed, op="all"))
    probed = found.tolist()
    expected = [[first + change * t for _, first, change in probes] for t in range(ROUNDS)]
    return Result(probed, in_order, in_order and probed == expected, seconds)


def main():
    parser = argparse.ArgumentParser(description="The NAS IS benchmark.")
    parser.add_argument("size_class", nargs="?", default="S", choices=CLASSES)
    size_class = parser.parse_args().size_class
    result = run(size_class)
    print(f"IS class {size_class} on {tp.device()}: last ranks {result.ranks[-1]}, in order: {result.in_order}")
    print(f"{'verified' if result.verified else 'NOT VERIFIED'}, {result.seconds:.4f} s")
    return 0 if result.verified else 1


if __name__ == "__main__":
    sys.exit(main())
