"""Queues that take turns at a call's triangular solves.

cuBLAS solves a tile with about one kernel for every 30 rows, and the driver stalls the host once a queue holds about a
thousand. Several queues hold more. The solves still run one by one, as small kernels would starve beside a product.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Generator

from towpath.backends.contract import BLAS_WORKSPACE_BYTES
from towpath.runtime.core.devices import Device
from towpath.runtime.core.lanes import Lane
from towpath.runtime.core.views import View
from towpath.runtime.interop.blas_calls import has_blas, prepare_for_blas
from towpath.runtime.interop.foreign import submit_marker
from towpath.runtime.submission.queues import Queue, queue_engine, queue_lane
from towpath.support.interrupts import sure_block

_ROWS_A_QUEUE = 16_384
_MOST_EXTRA_QUEUES = 3
_SHARE_OF_ROOM = 1 / 16  # for their workspaces


class SolvingQueues:
    def __init__(self, own: Queue, rows: int, room: float, least_for_tiles: int) -> None:
        """`rows` is the sum over all the solves. The other two are in bytes."""
        spare = min(room * _SHARE_OF_ROOM, room - least_for_tiles)
        wanted = min((rows - 1) // _ROWS_A_QUEUE, _MOST_EXTRA_QUEUES, spare / BLAS_WORKSPACE_BYTES)
        lane = queue_lane(own) if has_blas(queue_engine(own)) else None
        extra = [_extra_queue(own.device, lane, at) for at in range(int(wanted))] if lane else []
        self.bytes = len(extra) * BLAS_WORKSPACE_BYTES
        self._own, self._turns = own, itertools.cycle([own, *extra])

    @sure_block
    def next_turn(self, writes: list[View]) -> Generator[None]:
        """Makes the next queue current, ordered between the worker's own operations on `writes`, which may grow."""
        queue = next(self._turns)
        if queue is self._own:
            yield
            return
        submit_marker(self._own, "start of a solve", (), writes)
        with queue:
            yield
        submit_marker(self._own, "end of a solve", (), writes)


@functools.lru_cache(maxsize=8 * _MOST_EXTRA_QUEUES)
def _extra_queue(device: Device, own: Lane, number: int) -> Queue:
    """An extra queue for solves. It is cached for the lane's later calls, since each has a cuBLAS handle."""
    with Queue(device) as queue:
        prepare_for_blas(queue_engine(queue))
    return queue
