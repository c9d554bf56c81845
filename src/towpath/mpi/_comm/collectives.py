"""The communicator's blocking collectives."""

from __future__ import annotations

from typing import Any

import numpy as np

from towpath.mpi._collectives import movement, reductions
from towpath.mpi._collectives.agreement import refuse
from towpath.mpi._core.library import IN_PLACE, MPI, SUM
from towpath.mpi._core.spans import is_outermost, timed
from towpath.mpi._data import datatypes
from towpath.mpi._data.buffers import NO_BUFFER, Buffer, buffer
from towpath.mpi._data.rank_parts import parts_for
from towpath.runtime.core import events

from .wrapper import Wrapper

_UNUSED = NO_BUFFER.data  # in place of a buffer that only the root gives


def is_in_place(spec: Any) -> bool:
    """Whether a collective's buffer means IN_PLACE, as None also does in mpi4py."""
    return spec is IN_PLACE or spec is None


def check_operation(call: str, op: Any, *specs: Any) -> None:
    if not isinstance(op, MPI.Op):
        raise TypeError(f"{call}: op must be an MPI operation, such as mpi.SUM, not a {type(op).__name__}.")
    for spec in () if op.is_predefined else specs:
        if type(spec) in (list, tuple) and spec and datatypes.is_derived(spec[-1]):
            raise TypeError(f"{call}: a user-defined operation cannot have a derived datatype. Give a predefined one.")


def operands(call: str, sendbuf: Any, recvbuf: Any, op: Any, receives: bool = True) -> tuple[Buffer, Buffer | None]:
    """A reduction's source and target."""
    check_operation(call, op, sendbuf, recvbuf)
    if not receives:
        return buffer(sendbuf, call), None
    target = buffer(recvbuf, call, True)
    source = target if is_in_place(sendbuf) else buffer(sendbuf, call)
    reductions.check_alike(call, source, target)
    return source, target


class Collectives(Wrapper):
    def Bcast(self, buf: Any, root: int = 0) -> None:
        if events.tracer and is_outermost():
            return timed("Bcast", Collectives.Bcast, self, buf, root)
        channel, writes, mistake = self._live_channel(), not self._is_root(root), None
        try:
            given = buffer(buf, "Bcast", writes)
        except Exception as error:
            given, mistake = NO_BUFFER, error
        movement.broadcast(channel, given, root, mistake)

    def Reduce(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = SUM, root: int = 0) -> None:
        if events.tracer and is_outermost():
            return timed("Reduce", Collectives.Reduce, self, sendbuf, recvbuf, op, root)
        channel, receives = self._live_channel(), self._is_root(root)
        try:
            source, target = operands("Reduce", sendbuf, recvbuf, op, receives)
        except Exception as error:
            refuse(channel, "Reduce", error)
        reductions.reduce(channel, source, target, op, root)

    def Allreduce(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = SUM) -> None:
        if events.tracer and is_outermost():
            return timed("Allreduce", Collectives.Allreduce, self, sendbuf, recvbuf, op)
        channel = self._live_channel()
        try:
            source, target = operands("Allreduce", sendbuf, recvbuf, op)
        except Exception as error:
            refuse(channel, "Allreduce", error)
        reductions.reduce(channel, source, target, op, None)

    def Gather(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        self._gather("Gather", sendbuf, recvbuf, root)

    def Gatherv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        self._gather("Gatherv", sendbuf, recvbuf, root)

    def Allgather(self, sendbuf: Any, recvbuf: Any) -> None:
        self._gather("Allgather", sendbuf, recvbuf, None)

    def Allgatherv(self, sendbuf: Any, recvbuf: Any) -> None:
        self._gather("Allgatherv", sendbuf, recvbuf, None)

    def Scatter(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        self._scatter("Scatter", sendbuf, recvbuf, root)

    def Scatterv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        self._scatter("Scatterv", sendbuf, recvbuf, root)

    def Alltoall(self, sendbuf: Any, recvbuf: Any) -> None:
        self._all_to_all("Alltoall", sendbuf, recvbuf)

    def Alltoallv(self, sendbuf: Any, recvbuf: Any) -> None:
        self._all_to_all("Alltoallv", sendbuf, recvbuf)

    def _gather(self, call: str, sendbuf: Any, recvbuf: Any, root: int | None) -> None:
        if events.tracer and is_outermost():
            return timed(call, Collectives._gather, self, call, sendbuf, recvbuf, root)
        channel, receives = self._live_channel(), root is None or self._is_root(root)
        try:
            target = parts_for(call, recvbuf if receives else _UNUSED, self.size, True)
            source = target.part(self.rank) if is_in_place(sendbuf) and receives else buffer(sendbuf, call)
        except Exception as error:
            refuse(channel, call, error)
        movement.redistribute(channel, call, source, target, root)

    def _scatter(self, call: str, sendbuf: Any, recvbuf: Any, root: int) -> None:
        if events.tracer and is_outermost():
            return timed(call, Collectives._scatter, self, call, sendbuf, recvbuf, root)
        channel, sends = self._live_channel(), self._is_root(root)
        try:
            source = parts_for(call, sendbuf if sends else _UNUSED, self.size, False)
            if is_in_place(recvbuf) and sends:  # The root's array may be read-only, so its part goes to a spare one.
                target = Buffer.of(np.empty(source.sizes[root], np.uint8))
            else:
                target = buffer(recvbuf, call, True)
        except Exception as error:
            refuse(channel, call, error)
        movement.redistribute(channel, call, source, target, root)

    def _all_to_all(self, call: str, sendbuf: Any, recvbuf: Any) -> None:
        if events.tracer and is_outermost():
            return timed(call, Collectives._all_to_all, self, call, sendbuf, recvbuf)
        channel = self._live_channel()
        try:
            target = parts_for(call, recvbuf, self.size, True)
            source = target if is_in_place(sendbuf) else parts_for(call, sendbuf, self.size, False)
        except Exception as error:
            refuse(channel, call, error)
        movement.redistribute(channel, call, source, target, None)
