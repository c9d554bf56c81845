"""The non-blocking reduction. It cannot wait for its vote, yet MPI must not see buffers that disagree.

So a short one rides in the vote, a few ranks exchange messages, and otherwise MPI's reduction starts after the vote.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from towpath.mpi._core import progress
from towpath.mpi._core.channel import Channel
from towpath.mpi._core.context import in_context
from towpath.mpi._core.library import BYTE, IN_PLACE, MPI, Status
from towpath.mpi._data.buffers import Buffer
from towpath.mpi._data.memory import BYTES, Data, copy, empty_beside, empty_on_host, ready_for_mpi
from towpath.mpi._messages.headers import INLINE
from towpath.mpi._messages.requests import NOTHING, Posted, Request, is_ready

from . import agreement, movement, operations, reductions
from .agreement import CHECKSUM, Ballot
from .operations import ReduceOp

# Up to this many, each rank sends its whole array to the others. A second round, as in Allreduce, would stall while
# any rank was busy outside MPI.
FEW_RANKS = 4


def start(channel: Channel, source: Buffer, target: Buffer, op: MPI.Op) -> Request:
    # Ranks cannot ask each other where their arrays are without blocking, so the choice cannot depend on that.
    found, tag = operations.find(op, source.dtype), channel.background_tag()
    votes = reductions.ballot(channel, source, found, use_messages=False)
    if found and reductions.fits_in_ballot(channel, source, found):
        return _Voted(channel, source, votes, lambda: reductions.store_from_ballot(channel, target, found, votes))
    if found and found.rounds_alike_everywhere and channel.size <= FEW_RANKS:
        return _ByMessages(channel, source, target, found, votes, tag)
    return _AfterVote(channel, source, target, *reductions.for_mpi(source, op, found), votes)


def report_mistake(channel: Channel) -> None:
    """Takes the place of `start` on a rank whose arguments are wrong, so that the others raise at their `Wait`."""
    channel.background_tag()
    Request(_post(channel, agreement.failed_ballot())).Free()


def _post(channel: Channel, votes: Ballot) -> Posted:
    return Posted([in_context(channel.private.Iallreduce, IN_PLACE, [votes, MPI.DOUBLE], MPI.SUM)], None, votes)


class _Voted(Request):
    """A request that starts with a vote. On completion it calls `then` if the ranks agree, and otherwise raises."""

    def __init__(self, channel: Channel, source: Buffer, votes: Ballot, then: Callable[[], None]) -> None:
        self._votes, self._elements = votes, (source.size // source.unit, source.dtype)
        super().__init__(_post(channel, votes), then)

    def _is_refused(self) -> bool:
        """Whether the ranks disagree, or one has bad arguments. Call it only after the vote has ended."""
        return agreement.needs_explaining(self._votes) or self._votes[CHECKSUM] != 0

    def _complete(self, status: Status | None) -> None:
        self._posted.finish()
        if agreement.has_failed(self._votes):
            raise ValueError("Iallreduce: another rank's arguments were refused. Its own error says why.")
        if self._is_refused():
            raise reductions.disagreement("Iallreduce", *self._elements)
        super()._complete(status)


class _ByMessages(_Voted):
    def __init__(
        self, channel: Channel, source: Buffer, target: Buffer, found: ReduceOp, votes: Ballot, tag: int
    ) -> None:
        terms: dict[int, Data] = {}
        self._messages = messages = list[Request]()

        def combine() -> None:
            Request.Waitall(messages)
            target.store(reductions.combined(terms, found))

        super().__init__(channel, source, votes, combine)
        if source.size < movement.LARGE:
            messages.append(_exchange_at_once(channel, source, terms, tag))
            return
        run, on_device = source.packed(), found.runs_on_devices
        for rank in range(channel.size):
            terms[rank] = empty_beside(target.data, run.shape, BYTES) if on_device else np.empty(run.size, BYTES)
        messages += movement.start_exchange(channel, dict.fromkeys(terms, run), terms, channel.background, tag)

    def _is_ready(self) -> bool:
        return super()._is_ready() and (self._is_refused() or all(map(is_ready, self._messages)))

    def _complete(self, status: Status | None) -> None:
        self._posted.finish()
        if self._is_refused():  # The other end of a message may never have been posted.
            for message in self._messages:
                message._abandon()
        super()._complete(status)

    def _retire(self) -> None:
        super()._retire()
        self._messages = []


def _exchange_at_once(channel: Channel, source: Buffer, terms: dict[int, Data], tag: int) -> Request:
    """Fills `terms` by bare messages, which is quicker. Each has room for the most that any rank sends with its tag."""
    source.load(own := np.empty(source.size, BYTES))
    requests, comm = [], channel.background
    room, tag = (INLINE, tag + 1) if source.size <= INLINE else (movement.LARGE, tag + 2)
    for rank in range(channel.size):
        landing = own if rank == channel.rank else np.empty(room, BYTES)
        terms[rank] = landing[: source.size]
        if landing is not own:
            requests.append(in_context(comm.Irecv, [landing, BYTE], rank, tag))
            requests.append(in_context(comm.Isend, [own, BYTE], rank, tag))
    return Request(Posted(requests, None, terms))


class _AfterVote(_Voted):
    def __init__(
        self, channel: Channel, source: Buffer, target: Buffer, datatype: MPI.Datatype, op: MPI.Op, votes: Ballot
    ) -> None:
        values, results = empty_on_host(source.size, source.on_gpu), empty_on_host(source.size, target.on_gpu)
        copy(values, source.packed())
        ready_for_mpi(values)
        ready_for_mpi(results)
        self._channel, self._op, self._reduction = channel, op, Posted([], values, results)
        self._chunks = list(reductions.chunks(source, datatype, values, results))
        self._error: Exception | None = None
        with progress.lock:
            super().__init__(channel, source, votes, lambda: target.store(results))
            self._voting = self._posted
            channel.awaiting_votes.append(self)
            progress.polled_requests[self] = None

    def poll(self) -> None:
        """Starts MPI's reduction once the vote has ended. All ranks start these in one order, as MPI requires."""
        if self._channel.awaiting_votes[0] is not self or not self._voting.try_finish():
            return
        try:
            for sent, into in () if self._is_refused() else self._chunks:
                self._reduction.requests.append(self._channel.background.Iallreduce(sent, into, self._op))
        except MPI.Exception as error:  # It belongs to whoever waits for this request.
            self._error = error
        if self:
            self._posted = self._reduction
        else:
            progress.tasks[self._reduction] = None
        self._reduction, self._chunks = NOTHING, []
        self._channel.awaiting_votes.popleft()
        del progress.polled_requests[self]

    def _is_ready(self) -> bool:
        return self not in progress.polled_requests and super()._is_ready()

    def _complete(self, status: Status | None) -> None:
        progress.until(lambda: self not in progress.polled_requests)
        if self._error:
            raise self._error
        super()._complete(status)
