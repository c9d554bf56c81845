"""Several stores that are read as one, such as those that came from different ranks."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for

from .pattern import Pattern, block_numbers, union
from .store import Store, block_norms, block_teams


class Pieces(NamedTuple):
    """No two of the stores have the same block."""

    pattern: Pattern  # of them all
    stores: list[Store]
    numbers: list[Array | None]  # of each store's blocks in that pattern, or None for an only store

    @staticmethod
    def of(*given: Store) -> Pieces:
        stores = [store for store in given if store.pattern.count] or [given[0]]
        if len(stores) == 1:
            return Pieces(stores[0].pattern, stores, [None])
        whole = functools.reduce(union, (store.pattern for store in stores))
        return Pieces(whole, stores, [block_numbers(whole, store.pattern) for store in stores])

    def joined(self) -> Store:
        """An only store is not copied."""
        if len(self.stores) == 1:
            return self.stores[0]
        whole = Store.unset(self.pattern, self.stores[0].dtype)
        for store, numbers in zip(self.stores, self.numbers, strict=True):
            parallel_for(block_teams(store.pattern), _copy_block, store, numbers, whole)
        return whole

    def block_norms(self) -> Array:
        if len(self.stores) == 1:
            return block_norms(self.stores[0])
        norms = empty(self.pattern.count, np.float64, device=self.pattern.device)
        for store, numbers in zip(self.stores, self.numbers, strict=True):
            norms[numbers] = block_norms(store)
        return norms


@kernel(check=False, independent=True)
def _copy_block(team: Any, store: Any, numbers: Any, whole: Any) -> None:
    origin, to = store.pattern.offset[team.index], whole.pattern.offset[numbers[team.index]]
    for at in team.range(store.pattern.offset[team.index + 1] - origin):
        whole.values[to + at] = store.values[origin + at]
