"""The simulated driver's devices, contexts and handles, and what all its calls share."""

from __future__ import annotations

import functools
import itertools
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from towpath.backends.contract import LEGACY_STREAM, PER_THREAD_STREAM, Args, DeviceInfo, Driver, failure
from towpath.compiler.codegen.target import Target
from towpath.support import settings
from towpath.support.locks import new_lock

from .memory import IllegalAddress, Memory
from .schedule import Schedule
from .undisturbed import undisturbed

Params = ParamSpec("Params")
Result = TypeVar("Result")
Simulator = TypeVar("Simulator", bound="ContextCalls")

DEVICES = 4
_TARGET = Target("sim", 32, 2048, 227 << 10, matrix_instructions=True, is_simulated=True)  # like an H100


class Rejected(Exception):
    """A call that a real driver could refuse. The caller gets it as a `DeviceError`."""


def driver_call(
    method: Callable[Concatenate[Simulator, Params], Result],
) -> Callable[Concatenate[Simulator, Params], Result]:
    """Decorates a driver call: takes the lock, counts it, injects planned failures, and translates errors."""
    name = method.__name__

    @functools.wraps(method)
    def call(self: Simulator, /, *args: Params.args, **kwargs: Params.kwargs) -> Result:
        with self._lock:
            return undisturbed(checked_call, self, args, kwargs)

    def checked_call(self: Simulator, args: Any, kwargs: Any) -> Result:
        self.calls[name] += 1
        try:
            if self._failures.get(name) == self.calls[name]:
                raise Rejected("a failure that the simulator was told to make")
            if self._sticky and name not in ("retain", "release"):
                raise IllegalAddress(self._sticky)
            result = method(self, *args, **kwargs)
            if races := self._memory.races:
                self._memory.races = []
                raise Rejected(f"a race: {races[0]}")
        except IllegalAddress as error:
            self._sticky = str(error)
            raise failure(name, f"illegal address: {error}", sticky=True) from None
        except Rejected as error:
            raise failure(name, str(error)) from None
        return result

    return call


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.stack: list[int] = []


class ContextCalls(Driver):
    def __init__(self) -> None:
        self.retains: Counter[int] = Counter()  # by device
        self.releases: Counter[int] = Counter()
        self.calls: Counter[str] = Counter()
        self.capacity = 16 << 30  # of each device. Lower it to run out of memory.
        self.misreports = 0.0  # the chance that host memory is claimed to be a device's
        self._failures: dict[str, int] = {}
        self._lock = new_lock()
        self._thread = _Contexts()
        self._handles = itertools.count(0x1000, 16)
        self._contexts: dict[int, int] = {}  # by device
        self._reset()

    def _reset(self) -> None:
        self._seed = settings.whole_number("TOWPATH_SIM_SEED", default=0)
        self._schedule = Schedule(self._seed)
        self._memory = Memory(self._schedule)
        self._sticky = ""
        self._owners: dict[int, int] = {}  # the context of each stream, event and graph

    def fail(self, call: str, after: int = 0) -> None:
        """Makes one call of that name fail, once `after` others have succeeded."""
        self._failures[call] = self.calls[call] + after + 1

    def devices_with_context(self) -> list[int]:
        return sorted(self._contexts)

    def live_objects(self) -> int:
        """Allocations, registrations, streams, events and graphs that have not been given back."""
        return sum(handle != context + LEGACY_STREAM for handle, context in self._owners.items()) + len(
            self._memory.allocations
        )

    def _context(self, *handles: int) -> int:
        """The current context, which must be alive and own the handles."""
        context = self.current_context()
        if context not in self._contexts.values():
            raise Rejected("no live context is current in this thread")
        for handle in handles:
            if self._owner(handle) != context:
                raise Rejected("the current context is another device's")
        return context

    def _owner(self, handle: int) -> int:
        if self._owners.get(handle) not in self._contexts.values():
            raise Rejected(f"{handle:#x} is no live handle")
        return self._owners[handle]

    def _ordinal(self, context: int) -> int:
        return next((ordinal for ordinal, live in self._contexts.items() if live == context), DEVICES)

    def _stream(self, stream: int) -> int:
        """The stream of the current context that a handle means. Its default streams are one here."""
        if stream in (LEGACY_STREAM, PER_THREAD_STREAM):
            stream = self._context() + LEGACY_STREAM
            self._owners[stream] = self._context()
            self._schedule.clocks.setdefault(stream, {})
        self._context(stream)
        return stream

    def _create(self) -> int:
        handle = next(self._handles)
        self._owners[handle] = self._context()
        return handle

    def _destroy(self, handle: int) -> None:
        self._context(handle)
        del self._owners[handle]

    def devices(self) -> Sequence[DeviceInfo]:
        return [DeviceInfo("simulated GPU", 90, 4, self.capacity, _TARGET)] * DEVICES

    def describe(self) -> Iterator[str]:
        yield f"{DEVICES} simulated GPUs, for testing (TOWPATH_DEVICE=sim)"

    @driver_call
    def retain(self, ordinal: int) -> int:
        if not self._contexts:
            self._reset()
        self.started_in = os.getpid()
        self.retains[ordinal] += 1
        return self._contexts.setdefault(ordinal, next(self._handles))

    @driver_call
    def release(self, ordinal: int) -> None:
        if ordinal not in self._contexts:
            raise Rejected("the context is not retained")
        self.releases[ordinal] += 1
        if self.releases[ordinal] == self.retains[ordinal]:
            self._owners.pop(self._contexts.pop(ordinal) + LEGACY_STREAM, None)

    def has_context(self, ordinal: int) -> bool:
        return ordinal in self._contexts

    def call_in(self, context: int, function: Callable[[*Args], Result], *args: *Args) -> Result:
        stack = self._thread.stack
        depth = len(stack)
        try:
            stack.append(context)
            return function(*args)
        finally:
            del stack[depth:]

    def push_context(self, context: int) -> None:
        self._thread.stack.append(context)

    def pop_context(self) -> None:
        self._thread.stack.pop()

    def current_context(self) -> int:
        return self._thread.stack[-1] if self._thread.stack else 0
