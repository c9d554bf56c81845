"""The density matrix, from products alone, so that its cost grows as the number of blocks does."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ._container import check_together
from ._distributed.grid import Grid
from ._distributed.triangles import upper_triangle
from ._matrix import BlockMatrix
from ._multiply import multiply
from ._storage import checks
from ._storage.contents import Contents
from ._storage.store import Store

Report = Callable[[str, int, float], object]

_WIDENING = math.sqrt(5) - 1  # what a step of purification does to a narrow gap
_CLEAR_GAP = 10  # times the noise. A narrower one may be the noise's own work, and then P is arbitrary.
_MOST_ASYMMETRY = 0.01  # of a matrix's norm, however coarse the filter
_MARGIN = 0.01  # Purification cannot move an eigenvalue that is exactly 0 or 1.
# Two different steps of purification leave at most this times the square of the error, so any more is noise.
_QUADRATIC = (71 + 17 * math.sqrt(17)) / 32


class _Root(NamedTuple):
    Z: BlockMatrix
    residual: float
    eps: float


# By the matrix's contents, and then by the store that they had. An entry goes as soon as either does.
_roots: WeakKeyDictionary[Contents, WeakKeyDictionary[Store, _Root]] = WeakKeyDictionary()


def density_matrix(
    F: BlockMatrix,
    S: BlockMatrix | None,
    n_occupied: int,
    filter_eps: float = 1e-7,
    *,
    progress: bool | Report = False,
) -> BlockMatrix:
    """The P that projects on the `n_occupied` lowest solutions of F c = e S c, so that trace(P @ S) == n_occupied.

    S is None for an orthonormal basis. Otherwise its inverse root is kept for the next call, until S changes or goes.
    `progress` shows the steps on a terminal or, if it is a function, is given each one's stage, number and error.
    """
    matrices = {"F": F} if S is None else {"F": F, "S": S}
    check_together("density_matrix", **matrices)
    for name, matrix in matrices.items():
        matrix._check_square(f"density_matrix: in {name}")
        checks.same_sizes("density_matrix", "F's block rows", F._rows, f"{name}'s", matrix._rows)
    with F._grid.group.together():
        eps, occupied = checks.threshold("filter_eps", filter_eps), _count_of_states(n_occupied, F.shape[0])
    dtype = np.result_type(*(matrix.dtype for matrix in matrices.values()))
    rounding = float(np.finfo(dtype).eps)
    noise = max(eps, rounding)
    fock = _hermitian("F", F.astype(dtype), noise)
    if S is None:
        overlap = _blank(fock).plus_diagonal(1)
    else:
        contents = S._contents
        store = S._grid.locally(contents.store)  # Another thread may change S from here on.
        overlap = _hermitian("S", S._like(store, S.symmetry).astype(dtype), noise)
    density = _blank(fock)
    if occupied:
        with _reporting(progress, F._grid) as report:
            # The filter is absolute, so both matrices are first freed of their units, and F of its zero of energy.
            unit = overlap.norm("max") or 1
            overlap /= unit
            root = None if S is None else _kept_root(contents, store, overlap, eps, noise, report)
            centred = fock - overlap * (fock.trace().real / overlap.trace().real)
            spread = centred.norm("max") or 1
            blur = max(noise, root.residual if root else 0, rounding * fock.norm("max") / spread)
            orthogonal = _transformed(centred / spread, root.Z, root.Z.H, eps) if root else centred / spread
            projector = _purified(orthogonal, occupied, eps, noise, blur, report)
            density = _transformed(projector, root.Z.H, root.Z, eps) / unit if root else projector
    return density if F.symmetry else density.with_symmetry(None)


def _kept_root(contents: Contents, store: Store, S: BlockMatrix, eps: float, noise: float, report: Report) -> _Root:
    """The inverse root of S, which was made from this store of these contents. It is computed if none is kept."""
    root = _roots.get(contents, WeakKeyDictionary()).get(store)
    # A change to one block gives only its owner a new store, so every rank must have found its share.
    if all(S._grid.group.gather(root is not None and (root.eps, root.Z.dtype) == (eps, S.dtype))):
        assert root is not None
        return root
    _roots.pop(contents, None)
    del root  # Its memory is needed for the new one.
    root = _Root(*_inverse_root(S, eps, noise, report), eps)
    _roots[contents] = WeakKeyDictionary({store: root})
    return root


def _transformed(matrix: BlockMatrix, right: BlockMatrix, adjoint: BlockMatrix, eps: float) -> BlockMatrix:
    return multiply(adjoint, multiply(matrix, right, filter_eps=eps), _blank(matrix), filter_eps=eps)


def _inverse_root(S: BlockMatrix, eps: float, noise: float, report: Report) -> tuple[BlockMatrix, float]:
    """By Newton-Schulz steps, a Z for which Z^H S Z is the identity, and the error that is left for each state.

    Each step goes back to S. The coupled form does not, and so cannot see or mend what the filter took earlier.
    """
    n, whole, error = S.shape[0], S.with_symmetry(None), math.inf
    Z = _blank(S).with_symmetry(None).plus_diagonal((S.norm(math.inf) or 1) ** -0.5)
    # A small eigenvalue grows 2.25 times in a step, so any that needs more steps than these is noise.
    for step in range(1, max(int(-math.log(noise, 2.25)), 0) + 9):
        residual = (-_transformed(whole, Z, Z.H, eps)).plus_diagonal(1)
        before, error = error, residual.norm()
        report("inverse root", step, error)
        # Each step at least squares every eigenvalue of the residual, unless noise has taken over.
        if error < 0.5 and (error <= noise * math.sqrt(n) or error > before**2):
            return Z, error / math.sqrt(n)
        if error > before + math.sqrt(noise):
            break
        Z = multiply(Z, (residual / 2).plus_diagonal(1), filter_eps=eps)
    raise np.linalg.LinAlgError(
        f"density_matrix: the inverse root of S did not converge. Its error was {error:.2g} after {step} steps.\n"
        f"S must be positive definite, with no eigenvalue lost in filter_eps ({eps:g}) or in rounding. "
        "Remove basis functions that are nearly dependent, or lower filter_eps."
    )


def _purified(H: BlockMatrix, occupied: int, eps: float, noise: float, blur: float, report: Report) -> BlockMatrix:
    """Trace-correcting purification: X² while the trace is above the number of states, and otherwise 2X - X².

    `blur` is how uncertain the eigenvalues are, as a part of their range.
    """
    n = H.shape[0]
    if occupied == n:
        return _blank(H).plus_diagonal(1)
    low, high = H.gershgorin_bounds()
    margin = _MARGIN * (high - low or 1)
    X = (-H).plus_diagonal(high + margin) / (high - low + 2 * margin)
    errors: list[float] = []
    lowered: list[bool] = []
    for step in range(1, max(int(-math.log(blur, _WIDENING)), 0) + 41):
        square = multiply(X, X, _blank(X), filter_eps=eps)
        excess, surplus = X - square, X.trace().real - occupied
        errors.append(error := excess.norm())
        report("purification", step, error)
        stalled = step > 2 and lowered[-1] != lowered[-2] and error > _QUADRATIC * errors[-3] ** 2
        if error < 0.1 and abs(surplus) < 0.1 and (stalled or error <= noise * math.sqrt(n)):
            if (gap := _gap(errors, lowered)) > _CLEAR_GAP * blur:
                return X
            raise np.linalg.LinAlgError(
                f"density_matrix: the gap after state {occupied} is lost in noise. It is about {gap:.1e} of the "
                f"energies' range, and the filter and rounding blur them by {blur:.1e}.\nIt needs a gap after state "
                f"{occupied}, well above filter_eps ({eps:g}). Check n_occupied, or lower filter_eps."
            )
        if error > math.sqrt(n):  # An eigenvalue has left the range from 0 to 1, and will grow without end.
            break
        lowered.append(surplus > 0)
        X = square if surplus > 0 else (X + excess).filtered(eps)
    raise np.linalg.LinAlgError(
        f"density_matrix: purification did not converge. After {step} steps its error was {error:.2g}, and its trace "
        f"{occupied + surplus:.6g} for {occupied} states.\nIt needs a gap after state {occupied}, well above "
        f"filter_eps ({eps:g}). Check n_occupied, or lower filter_eps."
    )


def _gap(errors: list[float], lowered: list[bool]) -> float:
    """The spectral gap of the first X. An error below 1/4 shows an interval with no eigenvalue, to trace back."""
    low = high = 0.5
    for step, error in reversed(list(enumerate(errors))):
        half = math.sqrt(max(0.25 - error, 0))
        if half:
            low, high = min(low, 0.5 - half), max(high, 0.5 + half)
        if step:
            low, high = (math.sqrt(bound) if lowered[step - 1] else 1 - math.sqrt(1 - bound) for bound in (low, high))
    return high - low


def _blank(like: BlockMatrix) -> BlockMatrix:
    return like._like(Store.without_blocks(like._rows, like._rows, like.dtype), "hermitian")


def _hermitian(name: str, matrix: BlockMatrix, noise: float) -> BlockMatrix:
    tolerance = min(256 * noise, _MOST_ASYMMETRY)
    store = upper_triangle(matrix._whole(), matrix._grid, "hermitian", tolerance, f"density_matrix: {name}")
    return matrix._like(store, "hermitian")


def _count_of_states(given: int, most: int) -> int:
    count = checks.number("n_occupied", given)
    if count.imag or count.real % 1 or not 0 <= count.real <= most:
        raise ValueError(f"density_matrix: n_occupied is {count}, and must be a whole number from 0 to {most}.")
    return int(count.real)


@contextmanager
def _reporting(progress: bool | Report, grid: Grid) -> Iterator[Report]:
    with ExitStack() as stack:
        show: Report = progress if callable(progress) else lambda stage, step, error: None
        if progress and not callable(progress) and grid.rank == 0 and sys.stderr and sys.stderr.isatty():
            from rich.console import Console

            status = stack.enter_context(Console(stderr=True).status("density matrix"))

            def show(stage: str, step: int, error: float) -> None:
                status.update(f"{stage}: step {step}, error {error:.1e}")

        yield functools.partial(grid.locally, show)
