"""What `progress=` asks for: a function that is told the fraction done, or a bar."""

from __future__ import annotations

import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from towpath.runtime.core.claims import wait_for_lane
from towpath.runtime.submission.queues import queue_lane

from .worker import Worker

Report = Callable[[float], object]  # takes the fraction that is done

_STEPS_AHEAD_OF_A_REPORT = 16


@contextmanager
def reporting(name: str, progress: bool | Report | None) -> Iterator[Report | None]:
    if callable(progress):
        yield progress
        progress(1.0)
    elif progress:
        from rich.console import Console
        from rich.progress import Progress

        # Rich alone would take a pipe for a terminal when FORCE_COLOR is set.
        hidden = not (sys.stderr and sys.stderr.isatty())
        with Progress(console=Console(stderr=True, quiet=hidden), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(name, total=1.0)
            yield lambda done: bar.update(task, completed=done)
    else:
        yield None


def run_and_report(turns: Iterator[Worker], workers: list[Worker], report: Report) -> None:
    """Runs the workers, and reports the steps that the devices have finished, not those submitted."""
    total, finished = sum(worker.count_steps() for worker in workers), 0
    unfinished = {worker: deque[int]() for worker in workers}  # the number of each step's last submission

    def catch_up(worker: Worker, ahead: int) -> None:
        nonlocal finished
        while (lane := queue_lane(worker.queue)) and len(unfinished[worker]) > ahead:
            wait_for_lane(worker.engine, lane, unfinished[worker].popleft(), "a report of progress")
            finished += 1
        report(finished / (total + 1))  # The last copies are yet to come.

    for worker in turns:
        if lane := queue_lane(worker.queue):
            unfinished[worker].append(lane.number)
        else:
            finished += 1
        catch_up(worker, _STEPS_AHEAD_OF_A_REPORT)
    for ahead, worker in itertools.product(reversed(range(_STEPS_AHEAD_OF_A_REPORT)), workers):
        catch_up(worker, ahead)
