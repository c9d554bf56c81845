"""Moving blocks between ranks."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.arrays.interop.host import to_numpy
from towpath.blocks._storage.pattern import Pattern
from towpath.blocks._storage.pieces import Pieces
from towpath.blocks._storage.store import Store, kept
from towpath.runtime.core.devices import Device
from towpath.runtime.submission.queues import Queue

from .grid import Grid

_POLLING_SECONDS = 0.001


class StoreMessage(NamedTuple):
    """The three arrays that carry a store to another rank."""

    start: Array
    column: Array
    values: Array

    @staticmethod
    def of(store: Store) -> StoreMessage:
        return StoreMessage(store.pattern.start, store.pattern.column, store.values)

    @staticmethod
    def unset(sizes: tuple[int, int], like: Store) -> StoreMessage:
        start = empty(like.pattern.start.shape, np.int64, device=like.pattern.device)
        return StoreMessage(start, like.pattern.new_indexes(sizes[0]), empty(sizes[1], like.dtype, device=start.device))

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.column), len(self.values)

    def as_store(self, like: Store) -> Store:
        return Store(Pattern.of(like.pattern.rows, like.pattern.columns, self.start, self.column), self.values)


Addressed = Sequence[tuple[int, Iterable[Array]]]  # messages, with the ranks that they go to or come from


def start(outgoing: Addressed, incoming: Addressed, grid: Grid) -> list[Any]:
    """Nothing may change the arrays until `finish`, which raises any failure and so belongs in a `together` block."""
    sides = ([(rank, array) for rank, arrays in side for array in arrays] for side in (outgoing, incoming))
    requests: list[Any] = grid.channel._start_without_copies(*sides)
    return requests


def finish(requests: list[Any]) -> None:
    if requests:
        type(requests[0]).Waitall(requests)


@contextmanager
def progress_in_background(requests: list[Any], device: Device) -> Iterator[None]:
    """MPI moves messages only within its calls, so a thread makes those during the block, with a queue of its own."""
    ended = threading.Event()

    def keep_moving() -> None:
        with Queue(device):
            _test_until(ended, requests)

    try:
        with ThreadPoolExecutor(1, "towpath-panels") as thread:
            try:
                moving = thread.submit(keep_moving) if requests else None
                yield
            finally:
                ended.set()
        if moving:
            moving.result()
    except Exception:
        with suppress(Exception):  # Their errors follow from this one.
            finish(requests)  # so that no message is left to meet a later one's receive
        raise
    finish(requests)


def _test_until(ended: threading.Event, requests: list[Any]) -> None:
    while sum(request.Test() for request in requests) < len(requests) and not ended.wait(_POLLING_SECONDS):
        pass


Join = Callable[[list[Store]], Store]


def _each_once(parts: list[Store]) -> Store:
    whole = Pieces.of(*parts)
    if whole.pattern.count < sum(part.pattern.count for part in parts):
        given = np.hstack([(part.pattern.on_host.row, part.pattern.on_host.column) for part in parts])
        places, times = np.unique(given, axis=1, return_counts=True)
        i, j = places[:, np.argmax(times > 1)]
        raise ValueError(
            f"Block ({i}, {j}) is given by two ranks.\n"
            "With local=True, one rank gives each block. If every rank gives them all, leave it out."
        )
    return whole.joined()


def moved(store: Store, source: Grid, target: Grid) -> Store:
    return store if source.is_like(target) else redistributed(store, target)


def redistributed(store: Store, grid: Grid, join: Join = _each_once) -> Store:
    """Takes any blocks from each rank, and gives it those that it owns."""
    if grid.size == 1:
        return store
    parts = grid.locally(lambda: split_by(store, grid.owner(store.pattern.row, store.pattern.column)))
    return exchanged([parts.get(rank) for rank in range(grid.size)], store, grid, join)


def split_by(store: Store, share: Array) -> dict[int, StoreMessage]:
    """The blocks of each share that has any, given each block's share."""
    return {int(to): StoreMessage.of(kept(store, share == to)) for to in np.flatnonzero(np.bincount(to_numpy(share)))}


def exchanged(outgoing: list[StoreMessage | None], like: Store, grid: Grid, join: Join = _each_once) -> Store:
    """Sends each rank its message, and joins those that come, in the ranks' order. By default no block may repeat."""
    announced = grid.channel.alltoall([message and message.sizes for message in outgoing])
    with grid.group.together():
        others = ((rank, sizes) for rank, sizes in enumerate(announced) if sizes and rank != grid.rank)
        incoming = {rank: StoreMessage.unset(sizes, like) for rank, sizes in others}
    sent = {rank: message for rank, message in enumerate(outgoing) if message}
    own = sent.pop(grid.rank, None)
    with grid.group.together():
        finish(start(list(sent.items()), list(incoming.items()), grid))
        if own:
            incoming[grid.rank] = own
        parts = [incoming[rank].as_store(like) for rank in sorted(incoming)]
        nothing = Store.without_blocks(like.pattern.rows, like.pattern.columns, like.dtype)
        return join(parts) if parts else nothing
