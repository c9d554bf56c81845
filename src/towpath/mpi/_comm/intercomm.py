"""The intercommunicator. All its collectives are made of messages."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from towpath.mpi._collectives import operations, reductions
from towpath.mpi._collectives.exchanges import Routes
from towpath.mpi._core.library import MPI, SUM
from towpath.mpi._core.spans import profiled
from towpath.mpi._data.buffers import NO_BUFFER, Buffer, buffer
from towpath.mpi._data.memory import Data
from towpath.mpi._messages.composites import Several
from towpath.mpi._messages.requests import Request

from .collectives import check_operation
from .moving import Moving
from .persistent import Persistent
from .point_to_point import PointToPoint
from .wrapper import BareIntercomm, wrappers

_BLOCKING = "Bcast Gather Gatherv Scatter Scatterv Allgather Allgatherv Alltoall Alltoallv Reduce Allreduce"


class Intercomm(PointToPoint, Moving, Persistent, BareIntercomm):
    """An mpi4py intercommunicator whose buffer methods take any array. Both groups must wrap it, together."""

    __module__ = "towpath.mpi"

    @profiled
    def Ireduce(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = SUM, root: int = 0) -> Request:
        return self._start_reduction("Ireduce", sendbuf, recvbuf, op, *self._find_root(root))

    @profiled
    def Iallreduce(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = SUM) -> Request:
        return self._start_reduction("Iallreduce", sendbuf, recvbuf, op, True, list(range(self._channel.size)))

    def _start_reduction(
        self, call: str, sendbuf: Any, recvbuf: Any, op: MPI.Op, receives: bool, destinations: list[int]
    ) -> Request:
        """Gathers the other group's arrays, and combines them at `Wait`."""
        channel, target, terms = self._live_channel(), NO_BUFFER, dict[int, Data]()

        def read() -> tuple[Buffer, list[Buffer]]:
            nonlocal target
            check_operation(call, op, sendbuf, recvbuf)
            if receives:
                target = buffer(recvbuf, call, True)
                terms.update(reductions.room_for_terms(channel, target, operations.find(op, target.dtype)))
            landings = [Buffer.of(term, target.label, None, target.rows) for term in terms.values()]
            return buffer(sendbuf, call) if destinations else NO_BUFFER, landings

        gathering = Routes(channel, destinations, range(channel.size if receives else 0)).start(read, must_fill=True)
        return Several([gathering], lambda: reductions.store_combined(target, terms, op))


def _blocking(name: str) -> Callable[..., None]:
    def method(self: Intercomm, *args: Any, **options: Any) -> None:
        getattr(self, f"I{name.lower()}")(*args, **options).Wait()

    method.__name__ = name
    return profiled(method)


wrappers[True] = Intercomm
for _name in _BLOCKING.split():
    setattr(Intercomm, _name, _blocking(_name))
