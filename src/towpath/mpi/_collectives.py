"""Collectives that move data. MPI's own serve host memory and small arrays; the rest are made of our messages.

Ranks may hold different kinds of array, so where the size does not settle the method, they vote.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from . import _library, _progress
from ._buffers import Blocks, Buffer
from ._channel import COLLECTIVE_TAG, Channel
from ._library import BYTE, IN_PLACE, MPI
from ._memory import Data, copy, empty_on_host, exposed, gpu_engine, lend, parts
from ._receiving import Receive, receive
from ._requests import Request
from ._sending import Sender

LARGE = 256 << 10


def any_rank(channel: Channel, wish: bool) -> bool:
    votes = np.array([wish], np.intc)
    _progress.blocking(channel.private.Allreduce, IN_PLACE, votes, MPI.MAX)
    return bool(votes[0])


def exchange(channel: Channel, outgoing: Mapping[int, Data], incoming: Mapping[int, Data]) -> None:
    """Runs of bytes, by rank."""
    comm, own = channel.private, channel.rank
    requests: list[Request] = [
        Receive(channel, Buffer.of(run)).post(comm, peer, COLLECTIVE_TAG)
        for peer, run in incoming.items()
        if peer != own
    ]
    # Each rank starts with its successor, so that they do not all send to the same one.
    for peer in sorted(outgoing.keys() - {own}, key=lambda peer: (peer - own) % channel.size):
        requests.append(Sender(channel, comm, peer, COLLECTIVE_TAG).start(Buffer.of(outgoing[peer])))
    if own in outgoing and own in incoming and outgoing[own] is not incoming[own]:
        Buffer.of(incoming[own]).store(outgoing[own])
    Request.Waitall(requests)


def on_host(run: Data, with_values: bool = True) -> Data:
    """The run itself, if it is there already."""
    if gpu_engine(run) is None:
        return run
    mirror = empty_on_host(run.size, True)
    if with_values:
        copy(mirror, run)
    return mirror


def apart_from(written: Data, read: Data) -> Data:
    """MPI forbids an alias, which is what IN_PLACE has become here."""
    if not np.may_share_memory(exposed(written), exposed(read)):
        return read
    copy(apart := empty_on_host(read.size, False), read)
    return apart


def call_mpi(reads: list[Data], writes: list[Data], call: Callable[[], Any]) -> None:
    lend(reads, writes, lambda: _progress.blocking(call))


def broadcast(channel: Channel, buffer: Buffer, root: int) -> None:
    if buffer.size >= LARGE and any_rank(channel, buffer.on_gpu):
        _broadcast_by_tree(channel, buffer, root)
        return

    def send_or_receive(run: Data) -> None:
        for chunk in parts(run, _library.LARGEST):
            channel.private.Bcast([exposed(chunk), BYTE], root)

    if channel.rank == root:
        run = on_host(buffer.packed())
        call_mpi([run], [], lambda: send_or_receive(run))
        return
    with buffer.written(buffer.size) as target:
        run = on_host(target, with_values=False)
        call_mpi([], [run], lambda: send_or_receive(run))
        if run is not target:
            copy(target, run)


def _broadcast_by_tree(channel: Channel, buffer: Buffer, root: int) -> None:
    comm, ranks = channel.private, channel.size
    place = (channel.rank - root) % ranks
    step = 1 << place.bit_length()
    if place:
        receive(channel, comm, buffer, (channel.rank - step // 2) % ranks, COLLECTIVE_TAG, None)
    while place + step < ranks:
        Sender(channel, comm, (channel.rank + step) % ranks, COLLECTIVE_TAG).send(buffer)
        step *= 2


class Side:
    """What one rank sends or receives in a collective: one buffer, or a block for each rank."""

    def __init__(self, given: Buffer | Blocks) -> None:
        self.blocks = given if isinstance(given, Blocks) else None
        self.buffer = given.whole if isinstance(given, Blocks) else given
        self.sizes = self.blocks.sizes if self.blocks else [self.buffer.size]

    def pieces(self, run: Data) -> list[Data]:
        return self.blocks.within(run) if self.blocks else [run]

    def by_rank(self, run: Data, peers: range) -> dict[int, Data]:
        return dict(enumerate(self.blocks.within(run))) if self.blocks else dict.fromkeys(peers, run)

    def for_mpi(self, run: Data) -> list[Any]:
        layout = (self.blocks.sizes, self.blocks.starts) if self.blocks else ()
        return [exposed(run), *layout, BYTE]

    def wants_messages(self) -> bool:
        return self.buffer.size > _library.LARGEST or (self.buffer.on_gpu and max(self.sizes) >= LARGE)


def redistribute(
    channel: Channel, method: str, source: Buffer | Blocks, target: Buffer | Blocks, root: int | None, equal: bool
) -> None:
    """`method` is MPI's name for it. With `equal` blocks, every rank knows their size."""
    sent, received = Side(source), Side(target)
    largest = max(*sent.sizes, *received.sizes)
    own, at_root = channel.rank, range(channel.size) if root is None else range(root, root + 1)
    mine = sent.sizes[own if sent.blocks else 0], received.sizes[own if received.blocks else 0]
    if own in at_root and (mine[0] > mine[1] or (equal and mine[0] != mine[1])):
        raise ValueError(
            f"{method.removesuffix('v' * equal)}: this rank sends itself {mine[0]:,} bytes, and its receive buffer has "
            f"{mine[1]:,} for them.\nCheck the sizes and dtypes of the two arrays."
        )
    is_small = equal and largest < LARGE and largest * channel.size <= _library.LARGEST
    by_messages = not is_small and any_rank(channel, sent.wants_messages() or received.wants_messages())
    outgoing = sent.buffer.packed()
    with received.buffer.written(0) as incoming:
        if by_messages:
            sends = own in at_root or method != "Scatterv"
            receives = own in at_root or method != "Gatherv"
            exchange(
                channel,
                sent.by_rank(outgoing, at_root) if sends else {},
                received.by_rank(incoming, at_root) if receives else {},
            )
            return
        into = on_host(incoming, with_values=not equal)
        out_of = apart_from(into, on_host(outgoing))
        arguments = sent.for_mpi(out_of), received.for_mpi(into), *([] if root is None else [root])
        call_mpi([out_of], [into], lambda: getattr(channel.private, method)(*arguments))
        if into is not incoming:
            is_filled = sum(received.sizes) == incoming.size
            for pair in [(incoming, into)] if is_filled else zip(*map(received.pieces, (incoming, into)), strict=True):
                copy(*pair)
