"""Lists the products of the rows whose bookkeeping fits in a GPU's scratch memory.

A team takes 32 blocks of A at once, where one by one it would mostly wait for memory. They first mark the result blocks
that they meet, and the marks of the earlier ones then tell each product its turn in the list. If a whole row's marks
fit, they also give the lists' lengths, which saves a pass. The inner loop is bound by integer instructions, so its
numbers have 32 bits, and its indexes no sign to test.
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
    # It holds each word of the bitmap beside its first block's cursor's index, then the cursors, then sets of marks.
    scratch = team.scratch(2 * (_WORDS + room), np.uint32)
    row, c, first, stop = row_at(places, i), places.pattern, terms.a.start[i], terms.a.start[i + 1]
    if is_short(terms, i, row, room):
        first_block, blocks, own, low, high, _ = row
        cursors, sets = 2 * (((high - low) >> 5) + 1), (stop - first + 31) >> 5
        has_all_marks = cursors + (1 + sets) * blocks <= len(scratch)
        for at in team.range(cursors + (1 + (sets if has_all_marks else 1)) * blocks):
            scratch[at] = 0
        for place in team.range(blocks):
            bit = c.column[first_block + place] - low
            set_bit(team, scratch, 2 * (bit >> 5), bit & 31)
            if place == 0 or (c.column[first_block + place - 1] - low) >> 5 != bit >> 5:
                scratch[2 * (bit >> 5) + 1] = cursors + place
        job = terms, operands, lists, i, bases[index], np.uint32(low), np.uint32(high - low)
        if has_all_marks:
            _visit(team, "mark", job, first, stop - first, scratch, np.uint32(blocks))
            for at in team.range(cursors, cursors + blocks):
                for marks in range(at + blocks, at + (1 + sets) * blocks, blocks):
                    scratch[at] += np.bitwise_count(scratch[marks])
        else:
            _visit(team, "count", job, first, stop - first, scratch, np.uint32(0))
        for place, before in team.scan((int(scratch[cursors + place]) for place in team.range(blocks)), exclusive=True):
            ends[own + place] = before + int(scratch[cursors + place])
            scratch[cursors + place] = before
        for p in range(first, stop, 32):
            to_marks = np.uint32(blocks * (1 + ((p - first) >> 5 if has_all_marks else 0)))
            if not has_all_marks:
                _visit(team, "mark", job, p, min(stop - p, 32), scratch, to_marks)
            _visit(team, "list", job, p, min(stop - p, 32), scratch, to_marks)
            for at in team.range(cursors, cursors + blocks):
                scratch[at] += np.bitwise_count(scratch[at + to_marks])
                scratch[at + to_marks] = 0


def _visit(team: Any, step: str, job: Any, first: int, count: int, scratch: Any, to_marks: Any) -> None:
    """Takes one step for all the products of `count` blocks of A. `to_marks` leads from a cursor to its next marks."""
    terms, operands, lists, i, base, low, width = job
    shift, one = lane_bits(team, count), np.uint32(1)
    for thread in team.range(count << shift):
        turn, lane, lanes = thread >> shift, thread & ((1 << shift) - 1), np.uint32(1 << shift)
        p, marks = first + turn, to_marks * np.uint32(1 + (turn >> 5))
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
                word, bit = offset >> np.uint32(5) << one, one << (offset & np.uint32(31))
                if scratch[word] & bit:
                    cursor = scratch[word + one] + np.bitwise_count(scratch[word] & (bit - one))
                    if step == "count":
                        atomic_add(scratch, cursor, one)
                    elif step == "mark":
                        set_bit(team, scratch, cursor + marks, turn & 31)
                    else:
                        earlier = np.bitwise_count(scratch[cursor + marks] & ((one << np.uint32(turn & 31)) - one))
                        at = np.uint64(base) + (scratch[cursor] + earlier)
                        lists.pairs[at] = right << 32 | left
                        if not operands.depth:
                            lists.depths[at] = depth
            q, block = q + lanes, following
