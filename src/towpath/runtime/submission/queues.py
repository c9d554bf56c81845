"""Queues, and where new work goes."""

from __future__ import annotations

import threading
from typing import Any, NoReturn

from towpath.backends.contract import PyOpenClObjects
from towpath.errors import DeviceError
from towpath.runtime.core.claims import wait_for_lane, while_open
from towpath.runtime.core.deferred import Deferred, submit_pending, submit_stores
from towpath.runtime.core.devices import Device
from towpath.runtime.core.lanes import Lane
from towpath.runtime.core.scopes import (
    LeavesScope,
    Scope,
    current_recording,
    current_scope,
    enter_queue,
    inner_scope,
    leave_scope,
    refuse_in_recording,
    within,
)
from towpath.runtime.devices import lifecycle, streams
from towpath.runtime.devices.engines import Engine
from towpath.support.interrupts import Finalizer

__all__ = [
    "Queue", "Scope", "current_device", "current_engine", "current_lane", "current_queue", "current_recording",
    "current_scope", "inner_scope", "queue_engine", "queue_lane", "refuse_in_recording", "within",
]  # fmt: skip


def current_engine(device: str | Device | None = None) -> Engine:
    """Where a new array goes."""
    current = current_scope()
    if device is None and current and current.queue:
        current.queue._engine.check_open()
        return current.queue._engine
    return lifecycle.engine_named(device)


def current_device() -> Device:
    current = current_scope()
    return current.queue.device if current and current.queue else lifecycle.device()


def current_queue(engine: Engine) -> Queue:
    """Where work on this engine goes."""
    current = current_scope()
    if current and current.queue and current.queue._engine is engine:
        return current.queue
    return Queue._on(engine, engine.default_lane)


def current_lane(engine: Engine) -> Lane | None:
    """Where work on this engine goes. The CPU has no lanes."""
    current = current_scope()
    return current.queue._lane if current and current.queue and current.queue._engine is engine else engine.default_lane


def queue_engine(queue: Queue) -> Engine:
    return queue._engine


def queue_lane(queue: Queue) -> Lane | None:
    """None for a CPU queue."""
    return queue._lane


class Queue(LeavesScope):
    """A sequence of operations on one device. `with queue:` makes it current in this thread or task.

    Operations on different queues may overlap, and are ordered wherever they share data.
    """

    _lane: Lane | None = None

    def __init__(self, device: str | Device | None = None) -> None:
        self._engine = current_engine(device)
        if self._engine.target.is_gpu:
            self._lane = self._engine.new_lane()
            self._hand_back = Finalizer(self._engine.spare_lanes.append, self._lane)

    @classmethod
    def _on(cls, engine: Engine, lane: Lane | None) -> Queue:
        """A queue for a lane that exists already."""
        queue = cls.__new__(cls)
        queue._engine, queue._lane = engine, lane
        return queue

    @classmethod
    def from_external(cls, stream: Any, device: str | Device | None = None) -> Queue:
        """A queue on another library's stream: an object with `__cuda_stream__`, a handle, or PyOpenCL's queue.

        Whatever an operation on it reads or writes, the library's own work on that stream may write too.
        `device` is needed only for a default stream that is not the current device's.
        """
        handle, place = streams.located(stream, None if device is None else lifecycle.device(device), current_device)
        engine = lifecycle.engine_of(place)
        return cls._on(engine, engine.adopt(handle, stream))

    def __enter__(self) -> Queue:
        self._engine.check_open()
        outer = current_scope()
        try:
            enter_queue(self)
            return self
        except BaseException:
            if current_scope() is not outer:
                leave_scope(self)
            raise

    def __repr__(self) -> str:
        return f"<towpath.Queue: {self._lane.name if self._lane else self.device}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("A queue cannot be copied or pickled. Create another with tp.Queue().")

    @property
    def device(self) -> Device:
        return self._engine.device

    @property
    def handle(self) -> int:
        """The CUDA stream, or the OpenCL command queue."""
        self._engine.check_open()
        if self._lane is None:
            raise DeviceError("A CPU queue has no CUDA stream. It runs each operation before returning.")
        self._lane.handed_out = True
        submit_stores()
        if threading.get_ident() not in self._lane.lent_to:  # Its holder may then use the stream at any time.
            self._lane.stream.hold_batching(1)
        return self._lane.stream.handle

    def __cuda_stream__(self) -> tuple[int, int]:
        if self._engine.offers(PyOpenClObjects):
            raise DeviceError(f"A queue on {self.device} is no CUDA stream. Give it to PyOpenCL with tp.to_pyopencl.")
        return 0, self.handle

    def wait(self) -> None:
        """Waits for the operations of this queue, pending expressions included."""
        self._engine.check_open()
        submit_pending(self._is_to_run)
        if self._lane:
            wait_for_lane(self._engine, self._lane, self._lane.end(), "Queue.wait()", for_anyone=True)

    def done(self) -> bool:
        """Whether they have all finished. Never waits."""
        lane = self._lane
        submit_pending(lambda work: self._is_to_run(work) and not work.takes_a_wait())
        return while_open(self._engine, lambda: lane is None or lane.poll(lane.end()))

    def _is_to_run(self, work: Deferred) -> bool:
        queue = work.scope and work.scope.queue
        lane = queue._lane if queue and queue._engine is work.engine else work.engine.default_lane
        return work.engine is self._engine and lane is self._lane and work.is_unrecorded()
