"""Keeps the host close behind a queue, for a caller that must know how far the device has got."""

from __future__ import annotations

from collections import deque

from towpath.runtime.core.claims import wait_for_lane
from towpath.runtime.submission.queues import Queue, queue_engine, queue_lane


class Backlog:
    def __init__(self, queue: Queue) -> None:
        self.finished = 0
        self._queue = queue
        self._numbers: deque[int] = deque()

    def add(self) -> None:
        """Counts what was submitted since the last call as one piece of work."""
        if lane := queue_lane(self._queue):
            self._numbers.append(lane.number)
        else:
            self.finished += 1

    def shorten_to(self, pieces: int) -> None:
        lane = queue_lane(self._queue)
        while lane and len(self._numbers) > pieces:
            wait_for_lane(queue_engine(self._queue), lane, self._numbers.popleft(), "a report of progress")
            self.finished += 1
