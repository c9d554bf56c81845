"""The driver's queues, events, copies and kernels. Whatever adds to a queue also flushes it, so that it starts."""

from __future__ import annotations

import itertools
import time
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl

from towpath.backends.contract import LEGACY_STREAM, PER_THREAD_STREAM, Copy, DeviceInfo, Function, PitchedCopy

from . import library, programs
from .contexts import ContextCalls
from .library import translated
from .sending import OpenClSender

if TYPE_CHECKING:
    from towpath.compiler.ir import nodes as ir

_SECONDS_FOR_A_MARKER = 2e-3  # in which one passes through an idle queue


class QueueCalls(ContextCalls):
    pace = 1024

    def __init__(self) -> None:
        super().__init__()
        self._markers: dict[int, Any] = {}  # each event's latest, or None
        self._event_numbers = itertools.count(1)

    def queue_of(self, stream: int) -> cl.CommandQueue:
        opened = self.opened
        return opened.default_queue if stream in (LEGACY_STREAM, PER_THREAD_STREAM) else opened.queues[stream]

    def adopt_queue(self, queue: cl.CommandQueue) -> int:
        """The stream for an in-order queue of the current context, which is kept until `destroy_stream`."""
        stream: int = queue.int_ptr
        self.opened.queues.setdefault(stream, queue)
        return stream

    @translated
    def create_stream(self) -> int:
        return self.adopt_queue(self.opened.new_queue())

    def destroy_stream(self, stream: int) -> None:
        self.opened.probes.pop(stream, None)
        del self.opened.queues[stream]

    def wait_for_stream(self, stream: int) -> None:
        library.finish(self.queue_of(stream))

    def wait_for_device(self) -> None:
        for queue in self.opened.queues.copy().values():
            library.finish(queue)

    @translated
    def stream_done(self, stream: int) -> bool:
        """A queue cannot be asked. Only a new marker shows that nothing is before it, and that takes a moment."""
        probes = self.opened.probes
        if not _is_reached(probes.get(stream)):
            return False
        marker = probes[stream] = library.mark(self.queue_of(stream))
        deadline = time.perf_counter() + _SECONDS_FOR_A_MARKER
        while not (is_done := _is_reached(marker)) and time.perf_counter() < deadline:
            time.sleep(0)
        if is_done:
            probes.pop(stream, None)
        return is_done

    def create_event(self) -> int:
        self._markers[event := next(self._event_numbers)] = None
        return event

    def create_timing_event(self) -> int:
        return self.create_event()

    @translated
    def seconds_between(self, first: int, second: int) -> float:
        return float(self._markers[second].profile.end - self._markers[first].profile.end) / 1e9

    def destroy_event(self, event: int) -> None:
        del self._markers[event]

    def record_event(self, event: int, stream: int) -> None:
        self._markers[event] = library.mark(self.queue_of(stream))

    def wait_for_event(self, event: int) -> None:
        if (marker := self._markers[event]) is not None:
            library.wait(marker)

    @translated
    def event_done(self, event: int) -> bool:
        return _is_reached(self._markers[event])

    @translated
    def order_after(self, stream: int, event: int) -> None:
        """An event of another context cannot be given to a queue, so the host waits for that."""
        marker, queue = self._markers[event], self.queue_of(stream)
        if marker is not None and marker.context != queue.context:
            library.wait(marker)
        elif marker is not None:
            cl.enqueue_barrier(queue, wait_for=[marker])
            library.flush(queue)

    def copy(self, copy: Copy, stream: int) -> None:
        self.buffers.copy(copy, self.queue_of(stream).int_ptr)

    def copy_from_peer(self, copy: Copy, destination_context: int, source_context: int, stream: int) -> None:
        line = PitchedCopy(*copy, lines=1, destination_pitch=copy.size, source_pitch=copy.size)
        self.copy_pitched(line, destination_context, source_context, stream)

    def copy_pitched(self, copy: PitchedCopy, destination_context: int, source_context: int, stream: int) -> None:
        """Two contexts share nothing, so the host makes a copy between them, and waits for it."""
        if copy.direction != "device" or destination_context == source_context:
            return self.buffers.copy_pitched(copy, self.queue_of(stream).int_ptr)
        between = np.empty(copy.width * copy.lines, np.uint8)
        down = copy._replace(direction="download", destination=between.ctypes.data, destination_pitch=copy.width)
        up = copy._replace(direction="upload", source=between.ctypes.data, source_pitch=copy.width)
        library.finish(self.queue_of(stream))
        for step, context in (down, source_context), (up, destination_context):
            queue = self.contexts[context].upkeep_queue
            try:
                self.buffers.copy_pitched(step, queue.int_ptr)
            finally:
                library.finish(queue)

    def load(self, kernel: ir.Kernel, source: str, device: DeviceInfo) -> Function:
        return programs.load(kernel, source, self.current_context(), self.opened.device, device.target)

    def unload(self, function: Function) -> None:
        programs.unload(function)

    def sender(self, stream: int, context: int) -> OpenClSender:
        queue = self.call_in(context, self.queue_of, stream)
        return OpenClSender(library.address_of, queue.int_ptr, context, library.failure)


def _is_reached(marker: Any) -> bool:
    status = cl.command_execution_status.COMPLETE if marker is None else marker.command_execution_status
    if status < 0:
        raise library.failure("a queue's work", status)
    return bool(status == cl.command_execution_status.COMPLETE)
