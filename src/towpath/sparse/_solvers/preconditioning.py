"""Puts every kind of preconditioner into the one form that the methods use."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.arrays.interop.host import to_numpy
from towpath.groups.group import ALONE
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_reduce
from towpath.runtime.submission.recordings.recording import Recording, record

from .operator import Operator, call_into, is_scipy_operator

Apply = Callable[[Array, Array], None]

# Recording takes milliseconds. Short solves are spared it, and in others a GPU has work queued by then.
_CALLS_BEFORE_RECORDING = 9


class Preconditioning(NamedTuple):
    """Jacobi is an `inverse` diagonal, which the methods fold into their kernels. Others `apply(r, out)`."""

    inverse: Array | None = None
    apply: Apply | None = None
    waits: bool = False  # whether applying it makes the host wait anyway


def preconditioned(inverse: Any, i: int, value: Any) -> Any:
    return value if inverse is None else inverse[i] * value


def is_preconditioner_object(given: Any) -> bool:
    return all(hasattr(given, name) for name in ("apply", "name", "is_symmetric"))


def name_of(given: Any) -> str:
    if given is None or isinstance(given, str):
        return given or "none"
    return str(given.name) if is_preconditioner_object(given) else "function"


@kernel
def _invert(i: int, diagonal: Any, part: Any, inverse: Any) -> Any:
    inverse[i] = 1 / part(diagonal[i])
    return not np.isfinite(inverse[i])


def jacobi(diagonal: Array, part: Any, operator: Operator, first_row: int) -> Preconditioning:
    """Divides by `part` of each diagonal entry: the entry itself, its real part or its magnitude."""
    is_complex = np.iscomplexobj(part(diagonal.dtype.type(1)))
    inverse = empty(
        diagonal.size, operator.dtype if is_complex else np.finfo(operator.dtype).dtype, device=operator.device
    )
    if parallel_reduce(diagonal.size, _invert, diagonal, part, inverse):
        row = first_row + np.flatnonzero(~np.isfinite(to_numpy(inverse)))[0]
        raise ValueError(
            f"The matrix has a zero on its diagonal, in row {row + 1} (counting from 1), and Jacobi divides by it.\n"
            'Such a matrix is not positive definite. Try the preconditioner "ilu" or none, or let solve choose.'
        )
    return Preconditioning(inverse)


def adapted(given: Any, operator: Operator) -> Preconditioning:
    """From an object with `apply`, or from a function of a vector."""
    if not is_preconditioner_object(given):
        on_host = is_scipy_operator(given)

        def call(r: Array, out: Array) -> None:
            with operator.group.together():
                call_into(given, r, out, "The preconditioner", on_host=on_host)

        return Preconditioning(apply=call, waits=on_host)
    apply, dtype = given.apply, np.dtype(getattr(given, "dtype", operator.dtype))
    if dtype != operator.dtype:
        apply = partial(_apply_in_dtype, apply, dtype)
    if operator.group is ALONE and getattr(given, "is_recordable", True):
        return Preconditioning(apply=_Recorded(apply))
    return Preconditioning(apply=apply, waits=True)


def _apply_in_dtype(apply: Apply, dtype: np.dtype[Any], r: Array, out: Array) -> None:
    """A real preconditioner takes the two parts of a complex vector in turn."""
    parts = [(r.real, out.real), (r.imag, out.imag)] if r.dtype.kind != dtype.kind else [(r, out)]
    converted, result = (empty(r.size, dtype, device=r.device) for _ in range(2))
    for source, destination in parts:
        converted[...] = source
        apply(converted, result)
        destination[...] = result


class _Recorded:
    """Submits a preconditioner's many kernels as one replay. The methods apply it to a few fixed pairs of vectors."""

    def __init__(self, apply: Apply) -> None:
        self._apply, self._calls = apply, 0
        self._recordings: dict[tuple[int, int], Recording] = {}

    def __call__(self, r: Array, out: Array) -> None:
        self._calls += 1
        if self._calls <= _CALLS_BEFORE_RECORDING:
            return self._apply(r, out)
        key = id(r), id(out)
        if key not in self._recordings:
            with record() as recording:
                self._apply(r, out)
            self._recordings[key] = recording
        self._recordings[key].replay()
