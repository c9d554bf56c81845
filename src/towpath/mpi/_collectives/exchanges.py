"""Collectives made of messages. Each rank sends one to each of its destinations, and receives one from each source.

A rank that fails sends its error in place of its data, and discards what comes. So no vote is needed, and none waits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from towpath.mpi._core.channel import COLLECTIVE_TAG, Channel
from towpath.mpi._core.library import MPI, PROC_NULL
from towpath.mpi._data import buffers
from towpath.mpi._data.buffers import NO_BUFFER, Buffer
from towpath.mpi._data.memory import BYTES, Data, copy, empty_beside, is_contiguous
from towpath.mpi._data.rank_parts import RankParts
from towpath.mpi._messages.composites import Several, failed
from towpath.mpi._messages.receiving import Receive, refusal
from towpath.mpi._messages.requests import NOTHING, Request
from towpath.mpi._messages.sending import Sender

Addressed = Sequence[tuple[int, Buffer]]  # buffers with their peers. Those of one peer match in order.
Target = Buffer | RankParts | list[Buffer]


def _start_messages(
    channel: Channel,
    outgoing: Addressed,
    incoming: Addressed,
    comm: MPI.Comm,
    tag: int,
    are_snapshots: bool = False,
    in_place: bool = False,
) -> list[Request]:
    """Starts the messages to and from other ranks. A send's failure is raised when the requests are waited for."""
    own = channel.rank
    requests: list[Request] = [
        Receive(channel, into, in_place=in_place and not into.on_gpu).post(comm, peer, tag)
        for peer, into in incoming
        if peer != own
    ]
    # Each rank starts with its successor, so that they do not all send to the same one.
    in_turn = sorted((pair for pair in outgoing if pair[0] != own), key=lambda pair: (pair[0] - own) % channel.size)
    senders = [(Sender(channel, comm, peer, tag), buffer) for peer, buffer in in_turn]
    try:
        for sender, buffer in senders:
            requests.append(sender.start(buffer, is_snapshot=are_snapshots))
    except Exception as error:
        for sender, _ in senders:
            sender.send_error(error)
        requests.insert(0, failed(error))
    return requests


def _stand_in(
    channel: Channel, destinations: Iterable[int], sources: Iterable[int], comm: MPI.Comm, tag: int, error: Exception
) -> list[Request]:
    for peer in destinations:
        if peer != channel.rank:
            Sender(channel, comm, peer, tag).send_error(error)
    return [Receive(channel, NO_BUFFER).post(comm, peer, tag) for peer in sources if peer != channel.rank]


@contextmanager
def failing_alone(channel: Channel, destinations: Iterable[int], sources: Iterable[int]) -> Iterator[None]:
    """If the block raises, this takes the place of the `exchange` that would have followed it."""
    try:
        yield
    except Exception as error:
        discarded = _stand_in(channel, destinations, sources, channel.private, COLLECTIVE_TAG, error)
        with suppress(Exception):
            Request.Waitall(discarded)
        raise


def exchange(channel: Channel, outgoing: Mapping[int, Data], incoming: Mapping[int, Data]) -> None:
    """Sends and receives one run of bytes for each rank in the two mappings, and waits for them all."""
    Request.Waitall(start_exchange(channel, outgoing, incoming, channel.private, COLLECTIVE_TAG))


def start_exchange(
    channel: Channel, outgoing: Mapping[int, Data], incoming: Mapping[int, Data], comm: MPI.Comm, tag: int
) -> list[Request]:
    """Starts an `exchange`. This rank's own run is copied at once."""
    sent, received = ([(peer, Buffer.of(run)) for peer, run in side.items()] for side in (outgoing, incoming))
    requests, own = _start_messages(channel, sent, received, comm, tag), channel.rank
    if own in outgoing and own in incoming and outgoing[own] is not incoming[own]:
        try:
            Buffer.of(incoming[own]).store(outgoing[own])
        except Exception as error:
            requests.insert(0, failed(error))
    return requests


def start_without_copies(
    channel: Channel, outgoing: Sequence[tuple[int, Any]], incoming: Sequence[tuple[int, Any]], comm: MPI.Comm
) -> list[Request]:
    """Starts messages between arrays that nothing changes until they end. Those that receive are contiguous.

    Any failure is raised when the requests are waited for.
    """
    try:
        sent = [(peer, buffers.buffer(array, "Isend")) for peer, array in outgoing]
        received = [(peer, buffers.buffer(array, "Irecv", True)) for peer, array in incoming]
    except Exception as error:
        destinations, sources = ([peer for peer, _ in side] for side in (outgoing, incoming))
        return [failed(error), *_stand_in(channel, destinations, sources, comm, 0, error)]
    return _start_messages(channel, sent, received, comm, 0, are_snapshots=True, in_place=True)


class Routes:
    """Who sends to whom in one non-blocking collective. It does not depend on the buffers, which may be refused."""

    def __init__(
        self, channel: Channel, destinations: Sequence[int], sources: Sequence[int], order: Sequence[int] | None = None
    ) -> None:
        """`order` is that in which the parts are sent, which matters where one rank is a destination twice."""
        self._channel, self._tag = channel, channel.background_tag()
        self.destinations, self.sources = destinations, sources
        self._order = range(len(destinations)) if order is None else order

    def start(self, read: Callable[[], tuple[Buffer | RankParts, Target]], must_fill: bool = False) -> Request:
        """Starts the collective, on the send and receive buffers that `read` gives.

        With `must_fill`, a message that is shorter than its buffer is an error.
        """
        channel, comm = self._channel, self._channel.background
        try:
            source, target = read()
            outgoing = self._outgoing(source)
            before, incoming, after = self._incoming(target)
            own = [[buffer for peer, buffer in side if peer == channel.rank] for side in (outgoing, incoming)]
            copies = [self._own_copy(*pair) for pair in zip(*own, strict=True)]
        except Exception as error:
            for discarded in _stand_in(channel, self.destinations, self.sources, comm, self._tag, error):
                discarded.Free()
            raise
        messages = _start_messages(channel, outgoing, incoming, comm, self._tag, are_snapshots=True)
        checks = [Request(NOTHING, part.check_filled) for part in messages if must_fill and isinstance(part, Receive)]
        return Several([before, *messages, *copies, *checks], after)

    def _outgoing(self, source: Buffer | RankParts) -> Addressed:
        """Each part as of now. A send from a device makes its own copy, and one copy on the host serves all."""
        peers = [(at, self.destinations[at]) for at in self._order if self.destinations[at] != PROC_NULL]
        if isinstance(source, RankParts):
            parts = source.moved_to(source.whole.packed()) if source.is_strided else source
            return [(peer, _packed(parts.part(at), peer == self._channel.rank)) for at, peer in peers]
        whole = _packed(source, self._channel.rank in self.destinations) if peers else source
        return [(peer, whole) for _, peer in peers]

    def _incoming(self, target: Target) -> tuple[Request, Addressed, Callable[[], None] | None]:
        """The parts, and the steps before and after they are written."""
        peers = [(at, peer) for at, peer in enumerate(self.sources) if peer != PROC_NULL]
        if isinstance(target, list):
            return Request(), [(peer, target[at]) for at, peer in peers], None
        if not isinstance(target, RankParts):
            return Request(), [(peer, target) for _, peer in peers], None
        if not target.is_strided:
            return Request(), [(peer, target.part(at)) for at, peer in peers], None
        array = target.whole.data
        parts = target.moved_to(landing := empty_beside(array, array.shape, array.dtype))
        incoming = [(peer, parts.part(at)) for at, peer in peers]
        return Request(NOTHING, lambda: copy(landing, array)), incoming, lambda: copy(array, landing)

    def _own_copy(self, sent: Buffer, into: Buffer) -> Request:
        if error := refusal(into, self._channel.rank, None, sent.size, sent.label, sent.rows):
            raise error
        return Request(NOTHING, lambda: into.store(sent.data))


def _packed(buffer: Buffer, is_kept: bool) -> Buffer:
    """The buffer as a run, which is a copy unless it is on a device and will have been read when the call returns."""
    run = buffer.packed()
    if is_contiguous(buffer.data) and (is_kept or not buffer.on_gpu):
        source, run = run, empty_beside(run, run.shape, BYTES)
        copy(run, source)
    return Buffer.of(run, buffer.label, None, buffer.rows)
