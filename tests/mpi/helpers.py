"""What the files of checks share."""

from collections import Counter
from contextlib import contextmanager

import numpy as np

import towpath as tp
from towpath.backends.sim.memory import real_address
from towpath.mpi._core import library, paths
from towpath.mpi._data import memory
from towpath.runtime.core import events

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


def pretend_mpi_takes_simulated_memory():
    """Any MPI is then aware of the simulator, and as blind to its held-back work as a CUDA-aware one is to a GPU's."""
    device_buffer = memory.device_buffer
    memory.device_buffer = lambda address, size: device_buffer(real_address(address), size)
    library.is_cuda_aware = paths.takes_memory_of = lambda *_: True


@contextmanager
def paths_taken():
    taken = Counter()

    def listen(event):
        if event.kind == "message":
            taken[event.text.split()[0]] += 1

    events.listeners.append(listen)
    yield taken
    events.listeners.remove(listen)
