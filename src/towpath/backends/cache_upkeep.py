"""Keeps the disk cache within its size, and removes what killed processes left behind."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import time
from pathlib import Path

_ABANDONED_SECONDS = 3600.0
_SAME_USE_SECONDS = 60.0  # so that a job's ranks do not all write to the file system
_SLACK = 16  # A process adds up to this fraction of the limit before it checks the cache's size again.
_ENTRY = re.compile(r"[0-9a-f]{40}\.(so|cubin)")

_swept: set[Path] = set()
_bytes_until_check: dict[Path, int] = {}  # by cache: the bytes that may be added before its size is checked


def note_use(descriptor: int) -> None:
    """Marks an entry as used by setting its time of modification, as many file systems keep no time of access."""
    with contextlib.suppress(OSError):  # The cache may be read-only.
        if abs(time.time() - os.fstat(descriptor).st_mtime) > _SAME_USE_SECONDS:
            os.utime(descriptor)


def entries(place: Path) -> list[tuple[int, int, str]]:
    """The time of last use, the size and the name of every entry, oldest first."""
    found = []
    with contextlib.suppress(OSError), os.scandir(place) as files:
        for file in files:
            with contextlib.suppress(OSError):  # Another process has just removed it.
                if _ENTRY.fullmatch(file.name):
                    status = file.stat(follow_symlinks=False)
                    found.append((status.st_mtime_ns, status.st_size, file.name))
    return sorted(found)


def trim(key: Path, added: Path, added_bytes: int, limit: int) -> None:
    """Removes the entries that were used longest ago. Whoever has one loaded keeps it, and others build it again."""
    _bytes_until_check[key] = _bytes_until_check.get(key, 0) - added_bytes
    if _bytes_until_check[key] >= 0:
        return
    _bytes_until_check[key] = limit // _SLACK
    found = entries(added.parent)
    excess = sum(size for _, size, _ in found) + limit // _SLACK - limit
    for _, size, name in found:
        if excess > 0 and name != added.name:
            excess -= size
            with contextlib.suppress(OSError):
                added.with_name(name).unlink()


def sweep(key: Path, place: Path, *patterns: str) -> None:
    """Removes what killed processes left in a folder, once in a run."""
    if key in _swept:
        return
    _swept.add(key)
    for path in (path for pattern in patterns for path in place.glob(pattern)):
        with contextlib.suppress(OSError):
            status = path.lstat()
            if status.st_uid == os.geteuid() and time.time() - status.st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
