"""`towpath profile`: runs a script as Python would, inside a profile."""

from __future__ import annotations

import builtins
import os
import signal
import sys
import threading
import time
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from towpath.cli import INTERRUPTED
from towpath.support.mpi_launcher import launched_ranks

if TYPE_CHECKING:
    from towpath.profiling.profiler import Profiler

_BAD_INPUT = 2
# How long a rank that has failed lets the others add to the timeline before it ends them.
_PATIENCE_SECONDS = 2
_SECONDS_AFTER_SIGTERM = 30


def profile(
    script: Annotated[str, typer.Argument(help="The Python file to run.", show_default=False)],
    arguments: Annotated[list[str] | None, typer.Argument(help="The script's own.", show_default=False)] = None,
    output: Annotated[
        str, typer.Option("--output", "-o", help="Where the timeline goes. Give it before the script.")
    ] = "towpath-profile.json",
    split_replays: Annotated[
        bool, typer.Option("--split-replays", help="Time each kernel of a replay, which slows it.")
    ] = False,
) -> None:
    """Run a script, print where its time went, and write a timeline that Perfetto opens."""
    from towpath.profiling.profiler import Profiler  # which the other commands can do without

    try:
        source, profiler = _read(script), Profiler(output, split_replays=split_replays, inputs=[script])
    except ValueError as error:
        _complain(error)
        raise typer.Exit(_BAD_INPUT) from None
    _finish_when_terminated(profiler)
    process = os.getpid()
    profiler.start()
    ending = _run(script, source, arguments or [])
    failed = ending is not None and not (isinstance(ending, SystemExit) and ending.code in (None, 0))
    try:
        if not failed:
            threading._shutdown()  # type: ignore[attr-defined]  # Python too waits for the script's threads.
    finally:
        try:
            profiler.finish(waits=not isinstance(ending, KeyboardInterrupt))
        except Exception as error:
            _complain(error)
            ending = ending if failed else SystemExit(1)
    ends_job = failed and os.getpid() == process  # A forked child is no rank.
    if ends_job:
        _let_other_ranks_finish(profiler)
    if ending is not None:
        _exit_as_python_would(ending, ends_job)


def _complain(error: Exception) -> None:
    print(f"towpath: {error}", file=sys.stderr, flush=True)


def _read(script: str) -> bytes:
    try:
        with open(script, "rb") as file:
            return file.read()
    except OSError as error:
        raise ValueError(f"{script}: the script cannot be read ({error.strerror}). Name a Python file.") from None


def _run(script: str, source: bytes, arguments: list[str]) -> BaseException | None:
    """Returns what ended it, if it did not reach its last line."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    path = os.path.abspath(script)
    loader = SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __loader__=loader, __cached__=None, __builtins__=builtins, __annotations__={})
    sys.argv = [script, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(main))
    except BaseException as error:
        return error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
    return None


def _finish_when_terminated(profiler: Profiler) -> None:
    """SIGTERM is how a launcher or a batch system ends a job. A thread acts on it, as the main one may be in MPI."""
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)

    def pass_on(*_: object) -> None:
        os.write(wakeup, bytes([signal.SIGTERM]))  # in case the script has taken the wakeup descriptor

    def watch() -> None:
        while os.read(signals, 1)[0] != signal.SIGTERM or signal.getsignal(signal.SIGTERM) is not pass_on:
            pass
        signal.alarm(_SECONDS_AFTER_SIGTERM)  # The process must end even if a stuck launch holds the runtime's lock.
        try:
            profiler.finish(waits=False)
        finally:
            os._exit(128 + signal.SIGTERM)

    def leave_child_alone() -> None:
        signal.set_wakeup_fd(-1)
        if signal.getsignal(signal.SIGTERM) is pass_on:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, pass_on)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        os.register_at_fork(after_in_child=leave_child_alone)
        threading.Thread(target=watch, name="towpath-profile", daemon=True).start()


def _let_other_ranks_finish(profiler: Profiler) -> None:
    from towpath.profiling.trace_file import ranks_written

    deadline, ranks = time.monotonic() + _PATIENCE_SECONDS, launched_ranks()
    while ranks > 1 and profiler.path and ranks_written(profiler.path) < ranks and time.monotonic() < deadline:
        time.sleep(0.02)


def _exit_as_python_would(ending: BaseException, ends_job: bool) -> NoReturn:
    status = INTERRUPTED if isinstance(ending, KeyboardInterrupt) else 1
    if not isinstance(ending, SystemExit):
        sys.excepthook(type(ending), ending, ending.__traceback__)
    elif ending.code is None or isinstance(ending.code, int):
        status = ending.code or 0
    else:
        print(ending.code, file=sys.stderr)
    mpi = sys.modules.get("mpi4py.MPI")
    if ends_job and mpi and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.size > 1:
        # The other ranks may be waiting for this one, which would wait for them in MPI_Finalize.
        sys.stdout.flush()
        sys.stderr.flush()
        mpi.COMM_WORLD.Abort(status)
    sys.exit(status)
