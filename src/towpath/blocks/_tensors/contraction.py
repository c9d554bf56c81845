"""The contraction of two block tensors, as a product of their folded forms."""

from __future__ import annotations

import re
from typing import Any

from towpath.blocks._container import check_together
from towpath.blocks._matrix import BlockMatrix
from towpath.blocks._multiply import product_on
from towpath.blocks._storage import checks
from towpath.blocks._storage.listed import MOST_AXES

from .building import checked_sizes
from .folding import Axes, Folded, Folding, Side, default_split, merged
from .tensor import BlockTensor

_FORM = re.compile(r"([a-zA-Z]+),([a-zA-Z]+)->([a-zA-Z]*)")


def contract(
    subscripts: str, A: BlockTensor | BlockMatrix, B: BlockTensor | BlockMatrix, *, filter_eps: float = 0
) -> BlockTensor:
    """As `einsum`, such as "abP,Pc->abc". Each letter is in exactly two of the three places.

    `filter_eps` skips small products of blocks and drops small blocks of the result, as in `multiply`.
    """
    first, second = _folded("A", A), _folded("B", B)
    check_together("contract", A=first.matrix, B=second.matrix)
    grid, call = first.matrix._grid, f"contract({subscripts!r})"
    with grid.group.together():
        eps = checks.threshold("filter_eps", filter_eps)
        a, b, out = _parsed(subscripts, len(first.folding.sizes), len(second.folding.sizes))
        sizes = dict(zip(a, first.folding.sizes, strict=True))
        for letter, along in zip(b, second.folding.sizes, strict=True):
            checks.same_sizes(call, f"A's blocks along {letter}", sizes.setdefault(letter, along), "B's", along)
        out_sizes = checked_sizes([sizes[letter] for letter in out])
        surplus = first.matrix._store.pattern.elements - second.matrix._store.pattern.elements
    grid.check_agreement((a, b, out, bool(eps)), "options to contract", "Every rank makes the same call.")

    # The larger operand keeps its order of axes and its ranks, if the contraction allows it.
    a_is_larger = grid.total(surplus) >= 0
    in_a, in_b = _stored_order(first, a), _stored_order(second, b)
    rows, columns = ("".join(letter for letter in letters if letter in out) for letters in (in_a, in_b))
    inner = "".join(letter for letter in (in_a if a_is_larger else in_b) if letter not in out)
    left = first.refolded(_axes(rows, a), _axes(inner, a), _split(first, a, rows, inner))
    right = second.refolded(_axes(inner, b), _axes(columns, b), _split(second, b, columns, inner))
    keys = merged(left.folding.columns.keys, right.folding.rows.keys)
    left, right = left.with_keys(left.folding.rows.keys, keys), right.with_keys(keys, right.folding.columns.keys)

    larger, letters, free = (left, a, rows or columns) if a_is_larger else (right, b, columns or rows)
    split = "".join(letters[axis] for axis in larger.folding.split)
    folding = Folding(
        out_sizes,
        Side(_axes(rows, out), left.folding.rows.keys),
        Side(_axes(columns, out), right.folding.columns.keys),
        _axes(split, out) if split[0] in out else default_split(out_sizes, _axes(free, out), grid.size),
    )

    def name_block(operand: str, i: int, j: int) -> str:
        own = (left if operand == "A" else right).folding
        place = own.places_of(own.rows)[i] + own.places_of(own.columns)[j]
        return f"contract: block {tuple(place.tolist())} of {operand}"

    return BlockTensor._of(Folded(folding, product_on(folding.grid(grid), left.matrix, right.matrix, eps, name_block)))


def _folded(name: str, operand: Any) -> Folded:
    if not isinstance(operand, BlockTensor | BlockMatrix):
        raise TypeError(
            f"contract: {name} is a {type(operand).__name__}, not a BlockTensor or a BlockMatrix.\n"
            "Make one with BlockTensor.from_dense or from_blocks."
        )
    return (operand if isinstance(operand, BlockTensor) else BlockTensor.from_matrix(operand))._folded


def _parsed(subscripts: Any, a_axes: int, b_axes: int) -> tuple[str, str, str]:
    if not isinstance(subscripts, str) or not (found := _FORM.fullmatch(subscripts.replace(" ", ""))):
        raise ValueError(
            f'contract takes letters for two operands and the result, as "abP,Pc->abc", not {subscripts!r}.'
        )
    a, b, out = found.groups()
    for name, letters, axes in ("A", a, a_axes), ("B", b, b_axes):
        if len(letters) != axes:
            raise ValueError(f"contract: {name} has {axes} axes, but {letters!r} names {len(letters)}.")
    for letter in a + b + out:
        if sorted(letters.count(letter) for letters in (a, b, out)) != [0, 1, 1]:
            raise ValueError(
                f"contract: in {subscripts!r}, {letter!r} must come once in each of exactly two of A, B and the result."
                "\nA letter is either summed over between the operands, or passed from one of them to the result."
            )
    if not 2 <= len(out) <= MOST_AXES:
        raise ValueError(
            f"contract: the result of {subscripts!r} would have {len(out)} axes, "
            f"and a BlockTensor has 2 to {MOST_AXES}.\n"
            "For a sum over all axes, use A.dot(B). For a vector, give an operand an axis with one block of size 1."
        )
    return a, b, out


def _stored_order(folded: Folded, letters: str) -> str:
    return "".join(letters[axis] for axis in folded.folding.rows.axes + folded.folding.columns.axes)


def _axes(some: str, letters: str) -> Axes:
    return tuple(map(letters.index, some))


def _split(operand: Folded, letters: str, free: str, inner: str) -> Axes:
    """Its own split, unless that mixes axes that are summed over with others."""
    sizes, _, _, split = operand.folding
    is_mixed = len({letters[axis] in inner for axis in split}) > 1
    return default_split(sizes, _axes(free, letters), operand.matrix._grid.size) if is_mixed else split
