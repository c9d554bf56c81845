"""A profile, from its start to its file and tables."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Generator, Iterable
from contextlib import AbstractContextManager, ExitStack

from towpath.runtime.core import events
from towpath.runtime.core.deferred import submit_pending
from towpath.runtime.core.state import lock
from towpath.runtime.submission.queues import refuse_in_recording
from towpath.support.interrupts import sure_block
from towpath.support.locks import new_lock
from towpath.support.mpi_launcher import launched_rank, launched_ranks
from towpath.support.outputs import check_output

from .tables import duration, printable
from .timing_events import poll
from .trace_file import write_trace
from .tracer import Tracer


def profile(
    path: str | os.PathLike[str] | None = None, *, table: bool = True, split_replays: bool = False
) -> AbstractContextManager[None]:
    """`with tp.profile("run.json"):` times what every thread and queue does during the block.

    At its end, even after an error, this waits for the block's work, writes a timeline that Perfetto opens to `path`
    if there is one, and prints the tables to standard error unless `table` is False. With `split_replays`, a
    replay submits its operations one by one, which is slower, and gives each its own time.
    """
    # Checked before the block, or a bare @tp.profile would replace a function with something that never calls it.
    if not isinstance(path, str | bytes | os.PathLike | None):
        raise TypeError(
            f'profile takes a path such as "run.json", or None, not a {type(path).__name__}.\n'
            'Write `with tp.profile("run.json"):` around the work.'
        )
    return _profiled(None if path is None else os.fsdecode(path), table, split_replays)


@sure_block
def _profiled(path: str | None, table: bool, split_replays: bool) -> Generator[None]:
    refuse_in_recording("tp.profile")
    profiler = Profiler(path, table, split_replays)
    submit_pending()  # Expressions count on the side of the block's edge where they were written.
    try:
        profiler.start()
        yield
        submit_pending()
    except BaseException as error:
        try:
            profiler.finish(waits=not isinstance(error, KeyboardInterrupt | GeneratorExit))
        except Exception as second:
            error.add_note(f"The profile is incomplete too: {second}")
        raise
    profiler.finish()


class Profiler:
    def __init__(
        self, path: str | None, table: bool = True, split_replays: bool = False, inputs: Iterable[str] = ()
    ) -> None:
        """Raises unless the path can be written, and is none of the inputs."""
        if path is not None:
            check_output("profile", path, (".json",), inputs)
        self.path = path and os.path.realpath(path)  # The program may change its folder.
        self._table = table
        self._tracer = Tracer(split_replays)
        self._began = 0.0
        self._process: int | None = None  # in which it is running
        self._finishing = new_lock()
        self._waits = True

    def start(self) -> None:
        global _running
        with lock:
            if _running:
                raise RuntimeError(
                    "A profile is running already, and it covers every thread.\n"
                    "Use one tp.profile block at a time, and none under `towpath profile`."
                )
            self._began, self._process, _running = time.perf_counter(), os.getpid(), self
            events.tracer = self._tracer
            events.listeners.append(self._listen)

    def _listen(self, event: events.Event) -> None:
        if event.kind == "fusion":
            self._tracer.thread.explanation = event.text
        elif event.kind == "message" and (call := self._tracer.thread.mpi_call):
            call.detail = f"{call.detail}; {event.text}" if call.detail else event.text

    def stop(self) -> None:
        global _running
        with lock:
            self._tracer.stopped = True
            if _running is self:
                _running = events.tracer = None
            if self._listen in events.listeners:
                events.listeners.remove(self._listen)

    def finish(self, waits: bool = True) -> None:
        """Waits, then reports, even if the wait is cut short. A second call, or a forked child's, does nothing."""
        if self._process != os.getpid():
            return
        self._waits &= waits  # which also hurries a call that another thread is making
        self.stop()
        with self._finishing, ExitStack() as steps:
            if self._process is None:
                return
            steps.callback(setattr, self, "_process", None)
            steps.callback(self._report)
            poll(lambda: self._tracer.read() or not self._waits)

    def _report(self) -> None:
        tracer, seconds = self._tracer, time.perf_counter() - self._began
        with lock:
            tracer.close()
        whose = f" of rank {launched_rank()}" if launched_ranks() > 1 else ""
        lines = ["", f"Towpath's profile{whose}: {duration(seconds)}", "", *tracer.tables.lines()]
        try:
            if self.path:
                write_trace(self.path, tracer.timeline, self._began)
                lines.append(f"The timeline is in {printable(self.path)}. Open it at https://ui.perfetto.dev")
                if left_out := tracer.timeline.left_out:
                    lines.append(
                        f"It was full, and lacks the last {left_out:,} slices and arrows. The tables have all."
                    )
        finally:
            if self._table and sys.stderr and not getattr(sys.stderr, "closed", False):
                sys.stderr.write("\n".join(lines).rstrip() + "\n")  # at once, as other ranks are printing too
                sys.stderr.flush()


_running: Profiler | None = None


def _stop_in_child() -> None:
    if _running:
        _running.stop()


os.register_at_fork(after_in_child=_stop_in_child)
