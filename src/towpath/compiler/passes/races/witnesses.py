"""Looks for two iterations of one launch that meet at an element.

It tries the ends and the middle of each loop, and solves for the iterations that would meet those. Whatever it
finds is worked out in full, so it may miss a meeting but never invents one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.types import convert

from .placements import Placement
from .terms import Term, reachable, uncast
from .trace import Access, Trace
from .updates import IDEMPOTENT, Update

Numbers = np.ndarray[Any, Any]
_SAMPLES = 1024  # about this many points of each access's loops
_MOST_BOUNDARIES = 8
_FARTHEST = 1 << 48  # bytes, which no array spans
_MIXER = 0x2545F4914F6CDD1D


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "not": np.logical_not,
    **dict.fromkeys(ir.RIVAL_TESTS, np.asarray),
    "all": lambda *tests: functools.reduce(np.logical_and, tests),
    "any": lambda *tests: functools.reduce(np.logical_or, tests),
    "select": np.where,
    "wrap": lambda index, extent: np.where(index < 0, index + extent, index),
    "range_length": lambda start, stop, step: np.maximum(0, -((start - stop) // step)),
    "first_unless_less": lambda a, b: np.where(b < a, b, a),
    "first_unless_greater": lambda a, b: np.where(b > a, b, a),
}


class Points:
    """Sample iterations: a column of values for each counter. Indexing by a term evaluates it at all of them."""

    def __init__(self, given: Mapping[str, Any], counters: Mapping[Term, Numbers], count: int = 1) -> None:
        self.given, self.counters, self.count = given, counters, count
        self._values: dict[Term, Any] = dict(counters)

    def __getitem__(self, term: Term) -> Any:
        if term not in self._values:
            if term.op in ("const", "given"):
                value = convert(term.value if term.op == "const" else self.given[term.value], term.dtype)
            elif term.op == "cast":
                value = np.asarray(self[term.args[0]]).astype(term.dtype)
            else:
                value = (_FUNCTIONS.get(term.op) or getattr(np, term.op))(*(self[arg] for arg in term.args))
            self._values[term] = value
        return self._values[term]

    def column(self, value: Any) -> Numbers:
        return np.broadcast_to(value, (self.count,))

    def taken(self, rows: Numbers) -> Points:
        return Points(self.given, {counter: values[rows] for counter, values in self.counters.items()}, len(rows))

    def joined(self, other: Points) -> Points:
        counters = {key: np.concatenate([values, other.counters[key]]) for key, values in self.counters.items()}
        return Points(self.given, counters, self.count + other.count)


class Search:
    def __init__(
        self,
        trace: Trace,
        updates: Mapping[Access, Update],
        given: Mapping[str, Any],
        placements: Mapping[ir.Array, Placement],
    ) -> None:
        self._trace, self._updates, self._given, self._placements = trace, updates, given, placements
        self._samples: dict[Access, Points] = {}

    def element(self, first: Access, second: Access) -> int | None:
        """An element, in row-major order, that the first access certainly writes and the second uses."""
        with np.errstate(all="ignore"):
            ours, theirs = self._sample(first), self._sample(second)
            if not (ours.count and theirs.count):
                return None
            ours, theirs = (
                ours.joined(self._solved(first, ours, self._addresses(second, theirs))),
                theirs.joined(self._solved(second, theirs, self._addresses(first, ours))),
            )
            return self._shared_element(first, ours, second, theirs)

    def _shared_element(self, first: Access, ours: Points, second: Access, theirs: Points) -> int | None:
        for alike, different in self._ways_to_meet(first, second):
            a, b = self._meetings(first, ours, second, theirs, alike, different)
            if a.count and (rows := np.flatnonzero(self._order_matters(first, a, second, b))).size:
                indexes = [a.column(a[index])[rows[0]] for index in first.indexes]
                return int(np.ravel_multi_index(indexes, self._placements[first.array].shape)) if indexes else 0
        return None

    def _ways_to_meet(self, first: Access, second: Access) -> Iterable[tuple[Sequence[Term], Sequence[Term]]]:
        """The counters on which the iterations agree, and those of which one must differ."""
        if first.array.space == "argument":
            yield (), self._trace.counters
        if (loop := first.shared_loop) and loop is second.shared_loop:
            counters = self._trace.counters_of(first)
            yield counters[: counters.index(loop.counters[0])], loop.counters

    def _sample(self, access: Access) -> Points:
        if access not in self._samples:
            counters, points = self._trace.counters_of(access), Points(self._given, {})
            third = max(1, round(_SAMPLES ** (1 / len(counters)) / 3))
            boundaries = self._boundary_values(access)
            for counter in counters:
                count = points.column(points[counter.args[0]])[:, None]
                near = np.arange(third if points.count < 4 * _SAMPLES else 1)
                choices = [near + 0 * count, count // 2 + near, count - 1 - near]
                if count.size * count.max(initial=0).item() <= 2 * _SAMPLES:
                    choices = [np.arange(count.max(initial=1)) + 0 * count]
                elif boundaries.size and points.count < _SAMPLES:
                    start, step = (points.column(part)[:, None] for part in self._scale(counter, points))
                    choices.append((boundaries - start) // step)
                values = np.sort(np.concatenate(choices, axis=1), axis=1)
                rows, columns = np.nonzero((values >= 0) & (values < count) & (np.diff(values, prepend=-1) != 0))
                points = points.taken(rows)
                points = Points(self._given, {**points.counters, counter: values[rows, columns]}, len(rows))
            self._samples[access] = self._where_executed(access, points)
        return self._samples[access]

    def _boundary_values(self, access: Access) -> Numbers:
        """Values at which a condition such as `i == k` may change."""
        sides = (arg for guard in reachable(access.guards) if guard.dtype.kind == "b" for arg in guard.args)
        fixed = [side for side in sides if not side.sources and side.dtype.kind in "iu"][:_MOST_BOUNDARIES]
        values = np.array([Points(self._given, {})[side] for side in fixed], np.int64)
        return (values[:, None] + [-1, 0, 1]).ravel()

    def _scale(self, counter: Term, points: Points) -> tuple[Any, Any]:
        """The start and step of the range that a counter goes through."""
        if counter in self._trace.counters:
            dimension = self._trace.kernel.dimensions[self._trace.counters.index(counter)]
            return self._given[dimension.start.name], self._given[dimension.step.name]
        count = counter.args[0]
        return points[count.args[1]] if count.op == "subtract" else 0, 1

    def _where_executed(self, access: Access, points: Points) -> Points:
        """Keeps the points at which the access happens and is within its array's bounds."""
        happens = np.ones(points.count, bool)
        for counter, values in points.counters.items():
            happens &= (values >= 0) & (values < points[counter.args[0]])
        for guard in access.guards:
            happens &= points[guard]
        for index, extent in zip(access.indexes, self._placements[access.array].shape, strict=True):
            happens &= (points[index] >= 0) & (points[index] < extent)
        return points.taken(np.flatnonzero(happens))

    def _addresses(self, access: Access, points: Points, wrapped: bool = True) -> Numbers:
        placement = self._placements[access.array]
        addresses = np.full(points.count, placement.address)
        for index, stride in zip(access.indexes, placement.strides, strict=True):
            addresses += points[index if wrapped or index.op != "wrap" else index.args[0]] * (
                stride * placement.itemsize
            )
        return addresses

    def _solved(self, access: Access, sample: Points, addresses: Numbers) -> Points:
        """Points at which the access has these addresses, if it is affine in its counters."""
        counters, middle = list(sample.counters), sample.count // 2
        units = np.eye(len(counters) + 1, dtype=np.int64)
        moved = {counter: sample.counters[counter][middle] + units[at] for at, counter in enumerate(counters)}
        around = Points(self._given, moved, len(units))
        unwrapped = self._addresses(access, around, wrapped=False)
        slopes = dict(zip(counters, (unwrapped[:-1] - unwrapped[-1]).tolist(), strict=True))
        slopes = {counter: slope if abs(slope) < _FARTHEST else 0 for counter, slope in slopes.items()}
        # From the corner with the lowest address, the counters are the digits of the distance.
        corner = {counter: sample.counters[counter].max() if slopes[counter] < 0 else 0 for counter in counters}
        rest = addresses - self._addresses(access, around)[-1]
        for counter in counters:
            rest += np.multiply(slopes[counter], moved[counter][-1] - corner[counter])
        solved = {}
        for counter in sorted(counters, key=lambda counter: -abs(slopes[counter])):
            if slope := slopes[counter]:
                digit = np.clip(rest // abs(slope), 0, sample.counters[counter].max())
                rest -= digit * abs(slope)
                solved[counter] = corner[counter] + digit * np.sign(slope)
            else:
                solved[counter] = np.resize(sample.counters[counter], len(addresses))
        return self._where_executed(access, Points(self._given, solved, len(addresses)))

    def _meetings(
        self,
        first: Access,
        ours: Points,
        second: Access,
        theirs: Points,
        alike: Sequence[Term],
        different: Sequence[Term],
    ) -> tuple[Points, Points]:
        """The pairs of different iterations, row by row, in which the two accesses have one address."""
        wider = max((self._placements[access.array] for access in (first, second)), key=lambda place: place.itemsize)
        places, keys = [], []
        for access, points in ((first, ours), (second, theirs)):
            places.append(key := (self._addresses(access, points) - wider.address) // wider.itemsize)
            for counter in alike:
                key = key * _MIXER + points[counter]
            keys.append(key)
        # Of the points with one key, the first and the last are in different iterations if any are.
        order = np.lexsort([*(theirs[counter] for counter in different), keys[1]])
        ends = [np.searchsorted(keys[1][order], keys[0], "left"), np.searchsorted(keys[1][order], keys[0], "right") - 1]
        own, other = np.tile(np.arange(ours.count), 2), order[np.concatenate(ends).clip(0, theirs.count - 1)]
        meet = places[0][own] == places[1][other]
        for counter in alike:
            meet &= ours[counter][own] == theirs[counter][other]
        meet &= np.any([ours[counter][own] != theirs[counter][other] for counter in different], axis=0)
        return ours.taken(own[meet]), theirs.taken(other[meet])

    def _order_matters(self, first: Access, ours: Points, second: Access, theirs: Points) -> Numbers:
        """Whether the order of the two accesses changes the result, as far as their indexes show."""
        if not isinstance(first.statement, ir.Store):
            return ours.column(True)
        if not second.writes:
            changes = ours.column(True)
            for source in self._sources_of(first):
                changes = changes & (self._addresses(source, ours) != self._addresses(first, ours))
            return changes
        if not isinstance(second.statement, ir.Store) or self._reads_what_is_written(first):
            return ours.column(True)
        if first.value is not second.value:
            is_known = all(self._trace.is_known(access, access.value) for access in (first, second))
            is_fixed = not any(term.op == "given" for term in reachable([first.value, second.value], _is_not_counter))
            return ours.column(not (is_known and is_fixed) or ours[first.value] != theirs[second.value])
        # One computation gives one value, unless something that it starts from differs.
        differs = ours.column(False)
        usable = set(reachable(self._trace.deciding(first)))  # The verdict is kept for any values of other numbers.

        def is_input(term: Term) -> bool:
            return all(self._trace.is_known(access, term) for access in (first, second)) and all(
                part in usable for part in reachable([term], _is_not_counter) if part.op == "given"
            )

        for term in reachable([first.value], lambda term: not is_input(term)):
            if term.sources and is_input(term):
                differs = differs | (ours[term] != theirs[term])
        return differs

    def _sources_of(self, store: Access) -> list[Access]:
        """Loads with known indexes. Where one is of the stored element, the store may leave that as it is.

        So it is with `x[0]` in `x[i] = x[0]`, and with row and column `k` in Floyd and Warshall's
        `d[i, j] = min(d[i, j], d[i, k] + d[k, j])`.
        """
        update = self._updates.get(store)
        values = set(reachable(update.operands)) if update and update.kind in IDEMPOTENT else {uncast(store.value)}
        loads = (load for load in self._trace.accesses if not load.writes and load.value in values)
        return [load for load in loads if all(self._trace.is_known(store, index) for index in load.indexes)]

    def _reads_what_is_written(self, store: Access) -> bool:
        return any(
            (term.op, term.value) in (("opaque", "atomic"), ("load", store.array.name))
            for term in reachable([store.value])
        )


def _is_not_counter(term: Term) -> bool:
    return term.op != "counter"
