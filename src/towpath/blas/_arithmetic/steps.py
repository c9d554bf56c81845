"""Turns a step on a device's tiles into a column-major BLAS call."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from towpath.blas._planning.problems import Step
from towpath.runtime.core.views import View

from .calls import call_blas

Scratch = Callable[[tuple[int, ...]], View]  # gives a column-major matrix of that shape

_RANK_UPDATES = ("syrk", "herk", "syr2k", "her2k", "syrkx", "herkx")


class Tile(NamedTuple):
    view: View
    transposed: bool
    conjugated: bool = False

    @property
    def T(self) -> Tile:
        return self._replace(transposed=not self.transposed)

    @property
    def letter(self) -> str:
        return "N" if not self.transposed else "C" if self.conjugated else "T"


def copy(into: Tile, values: Tile) -> None:
    _copy(into.view, values.view, "N" if into.transposed == values.transposed else "T")


def take_step(step: Step, a: Tile, b: Tile, c: Tile, beta: complex, scratch: Scratch) -> None:
    """Makes a step's BLAS call. BLAS cannot transpose its result, so a transposed `c` gets the transposed equation."""
    routine, lower = step.routine, step.lower != c.transposed
    if routine == "gemm":
        a, b = (_expressible(tile, scratch) for tile in ((b.T, a.T) if c.transposed else (a, b)))
        call_blas(routine, a.view, b.view, c.view, step.alpha, beta, trans_a=a.letter, trans_b=b.letter)
    elif routine in _RANK_UPDATES:
        a, b = _for_rank_update(routine, a, b, c, scratch)
        call_blas(routine, a.view, b.view, c.view, step.alpha, beta, trans_a=a.letter, uplo="UL"[lower])
    else:
        a, b = (a.T, b.T) if c.transposed else (a, b)
        a = _transposed_copy(a, scratch) if routine == "hemm" and a.transposed else _expressible(a, scratch)
        b = _transposed_copy(b, scratch) if b.transposed else b
        call_blas(
            routine,
            a.view,
            b.view,
            c.view,
            beta if routine == "trsm" else step.alpha,
            beta,
            side="LR"[c.transposed],
            uplo="UL"[lower != a.transposed],
            trans_a=a.letter,
            diag="NU"[step.unit_diagonal],
        )


def _for_rank_update(routine: str, a: Tile, b: Tile, c: Tile, scratch: Scratch) -> tuple[Tile, Tile]:
    """Stores both operands alike, as one `trans` serves both. A Hermitian update transposes only if it conjugates."""
    hermitian, one_operand = routine.startswith("he"), routine.endswith("rk")
    if c.transposed:
        a, b = (tile._replace(conjugated=tile.conjugated != hermitian) for tile in (b, a))
    transposed = a.conjugated if hermitian else a.transposed
    a = a if a.transposed == transposed else _transposed_copy(a, scratch)
    return a, a if one_operand else b if b.transposed == transposed else _transposed_copy(b, scratch)


def _expressible(tile: Tile, scratch: Scratch) -> Tile:
    """The tile, copied if it is conjugated but not transposed, for which BLAS has no `trans` letter."""
    return _transposed_copy(tile, scratch, conjugate=True) if tile.conjugated and not tile.transposed else tile


def _transposed_copy(tile: Tile, scratch: Scratch, conjugate: bool = False) -> Tile:
    """The same matrix, stored the other way round."""
    _copy(view := scratch(tile.view.shape[::-1]), tile.view, "C" if conjugate else "T")
    return Tile(view, not tile.transposed, tile.conjugated != conjugate)


def _copy(into: View, values: View, letter: str) -> None:
    call_blas("geam", values, into, into, 1, 0, trans_a=letter)
