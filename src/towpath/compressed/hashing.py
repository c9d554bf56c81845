"""For kernels: hash tables of indexes, with linear probing, in which a free slot holds -1."""

from __future__ import annotations

from typing import Any

from towpath.compiler.intrinsics.atomics import atomic_cas


def home_slot(column: int, slots: int) -> int:
    """Fibonacci hashing, which spreads the evenly spaced columns of a lattice evenly."""
    return (int(column) * 2654435769 & 0xFFFFFFFF) * slots >> 32


def next_slot(slot: int, slots: int) -> int:
    return slot + 1 if slot + 1 < slots else 0


def try_insert(team: Any, table: Any, at: int, content: int) -> Any:
    """Takes the slot if it is free, and returns what it held."""
    if team.size > 1:
        return atomic_cas(table, at, -1, content)
    held = table[at]
    if held < 0:
        table[at] = content
    return held
