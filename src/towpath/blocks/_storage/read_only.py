"""Blocks given to users are copies, so they are read-only: a write would be lost."""

from __future__ import annotations

import opcode
from types import FrameType

from towpath.runtime.submission.transfers import Host

# `a[key] += value` keeps both `a` and `key` on the stack for the store, which no other statement does.
_KEEPS_BOTH = bytes([opcode.opmap["COPY"], 2] * 2)
_CACHE = opcode.opmap["CACHE"]


def read_only(values: Host) -> Host:
    values.setflags(write=False)
    return values


def will_store_back(frame: FrameType) -> bool:
    """Whether the frame is reading `a[key]` for an augmented assignment, which stores the result under the same key."""
    code, at = frame.f_code.co_code, frame.f_lasti
    while code[at] == _CACHE:  # Python 3.11 may have moved on to the end of the instruction.
        at -= 2
    return code.endswith(_KEEPS_BOTH, 0, at)
