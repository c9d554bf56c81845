"""Records operations once, and replays them as one."""

from __future__ import annotations

import itertools
import operator
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Protocol

from towpath.backends.gpu.device import Stream
from towpath.runtime.core import events
from towpath.runtime.core.buffers import Buffer, next_buffer_number
from towpath.runtime.core.claims import refuse_unreplayed, while_open
from towpath.runtime.core.deferred import Deferred, submit_pending, submit_readers
from towpath.runtime.core.scopes import (
    current_recording,
    enter_recording,
    leave_scope,
    open_recordings,
    refuse_in_recording,
)
from towpath.runtime.core.views import View, bytes_view
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.queues import current_lane
from towpath.runtime.submission.submit import Operation, submit
from towpath.support.exits import SureExit
from towpath.support.interrupts import Finalizer
from towpath.support.locks import library_lock

from .recorded_memory import RecordedMemory

if TYPE_CHECKING:
    from .rebinding import Bindings

# Launching a graph costs as much as several of its kernels, so a short recording is repeated inside one.
_NODES_PER_GRAPH = 128
_GRAPHS_PER_SUBMISSION = 64


_Bytes = tuple[Engine, Buffer, int, int]  # a buffer's keeper, with a start and a stop


class _Step(NamedTuple):
    operation: Operation
    reads: Sequence[_Bytes]
    writes: Sequence[_Bytes]
    payload: Any


class Companion(Protocol):
    """Something on the host that the recorded operations depend on, and that changes with each replay."""

    def finish(self) -> None:
        """Called inside the block, at its end."""

    def before_replays(self, times: int) -> None:
        """Submits whatever the replays need first. That may be inside another recording."""


class Recording(SureExit):
    """The operations of a `with tp.record()` block, with their numbers and globals frozen."""

    def __init__(self) -> None:
        self._thread: int | None = None  # the one that is recording
        self._steps: list[_Step] = []
        self._parts: list[_Part] | None = None
        self._first_buffer = 0
        self._bindings: Bindings | None = None
        self._memory = RecordedMemory()
        self._unreplayed: list[Buffer] = []  # those that get their values from the first replay
        self._older_reads: dict[int, tuple[weakref.ref[Buffer], tuple[int, ...]]] = {}
        self._companions: dict[object, Companion] = {}  # by what each stands for
        self._replaying = library_lock()  # for a recording that has any

    def __enter__(self) -> Recording:
        from .rebinding import Bindings  # Importing Towpath does not need it.

        refuse_in_recording("Starting another recording")
        if self._first_buffer:
            raise RuntimeError("A recording holds one block. Call tp.record() again for another.")
        submit_pending()
        self._bindings = Bindings(sys._getframe(1))
        try:
            self._thread, self._first_buffer = threading.get_ident(), next_buffer_number()
            open_recordings.add(self)
            enter_recording(self)
            return self
        except BaseException:
            self._abandon()
            raise

    def _abandon(self) -> None:
        leave_scope(self)
        self._stop()

    def _stop(self) -> None:
        self._thread, self._steps, self._bindings, self._memory = None, [], None, RecordedMemory()
        open_recordings.discard(self)

    def _end(self, *details: Any) -> None:
        exception = details[0]
        steps, bindings, memory = self._steps, self._bindings, self._memory
        try:
            for companion in self._companions.values() if exception is None else ():
                companion.finish()
            # After an error too. An expression that stayed pending would later be computed from the wrong values.
            submit_pending(self._is_of_block)
        except Exception:
            if exception is None:
                raise
        finally:
            leave_scope(self)
            self._stop()
        if exception is not None or bindings is None:
            return
        self._refuse_dropped_operands()
        bindings.check(operand[1:] for step in steps for operand in (*step.reads, *step.writes))
        memory.finish()
        self._unreplayed += memory.keepers
        self._parts = [_Part(list(group)) for _, group in itertools.groupby(steps, _part_key)]

    def _refuse_dropped_operands(self) -> None:
        """It catches `x = f(x)` even where no name leads to `x`."""
        from .rebinding import scalar_hint

        for buffer, shape in self._older_reads.values():
            if buffer() is None:
                raise RuntimeError(
                    f"The recorded block reads an older array (of shape {shape}) that has since been dropped.\n"
                    "Every replay would read its same old values. Update arrays in place, not with x = f(x)."
                    + scalar_hint(shape)
                )

    def _is_of_block(self, work: Deferred) -> bool:
        return work.scope is not None and work.scope.recording is self

    def __reduce__(self) -> NoReturn:
        raise TypeError("A recording cannot be copied or pickled. Record the block again.")

    def _add(self, operation: Operation, reads: Sequence[View], writes: Sequence[View], payload: Any) -> None:
        operation.engine.check_open()
        self._memory.note_writes(writes)
        for view in reads:
            if view.buffer.number < self._first_buffer:
                self._older_reads[view.buffer.number] = weakref.ref(view.buffer), view.shape
        self._steps.append(_Step(operation, _kept(reads), _kept(writes), payload))

    def replay(self, times: int = 1) -> None:
        """Submits the recorded operations `times` over, to the current queue."""
        times = operator.index(times)
        if times < 0:
            raise ValueError(f"replay: times is {times}, but cannot be negative.")
        if self._parts is None:
            raise RuntimeError("replay: the recording's block has not finished, or ended in an error.")
        if not (self._companions and times):
            return self._submit(self._parts, times)
        with self._replaying:
            for companion in self._companions.values():
                companion.before_replays(times)
            return self._submit(self._parts, times)

    def _submit(self, parts: list[_Part], times: int) -> None:
        if outer := current_recording():
            outer._add_replays(self, times)
        elif self._unreplayed and times:
            self._replay_first(parts, times)
        else:
            _replay(parts, times)

    def _replay_first(self, parts: list[_Part], times: int) -> None:
        blocks = [buffer.block for buffer in self._unreplayed if buffer.block.is_unreplayed]
        for part in parts:
            submit_readers(part.writes)  # An expression from before this replay has no values to read.
        try:
            for block in blocks:
                block.is_unreplayed = False
            _replay(parts, times)
        except BaseException:
            for block in blocks:
                block.is_unreplayed = True
            raise
        self._unreplayed = []

    def _add_replays(self, inner: Recording, times: int) -> None:
        submit_pending(self._is_of_block)
        steps = [step for part in inner._parts or () for step in part.steps] * times
        if steps and inner._unreplayed:
            # What this block has used already still needs a replay of its own to come first.
            used = {operand[1].block for step in self._steps for operand in (*step.reads, *step.writes)}
            self._unreplayed += [buffer for buffer in inner._unreplayed if buffer.block not in used]
        self._steps += steps


def _replay(parts: list[_Part], times: int) -> None:
    if len(parts) == 1 and times:
        return parts[0].replay(times)
    for part in parts if times else ():
        refuse_unreplayed((*part.reads, *part.writes))  # before any part has run
    for _, part in itertools.product(range(times), parts):
        part.replay(1)


def companion_of(recording: Recording, key: object, create: Callable[[], Companion]) -> Any:
    """The open recording's companion for this key, which is created at first."""
    if key not in recording._companions:
        recording._companions[key] = create()
    return recording._companions[key]


def record() -> Recording:
    """`with tp.record() as steps:` records the block's operations without running them, for `steps.replay()`."""
    return Recording()


def _part_key(step: _Step) -> object:
    operation = step.operation
    return (operation.engine, operation.run is None) if operation.run or operation.nodes else object()


def _kept(views: Sequence[View]) -> list[_Bytes]:
    return [(view.engine, view.buffer.heir or view.buffer.keeper(), view.start, view.stop) for view in views]


def _union(ranges: set[_Bytes]) -> list[View]:
    """The fewest views that cover these bytes and no others."""
    joined: list[_Bytes] = []
    for engine, buffer, start, stop in sorted(ranges, key=lambda span: (span[1].number, span[2])):
        if joined and joined[-1][1] is buffer and start <= joined[-1][3]:
            _, _, start, reached = joined.pop()
            stop = max(stop, reached)
        joined.append((engine, buffer, start, stop))
    return [bytes_view(*span) for span in joined]


class _Part:
    """Consecutive steps that replay as one operation: a graph on a GPU, or a loop on the host."""

    def __init__(self, steps: list[_Step]) -> None:
        self.steps = steps
        self._engine = steps[0].operation.engine
        self._graphs: dict[tuple[Stream, int], int] = {}  # by how many repeats each holds
        self.reads = _union({span for step in steps for span in step.reads})
        self.writes = _union({span for step in steps for span in step.writes})
        self._launches = sum(step.operation.launches for step in steps)
        if self._engine.gpu:
            self._retirement = Finalizer(self._engine.gpu.retired_graphs.append, self._graphs)

    def replay(self, times: int) -> None:
        first, engine, launches = self.steps[0], self._engine, self._launches * times
        engine.check_open()
        if events.tracer and events.tracer.splits_replays:
            self._submit_each(times)
        elif first.operation.run:
            submit(
                Operation("replay", engine, kind="replay", run=self._run, launches=launches),
                self.reads,
                self.writes,
                times,
            )
        elif first.operation.nodes:
            self._replay_graphs(times)
        else:
            for _ in range(times):
                submit(first.operation, self.reads, self.writes, first.payload)

    def _submit_each(self, times: int) -> None:
        for _, (operation, reads, writes, payload) in itertools.product(range(times), self.steps):
            submit(operation, [bytes_view(*span) for span in reads], [bytes_view(*span) for span in writes], payload)

    def _run(self, times: int) -> None:
        for _ in range(times):
            for operation, _, _, payload in self.steps:
                operation.run(payload)

    def _replay_graphs(self, times: int) -> None:
        engine, lane = self._engine, current_lane(self._engine)
        assert lane is not None
        most_repeats = 1 << max(_NODES_PER_GRAPH // len(self.steps), 1).bit_length() - 1
        submitted: list[int] = []
        while times:
            if len(submitted) == 2:
                # A driver whose queue is full blocks, and it must not do so under the lock.
                while_open(engine, lambda: lane.wait(submitted.pop(0), "a long replay"))
            count = min(times, most_repeats * _GRAPHS_PER_SUBMISSION)
            whole, rest = divmod(count, most_repeats)
            # Graphs hold powers of two of repeats, so few are ever built.
            sizes = [most_repeats] * whole + [1 << bit for bit in range(rest.bit_length()) if rest >> bit & 1]
            graphs = [self._graphs.get((lane.stream, size)) or self._build(lane.stream, size) for size in sizes]
            operation = Operation(
                "replay",
                engine,
                kind="replay",
                start=Stream.launch_graphs,
                launches=self._launches * count,
                marked=True,
            )
            submit(operation, self.reads, self.writes, graphs)
            submitted.append(lane.number)
            times -= count

    def _build(self, stream: Stream, repeats: int) -> int:
        # A graph names its stream's workspace, so each stream has its own.
        nodes = [
            node for step in self.steps if step.operation.nodes for node in step.operation.nodes(stream, step.payload)
        ]
        graph: int = self._engine.pools[0].with_room(
            "a recording's graph", lambda: while_open(self._engine, lambda: stream.gpu.create_graph(nodes * repeats))
        )
        self._graphs[stream, repeats] = graph
        return graph
