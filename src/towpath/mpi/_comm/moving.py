"""The communicator's non-blocking collectives that move data. Intercommunicators have them too."""

from __future__ import annotations

from typing import Any

from towpath.mpi._collectives.exchanges import Routes
from towpath.mpi._core.context import in_context
from towpath.mpi._core.library import MPI
from towpath.mpi._core.spans import profiled
from towpath.mpi._data.buffers import NO_BUFFER, Buffer, buffer
from towpath.mpi._data.rank_parts import RankParts, parts_for
from towpath.mpi._messages.requests import Posted, Request

from .collectives import is_in_place
from .wrapper import Wrapper

Buffers = tuple[Buffer | RankParts, Buffer | RankParts]


class Moving(Wrapper):
    @profiled
    def Ibarrier(
        self,
    ) -> Request:
        return Request(Posted([in_context(self.mpi4py_comm.Ibarrier)]))

    @profiled
    def Ibcast(self, buf: Any, root: int = 0) -> Request:
        channel, (sends, sources) = self._live_channel(), self._find_root(root)
        others = [rank for rank in range(channel.size) if rank != channel.rank]
        routes = Routes(channel, others, []) if sends else Routes(channel, [], sources)
        if not (sends or sources):
            return routes.start(lambda: (NO_BUFFER, NO_BUFFER))
        return routes.start(lambda: (given := buffer(buf, "Ibcast", not sends), given))

    @profiled
    def Igather(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        return self._start_gather("Igather", sendbuf, recvbuf, root)

    @profiled
    def Igatherv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        return self._start_gather("Igatherv", sendbuf, recvbuf, root)

    @profiled
    def Iallgather(self, sendbuf: Any, recvbuf: Any) -> Request:
        return self._start_gather("Iallgather", sendbuf, recvbuf, None)

    @profiled
    def Iallgatherv(self, sendbuf: Any, recvbuf: Any) -> Request:
        return self._start_gather("Iallgatherv", sendbuf, recvbuf, None)

    @profiled
    def Iscatter(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        return self._start_scatter("Iscatter", sendbuf, recvbuf, root)

    @profiled
    def Iscatterv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        return self._start_scatter("Iscatterv", sendbuf, recvbuf, root)

    @profiled
    def Ialltoall(self, sendbuf: Any, recvbuf: Any) -> Request:
        return self._start_all_to_all("Ialltoall", sendbuf, recvbuf)

    @profiled
    def Ialltoallv(self, sendbuf: Any, recvbuf: Any) -> Request:
        return self._start_all_to_all("Ialltoallv", sendbuf, recvbuf)

    @profiled
    def Ialltoallw(self, sendbuf: Any, recvbuf: Any) -> Request:
        return self._start_all_to_all("Ialltoallw", sendbuf, recvbuf)

    @profiled
    def Alltoallw(self, sendbuf: Any, recvbuf: Any) -> None:
        self._start_all_to_all("Alltoallw", sendbuf, recvbuf).Wait()

    def _find_root(self, root: int) -> tuple[bool, list[int]]:
        """Whether this rank is the root, and a list of the root if this rank has a message to or from it."""
        channel = self._channel
        if channel.rank == MPI.UNDEFINED and root in (MPI.ROOT, MPI.PROC_NULL):
            return root == MPI.ROOT, []
        return self._is_root(root), [root]

    def _start_gather(self, call: str, sendbuf: Any, recvbuf: Any, root: int | None) -> Request:
        channel = self._live_channel()
        everyone = range(channel.size)
        receives, destinations = (True, everyone) if root is None else self._find_root(root)

        def read() -> Buffers:
            target = parts_for(call, recvbuf, channel.size, True) if receives else None
            if target and is_in_place(sendbuf) and channel.rank in destinations:
                return target.part(channel.rank), target
            return buffer(sendbuf, call) if destinations else NO_BUFFER, target or NO_BUFFER

        return Routes(channel, destinations, everyone if receives else []).start(read)

    def _start_scatter(self, call: str, sendbuf: Any, recvbuf: Any, root: int) -> Request:
        channel, (sends, sources) = self._live_channel(), self._find_root(root)
        destinations = list(range(channel.size if sends else 0))
        if sends and sources and is_in_place(recvbuf):
            destinations[root], sources = MPI.PROC_NULL, []

        def read() -> Buffers:
            source = parts_for(call, sendbuf, channel.size, False) if sends else NO_BUFFER
            return source, buffer(recvbuf, call, True) if sources else NO_BUFFER

        return Routes(channel, destinations, sources).start(read)

    def _start_all_to_all(self, call: str, sendbuf: Any, recvbuf: Any) -> Request:
        channel = self._live_channel()

        def read() -> Buffers:
            target = parts_for(call, recvbuf, channel.size, True)
            return target if is_in_place(sendbuf) else parts_for(call, sendbuf, channel.size, False), target

        return Routes(channel, range(channel.size), range(channel.size)).start(read)
