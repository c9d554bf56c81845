"""Factorisations, eigenvalues and determinants."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.interop.delegation import Layout, complex_dtype, delegate, real_dtype
from towpath.runtime.interop.libraries import Routine

from ._checks import from_lower_triangle, in_double, matrices

_LARGEST_JACOBI = 32  # cuSOLVER's batched solvers are made for matrices up to this size.


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


EigResult.__module__ = QRResult.__module__ = SlogdetResult.__module__ = SVDResult.__module__ = "towpath.linalg"


def cholesky(x: Any, /, *, upper: bool = False) -> Array:
    """The triangular factor of a positive definite matrix, from that same triangle of it."""
    a = matrices("cholesky", x, square=True)
    routine = Routine("cholesky", lambda library, a, _: library.linalg.cholesky(a), "Matrix is not positive definite")
    (lower,) = delegate(routine, [in_double(a.mT if upper else a)], (a.shape, a.dtype), stacks=True)
    return lower.mT if upper else lower


def qr(x: Any, /, mode: str = "reduced") -> Any:
    """Q and R, or only R if `mode` is "r"."""
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f'qr: mode is "reduced", "complete" or "r", not {mode!r}.')
    a = matrices("qr", x)
    *batch, rows, columns = a.shape
    inner = rows if mode == "complete" else min(rows, columns)
    q, r = ((*batch, rows, inner), a.dtype), ((*batch, inner, columns), a.dtype)
    routine = Routine("qr", lambda library, a, *_: library.linalg.qr(a, mode))
    *others, upper = delegate(routine, [in_double(a)], *([r] if mode == "r" else [q, r]), stacks=True)
    return QRResult(others[0], upper) if others else upper


def det(x: Any, /) -> Array:
    a = matrices("det", x, square=True)
    routine = Routine("det", lambda library, a, _: library.linalg.det(a))
    return delegate(routine, [in_double(a)], (a.shape[:-2], a.dtype), stacks=True)[0]


def slogdet(x: Any, /) -> SlogdetResult:
    """The determinant's sign, and the logarithm of its magnitude."""
    a = matrices("slogdet", x, square=True)
    routine = Routine("slogdet", lambda library, a, *_: library.linalg.slogdet(a))
    return SlogdetResult(
        *delegate(routine, [in_double(a)], (a.shape[:-2], a.dtype), (a.shape[:-2], real_dtype(a.dtype)), stacks=True)
    )


def _run_iterative(name: str, a: Array, options: dict[str, Any], *results: Layout) -> list[Array]:
    """Runs an iterative solver of `linalg`. It refuses NaN and infinity first, on which some solvers never end."""

    def call(library: Any, a: Any, *outputs: Any) -> Any:
        bad = ~library.isfinite(a)
        if "UPLO" in options:
            bad = library.tril(bad) if options["UPLO"] == "L" else library.triu(bad)
        if bad.any():
            raise np.linalg.LinAlgError
        solver = getattr(library.linalg, name)
        if library is np or a.ndim == 2 or not a.size:
            return solver(a, **options)
        return _on_stack_in_cupy(
            library, lambda matrix: solver(matrix, **options), a, outputs, name in ("eig", "eigvals")
        )

    failure = f"{name} did not converge, or the matrix holds NaN or an infinity."
    return delegate(Routine(name, call, failure), [in_double(a)], *results, stacks=True)


def _on_stack_in_cupy(
    cupy: Any, solver: Callable[[Any], Any], a: Any, outputs: tuple[Any, ...], one_at_a_time: bool
) -> Any:
    if not one_at_a_time and max(a.shape[-2:]) <= _LARGEST_JACOBI:
        # Jacobi's method reports a failure where rounding keeps it just short of its tolerance, the machine epsilon.
        with importlib.import_module("cupyx").errstate(linalg="ignore"):
            return solver(a)
    for at in np.ndindex(a.shape[:-2]):
        values = solver(a[at])
        for output, value in zip(outputs, values if isinstance(values, tuple) else (values,), strict=True):
            cupy.copyto(output[at], value)
    return None


def svd(x: Any, /, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    """U, S and Vh, or only S. With `hermitian`, only the lower triangle is read."""
    a = matrices("svd", x)
    a = from_lower_triangle("svd", a) if hermitian else a
    *batch, rows, columns = a.shape
    count = min(rows, columns)
    s = (*batch, count), real_dtype(a.dtype)
    if not compute_uv:
        return _run_iterative("svd", a, {"compute_uv": False}, s)[0]
    u = (*batch, rows, rows if full_matrices else count), a.dtype
    vh = (*batch, columns if full_matrices else count, columns), a.dtype
    return SVDResult(*_run_iterative("svd", a, {"full_matrices": bool(full_matrices)}, u, s, vh))


def svdvals(x: Any, /) -> Array:
    """The singular values, largest first."""
    values: Array = svd(x, compute_uv=False)
    return values


def eig(x: Any, /) -> EigResult:
    """The eigenvalues, in no order, and the eigenvectors as columns. Both are always complex."""
    a = matrices("eig", x, square=True)
    dtype = complex_dtype(a.dtype)
    return EigResult(*_run_iterative("eig", a, {}, (a.shape[:-1], dtype), (a.shape, dtype)))


def eigvals(x: Any, /) -> Array:
    """The eigenvalues, in no order. They are always complex."""
    a = matrices("eigvals", x, square=True)
    return _run_iterative("eigvals", a, {}, (a.shape[:-1], complex_dtype(a.dtype)))[0]


def _triangle(name: str) -> dict[str, str]:
    if name not in ("L", "U", "l", "u"):
        raise ValueError(f'UPLO is "L" or "U", not {name!r}.')
    return {"UPLO": name.upper()}


def eigh(x: Any, /, UPLO: str = "L") -> EigResult:
    """A Hermitian matrix's eigenvalues, ascending, and its eigenvectors as columns, from one triangle of it."""
    a = matrices("eigh", x, square=True)
    return EigResult(
        *_run_iterative("eigh", a, _triangle(UPLO), (a.shape[:-1], real_dtype(a.dtype)), (a.shape, a.dtype))
    )


def eigvalsh(x: Any, /, UPLO: str = "L") -> Array:
    """A Hermitian matrix's eigenvalues, ascending, from one triangle of it."""
    a = matrices("eigvalsh", x, square=True)
    return _run_iterative("eigvalsh", a, _triangle(UPLO), (a.shape[:-1], real_dtype(a.dtype)))[0]
