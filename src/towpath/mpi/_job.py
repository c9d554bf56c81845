"""How a rank ends: an uncaught exception ends the whole job, and a normal end leaves no work behind."""

from __future__ import annotations

import atexit
import functools
import os
import sys
from typing import Any

from . import _progress
from ._library import MPI, is_running


def abort_on_uncaught_exceptions() -> None:
    """The other ranks would wait for this one for ever, while it waited for them in MPI_Finalize."""
    earlier, process = sys.excepthook, os.getpid()

    def report_and_abort(*exception: Any) -> None:
        try:
            earlier(*exception)
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            if os.getpid() == process and is_running() and MPI.COMM_WORLD.size > 1:
                MPI.COMM_WORLD.Abort(1)

    sys.excepthook = report_and_abort


@functools.cache
def finish_before_mpi_does() -> None:
    """Ranks leave MPI_Finalize together, so no mailbox goes while another rank is still copying from it."""
    process = os.getpid()

    def finish(*_: object) -> None:
        if os.getpid() == process and is_running():
            _progress.finish_chores()

    atexit.register(finish)
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=finish), True)  # for a program that calls Finalize itself
