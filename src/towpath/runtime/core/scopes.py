"""The queue and the recording that are current in a thread or task.

Blocks usually end innermost first. A generator's need not: it can end inside a later block, or in another thread or
task. So a block ends its own scope, wherever that is.
"""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar, Token
from typing import TYPE_CHECKING, Any

import cython

if TYPE_CHECKING:
    from towpath.runtime.submission.queues import Queue
    from towpath.runtime.submission.recordings.recording import Recording

_CAN_BE_SUSPENDED = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Scope:
    __slots__ = ("block", "generator", "is_skipped", "outer", "queue", "recording", "token")

    queue: Queue | None

    def __init__(self, outer: Scope | None, block: Queue | Recording | None = None, generator: int = 0) -> None:
        self.outer, self.block = outer, block
        self.recording: Recording | None = outer.recording if outer else None
        self.generator = generator  # the `id` of the frame with the `with` statement, if that can be suspended
        self.is_skipped = False  # whether it has ended where it could not be taken off
        self.token: Token[Scope | None] | None = None


class _WithoutQueue(Scope):
    __slots__ = ()

    @property
    def queue(self) -> Queue | None:  # type: ignore[override]
        return self.outer.queue if self.outer else None


_scope: ContextVar[Scope | None] = ContextVar("towpath_scope", default=None)
current_scope = _scope.get
scope_variable = _scope
if not cython.compiled:
    scope_now = current_scope
_in_generators: dict[Scope, None] = {}  # the open ones, of every thread and task
open_recordings: set[Recording] = set()  # so that an allocation need not look for one


def inner_scope() -> Scope:
    """One that changes nothing."""
    return _WithoutQueue(current_scope())


def enter_queue(queue: Queue) -> None:
    """Call this, or `enter_recording`, straight from `__enter__`."""
    outer = current_scope()
    scope = Scope(outer and _unskipped(outer), queue, _generator_at(1))
    scope.queue = queue
    _enter(scope)


def enter_recording(recording: Recording) -> None:
    scope = _WithoutQueue(_unskipped(current_scope()), recording, _generator_at(1))
    scope.recording = recording
    _enter(scope)


def _enter(scope: Scope) -> None:
    scope.token = _scope.set(scope)
    if scope.generator:
        _in_generators[scope] = None


class LeavesScope:
    """The base of a block that has nothing to do at its end but leave its scope."""

    __slots__ = ()

    def __exit__(self: Any, *exception: object) -> None:
        leave_scope(self, 0)


def leave_scope(block: Queue | Recording, depth: int = 1) -> None:
    """The `with` statement is `depth` Python frames out. It does nothing if the block has no scope."""
    scope = current_scope()
    if _in_generators or scope is None or scope.block is not block:
        scope = _scope_of(block, _generator_at(depth))
    if scope:
        _end(scope)


def _scope_of(block: Queue | Recording, generator: int) -> Scope | None:
    """One queue can be in several blocks at once."""
    here = [scope for scope in _current_scopes() if scope.block is block]
    candidates = [*here, *reversed(list(_in_generators))] if generator else here
    exact = (scope for scope in candidates if scope.block is block and scope.generator == generator)
    return next(exact, here[0] if here else None)


def _current_scopes() -> Iterator[Scope]:
    scope = current_scope()
    while scope := _unskipped(scope):
        yield scope
        scope = scope.outer


def _end(scope: Scope) -> None:
    if scope.generator:
        _in_generators.pop(scope, None)
    token, scope.token = scope.token, None
    is_taken_off = current_scope() is scope
    try:
        if is_taken_off and token:
            _scope.reset(token)
    except ValueError:  # It was entered by the task that created this one.
        is_taken_off = False
    if not is_taken_off:
        # Inner scopes, or another thread or task, still lead to it.
        scope.__class__, scope.is_skipped = _WithoutQueue, True
    current = current_scope()
    if current and (current is scope or current.is_skipped):
        _scope.set(_unskipped(scope.outer if current is scope else current))


def _unskipped(scope: Scope | None) -> Scope | None:
    while scope and scope.is_skipped:
        scope = scope.outer
    return scope


def _generator_at(depth: int) -> int:
    """Compiled functions have no frames, so they add nothing to the depth."""
    frame = sys._getframe(depth)
    return id(frame) if frame.f_code.co_flags & _CAN_BE_SUSPENDED else 0


def within(scope: Scope | None, function: Callable[..., None], *args: Any) -> None:
    outer = current_scope()
    try:
        _scope.set(scope)
        function(*args)
    finally:
        _scope.set(outer)


def current_recording() -> Recording | None:
    current = current_scope()
    recording = current and current.recording
    # A context can be copied to another thread, or outlive the block.
    return recording if recording and recording._thread == threading.get_ident() else None


def refuse_in_recording(what: str) -> None:
    if current_recording():
        raise RuntimeError(
            f"{what} is not possible inside tp.record(), where operations are recorded and not run.\n"
            "Do it before or after the block."
        )
