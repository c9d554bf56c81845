"""How much memory the process holds, on the host and on the device, and whether that stays flat."""

import ctypes
import gc
import os
import sys
from pathlib import Path
from typing import NamedTuple

import towpath as tp
from towpath.runtime.submission.queues import current_engine


class Footprint(NamedTuple):
    resident_bytes: int
    python_blocks: int  # the interpreter's small allocations
    device_bytes: int  # taken, as the driver sees it
    array_bytes: int


# For kernels that are first needed late, and for pools and lists of events, which grow up to a bound.
ALLOWED_GROWTH = Footprint(resident_bytes=16 << 20, python_blocks=20_000, device_bytes=8 << 20, array_bytes=8 << 10)


def resident_bytes():
    ctypes.CDLL(None).malloc_trim(0)  # what compilers and finished threads have freed
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def measure():
    tp.wait()
    gc.collect()
    gpu = current_engine().gpu
    return Footprint(
        resident_bytes(), sys.getallocatedblocks(), gpu.info.memory - gpu.free_memory(), tp.counters().bytes_in_use
    )


def check_flat(first, last):
    rows = zip(Footprint._fields, first, last, ALLOWED_GROWTH, strict=True)
    if grown := [f"{name} grew from {a:,} to {b:,}" for name, a, b, allowed in rows if b - a > allowed]:
        raise AssertionError(f"Memory is not flat: {', '.join(grown)}.")
