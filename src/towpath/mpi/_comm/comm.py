"""The communicator, with its neighbourhood collectives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from towpath.mpi._collectives.exchanges import Routes
from towpath.mpi._core import job
from towpath.mpi._core.library import MPI
from towpath.mpi._core.spans import profiled
from towpath.mpi._data.buffers import NO_BUFFER, buffer
from towpath.mpi._data.rank_parts import parts_for
from towpath.mpi._messages.requests import Request

from .moving import Buffers, Moving
from .persistent import Persistent
from .point_to_point import PointToPoint
from .reducing import Reducing
from .wrapper import BareIntracomm, wrappers

_NEIGHBOURHOOD = "allgather", "allgatherv", "alltoall", "alltoallv", "alltoallw"

job.end_job_on_failure()


class Comm(PointToPoint, Moving, Reducing, Persistent, BareIntracomm):
    """An mpi4py communicator, by default `COMM_WORLD`, whose buffer methods take any array, wherever it is.

    The first wrapping of a communicator is collective. Both ends of a message must use a `Comm`.
    """

    __module__ = "towpath.mpi"


wrappers[False] = Comm


def _neighbours(comm: Comm, call: str) -> Routes:
    channel, bare = comm._live_channel(), comm.mpi4py_comm
    if not isinstance(bare, MPI.Topocomm) or bare.topology == MPI.UNDEFINED:
        raise TypeError(f"{call} needs a communicator with neighbours, such as Create_cart gives.")
    sources, destinations = bare.inoutedges
    # On a periodic axis of one or two ranks, both neighbours are the same. What goes up must arrive from below.
    order = [at ^ 1 for at in range(len(destinations))] if bare.topology == MPI.CART else None
    return Routes(channel, destinations, sources, order)


def _neighbourhood_collective(call: str) -> Callable[..., Any]:
    def method(self: Comm, sendbuf: Any, recvbuf: Any) -> Request | None:
        routes = _neighbours(self, call)

        def read() -> Buffers:
            # A rank with no neighbours on one side needs no buffer there.
            target = parts_for(call, recvbuf, len(routes.sources), True) if routes.sources else NO_BUFFER
            if not routes.destinations:
                return NO_BUFFER, target
            gathers = "gather" in call
            return buffer(sendbuf, call) if gathers else parts_for(
                call, sendbuf, len(routes.destinations), False
            ), target

        request = routes.start(read)
        return request if call.startswith("I") else request.wait()

    method.__name__ = call
    return profiled(method)


for _name in _NEIGHBOURHOOD:
    for _call in (f"Neighbor_{_name}", f"Ineighbor_{_name}"):
        setattr(Comm, _call, _neighbourhood_collective(_call))
