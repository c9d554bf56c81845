"""Runs the checks of messages and collectives, on the device and the path that the environment names."""

import os

import collectives
import messages
import reductions
import refusals
from helpers import pretend_mpi_takes_simulated_memory
from support import ranks

import towpath as tp
from towpath import mpi
from towpath.mpi._collectives import movement
from towpath.mpi._messages import staging

# Scaled down, so that arrays of a few hundred kilobytes take the ways of large ones.
staging.CHUNK, movement.LARGE = 48 << 10, 32 << 10

if tp.device().kind == "sim" and os.environ.get("TOWPATH_MPI_PATH") == "direct":
    pretend_mpi_takes_simulated_memory()

world = mpi.Comm()
# Four ranks also check as three and one, and as two pairs.
groups = [world, *(world.Split(world.rank < first) for first in range(world.size - 1, 1, -1))]


def in_each_group(check):
    def run(_):
        for group in groups:
            check(group)
            world.Barrier()

    return run


modules = collectives, reductions, refusals, messages
found = {f"{name} ({module.__name__})": check for module in modules for name, check in vars(module).items()}
ranks.main({name: in_each_group(check) for name, check in found.items()})
