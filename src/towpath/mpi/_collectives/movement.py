"""Collectives that move data. MPI's own serve host memory and small arrays; the rest are made of our messages.

Ranks may hold different kinds of array, so where the size does not settle the method, they vote.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from towpath.mpi._core import job, library, progress
from towpath.mpi._core.channel import COLLECTIVE_TAG, Channel
from towpath.mpi._core.failures import Failure
from towpath.mpi._core.library import BYTE, IN_PLACE, MPI
from towpath.mpi._data import layouts, type_labels
from towpath.mpi._data.buffers import Buffer
from towpath.mpi._data.memory import (
    Data,
    as_mpi_buffer,
    call_in_order,
    copy,
    empty_on_host,
    gpu_engine,
    is_contiguous,
    parts,
    ready_for_mpi,
)
from towpath.mpi._data.rank_parts import RankParts
from towpath.mpi._data.type_labels import BYTES_LABEL, LABEL_SIZE
from towpath.mpi._messages.receiving import receive, refusal
from towpath.mpi._messages.sending import Sender

from . import agreement
from .agreement import fingerprint
from .exchanges import exchange

LARGE = 256 << 10
_BROADCAST = struct.Struct(f"=q{LABEL_SIZE}sq")  # the root's size, label and row code. A negative size is a failure.


def _any_rank(channel: Channel, use_messages: bool) -> bool:
    votes = np.array([use_messages], np.intc)
    progress.blocking(channel.private.Allreduce, IN_PLACE, votes, MPI.MAX)
    return bool(votes[0])


def on_host(run: Data, with_values: bool = True) -> Data:
    """A host copy of a run, or the run itself if it is on the host."""
    if gpu_engine(run) is None:
        return run
    mirror = empty_on_host(run.size, True)
    if with_values:
        copy(mirror, run)
        ready_for_mpi(mirror)  # A kernel's fault is raised here, while other ranks can still be told.
    return mirror


def apart_from(written: Data, read: Data) -> Data:
    """`read`, or a copy of it if it overlaps `written`, as with IN_PLACE. MPI forbids aliased buffers."""
    if not np.may_share_memory(as_mpi_buffer(written), as_mpi_buffer(read)):
        return read
    copy(apart := empty_on_host(read.size, False), read)
    return apart


def call_mpi(reads: list[Data], writes: list[Data], call: Callable[[], Any]) -> None:
    call_in_order(reads, writes, lambda: progress.blocking(call))


def broadcast(channel: Channel, buffer: Buffer, root: int, mistake: Exception | None) -> None:
    """A rank whose own arguments hold a `mistake` takes part all the same, and then raises it."""
    if channel.rank == root and not mistake and (buffer.on_gpu or not is_contiguous(buffer.data)):
        try:
            run = buffer.packed()
            buffer = Buffer.of(run if run.size >= LARGE else on_host(run), buffer.label, None, buffer.rows)
        except Exception as error:
            mistake = error
    sent = bytearray(_BROADCAST.pack(-1 if mistake else buffer.size, buffer.label, buffer.rows))
    progress.blocking(channel.private.Bcast, [sent, BYTE], root)
    size, label, rows = _BROADCAST.unpack(sent)
    if size < 0:
        roots = progress.blocking(channel.private.bcast, mistake and Failure.of(mistake), root)
        raise mistake or roots.raised_on(root)
    if mistake := mistake or refusal(buffer, root, None, size, label, rows):
        with job.others_waiting():
            spare = Buffer.of(empty_on_host(size, False))
        _broadcast(channel, spare, root)  # Other ranks may get theirs through this one.
        raise mistake
    _broadcast(channel, Buffer(buffer.data, buffer.start, size, BYTES_LABEL, None), root)


def _broadcast(channel: Channel, buffer: Buffer, root: int) -> None:
    if buffer.size >= LARGE and _any_rank(channel, buffer.on_gpu):
        _broadcast_by_tree(channel, buffer, root)
        return

    def send_or_receive(run: Data) -> None:
        for chunk in parts(run, library.LARGEST):
            channel.private.Bcast([as_mpi_buffer(chunk), BYTE], root)

    if channel.rank == root:
        source = on_host(buffer.packed())
        call_mpi([source], [], lambda: send_or_receive(source))
        return
    has_room = False
    try:
        with buffer.written(buffer.size) as target:
            landing, has_room = on_host(target, with_values=False), True
            call_mpi([], [landing], lambda: send_or_receive(landing))
            if landing is not target:
                copy(target, landing)
    except Exception:
        if not has_room:  # The others still need this rank to take part.
            with job.others_waiting():
                progress.blocking(send_or_receive, empty_on_host(buffer.size, False))
        raise


def _broadcast_by_tree(channel: Channel, buffer: Buffer, root: int) -> None:
    comm, ranks = channel.private, channel.size
    place = (channel.rank - root) % ranks
    step = 1 << place.bit_length()
    steps = [step << doubling for doubling in range(ranks.bit_length()) if place + (step << doubling) < ranks]
    children = [Sender(channel, comm, (channel.rank + step) % ranks, COLLECTIVE_TAG) for step in steps]
    try:
        if place:
            receive(channel, comm, buffer, (channel.rank - step // 2) % ranks, COLLECTIVE_TAG, None)
        for child in children:
            child.send(buffer)
    except Exception as error:
        for child in children:
            child.send_error(error)
        raise


class Side:
    """What one rank sends or receives in a collective: one buffer, or a part for each rank."""

    def __init__(self, given: Buffer | RankParts, peers: range) -> None:
        self.peers = peers
        self.rank_parts = given if isinstance(given, RankParts) else None
        self.buffer = given.whole if isinstance(given, RankParts) else given
        self.sizes = self.rank_parts.sizes if self.rank_parts else [self.buffer.size]
        self.label = self.buffer.label if any(self.sizes) else BYTES_LABEL

    def pieces(self, run: Data) -> list[Data]:
        return self.rank_parts.within(run) if self.rank_parts else [run]

    def by_rank(self, run: Data) -> dict[int, Data]:
        pieces = self.pieces(run)
        return {peer: pieces[peer if self.rank_parts else 0] for peer in self.peers}

    def sizes_by_rank(self) -> dict[int, int]:
        return {peer: self.sizes[peer if self.rank_parts else 0] for peer in self.peers}

    def for_mpi(self, run: Data) -> list[Any]:
        layout = (self.rank_parts.sizes, self.rank_parts.starts) if self.rank_parts else ()
        return [as_mpi_buffer(run), *layout, BYTE]

    def wants_messages(self) -> bool:
        return self.buffer.size > library.LARGEST or (self.buffer.on_gpu and max(self.sizes) >= LARGE)


def _needs_messages(channel: Channel, call: str, sent: Side, received: Side, use_messages: bool) -> bool:
    """Votes on using point-to-point messages. They are also used where sizes disagree, to allow or explain that."""
    own = channel.rank
    # Each part's fingerprint is added by its sender and taken away by its receiver.
    checksum = sum([fingerprint(size, own, peer) for peer, size in sent.sizes_by_rank().items()])
    checksum -= sum([fingerprint(size, peer, own) for peer, size in received.sizes_by_rank().items()])
    votes = agreement.ballot(use_messages, checksum, sent.label, received.label)
    votes[agreement.COLUMN_MAJOR] = (sent.buffer.rows | received.buffer.rows) & 1
    agreement.vote(channel, call, votes, sent.label, received.label)
    if votes[agreement.COLUMN_MAJOR]:
        _compare_rows(channel, call, sent, received)
    return bool(votes[agreement.USE_MESSAGES] or votes[agreement.CHECKSUM])


def _compare_rows(channel: Channel, call: str, *sides: Side) -> None:
    """Raises on every rank if a column-major buffer's other end has another shape."""
    codes = np.empty((channel.size, 2), np.int64)
    codes[channel.rank] = [side.buffer.rows if any(side.sizes) else layouts.ANY_ROWS for side in sides]
    progress.blocking(channel.private.Allgather, IN_PLACE, [codes, BYTE])
    senders, receivers = codes.T.tolist()
    for sent, received in itertools.product(set(senders), set(receivers)):
        if layouts.differ(sent, received):
            sender, receiver = senders.index(sent), receivers.index(received)
            raise layouts.mismatch(f"{call}: rank {sender}'s send buffer", f"rank {receiver}'s receive buffer")


def redistribute(
    channel: Channel, call: str, source: Buffer | RankParts, target: Buffer | RankParts, root: int | None
) -> None:
    """A gather, a scatter or an all-to-all, by its name in MPI."""
    method = call.removesuffix("v") + "v"
    own, everyone = channel.rank, range(channel.size)
    at_root = everyone if root is None else range(root, root + 1)
    from_root = everyone if own in at_root else range(0)
    sent = Side(source, from_root if method == "Scatterv" else at_root)
    received = Side(target, from_root if method == "Gatherv" else at_root)
    mine = sent.sizes[own if sent.rank_parts else 0], received.sizes[own if received.rank_parts else 0]
    misfits = mine[0] > mine[1] or (call != method and method != "Scatterv")
    if own in at_root and mine[0] != mine[1] and misfits and not type_labels.differ(sent.label, received.label):
        sizes = f"{call}: this rank sends itself {mine[0]:,} bytes, and its receive buffer has {mine[1]:,} for them."
        agreement.refuse(channel, call, ValueError(f"{sizes}\nCheck the sizes of the two arrays."))
    use_messages, is_prepared = sent.wants_messages() or received.wants_messages(), False
    try:
        out_of = outgoing = sent.buffer.packed()
        with received.buffer.written(0) as incoming:
            into = incoming
            if not use_messages:
                into = on_host(incoming, with_values=False)
                out_of = apart_from(into, on_host(outgoing))
            is_prepared = True  # All that can fail has come before the vote.
            if _needs_messages(channel, call, sent, received, use_messages):
                exchange(channel, sent.by_rank(outgoing), received.by_rank(incoming))
                return
            arguments = sent.for_mpi(out_of), received.for_mpi(into), *([] if root is None else [root])
            call_mpi([out_of], [into], lambda: getattr(channel.private, method)(*arguments))
            if into is not incoming:
                is_filled = sum(received.sizes) == incoming.size
                pairs = zip(*map(received.pieces, (incoming, into)), strict=True)
                for pair in [(incoming, into)] if is_filled else pairs:
                    copy(*pair)
    except Exception as error:
        if not is_prepared:
            agreement.refuse(channel, call, error)
        raise
