"""The waits around a call to another library: exactly those that its contract needs."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack
from contextvars import ContextVar

from towpath.backends.contract import LEGACY_STREAM
from towpath.backends.gpu.device import Gpu
from towpath.errors import DeviceError
from towpath.runtime.core import events, neighbours, ordering
from towpath.runtime.core.buffers import Buffer
from towpath.runtime.core.claims import Claim
from towpath.runtime.core.lanes import Lane
from towpath.runtime.core.state import claims, lock
from towpath.runtime.core.views import EngineState, View, bytes_view
from towpath.runtime.devices.engines import Engine
from towpath.runtime.memory.exports import hold
from towpath.runtime.submission.queues import (
    Queue,
    current_engine,
    current_queue,
    inner_scope,
    refuse_in_recording,
    within,
)
from towpath.runtime.submission.submit import Operation, OperationKind, start_nothing, submit
from towpath.runtime.submission.transfers import pin
from towpath.support.interrupts import sure_block

CONTRACTS = ("stream", "blocking", "unknown")


def submit_marker(
    queue: Queue,
    name: str,
    reads: Sequence[View],
    writes: Sequence[View],
    claimed: bool = False,
    work: ForeignBlock | None = None,
) -> None:
    """Submits an empty operation that reads and writes these views, so that a library's work is ordered like ours."""
    kind: OperationKind = "library" if work else "marker"
    operation = Operation(name, queue._engine, kind=kind, start=start_nothing, claimed=claimed, lane=queue._lane)
    # The queue is not made current, as it may be unfit for a signal handler's kernels.
    within(inner_scope(), submit, operation, reads, writes, work)  # A profile times the work from its start to its end.


class ForeignBlock(Claim):
    """What another library does with some operands, outside the lock, between `acquire` and `release`.

    Call `release` at the end of a `try`, and again in its `finally`: Python looks for Ctrl-C on entering a function.
    """

    __slots__ = ("imported", "is_loose", "lent_reads", "loans", "on_stream", "queue", "used_default_stream")
    name = "a foreign block"

    def __init__(self, reads: Sequence[View], writes: Sequence[View], queue: Queue, on_stream: bool) -> None:
        super().__init__(reads, writes, True, queue._lane if on_stream else None)
        self.queue = queue
        self.on_stream = on_stream  # whether the library's work is still to run when the block ends
        self.is_loose = False  # whether there may be work that later operations would not follow
        self.imported: weakref.WeakKeyDictionary[Buffer, tuple[int, int]] = weakref.WeakKeyDictionary()
        self.lent_reads: list[View] = []
        self.loans: weakref.WeakKeyDictionary[object, View] = weakref.WeakKeyDictionary()  # by holder
        self.used_default_stream = False

    def acquire(self, engine: EngineState) -> None:
        """Claims the operands, and makes the stream wait for what must come first."""
        super().acquire(engine)
        if self.lane:
            submit_marker(self.queue, f"start of {self.name}", self.reads, self.writes, claimed=True, work=self)
            self.is_loose = True

    def receive(self, view: View, producers: Iterable[Lane]) -> None:
        """Orders an import on the block's queue, as of now and as of the block's end."""
        lane = self.queue._lane
        assert lane is not None
        with lock:
            # The queue is the library's current stream now, but the array may be from before the block.
            _follow_if_busy(lane, producers, view)
        submit_marker(
            self.queue, "import", (), (bytes_view(view.engine, view.buffer, view.start, view.stop),), claimed=True
        )
        self.imported[view.buffer] = view.start, view.stop

    def lends(self, view: View) -> bool:
        return _is_within(view, (*self.reads, *self.writes))

    def lend(self, view: View, holder: object) -> None:
        """Lets the library have an operand. CuPy and PyTorch have no read-only arrays, so it counts as written."""
        if view.engine.target.is_gpu:
            view.engine.foreign_lane(LEGACY_STREAM)  # in case the loan outlives the block
        if view.writable and not _is_within(view, (*self.writes, *self.lent_reads)):
            self._order_as_written(view)
            self.lent_reads.append(view)
        self.loans[holder] = view
        hold(view, holder, shares=False)

    def _order_as_written(self, view: View) -> None:
        # The claim stays as it is, or two threads that both only read would wait for each other.
        if self.on_stream:
            return submit_marker(self.queue, "loan", (), (view,), claimed=True)
        with lock:
            needed = ordering.needed_by_host((), (view,))
        for lane, (number, cause) in needed.items():
            lane.wait(number, cause)

    def release(self) -> None:
        try:
            for holder, view in list(self.loans.items()):  # Those that outlive the block become ordinary exports.
                hold(view, holder, shares=True)
            self.loans.clear()
        finally:
            self._end()

    def _end(self) -> None:
        try:
            if self.is_loose:
                self._order()
        except BaseException:
            if self.is_loose:
                self._order()  # The work is on the stream whatever cut this short, and ordering it twice does no harm.
            raise
        finally:
            self.is_loose = False
            super().release()

    def _order(self) -> None:
        engine, lane = self.queue._engine, self.queue._lane
        assert lane is not None
        if not self.on_stream:  # It may be on any stream.
            return _wait_for_device(engine)
        if self.used_default_stream:
            default = engine.foreign_lane(LEGACY_STREAM)
            with lock:
                lane.follow(default, default.catch_up(), "a loan to the default stream")
        imported = [bytes_view(engine, buffer, *span) for buffer, span in self.imported.items()]
        writes = [*self.writes, *self.lent_reads, *imported]
        submit_marker(self.queue, f"end of {self.name}", self.reads, writes, claimed=True, work=self)


def _is_within(view: View, operands: Iterable[View]) -> bool:
    return any(
        view.block is other.block and other.start <= view.start and view.stop <= other.stop for other in operands
    )


def _follow_if_busy(lane: Lane, producers: Iterable[Lane], cause: View) -> None:
    for producer in producers:
        if producer.stream.handle != lane.stream.handle and not producer.stream.done():
            lane.follow(producer, producer.catch_up(), cause)


_blocks: ContextVar[tuple[ForeignBlock, ...]] = ContextVar("towpath_foreign_blocks", default=())


def open_blocks() -> list[ForeignBlock]:
    """The `foreign` blocks open in this thread or task, innermost first. A copied context may list others."""
    return [block for block in _blocks.get() if block in claims and block.thread == threading.get_ident()]


@sure_block
def foreign_block(reads: Sequence[View], writes: Sequence[View], contract: str) -> Generator[Queue]:
    refuse_in_recording("tp.foreign")
    if contract not in CONTRACTS:
        raise ValueError(f'foreign: there is no contract {contract!r}. Use "stream", "blocking" or "unknown".')
    engine = _engine_for([*reads, *writes], contract)
    gpu, queue = engine.gpu, current_queue(engine)
    block = ForeignBlock(reads, writes, queue, on_stream=contract == "stream" and gpu is not None)
    outer_blocks = _blocks.get()
    try:
        block.acquire(engine)
        block.is_loose |= contract == "unknown" and gpu is not None
        _blocks.set((block, *outer_blocks))
        with _context_of(gpu), _unbatched(queue._lane), queue, ExitStack() as stack:
            stack.callback(lambda: neighbours.keep_context(engine) if neighbours.are_imported() else None)
            if block.on_stream:
                neighbours.make_current(queue, stack)
            with events.span("foreign", block.name):
                yield queue
        block.release()
    finally:
        try:
            _blocks.set(outer_blocks)
        finally:
            block.release()


@sure_block
def _unbatched(lane: Lane | None) -> Generator[None]:
    """While a library has the stream, its work and ours must reach the driver in the program's order."""
    if lane is None:
        return (yield)
    # Ctrl-C between these steps leaves the lane unbatched, which is only slower.
    lane.stream.hold_batching(1)
    lane.stream.flush()
    lane.lent_to.append(threading.get_ident())
    try:
        yield
    finally:
        lane.lent_to.remove(threading.get_ident())
        lane.stream.hold_batching(-1)


@sure_block
def _context_of(gpu: Gpu | None) -> Generator[None]:
    """A library that finds no context current would create one on GPU 0."""
    if gpu is None:
        return (yield)
    driver, before, is_pushed = gpu.driver, gpu.driver.current_context(), False
    try:
        driver.push_context(gpu.context)
        is_pushed = True
        yield
        is_pushed = False
        driver.pop_context()
    except BaseException:
        if is_pushed or driver.current_context() != before:
            driver.pop_context()
        raise


def _engine_for(views: Sequence[View], contract: str) -> Engine:
    for view in views:
        view.engine.check_open()
    gpus = list(dict.fromkeys(view.engine for view in views if view.engine.target.is_gpu))
    if len(gpus) > 1:
        raise DeviceError(f"foreign: operands are on {gpus[0].device} and on {gpus[1].device}. Move them to one GPU.")
    on_host = [view for view in views if not view.engine.target.is_gpu]
    if not gpus and not all(view.block.pinnable for view in on_host):
        return on_host[0].engine
    engine = gpus[0] if gpus else current_engine()
    if contract == "stream" and engine.target.is_gpu and not all(pin(view, engine) for view in on_host):
        raise DeviceError(
            f'foreign: operands are on {engine.device} and on cpu, and contract="stream" cannot track ordinary host '
            'memory.\nUse tp.pinned, or contract="blocking".'
        )
    return engine


def _wait_for_device(engine: Engine) -> None:
    assert engine.gpu is not None
    with lock:
        events.totals.host_waits += 1
    events.emit(events.WAITS, "wait", f"the host waits for {engine.device}, because of a foreign block")
    with events.span("wait", f"all of {engine.device}"):
        engine.gpu.wait()
