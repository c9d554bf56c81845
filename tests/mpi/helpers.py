"""What the files of checks share."""

from collections import Counter
from contextlib import contextmanager

import numpy as np

import towpath as tp
from towpath.runtime import events

LARGE = 40_000  # elements
SIZES = (0, 1, 100, LARGE)


def ring(comm):
    return (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size


def values(rank, size):
    return np.arange(size, dtype=np.int64) + 1_000_000 * rank


def same(array, expected):
    array = np.asarray(array)
    if np.shape(expected) not in ((), array.shape) or not (array == expected).all():  # much the quicker test
        np.testing.assert_array_equal(array, expected)


def blank(size):
    return tp.asarray(np.full(size, -1, np.int64))


def on_cpu(array):
    return tp.asarray(array, device="cpu")


def makers(comm):
    """The last gives the ranks different kinds of array."""
    return tp.asarray, np.array, (tp.asarray, np.array, on_cpu)[comm.rank % 3]


@contextmanager
def paths_taken():
    taken = Counter()

    def listen(event):
        if event.kind == "message":
            taken[event.text.split()[0]] += 1

    events.listeners.append(listen)
    yield taken
    events.listeners.remove(listen)
