"""The buffers of collectives that have a part for each rank, or for each neighbour."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from . import datatypes, memory
from .buffers import Buffer, check_fits, instances, selected, split
from .datatypes import Pattern
from .layouts import FLAT_ROWS, column_major
from .memory import BYTES, Data


class Joined(Buffer):
    """The parts that datatypes select from one array, as if they lay end to end."""

    pieces: list[Buffer]

    def _within(self, run: Data) -> Iterator[tuple[Buffer, Data]]:
        starts = itertools.accumulate((piece.size for piece in self.pieces), initial=0)
        return ((piece, memory.part(run, at, piece.size)) for piece, at in zip(self.pieces, starts, strict=False))

    def packed(self) -> Data:
        run = memory.empty_beside(self.data, (self.size,), BYTES)
        for piece, place in self._within(run):
            memory.copy(place, piece.packed())
        return run

    @contextmanager
    def written(self, size: int) -> Iterator[Data]:
        yield (run := self.packed())
        for piece, place in self._within(run):
            piece.store(place)


class RankParts(NamedTuple):
    """A buffer with a part for each rank."""

    whole: Buffer
    starts: list[int]  # in bytes
    sizes: list[int]

    def within(self, run: Data) -> list[Data]:
        return [memory.part(run, start, size) for start, size in zip(self.starts, self.sizes, strict=True)]

    def part(self, at: int) -> Buffer:
        if isinstance(self.whole, Joined):
            return self.whole.pieces[at]
        return self.whole._replace(start=self.starts[at], size=self.sizes[at])

    @property
    def is_strided(self) -> bool:
        """Whether reading or writing any one part would copy the whole array."""
        return not (isinstance(self.whole, Joined) or memory.is_contiguous(self.whole.data))

    def moved_to(self, run: Data) -> RankParts:
        """The same parts, in a packed copy of the array."""
        return self._replace(whole=self.whole._replace(data=run))


def _joined(whole: Buffer, pieces: list[Buffer]) -> RankParts:
    sizes = [piece.size for piece in pieces]
    joined = Joined(whole.data, 0, sum(sizes), whole.label, whole.given_type, FLAT_ROWS)
    joined.pieces = pieces
    return RankParts(joined, [0, *itertools.accumulate(sizes)][:-1], sizes)


def _split(spec: Any, call: str, writes: bool) -> tuple[Buffer, Any, Any, Pattern | None]:
    whole, _, _, pattern = found = split(spec, call, writes)
    if not pattern and memory.is_column_major(whole.data):
        role = "receive" if writes else "send"
        raise column_major(f"{call}: the {role} buffer is column-major, and is to be split among the ranks.")
    return found


def _each(numbers: Any, ranks: int, call: str, is_step: bool = False) -> list[int]:
    """A number for each rank. A single one is repeated, or is the step from one rank's to the next."""
    numbers = np.asarray(numbers).tolist()
    if not isinstance(numbers, list):
        numbers = [numbers * rank if is_step else numbers for rank in range(ranks)]
    if len(numbers) != ranks:
        raise ValueError(f"{call}: give a count and a displacement for each of the {ranks} ranks.")
    return [*map(operator.index, numbers)]


def _by_pattern(whole: Buffer, pattern: Pattern, counts: list[int], starts: list[int], call: str) -> RankParts:
    places = zip(counts, starts, strict=True)
    return _joined(whole, [selected(whole, pattern, count, start * pattern.extent, call) for count, start in places])


def equal_parts(spec: Any, ranks: int, call: str, writes: bool = False) -> RankParts:
    whole, count, displacement, pattern = _split(spec, call, writes)
    first, unit = operator.index(displacement or 0), whole.unit
    if count is None:
        elements = (instances(whole, pattern, call) if pattern else whole.size // unit) - first
        count, left = divmod(elements, ranks) if ranks else (0, 0)
        if left:
            raise ValueError(f"{call}: {elements} elements cannot be shared equally by {ranks} ranks. Use {call}v.")
    count = operator.index(count)
    if pattern:
        return _by_pattern(whole, pattern, [count] * ranks, [first + count * rank for rank in range(ranks)], call)
    start, size = first * unit, count * unit
    check_fits(whole, start, size * ranks, call)
    return RankParts(whole, [start + size * rank for rank in range(ranks)], [size] * ranks)


def counted_parts(spec: Any, ranks: int, call: str, writes: bool = False) -> RankParts:
    whole, counts, displacements, pattern = _split(spec, call, writes)
    unit = whole.unit
    if counts is None:
        share, left = divmod(instances(whole, pattern, call) if pattern else whole.size // unit, max(ranks, 1))
        counts = [share + (rank < left) for rank in range(ranks)]
    counts = _each(counts, ranks, call)
    firsts = (
        [0, *itertools.accumulate(counts)][:-1] if displacements is None else _each(displacements, ranks, call, True)
    )
    if pattern:
        return _by_pattern(whole, pattern, counts, firsts, call)
    for first, count in zip(firsts, counts, strict=True):
        check_fits(whole, first * unit, count * unit, call)
    starts = [first * unit if count else 0 for first, count in zip(firsts, counts, strict=True)]
    return RankParts(whole, starts, [count * unit for count in counts])


def typed_parts(spec: Any, ranks: int, call: str, writes: bool = False) -> RankParts:
    """The parts of `Alltoallw`, each with its own datatype, and a displacement in bytes."""
    if not (isinstance(spec, list | tuple) and 2 <= len(spec) <= 4 and isinstance(spec[-1], list | tuple)):
        raise ValueError(f"{call}: a buffer is [array, datatypes], or [array, counts, displacements, datatypes].")
    array, *layout, types = spec
    counts, starts = layout[0] if len(layout) == 1 else layout or (None, None)
    if len(types) != ranks:
        raise ValueError(f"{call}: give a datatype for each of the {ranks} ranks.")
    counts, starts = (
        _each(1 if counts is None else counts, ranks, call),
        _each(0 if starts is None else starts, ranks, call),
    )
    whole, pieces = split([array], call, writes)[0], []
    for count, start, datatype in zip(counts, starts, types, strict=True):
        if count:
            pattern = datatypes.pattern_of(datatype, call)
            pieces.append(selected(split([array, pattern], call, writes)[0], pattern, count, start, call))
        else:
            pieces.append(Buffer.of(np.empty(0, BYTES)))
    return _joined(whole, pieces)


def shares(whole: Buffer, counts: Any, ranks: int, call: str) -> RankParts:
    """A buffer cut into consecutive parts of these many elements, or into equal ones."""
    if memory.is_column_major(whole.data):
        raise column_major(f"{call}: the send buffer is column-major, and is to be split among the ranks.")
    elements = whole.size // whole.unit
    counts = _each(elements // ranks if counts is None else counts, ranks, call)
    if sum(counts) != elements or min(counts) < 0:
        raise ValueError(
            f"{call}: {elements} elements cannot be cut into parts of {counts}. Check the counts and sizes."
        )
    sizes = [count * whole.unit for count in counts]
    return RankParts(whole, [*itertools.accumulate(sizes, initial=whole.start)][:-1], sizes)


def parts_for(call: str, spec: Any, ranks: int, writes: bool) -> RankParts:
    """A collective's buffer, in the form that the last letter of its name asks for."""
    read = counted_parts if call[-1] == "v" else typed_parts if call[-1] == "w" else equal_parts
    return read(spec, ranks, call, writes)
