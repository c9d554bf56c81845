"""Non-blocking reductions and scans. They cannot wait for their vote, yet MPI must not see buffers that disagree.

So a short one rides in the vote, a few ranks exchange messages, and otherwise MPI's reduction starts after the vote.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from towpath.mpi._core import progress
from towpath.mpi._core.channel import Channel
from towpath.mpi._core.context import in_context
from towpath.mpi._core.library import BYTE, IN_PLACE, MPI, Status
from towpath.mpi._data.buffers import Buffer
from towpath.mpi._data.memory import BYTES, Data, copy, empty_on_host, ready_for_mpi
from towpath.mpi._data.rank_parts import RankParts
from towpath.mpi._messages.headers import INLINE
from towpath.mpi._messages.requests import NOTHING, Posted, Request, is_ready

from . import agreement, movement, operations, reductions
from .agreement import CHECKSUM, Ballot
from .exchanges import start_exchange

# Up to this many, each rank sends its whole array to the others. A second round, as in Allreduce, would stall while
# any rank was busy outside MPI.
FEW_RANKS = 4
_NUMBERS = {"Iallreduce": (), "Ireduce": (1,), "Iscan": (2,), "Iexscan": (3,)}  # for the vote, which tells them apart


def start(channel: Channel, call: str, begin: Callable[[int], Request]) -> Request:
    """Calls `begin` with the collective's tag. If that raises, the other ranks do so at their `Wait`."""
    tag = channel.background_tag()
    try:
        request = begin(tag)
    except Exception:
        Request(_post(channel, agreement.failed_ballot())).Free()
        raise
    assert isinstance(request, _Voted)
    request.call = call
    return request


def allreduce(channel: Channel, source: Buffer, target: Buffer, op: MPI.Op, tag: int) -> Request:
    # Ranks cannot ask each other where their arrays are without blocking, so the choice cannot depend on that.
    found = operations.find(op, source.dtype)
    if found and reductions.fits_in_ballot(channel, source, found):
        votes = reductions.ballot(channel, source, found, False)
        return _Voted(channel, source, votes, lambda: reductions.store_from_ballot(channel, target, found, votes))
    if not (found and found.rounds_alike_everywhere and channel.size <= FEW_RANKS):
        return in_mpi(channel, "Iallreduce", source, target, op)
    votes, terms = reductions.ballot(channel, source, found, False), dict[int, Data]()
    if source.size < movement.LARGE:
        messages = [_exchange_at_once(channel, source, terms, tag)]
    else:
        terms = reductions.room_for_terms(channel, target, found)
        messages = start_exchange(channel, dict.fromkeys(terms, source.packed()), terms, channel.background, tag)
    return _ByMessages(channel, source, votes, messages, lambda: target.store(reductions.combined(terms, found)))


def reduce_scatter(channel: Channel, source: RankParts, target: Buffer, op: MPI.Op, tag: int) -> Request:
    """Each rank is sent its part by all, and combines those in the order of the ranks."""
    whole = source.whole
    found = operations.find(op, whole.dtype)
    votes = reductions.ballot(channel, whole, found, False, *source.sizes)
    terms = reductions.room_for_terms(channel, target, found)
    outgoing = dict(enumerate(source.within(whole._replace(start=0, size=whole.start + whole.size).packed())))
    messages = start_exchange(channel, outgoing, terms, channel.background, tag)
    return _ByMessages(channel, whole, votes, messages, lambda: reductions.store_combined(target, terms, op))


def in_mpi(channel: Channel, method: str, source: Buffer, target: Buffer | None, op: MPI.Op, *root: int) -> Request:
    """MPI's own reduction or scan of that name, on copies in host memory."""
    found = operations.find(op, source.dtype)
    votes = reductions.ballot(channel, source, found, False, *_NUMBERS[method], *root)
    values = empty_on_host(source.size, source.on_gpu)
    results = empty_on_host(source.size, target is not None and target.on_gpu)
    copy(values, source.packed())
    terms = ready_for_mpi(values)
    ready_for_mpi(results)
    if found and found.is_logical:  # MPI passes a lone term on as it is.
        terms.view(found.dtype)[:] = terms.view(found.dtype) != 0
    datatype, op = reductions.for_mpi(source, op, found)
    call = getattr(channel.background, method)
    starts = [
        functools.partial(call, *pair, op, *root) for pair in reductions.chunks(source, datatype, values, results)
    ]
    store = None if target is None else functools.partial(target.store, results)
    return _AfterVote(channel, source, votes, starts, Posted([], values, results), store)


def _post(channel: Channel, votes: Ballot) -> Posted:
    return Posted([in_context(channel.private.Iallreduce, IN_PLACE, [votes, MPI.DOUBLE], MPI.SUM)], None, votes)


class _Voted(Request):
    """A request that starts with a vote. On completion it calls `then` if the ranks agree, and otherwise raises."""

    call = ""  # for errors

    def __init__(self, channel: Channel, source: Buffer, votes: Ballot, then: Callable[[], None] | None) -> None:
        self._votes, self._elements = votes, (source.size // source.unit, source.dtype)
        super().__init__(_post(channel, votes), then)

    def _is_refused(self) -> bool:
        """Whether the ranks disagree, or one has bad arguments. Call it only after the vote has ended."""
        return agreement.needs_explaining(self._votes) or self._votes[CHECKSUM] != 0

    def _complete(self, status: Status | None) -> None:
        self._posted.finish()
        if agreement.has_failed(self._votes):
            raise ValueError(f"{self.call}: another rank's arguments were refused, or failed. Its own error says why.")
        if self._is_refused():
            raise reductions.disagreement(self.call, *self._elements)
        super()._complete(status)


class _ByMessages(_Voted):
    def __init__(
        self, channel: Channel, source: Buffer, votes: Ballot, messages: list[Request], combine: Callable[[], None]
    ) -> None:
        def finish() -> None:
            Request.Waitall(messages)
            combine()

        self._messages = messages
        super().__init__(channel, source, votes, finish)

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
        self,
        channel: Channel,
        source: Buffer,
        votes: Ballot,
        starts: Sequence[Callable[[], MPI.Request]],
        memory: Posted,
        then: Callable[[], None] | None,
    ) -> None:
        self._channel, self._starts, self._reduction = channel, starts, memory
        self._error: Exception | None = None
        with progress.lock:
            super().__init__(channel, source, votes, then)
            self._voting = self._posted
            channel.awaiting_votes.append(self)
            progress.polled_requests[self] = None

    def poll(self) -> None:
        """Starts MPI's reduction once the vote has ended. All ranks start these in one order, as MPI requires."""
        if self._channel.awaiting_votes[0] is not self or not self._voting.try_finish():
            return
        try:
            for begin in () if self._is_refused() else self._starts:
                self._reduction.requests.append(begin())
        except MPI.Exception as error:  # It belongs to whoever waits for this request.
            self._error = error
        if self:
            self._posted = self._reduction
        else:
            progress.tasks[self._reduction] = None
        self._reduction, self._starts = NOTHING, []
        self._channel.awaiting_votes.popleft()
        del progress.polled_requests[self]

    def _is_ready(self) -> bool:
        return self not in progress.polled_requests and super()._is_ready()

    def _complete(self, status: Status | None) -> None:
        progress.until(lambda: self not in progress.polled_requests)
        if self._error:
            raise self._error
        super()._complete(status)
