"""The communicator's non-blocking reductions, and the blocking ones that only wait for those."""

from __future__ import annotations

from typing import Any

from towpath.mpi._collectives import nonblocking_reductions, reductions
from towpath.mpi._core import progress
from towpath.mpi._core.library import MPI, SUM
from towpath.mpi._core.spans import profiled
from towpath.mpi._data.buffers import NO_BUFFER, buffer
from towpath.mpi._data.rank_parts import shares
from towpath.mpi._messages.requests import Request

from .collectives import Collectives, check_operation, is_in_place, operands


class Reducing(Collectives):
    @profiled
    def Iallreduce(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = SUM) -> Request:
        channel = self._live_channel()

        def begin(tag: int) -> Request:
            source, target = operands("Iallreduce", sendbuf, recvbuf, op)
            assert target is not None
            return nonblocking_reductions.allreduce(channel, source, target, op, tag)

        return nonblocking_reductions.start(channel, "Iallreduce", begin)

    @profiled
    def Ireduce(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = SUM, root: int = 0) -> Request:
        channel, receives = self._live_channel(), self._is_root(root)

        def begin(_: int) -> Request:
            source, target = operands("Ireduce", sendbuf, recvbuf, op, receives)
            return nonblocking_reductions.in_mpi(channel, "Ireduce", source, target, op, root)

        return nonblocking_reductions.start(channel, "Ireduce", begin)

    @profiled
    def Iscan(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = SUM) -> Request:
        return self._start_scan("Iscan", "Iscan", sendbuf, recvbuf, op)

    @profiled
    def Scan(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = SUM) -> None:
        self._start_scan("Scan", "Iscan", sendbuf, recvbuf, op).Wait()

    @profiled
    def Iexscan(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = SUM) -> Request:
        return self._start_scan("Iexscan", "Iexscan", sendbuf, recvbuf, op)

    @profiled
    def Exscan(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = SUM) -> None:
        self._start_scan("Exscan", "Iexscan", sendbuf, recvbuf, op).Wait()

    @profiled
    def Ireduce_scatter(self, sendbuf: Any, recvbuf: Any, recvcounts: Any = None, op: MPI.Op = SUM) -> Request:
        return self._start_reduce_scatter("Ireduce_scatter", sendbuf, recvbuf, recvcounts, op)

    @profiled
    def Ireduce_scatter_block(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = SUM) -> Request:
        return self._start_reduce_scatter("Ireduce_scatter_block", sendbuf, recvbuf, None, op)

    @profiled
    def Reduce_scatter(self, sendbuf: Any, recvbuf: Any, recvcounts: Any = None, op: MPI.Op = SUM) -> None:
        self._start_reduce_scatter("Reduce_scatter", sendbuf, recvbuf, recvcounts, op).Wait()

    @profiled
    def Reduce_scatter_block(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = SUM) -> None:
        self._start_reduce_scatter("Reduce_scatter_block", sendbuf, recvbuf, None, op).Wait()

    def _start_scan(self, call: str, method: str, sendbuf: Any, recvbuf: Any, op: MPI.Op) -> Request:
        channel, receives = self._live_channel(), method == "Iscan" or self.rank > 0

        def begin(_: int) -> Request:
            source, target = operands(call, sendbuf, recvbuf, op, receives or is_in_place(sendbuf))
            return nonblocking_reductions.in_mpi(channel, method, source, target if receives else None, op)

        return nonblocking_reductions.start(channel, call, begin)

    def _start_reduce_scatter(self, call: str, sendbuf: Any, recvbuf: Any, counts: Any, op: MPI.Op) -> Request:
        channel, in_place = self._live_channel(), is_in_place(sendbuf)

        def begin(tag: int) -> Request:
            target, given = NO_BUFFER, counts
            try:
                target = buffer(recvbuf, call, True)
            finally:
                if counts is None and not (in_place or call.endswith("block")):  # As in mpi4py, the ranks are asked.
                    given = progress.blocking(channel.private.allgather, target.size // target.unit)
            check_operation(call, op, sendbuf, recvbuf)
            source = shares(target if in_place else buffer(sendbuf, call), given, self.size, call)
            own = source.part(self.rank)
            target = target._replace(size=own.size) if in_place else target
            reductions.check_alike(call, own, target)
            return nonblocking_reductions.reduce_scatter(channel, source, target, op, tag)

        return nonblocking_reductions.start(channel, call, begin)
