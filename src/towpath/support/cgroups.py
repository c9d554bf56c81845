"""The cores and the memory that Linux's control groups allow this process, as containers and batch systems set them."""

from __future__ import annotations

import functools
import math
import os
import re
from collections.abc import Iterator

_PROC = "/proc/self"


@functools.cache
def cores() -> int:
    """How many cores the processes of this group can keep busy together."""
    limits = [os.cpu_count() or 1]
    for folder in _folders("cpu"):
        quota = _read(folder, "cpu.max") or f"{_read(folder, 'cpu.cfs_quota_us')} {_read(folder, 'cpu.cfs_period_us')}"
        if match := re.fullmatch(r"(\d+) ([1-9]\d*)", quota):  # "max" and -1 mean no limit.
            limits.append(math.ceil(int(match[1]) / int(match[2])))
    for folder in _folders("cpuset"):
        listed = _read(folder, "cpuset.cpus.effective") or _read(folder, "cpuset.effective_cpus")
        if spans := re.findall(r"(\d+)(?:-(\d+))?", listed):
            limits.append(sum(int(last or first) - int(first) + 1 for first, last in spans))
    return max(1, min(limits))


@functools.cache
def memory_bytes() -> int:
    """The host's memory, or the group's share where that is less."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for folder in _folders("memory"):
        own = _read(folder, "memory.max") or _read(folder, "memory.limit_in_bytes")
        # Version 1 also tells of the ancestors that a container cannot see.
        inherited = re.findall(r"^hierarchical_memory_limit (\d+)", _read(folder, "memory.stat"), re.MULTILINE)
        limits += [int(text) for text in (own, *inherited) if text.isdecimal()]
    return min(limits)


def _folders(controller: str) -> Iterator[str]:
    """This process's group and those above it, as any of them may set a limit. Versions 1 and 2 can be mixed."""
    groups = {}  # by the type of their file system
    for controllers, path in re.findall(r"^\d+:([^:]*):(.*)$", _read(_PROC, "cgroup"), re.MULTILINE):
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = path
    mounts = re.findall(r"^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S* (\S+)$", _read(_PROC, "mountinfo"), re.MULTILINE)
    for root, place, kind, options in mounts:
        if kind in groups and (kind == "cgroup2" or controller in options.split(",")):
            # A container mounts only part of the tree.
            steps = os.path.relpath(groups[kind], _unescaped(root)).split("/")
            if ".." not in steps:
                yield from (os.path.join(_unescaped(place), *steps[:depth]) for depth in range(len(steps) + 1))


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _read(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name), "rb") as file:
            return os.fsdecode(file.read()).strip()
    except OSError:
        return ""
