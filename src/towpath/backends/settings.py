"""Settings that come from the environment."""

from __future__ import annotations

import os
import re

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


def memory_limit(total: int) -> int | None:
    """TOWPATH_MEMORY_LIMIT in bytes, for a device with this much memory."""
    text = os.environ.get("TOWPATH_MEMORY_LIMIT", "").strip()
    if not text:
        return None
    units = {"": 1, "B": 1, "%": total / 100}
    for power, prefix in enumerate("KMGT", 1):
        units |= {f"{prefix}B": 1000**power, f"{prefix}IB": 1024**power, prefix: 1024**power}
    match = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]*)?) *(\S*)", text.upper())
    if match is None or match[2] not in units:
        raise DeviceError(
            f"TOWPATH_MEMORY_LIMIT is {text!r}. Set it to a size such as 8GiB, 500MB or 50%, or unset it."
        )
    return int(float(match[1]) * units[match[2]])


def local_rank() -> int:
    """This process's rank on its node, as the MPI launcher gives it before MPI starts."""
    return whole_number(*_LOCAL_RANK, default=0)


def cpu_threads() -> int:
    cores = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else cores
    # Ranks that the launcher has bound to their own cores keep them all.
    share = min(allowed, cores // whole_number(*_LOCAL_RANKS, default=1, lowest=1))
    return min(whole_number("TOWPATH_THREADS", default=max(1, share), lowest=1), _MOST_THREADS)
