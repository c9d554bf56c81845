"""The ufuncs of `scipy.special` that CuPy has too."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array
from towpath.arrays.core.assignment import new_view
from towpath.arrays.core.elementwise import as_arrays
from towpath.arrays.interop import host_ufuncs
from towpath.arrays.interop.delegation import without_gaps
from towpath.compiler.ir.types import DType
from towpath.runtime.interop import libraries
from towpath.runtime.interop.libraries import Routine

from .targets import module_of

_NUMBERS = (int, float, complex)  # which take the precision of the arrays beside them


def call(name: str, ufunc: np.ufunc, *args: Any, out: Any = None, where: Any = True, **options: Any) -> Any:
    operands, out = args[: ufunc.nin], args[ufunc.nin :] or out
    if options or len(operands) < ufunc.nin:
        return host_ufuncs.call(
            ufunc, operands, {"out": out, "where": where, **options}, "CuPy's takes no such options."
        )
    given = [operand for operand in operands if type(operand) not in _NUMBERS]
    if not given and out is None:
        return ufunc(*operands)  # No array is involved, so no device is.
    views = [*map(view_of, as_arrays(*given))]
    if not views:
        return call(name, ufunc, np.asarray(operands[0]), *operands[1:], out=out, where=where)
    dtypes: Any = iter([view.dtype for view in views])
    kinds: list[Any] = [type(operand) if type(operand) in _NUMBERS else next(dtypes) for operand in operands]
    loop = _loop(ufunc, *kinds)
    engine, shape = views[0].engine, views[0].shape
    if len(views) > 1 and any(view.shape != shape for view in views):
        shape = np.broadcast_shapes(*[view.shape for view in views])
    if engine.target.is_gpu and any(dtype.kind == "c" for dtype in loop):
        return host_ufuncs.call(ufunc, operands, {"out": out, "where": where}, "On a GPU it takes only real numbers.")
    results = [new_view(engine, shape, dtype) for dtype in loop[ufunc.nin :]]
    numbers = [operand if type(operand) in _NUMBERS else None for operand in operands]

    def run(library: Any, *arrays: Any) -> None:
        rest = iter(arrays)
        inputs = [next(rest) if number is None else number for number in numbers]
        if library is np:
            ufunc(*inputs, *rest)
            return
        # CuPy would choose among its loops by other rules.
        inputs = [
            x.astype(dtype, copy=False) if number is None else dtype.type(x)
            for x, number, dtype in zip(inputs, numbers, loop, strict=False)
        ]
        getattr(module_of(library, "special"), name)(*inputs, *rest)

    if results[0].size:
        libraries.run(Routine(f"special.{name}", run), [*map(without_gaps, views)], results)
    return host_ufuncs.delivered([*map(Array, results)], out, where)


def with_host_fallback(own: Any) -> Any:
    """One of Towpath's own ufuncs, which now leaves to SciPy what it refuses, such as complex numbers."""
    if not (ufunc := getattr(own, "numpy_function", None)):
        return own

    @functools.wraps(own)
    def function(*args: Any, **options: Any) -> Any:
        try:
            return own(*args, **options)
        except TypeError:
            options = {"out": args[ufunc.nin :] or None, **options}
        return host_ufuncs.call(ufunc, args[: ufunc.nin], options, "Towpath has no such function of these arguments.")

    return function


@functools.cache
def _loop(ufunc: np.ufunc, *dtypes: Any) -> tuple[DType, ...]:
    return ufunc.resolve_dtypes((*dtypes, *[None] * ufunc.nout))
