"""The density matrix, from products alone, so that its cost grows as the number of blocks does."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from . import _checks
from ._matrix import BlockMatrix, check_together
from ._multiply import multiply
from ._store import Store
from ._symmetry import upper_triangle

Report = Callable[[str, int, float], object]

_MOST_STEPS = 100
_MARGIN = 0.01  # Purification cannot move an eigenvalue that is exactly 0 or 1.
# Two different steps of purification leave at most this times the square of the error, so any more is noise.
_QUADRATIC = (71 + 17 * math.sqrt(17)) / 32


def density_matrix(
    F: BlockMatrix, S: BlockMatrix, n_occupied: int, filter_eps: float = 1e-7, *, progress: bool | Report = False
) -> BlockMatrix:
    """The P that projects on the `n_occupied` lowest solutions of F c = e S c, so that trace(P @ S) == n_occupied.

    `progress` shows the steps on a terminal or, if it is a function, is given each one's stage, number and error.
    """
    check_together("density_matrix", F=F, S=S)
    for name, each in ("F", F), ("S", S):
        each._check_square(f"density_matrix: in {name}")
    _checks.same_sizes("density_matrix", "F's block rows", F._rows, "S's", S._rows)
    eps, occupied = _checks.threshold("filter_eps", filter_eps), _count_of_states(n_occupied, F.shape[0])
    dtype = np.result_type(F.dtype, S.dtype)
    noise = max(eps, float(np.finfo(dtype).eps))
    fock, overlap = _hermitian("F", F.astype(dtype), noise), _hermitian("S", S.astype(dtype), noise)
    density = _blank(fock)
    if occupied:
        with _reporting(progress, F._grid.rank) as report:
            root = _inverse_root(overlap, eps, noise, report)
            orthogonal = multiply(root.H, multiply(fock, root, filter_eps=eps), _blank(fock), filter_eps=eps)
            projector = _purified(orthogonal, occupied, eps, noise, report)
            multiply(root, multiply(projector, root.H, filter_eps=eps), density, filter_eps=eps)
    return density if F.symmetry else density.with_symmetry(None)


def _inverse_root(S: BlockMatrix, eps: float, noise: float, report: Report) -> BlockMatrix:
    """Coupled Newton-Schulz steps take Y to the root of the scaled S, and Z to its inverse."""
    scale, n = S.norm(math.inf), S.shape[0]
    Y, Z = S.with_symmetry(None) / (scale or 1), _blank(S).with_symmetry(None).plus_diagonal(1)
    error = math.inf
    # A small eigenvalue grows 2.25 times in a step, so any that needs more steps than these is noise.
    for step in range(1, max(int(-math.log(noise, 2.25)), 0) + 9):
        residual = multiply(Z, Y, alpha=-1, filter_eps=eps).plus_diagonal(1)
        before, error = error, residual.norm()
        report("inverse root", step, error)
        # Each step at least squares every eigenvalue of the residual, unless noise has taken over.
        if error < 0.5 and (error <= noise * math.sqrt(n) or error > before**2):
            return Z / math.sqrt(scale)
        if error > before + math.sqrt(noise):
            break
        change = (residual / 2).plus_diagonal(1)
        Y, Z = multiply(Y, change, filter_eps=eps), multiply(change, Z, filter_eps=eps)
    raise np.linalg.LinAlgError(
        f"density_matrix: the inverse root of S did not converge. Its error was {error:.2g} after {step} steps.\n"
        f"S must be positive definite, with no eigenvalue lost in filter_eps ({eps:g}) or in rounding. "
        "Remove basis functions that are nearly dependent, or lower filter_eps."
    )


def _purified(H: BlockMatrix, occupied: int, eps: float, noise: float, report: Report) -> BlockMatrix:
    """Trace-correcting purification: X², or 2X - X², whichever has a trace nearer to the number of states."""
    n = H.shape[0]
    if occupied == n:
        return _blank(H).plus_diagonal(1)
    low, high = H.gershgorin_bounds()
    margin = _MARGIN * (high - low or 1)
    X = (-H).plus_diagonal(high + margin) / (high - low + 2 * margin)
    errors: list[float] = []
    lowered: list[bool] = []
    for step in range(1, _MOST_STEPS + 1):
        square = multiply(X, X, _blank(X), filter_eps=eps)
        excess, surplus = X - square, X.trace().real - occupied
        errors.append(error := excess.norm())
        report("purification", step, error)
        stalled = step > 2 and lowered[-1] != lowered[-2] and error > _QUADRATIC * errors[-3] ** 2
        if error < 0.1 and abs(surplus) < 0.1 and (stalled or error <= noise * math.sqrt(n)):
            return X
        if error > math.sqrt(n):  # An eigenvalue has left the range from 0 to 1, and will grow without end.
            break
        lowered.append(surplus > 0)
        X = square if surplus > 0 else (X + excess).filtered(eps)
    raise np.linalg.LinAlgError(
        f"density_matrix: purification did not converge. After {step} steps its error was {error:.2g}, and its trace "
        f"{occupied + surplus:.6g} for {occupied} states.\nIt needs a gap after state {occupied}, well above "
        f"filter_eps ({eps:g}). Check n_occupied, or lower filter_eps."
    )


def _blank(like: BlockMatrix) -> BlockMatrix:
    return like._like(Store.without_blocks(like._rows, like._rows, like.dtype), "hermitian")


def _hermitian(name: str, matrix: BlockMatrix, noise: float) -> BlockMatrix:
    if not math.isfinite(matrix.norm()):
        raise ValueError(f"density_matrix: {name} holds NaN or infinity.")
    store = upper_triangle(matrix._whole(), matrix._grid, "hermitian", 256 * noise, f"density_matrix: {name}")
    return matrix._like(store, "hermitian")


def _count_of_states(given: int, most: int) -> int:
    count = _checks.number("n_occupied", given)
    if count.imag or count.real % 1 or not 0 <= count.real <= most:
        raise ValueError(f"density_matrix: n_occupied is {count}, and must be a whole number from 0 to {most}.")
    return int(count.real)


@contextmanager
def _reporting(progress: bool | Report, rank: int) -> Iterator[Report]:
    if callable(progress):
        yield progress
    elif progress and rank == 0 and sys.stderr and sys.stderr.isatty():
        from rich.console import Console

        with Console(stderr=True).status("density matrix") as status:
            yield lambda stage, step, error: status.update(f"{stage}: step {step}, error {error:.1e}")
    else:
        yield lambda stage, step, error: None
