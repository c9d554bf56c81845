"""A GPU's timing events, whose calls never wait for the device.

They are made under the runtime's lock and inside `Gpu.call`. Binding the context for each would double their cost.
"""

from __future__ import annotations

import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Protocol

from towpath.runtime.core.state import lock
from towpath.runtime.devices.engines import Engine

_PAUSE_SECONDS = 1e-4


class Reader(Protocol):
    def read(self) -> bool:
        """Takes the times of those of its events that have been reached, and says whether all have."""


class TimingEvents:
    def __init__(self, engine: Engine) -> None:
        engine.check_open()
        assert engine.gpu is not None
        self._engine, self.gpu, self.driver = engine, engine.gpu, engine.gpu.driver
        # With no work on it, an event on this stream stands for the moment at which it is recorded.
        self.idle_stream = self.gpu.create(self.driver.create_stream, self.driver.destroy_stream)
        self.spare: deque[int] = deque()  # finalisers put them here too
        self.readers: weakref.WeakSet[Reader] = weakref.WeakSet()  # who gets a last look at `finalize`
        self._created: list[int] = []
        self._destroyed = False
        self.gpu.at_close(TimingEvents._close, self)

    @property
    def usable(self) -> bool:
        return not (self._destroyed or self.driver.forked)

    def record(self, stream: int) -> int:
        if self.spare:
            event = self.spare.pop()
        else:
            self._created.append(event := self.driver.create_timing_event())
        self.driver.record_event(event, stream)
        return event

    def _close(self) -> None:
        try:
            for reader in list(self.readers):
                poll(reader.read)
        finally:
            with lock:
                self._destroyed = True
                _by_engine.pop(self._engine, None)
            for event in self._created:
                self.driver.destroy_event(event)


_by_engine: dict[Engine, TimingEvents] = {}


def timing_events(engine: Engine) -> TimingEvents:
    if engine not in _by_engine:
        _by_engine[engine] = TimingEvents(engine)
    return _by_engine[engine]


def poll(is_done: Callable[[], bool]) -> None:
    """Sleeps until `is_done`. Unlike the driver's waits, this lets Ctrl-C in, and lets another thread finalize."""
    while True:
        with lock:
            if is_done():
                return
        time.sleep(_PAUSE_SECONDS)
