"""What a profile says about an operation: its name, its kind, its source and its bytes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from towpath.runtime.core.views import View
from towpath.runtime.submission.submit import Operation

from .places import Place, caller
from .timeline import Activity


def activity_of(operation: Operation, payload: Any) -> Activity:
    if operation.kernel and operation.kernel.origin:
        name, file, line = operation.kernel.origin
        return Activity(name, operation.kind, caller(), Place(file, line))
    name = payload.name if operation.kind == "library" else operation.name.removeprefix("kernel ")
    return Activity(name, operation.kind, caller())


def bytes_moved(activity: Activity, operation: Operation, reads: Sequence[View], writes: Sequence[View]) -> int:
    """The bytes that an operation moves, or 0 if unknown. Operands count whole, and twice if read and written."""
    if activity.kind not in ("kernel", "copy"):  # A replay or a library may go over its operands any number of times.
        return 0
    views, size = [*reads, *writes], 0
    if activity.definition:
        views += itertools.compress(writes, _also_read(operation))
    for view in views:
        if view.engine is operation.engine:  # The far end of a copy between devices is the same bytes again.
            size += min(view.size * view.dtype.itemsize, view.stop - view.start)  # A broadcast has fewer than its size.
    return size


@functools.lru_cache(maxsize=256)
def _also_read(operation: Operation) -> list[bool]:
    """For each array that a kernel writes, whether it also reads it."""
    kernel = operation.kernel
    return [array in kernel.reads for array in kernel.arrays if array in kernel.writes] if kernel else []
