"""Lists the products of the rows whose bookkeeping fits in a GPU's scratch memory.

A team takes 32 blocks of A at once, where one by one it would mostly wait for memory. They first mark the result blocks
that they meet, and the marks of the earlier ones then tell each product its turn in the list. The inner loop is bound
by integer instructions, so its numbers have 32 bits, and its indexes no sign to test.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from towpath.compiler.intrinsics.atomics import atomic_add
from towpath.compressed.product_batches import lane_bits, set_bit
from towpath.parallel.kernels import kernel

from .packing import padded
from .places import row_at
from .terms import block_of_b, criteria_for, passes

# With these a team has at most 24 KiB of scratch, and every GPU allows 32.
_BLOCKS_PER_THREAD, _MOST_BLOCKS = 8, 2048
_WORDS = 1024  # in the bitmap of a row's columns


def room_in(team: Any) -> int:
    """The most result blocks in a row of this team's, or of these teams'."""
    return min(_BLOCKS_PER_THREAD * int(team.size), _MOST_BLOCKS)


def is_short(terms: Any, i: int, row: Any, room: int) -> Any:
    """For kernels: whether row i is listed here, by a team with room for so many result blocks."""
    _, blocks, _, low, high, _ = row
    return (
        0 < blocks <= room and high - low < 32 * _WORDS and blocks * (terms.a.start[i + 1] - terms.a.start[i]) < 2**31
    )


@kernel(check=False, independent=True)
def list_short_row(team: Any, terms: Any, operands: Any, places: Any, bases: Any, ends: Any, lists: Any) -> None:
    # Unmasked, the body gets a second version for indexes that may be negative, and needs twice the registers.
    index = team.index & 0xFFFFFFFF
    room, i = room_in(team), places.first_row + index
    cursors, marks = team.scratch(room, np.uint32), team.scratch(room, np.uint32)
    bitmap, ranks = team.scratch(_WORDS, np.uint32), team.scratch(_WORDS, np.uint32)
    row, c, first, stop = row_at(places, i), places.pattern, terms.a.start[i], terms.a.start[i + 1]
    if is_short(terms, i, row, room):
        first_block, blocks, own, low, high, _ = row
        for word in team.range(((high - low) >> 5) + 1):
            bitmap[word] = 0
        for place in team.range(blocks):
            cursors[place], marks[place] = 0, 0
            bit = c.column[first_block + place] - low
            set_bit(team, bitmap, bit >> 5, bit & 31)
            if place == 0 or (c.column[first_block + place - 1] - low) >> 5 != bit >> 5:
                ranks[bit >> 5] = place
        job = terms, operands, lists, i, bases[index], np.uint32(low), np.uint32(high - low)
        _visit(team, "count", job, first, stop - first, bitmap, ranks, cursors, marks)
        for place, before in team.scan((int(cursors[place]) for place in team.range(blocks)), exclusive=True):
            ends[own + place] = before + int(cursors[place])
            cursors[place] = before
        for p in range(first, stop, 32):
            _visit(team, "mark", job, p, min(stop - p, 32), bitmap, ranks, cursors, marks)
            _visit(team, "list", job, p, min(stop - p, 32), bitmap, ranks, cursors, marks)
            for place in team.range(blocks):
                cursors[place] += np.bitwise_count(marks[place])
                marks[place] = 0


def _visit(
    team: Any, step: str, job: Any, first: int, count: int, bitmap: Any, ranks: Any, cursors: Any, marks: Any
) -> None:
    """Takes one step for all the products of `count` blocks of A."""
    terms, operands, lists, i, base, low, width = job
    shift, one = lane_bits(team, count), np.uint32(1)
    for thread in team.range(count << shift):
        turn, lane, lanes = thread >> shift, thread & ((1 << shift) - 1), np.uint32(1 << shift)
        p = first + turn
        k, criteria = terms.a.column[p], criteria_for(terms, i, p)
        left, depth = operands.left.unit[p], padded(operands.layout, terms.a.columns.sizes[k] * operands.width)
        q, stop = np.uint32(terms.b.start[k] + lane), np.uint32(terms.b.start[k + 1])
        block = block_of_b(terms, q) if q < stop else (np.int32(0), np.float64(0))
        while q < stop:
            # These loads come early, so that the work below hides their latency.
            following = block_of_b(terms, min(q + lanes, stop - one))
            right = operands.right.unit[q] if step == "list" else 0
            offset = np.uint32(block[0]) - low  # A column below the lowest wraps round.
            if passes(terms, criteria, block) and offset <= width:
                word, bit = offset >> np.uint32(5), one << (offset & np.uint32(31))
                if bitmap[word] & bit:
                    place = ranks[word] + np.bitwise_count(bitmap[word] & (bit - one))
                    if step == "count":
                        atomic_add(cursors, place, one)
                    elif step == "mark":
                        set_bit(team, marks, place, turn & 31)
                    else:
                        earlier = np.bitwise_count(marks[place] & ((one << np.uint32(turn & 31)) - one))
                        at = np.uint64(base) + (cursors[place] + earlier)
                        lists.pairs[at] = right << 32 | left
                        if not operands.depth:
                            lists.depths[at] = depth
            q, block = q + lanes, following
