"""Which devices are open, from `init` to `finalize`, across `fork` and at exit."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import os
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass

from towpath.backends.contract import FORKED
from towpath.errors import DeviceError
from towpath.runtime.core import claims, deferred, events, fault_delivery, state
from towpath.runtime.core import devices as naming
from towpath.runtime.core.devices import CPU, Device
from towpath.runtime.core.lanes import Lane
from towpath.runtime.memory import orphans
from towpath.support import forking
from towpath.support.locks import new_lock

from .engines import Engine

_FINALIZED = "This array, queue or recording is from before tp.finalize(), which released it. Create it again."

_engines: dict[Device, Engine] = {}
_default: Device | None = None
_opening = new_lock()
_held_for_fork = contextlib.ExitStack()


@dataclass(frozen=True)
class Counters:
    """Totals since the program started, except `bytes_in_use`."""

    launches: int  # kernels, those in replays included
    compiles: int  # kernels that were not in the cache
    queue_waits: int  # times that one queue was made to wait for another
    host_waits: int  # times that the host waited for a queue
    bytes_in_use: int  # by live arrays and recordings, on all devices


def init(device: str | Device | None = None) -> None:
    """Chooses and opens the default device. Optional: the first use does it otherwise."""
    global _default
    with _opening:
        chosen = (_default or naming.choose_default()) if device is None else naming.parse(device)
        if _default not in (None, chosen):
            raise DeviceError(
                f"init: the default device is already {_default}, and cannot change to {chosen} under running code.\n"
                "Call tp.init before any other Towpath call, or tp.finalize() first."
            )
        _default = engine_of(chosen).device


def device(name: str | Device | None = None) -> Device:
    """The device with this name, such as "cpu", "cuda:1" or "sim:2". With no name, the default device."""
    global _default
    if name is not None:
        return naming.parse(name)
    if _default is None:
        with _opening:
            _default = _default or naming.choose_default()
    return _default


def devices() -> list[Device]:
    """The CPU and the GPUs. Simulated GPUs are listed when the default device is one."""
    return [CPU, *naming.gpus(str(_default or os.environ.get("TOWPATH_DEVICE", "")))]


def engine_of(device: Device) -> Engine:
    engine = _engines.get(device)
    if engine is None:
        state.refuse_reentry()
        with _opening:
            if device not in _engines:
                events.follow_environment()
                orphans.release_dropped()
                _engines[device] = Engine(device)
            engine = _engines[device]
    return engine


def engine_named(name: str | Device | None) -> Engine:
    """`engine_of(device(name))`. Every new array asks, and comparing by identity is quicker than hashing a device."""
    wanted = _default if name is None else name
    for engine in list(_engines.values()):
        if engine.device is wanted:
            return engine
    return engine_of(device(name))


def open_engines() -> list[Engine]:
    return list(_engines.values())


def open_default_engine() -> Engine | None:
    """The default device's engine, if that takes no opening."""
    return _engines.get(_default) if _default else None


def counters() -> Counters:
    """A snapshot of what the runtime has done."""
    if not (state.held_here() or state.claims):  # A signal handler may be asking.
        deferred.submit_stores("the program asks for the counters")
    in_use = sum(pool.usage()[0] for engine in list(_engines.values()) for pool in engine.pools)
    with state.lock:
        totals = events.totals
        return Counters(
            launches=totals.launches,
            compiles=totals.compiles,
            queue_waits=totals.queue_waits,
            host_waits=totals.host_waits,
            bytes_in_use=in_use,
        )


def wait() -> None:
    """Waits for all the work on every queue, pending expressions included."""
    deferred.submit_pending()
    for engine in list(_engines.values()):
        for lane in list(engine.lanes):
            claims.wait_for_lane(engine, lane, lane.end(), "tp.wait()", for_anyone=True)


def finalize() -> None:
    """Waits, frees and releases everything. Older arrays then raise `DeviceError`, and `init` may follow."""
    if claims.held_by_this_thread() or state.held_here():
        raise RuntimeError("finalize: an array is in use. Call it outside foreign and host_view blocks and handlers.")
    try:
        deferred.submit_unchecked()
    finally:
        _finalize()


def _finalize() -> None:
    with state.lock:
        # Before taking the other lock, which the holder of a claim may be about to need.
        claims.wait_until(lambda: not state.claims)
    with _opening, contextlib.ExitStack() as steps:
        with state.lock:
            engines = sorted(_engines.values(), key=lambda engine: not engine.target.is_gpu)
            try:
                _withdraw(engines)
            except KeyboardInterrupt:
                _withdraw(engines)  # Half done, it would leave closed engines in use.
                raise
            claims.wait_until(lambda: all(claim.lent for claim in list(state.claims)))
        steps.callback(orphans.release_dropped)
        # Every step is taken whatever fails, last first: the waits, then pinned memory, then the contexts.
        for engine in engines:
            steps.callback(engine.close)
        for lane in (lane for engine in engines for lane in engine.lanes):
            steps.callback(_close_lane, lane)
        for lane in (lane for engine in engines for lane in engine.lanes):
            steps.callback(lane.wait, lane.end(), "tp.finalize()", for_anyone=True)


def _withdraw(engines: list[Engine]) -> None:
    global _default
    for engine in engines:
        engine.closed = _FINALIZED
    _engines.clear()
    deferred.forget_pending(lambda work: True)
    fault_delivery.overdue.clear()
    _default = None
    state.forget_last_lane()


def _close_lane(lane: Lane) -> None:
    with state.lock:
        lane.closed = _FINALIZED


@contextlib.contextmanager
def failing_the_process() -> Iterator[None]:
    """Prints an error from the block and makes the exit status 1. Python ignores errors in exit handlers."""
    try:
        yield
    except Exception as error:
        _exit_with_failure()
        text = "".join(traceback.format_exception_only(error))
        print(f"towpath: work that nobody waited for failed:\n{text}", end="", file=sys.stderr)


@functools.cache
def _exit_with_failure() -> None:
    """Python has chosen its status by now, so C's `exit` is told to change it.

    That is after Python's other exit handlers, the flushing of its files, and MPI_Finalize.
    """
    libc = ctypes.CDLL(None)
    at_exit = libc["__cxa_atexit"]
    at_exit.argtypes = [ctypes.c_void_p] * 3
    if hasattr(libc, "gnu_get_libc_version"):
        at_exit(libc.exit, 1, None)  # In glibc a nested `exit` runs the remaining handlers, and its status counts.
    else:
        at_exit(libc._exit, 1, None)
        at_exit(libc.fflush, None, None)  # The last runs first.


@atexit.register
def _report_faults_at_exit() -> None:
    """Prints the kernel faults that were never raised. One that any thread has had counts as dealt with."""
    with failing_the_process():
        deferred.submit_unchecked()
    for lane in [lane for engine in list(_engines.values()) for lane in engine.lanes]:
        with failing_the_process():
            lane.wait(lane.number, "the end of the program", raising=False)
            with state.lock:
                error = fault_delivery.take_unseen(lane.covered_failures(lane.number))
            if error:
                raise error


def _prepare_to_fork() -> None:
    """Waits for compilers, which would not end while a child had their pipes."""
    _held_for_fork.enter_context(_opening)
    for engine in list(_engines.values()):
        _held_for_fork.enter_context(engine.loading)


def _resume_after_fork() -> None:
    _held_for_fork.pop_all().close()  # Another thread may fork as soon as the first lock is free.


def _reset_after_fork() -> None:
    global _opening
    _held_for_fork.pop_all()
    _opening = new_lock()
    state.reset_after_fork()
    forking.forget_unfinished_imports()
    orphans.forget()
    deferred.forget_pending(lambda work: work.engine.target.is_gpu)
    for name, engine in list(_engines.items()):
        if engine.target.is_gpu:
            del _engines[name]
            engine.closed = FORKED
            for lane in engine.lanes:
                lane.closed = FORKED
        engine.reset_after_fork()


os.register_at_fork(before=_prepare_to_fork, after_in_parent=_resume_after_fork, after_in_child=_reset_after_fork)
