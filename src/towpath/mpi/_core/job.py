"""How a rank ends: a failure ends the whole job, and a normal end leaves no work behind."""

from __future__ import annotations

import atexit
import functools
import math
import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from towpath.runtime.devices.lifecycle import failing_the_process

from . import context, exit_status, progress
from .context import in_context
from .library import MPI, is_running, set_abort_status

# How long a rank that exits with a failure waits for the others to exit too. They may have results to write.
EXIT_GRACE_SECONDS = 5.0
_EARLY_EXIT_GRACE_SECONDS = 1.0  # before any communicator of all ranks has been wrapped
_PAUSE_SECONDS = 1e-4

_process = os.getpid()  # A forked child is no rank.
_everyone: list[MPI.Comm] = []  # a communicator of all ranks, used only to leave together


def end_job_on_failure() -> None:
    """Makes a failing rank abort the job. Otherwise the others would wait for it for ever."""
    earlier = sys.excepthook

    def report_and_abort(*exception: Any) -> None:
        try:
            earlier(*exception)
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            if _is_rank() and MPI.COMM_WORLD.size > 1:
                MPI.COMM_WORLD.Abort(1)

    sys.excepthook = report_and_abort
    exit_status.watch()
    atexit.register(_at_exit)


@contextmanager
def others_waiting() -> Iterator[None]:
    """Ends the job if the block fails. It is for steps that other ranks wait for, and can no longer be told of."""
    try:
        yield
    except Exception:
        if MPI.COMM_WORLD.size > 1:
            traceback.print_exc()
            print(
                "This rank cannot finish a message that others wait for, so the job ends.", file=sys.stderr, flush=True
            )
            sys.stdout.flush()
            MPI.COMM_WORLD.Abort(1)
        raise


def note_communicator(comm: MPI.Comm) -> None:
    """Keeps a duplicate of the first communicator of all ranks, for the barrier at exit. It is collective."""
    _watch_finalize()
    if not _everyone and comm.is_intra and 1 < comm.size == MPI.COMM_WORLD.size:
        _everyone.append(comm.Dup())


@functools.cache
def _watch_finalize() -> None:
    """Finishes outstanding messages first, if the program calls MPI_Finalize itself."""

    def finish(*_: object) -> None:
        if _is_rank():
            _finish()

    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=finish), True)


def _is_rank() -> bool:
    return os.getpid() == _process and is_running()


def _at_exit() -> None:
    if not _is_rank():
        return
    status = exit_status.status()
    if status and MPI.COMM_WORLD.size > 1 and not _others_leave(EXIT_GRACE_SECONDS):
        set_abort_status(status)  # It aborts in place of MPI_Finalize, when Python has flushed its files.
        progress.leak_in_flight()
    else:
        with failing_the_process():  # A message's last copy may bring a kernel's fault to light.
            _finish()
    if gpu := context.needed_gpu():  # MPI_Finalize still moves messages that nobody waited for.
        gpu.driver.push_context(gpu.context)


def _finish() -> None:
    """Finishes background tasks and waits for all ranks, so no outbox is freed while another rank reads it."""
    try:
        progress.finish_tasks()
    finally:
        if _everyone:
            _others_leave(math.inf)


def _others_leave(seconds: float) -> bool:
    """Says that this rank is leaving, and returns whether all the others do so in time."""
    if not _everyone:  # Nobody can be asked.
        time.sleep(min(seconds, _EARLY_EXIT_GRACE_SECONDS))
        return False
    deadline, comm = time.monotonic() + seconds, _everyone.pop()
    all_leaving = in_context(comm.Ibarrier)
    while not in_context(all_leaving.Test):
        if time.monotonic() > deadline:
            return False
        if progress.polled_requests:  # The sender of a discarded message may still be waiting.
            progress.advance()
        time.sleep(_PAUSE_SECONDS)
    comm.Free()
    return True
