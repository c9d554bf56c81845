"""Finds the line of the user's program on whose behalf Towpath is working."""

from __future__ import annotations

import functools
import linecache
import os
import sys
from types import FrameType
from typing import Literal, NamedTuple

_TOWPATH = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PYTHON = os.path.dirname(os.__file__) + os.sep


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def code(self) -> str:
        return linecache.getline(self.file, self.line).strip()


def caller() -> Place | None:
    """The innermost line outside installed packages, or failing that, outside Towpath. A thread may have none."""
    frame: FrameType | None = sys._getframe(1)
    in_a_package = None
    while frame:
        owner = _owner(frame.f_code.co_filename)
        if owner == "user":
            break
        if owner == "package":
            in_a_package = in_a_package or frame
        frame = frame.f_back
    frame = frame or in_a_package
    return Place(frame.f_code.co_filename, frame.f_lineno or 0) if frame else None


@functools.lru_cache(maxsize=1024)
def _owner(file: str) -> Literal["user", "package", "plumbing"]:
    if file.startswith((_TOWPATH, "<frozen ")):
        return "plumbing"
    *folders, name = file.split(os.sep)
    starts_a_package = folders[-1:] == ["bin"] and not name.endswith(".py")  # as pip's commands do
    if starts_a_package or "site-packages" in folders or "dist-packages" in folders:
        return "package"
    return "plumbing" if file.startswith(_PYTHON) else "user"
