"""Settings that come from the environment."""

from __future__ import annotations

import os

from towpath.errors import DeviceError

_LOCAL_RANK = (
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
)
_LOCAL_RANKS = (
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "PALS_LOCAL_SIZE",
)
_MOST_THREADS = 256


def whole_number(*names: str, default: int, lowest: int = 0) -> int:
    """The first of these variables that is set."""
    for name in names:
        if text := os.environ.get(name, "").strip():
            if not text.isdecimal() or int(text) < lowest:
                raise DeviceError(f"{name} is {text!r}. Set it to a whole number from {lowest} up, or unset it.")
            return int(text)
    return default


def local_rank() -> int:
    """This process's rank on its node, as the MPI launcher gives it before MPI starts."""
    return whole_number(*_LOCAL_RANK, default=0)


def cpu_threads() -> int:
    cores = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else cores
    # Ranks that the launcher has bound to their own cores keep them all.
    share = min(allowed, cores // whole_number(*_LOCAL_RANKS, default=1, lowest=1))
    return min(whole_number("TOWPATH_THREADS", default=max(1, share), lowest=1), _MOST_THREADS)
