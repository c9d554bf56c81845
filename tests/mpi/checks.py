"""Runs the checks of messages and collectives, on the device and the path that the environment names."""

import os

import collectives
import messages
import ranks

import towpath as tp
from towpath import mpi
from towpath.backends.sim.memory import real_address
from towpath.mpi import _collectives, _library, _memory, _paths, _staging

# Scaled down, so that arrays of a few hundred kilobytes take the ways of large ones.
_staging.CHUNK, _collectives.LARGE = 48 << 10, 32 << 10

if tp.device().kind == "sim" and os.environ.get("TOWPATH_MPI_PATH") == "direct":
    # Any MPI is then aware of the simulator, and as blind to its held-back work as a CUDA-aware one is to a GPU's.
    device_buffer = _memory.device_buffer
    _memory.device_buffer = lambda address, size: device_buffer(real_address(address), size)
    _library.is_cuda_aware = _paths.takes_memory_of = lambda *_: True

world = mpi.Comm()
# Four ranks also check as three and one, and as two pairs.
groups = [world, *(world.Split(world.rank < first) for first in range(world.size - 1, 1, -1))]


def in_each_group(check):
    def run(_):
        for group in groups:
            check(group)
            world.Barrier()

    return run


found = {f"{name} ({each.__name__})": check for each in (collectives, messages) for name, check in vars(each).items()}
ranks.main({name: in_each_group(check) for name, check in found.items()})
