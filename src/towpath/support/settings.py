"""Settings that come from the environment."""

from __future__ import annotations

import os
import re

from towpath.errors import DeviceError

from . import cgroups

_LOCAL_RANK = (
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "PMI_LOCAL_RANK",
    "SLURM_LOCALID",
)
_LOCAL_RANKS = (
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "PALS_LOCAL_SIZE",
    "PMI_LOCAL_SIZE",
)
_MOST_THREADS = 256
_CACHE_BYTES = 256 << 20  # about ten thousand kernels


def whole_number(*names: str, default: int, lowest: int = 0) -> int:
    """The value of the first of these environment variables that is set."""
    for name in names:
        if text := os.environ.get(name, "").strip():
            if not text.isdecimal() or int(text) < lowest:
                raise DeviceError(f"{name} is {text!r}. Set it to a whole number from {lowest} up, or unset it.")
            return int(text)
    return default


def memory_limit(total: int) -> int | None:
    """TOWPATH_MEMORY_LIMIT in bytes, for a device with this much memory."""
    return _size("TOWPATH_MEMORY_LIMIT", "8GiB, 500MB or 50%", {"%": total / 100})


def cache_limit() -> int:
    limit = _size("TOWPATH_CACHE_LIMIT", "2GiB or 50MB", {})
    return _CACHE_BYTES if limit is None else limit


def _size(name: str, examples: str, other_units: dict[str, float]) -> int | None:
    text = os.environ.get(name, "").strip()
    if not text:
        return None
    units = {"": 1, "B": 1, **other_units}
    for power, prefix in enumerate("KMGT", 1):
        units |= {f"{prefix}B": 1000**power, f"{prefix}IB": 1024**power, prefix: 1024**power}
    match = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]*)?) *(\S*)", text.upper())
    if match is None or match[2] not in units:
        raise DeviceError(f"{name} is {text!r}. Set it to a size such as {examples}, or unset it.")
    return int(float(match[1]) * units[match[2]])


def local_rank() -> int:
    """This process's rank on its node, as the MPI launcher gives it before MPI starts."""
    return whole_number(*_LOCAL_RANK, default=0)


def _local_ranks() -> int:
    # Slurm comes last, as its tasks may be another launcher's daemons, one on each node.
    return whole_number(*_LOCAL_RANKS, default=0, lowest=1) or _slurm_tasks_on_node()


def _slurm_tasks_on_node() -> int:
    """This node's tasks. Slurm lists them for all nodes, where "2(x3),1" stands for 2, 2, 2 and 1."""
    node = whole_number("SLURM_NODEID", default=0)
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")):
        node -= int(nodes or 1)
        if node < 0:
            return max(1, int(tasks))
    return 1


def cpu_threads() -> int:
    cores = cgroups.cores()
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else cores
    # Ranks that the launcher has bound to their own cores keep them all.
    share = min(allowed, cores // _local_ranks())
    return min(whole_number("TOWPATH_THREADS", default=max(1, share), lowest=1), _MOST_THREADS)
