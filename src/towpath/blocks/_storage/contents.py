"""What a block matrix holds on one rank: a store, and the single blocks that have been changed since it was made."""

from __future__ import annotations

import numpy as np

from towpath.arrays.interop.host import to_numpy
from towpath.runtime.submission.transfers import Host
from towpath.support.locks import library_lock

from .host import Place, from_places
from .pattern import missing_from
from .store import Store, combined, kept


class Contents:
    """A store with pending changes, which wait on the host so that setting n blocks takes time n, not n²."""

    def __init__(self, store: Store) -> None:
        self.base = store  # with the axes and the dtype, but perhaps not the latest blocks
        self._changes: dict[Place, Host | None] = {}
        self._lock = library_lock()

    def store(self) -> Store:
        with self._lock:
            if self._changes:
                self.base, self._changes = self._with_changes(), {}
            return self.base

    def _with_changes(self) -> Store:
        old, axes = self.base, (self.base.pattern.rows, self.base.pattern.columns)
        touched = from_places(dict.fromkeys(self._changes, np.empty(0)), *axes, old.dtype).pattern
        new = {place: values for place, values in self._changes.items() if values is not None}
        return combined(kept(old, missing_from(touched, old.pattern)), from_places(new, *axes, old.dtype))

    def has(self, place: Place) -> bool:
        with self._lock:
            if place in self._changes:
                return self._changes[place] is not None
            return self.base.pattern.on_host.find(*place) is not None

    def get(self, place: Place) -> Host | None:
        with self._lock:
            if place in self._changes:
                changed = self._changes[place]
                return None if changed is None else changed.copy()
            store = self.base
        places = store.pattern.on_host
        if (block := places.find(*place)) is None:
            return None
        values = store.values[int(places.offset[block]) : int(places.offset[block + 1])]
        return to_numpy(values).reshape(store.pattern.rows.host[place[0]], -1)

    def change(self, place: Place, values: Host | None) -> int:
        """Sets a block, or removes it if `values` is None. Returns the change in the number of blocks."""
        with self._lock:
            growth = (values is not None) - self.has(place)
            self._changes[place] = None if values is None else np.array(values, self.base.dtype)
            return growth
