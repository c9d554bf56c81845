"""The public routines. Each checks its shapes, and names the kind of problem that it is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from towpath.runtime.core.devices import Device

from ._arguments import checks
from ._arguments.call import Call
from ._planning.problems import Cholesky, Product, RankUpdate, SymmetricProduct, TriangularProduct, TriangularSolve

Devices = Sequence[str | Device] | str | Device | None
Progress = bool | Callable[[float], object] | None
Trans = str | int


def gemm(
    a: Any,
    b: Any,
    out: Any = None,
    alpha: complex = 1,
    beta: complex = 0,
    devices: Devices = None,
    memory_limit: int | None = None,
    *,
    trans_a: Trans = "N",
    trans_b: Trans = "N",
    progress: Progress = False,
) -> Any:
    """`out = alpha * op(a) @ op(b) + beta * out`, where `op` is chosen by "N", "T" or "C" (the conjugate transpose).

    Each matrix may be a NumPy array, a memory map, pinned, or on any device. `devices` share the work, and each uses
    at most `memory_limit` bytes for tiles. `progress` is True for a bar, or a function of the fraction done.
    Returns `out`, or a new matrix that lives where the operands do.
    """
    call = Call("gemm", a, b, out, alpha, beta, devices, memory_limit, progress)
    left, right = call.operands(checks.letter("gemm", "trans_a", trans_a), checks.letter("gemm", "trans_b", trans_b))
    if left.shape[1] != right.shape[0]:
        raise ValueError(
            f"gemm: op(a) has shape {left.shape} and op(b) has shape {right.shape}.\n"
            "The first must have as many columns as the second has rows."
        )
    return call.run(Product, left, right, (left.shape[0], right.shape[1]))


def symm(
    a: Any,
    b: Any,
    out: Any = None,
    alpha: complex = 1,
    beta: complex = 0,
    devices: Devices = None,
    memory_limit: int | None = None,
    *,
    side: str = "left",
    lower: bool = False,
    progress: Progress = False,
) -> Any:
    """`out = alpha * a @ b + beta * out`, or `b @ a` on the right, for a symmetric `a` given by one triangle."""
    call = Call("symm", a, b, out, alpha, beta, devices, memory_limit, progress)
    return _with_square(call, SymmetricProduct, side, lower)


def hemm(
    a: Any,
    b: Any,
    out: Any = None,
    alpha: complex = 1,
    beta: complex = 0,
    devices: Devices = None,
    memory_limit: int | None = None,
    *,
    side: str = "left",
    lower: bool = False,
    progress: Progress = False,
) -> Any:
    """`out = alpha * a @ b + beta * out`, or `b @ a` on the right, for a Hermitian `a` given by one triangle."""
    call = Call("hemm", a, b, out, alpha, beta, devices, memory_limit, progress)
    return _with_square(call, SymmetricProduct, side, lower)


def syrk(
    a: Any,
    out: Any = None,
    alpha: complex = 1,
    beta: complex = 0,
    devices: Devices = None,
    memory_limit: int | None = None,
    *,
    lower: bool = False,
    trans: Trans = "N",
    progress: Progress = False,
) -> Any:
    """One triangle of `out = alpha * op(a) @ op(a).T + beta * out`."""
    call = Call("syrk", a, a, out, alpha, beta, devices, memory_limit, progress)
    return _rank_update(call, lower, trans)


def herk(
    a: Any,
    out: Any = None,
    alpha: complex = 1,
    beta: complex = 0,
    devices: Devices = None,
    memory_limit: int | None = None,
    *,
    lower: bool = False,
    trans: Trans = "N",
    progress: Progress = False,
) -> Any:
    """One triangle of `out = alpha * op(a) @ op(a).conj().T + beta * out`. `alpha` and `beta` are real."""
    call = Call("herk", a, a, out, alpha, beta, devices, memory_limit, progress)
    return _rank_update(call, lower, trans)


def syr2k(
    a: Any,
    b: Any,
    out: Any = None,
    alpha: complex = 1,
    beta: complex = 0,
    devices: Devices = None,
    memory_limit: int | None = None,
    *,
    lower: bool = False,
    trans: Trans = "N",
    progress: Progress = False,
) -> Any:
    """One triangle of `out = alpha * (op(a) @ op(b).T + op(b) @ op(a).T) + beta * out`."""
    call = Call("syr2k", a, b, out, alpha, beta, devices, memory_limit, progress)
    return _rank_update(call, lower, trans)


def her2k(
    a: Any,
    b: Any,
    out: Any = None,
    alpha: complex = 1,
    beta: complex = 0,
    devices: Devices = None,
    memory_limit: int | None = None,
    *,
    lower: bool = False,
    trans: Trans = "N",
    progress: Progress = False,
) -> Any:
    """One triangle of `out = p + p.conj().T + beta * out`, where `p = alpha * op(a) @ op(b).conj().T`."""
    call = Call("her2k", a, b, out, alpha, beta, devices, memory_limit, progress)
    return _rank_update(call, lower, trans)


def syrkx(
    a: Any,
    b: Any,
    out: Any = None,
    alpha: complex = 1,
    beta: complex = 0,
    devices: Devices = None,
    memory_limit: int | None = None,
    *,
    lower: bool = False,
    trans: Trans = "N",
    progress: Progress = False,
) -> Any:
    """One triangle of `out = alpha * op(a) @ op(b).T + beta * out`, for a product known to be symmetric."""
    call = Call("syrkx", a, b, out, alpha, beta, devices, memory_limit, progress)
    return _rank_update(call, lower, trans)


def herkx(
    a: Any,
    b: Any,
    out: Any = None,
    alpha: complex = 1,
    beta: complex = 0,
    devices: Devices = None,
    memory_limit: int | None = None,
    *,
    lower: bool = False,
    trans: Trans = "N",
    progress: Progress = False,
) -> Any:
    """One triangle of `out = alpha * op(a) @ op(b).conj().T + beta * out`, for a product known to be Hermitian."""
    call = Call("herkx", a, b, out, alpha, beta, devices, memory_limit, progress)
    return _rank_update(call, lower, trans)


def trmm(
    a: Any,
    b: Any,
    out: Any = None,
    alpha: complex = 1,
    devices: Devices = None,
    memory_limit: int | None = None,
    *,
    side: str = "left",
    lower: bool = False,
    trans: Trans = "N",
    unit_diagonal: bool = False,
    progress: Progress = False,
) -> Any:
    """`out = alpha * op(a) @ b`, or `b @ op(a)` on the right, for a triangular `a`. `out` may be `b`."""
    call = Call("trmm", a, b, out, alpha, 0, devices, memory_limit, progress)
    return _with_square(call, TriangularProduct, side, lower, trans, unit_diagonal)


def trsm(
    a: Any,
    b: Any,
    out: Any = None,
    alpha: complex = 1,
    devices: Devices = None,
    memory_limit: int | None = None,
    *,
    side: str = "left",
    lower: bool = False,
    trans: Trans = "N",
    unit_diagonal: bool = False,
    progress: Progress = False,
) -> Any:
    """Solves `op(a) @ out = alpha * b`, or `out @ op(a)` on the right, for a triangular `a`. `out` may be `b`."""
    call = Call("trsm", a, b, out, alpha, 0, devices, memory_limit, progress)
    return _with_square(call, TriangularSolve, side, lower, trans, unit_diagonal)


def cholesky(
    a: Any,
    out: Any = None,
    devices: Devices = None,
    memory_limit: int | None = None,
    *,
    lower: bool = False,
    progress: Progress = False,
) -> Any:
    """The upper triangular `u` for which `u.conj().T @ u` is `a`, or with `lower` its adjoint. `out` may be `a`.

    Only that triangle of `a` is used, and only that of `out` is written. If `a` is not positive definite, it raises
    `numpy.linalg.LinAlgError`, which says how much of `out` is valid.
    """
    call = Call("cholesky", a, a, out, 1, 0, devices, memory_limit, progress)
    matrix, lower = call.operands()[0], checks.flag("cholesky", "lower", lower)
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"cholesky: a has shape {matrix.shape}, but must be square.")
    # The lower factor is the transpose of the upper factor of `a.T`.
    return call.run(Cholesky, matrix, matrix, matrix.shape, right=lower, lower=lower)


def _with_square(
    call: Call, kind: type[Product], side: str, lower: bool, trans: Trans = "N", unit_diagonal: bool = False
) -> Any:
    name = call.name
    right, letter = checks.is_right(name, side), checks.letter(name, "trans", trans)
    a, b = call.operands(letter)
    if a.shape != (b.shape[right],) * 2:
        raise ValueError(
            f"{name}: a has shape {a.shape[:: 1 if letter == 'N' else -1]} and b has shape {b.shape}.\n"
            f"On the {side}, a must be square, with a row for each {'column' if right else 'row'} of b."
        )
    lower = checks.flag(name, "lower", lower) == (letter == "N")
    unit_diagonal = checks.flag(name, "unit_diagonal", unit_diagonal)
    return call.run(kind, a, b, b.shape, right=right, lower=lower, unit_diagonal=unit_diagonal)


def _rank_update(call: Call, lower: bool, trans: Trans) -> Any:
    name = call.name
    letter = checks.letter(name, "trans", trans)
    if letter == "C" and call.dtype.kind == "c" and name.startswith("sy"):
        raise ValueError(f'{name} does not conjugate. Use trans="T", or {name.replace("sy", "he")} with trans="C".')
    a, b = call.operands(letter, letter)
    if a.shape != b.shape:
        raise ValueError(f"{name}: op(a) has shape {a.shape} and op(b) has shape {b.shape}, but they must be alike.")
    return call.run(RankUpdate, a, b, (a.shape[0],) * 2, lower=checks.flag(name, "lower", lower))
