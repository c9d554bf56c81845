"""NumPy's functions that only move the elements of small arrays. NumPy itself moves their expressions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import cast, integer
from towpath.compiler.ir.types import Scalar
from towpath.compiler.ir.values import NONE, Local, Row, Unsupported, Value, is_sequence

from .local_arrays import Grid, LocalArrays, check_size, grid_of

Rule = Callable[..., Value]


def _option(arrays: LocalArrays, value: Value) -> Any:
    if is_sequence(value):
        return tuple(_option(arrays, item) for item in value)
    return None if value == NONE else arrays.known(value, "an axis, a shift or a shape")


def _applied(arrays: LocalArrays, function: Callable[..., Any], grids: Any, *args: Value, **keywords: Value) -> Grid:
    options = {name: _option(arrays, value) for name, value in keywords.items()}
    try:
        return np.asarray(function(grids, *(_option(arrays, arg) for arg in args), **options))
    except (TypeError, ValueError) as error:
        raise Unsupported(f"{function.__name__}: {error}.") from None


def _local(grid: Grid, element: Scalar) -> Local:
    items = (cast(item if isinstance(item, ir.Expr) else integer(0), element) for item in grid.flat)
    return Local(check_size(grid.shape), tuple(items))


def _of_one(function: Callable[..., Any]) -> Rule:
    def rule(arrays: LocalArrays, a: Value, /, *args: Value, **keywords: Value) -> Value:
        local = arrays.read(a)
        result = _applied(arrays, function, grid := grid_of(local), *args, **keywords)
        made = _local(result, local.type)
        source = a.array if isinstance(a, Row) else local.identity
        # Where NumPy may give a view, the kernel must not tell it from a copy.
        is_view = source is not None and np.may_share_memory(result, grid)
        return arrays.builder.sharing(made, source) if is_view else made

    return rule


def _of_several(function: Callable[..., Any]) -> Rule:
    def rule(arrays: LocalArrays, pieces: Value, /, *args: Value, **keywords: Value) -> Value:
        items = arrays.unpacked(pieces)
        if not is_sequence(items) or not items:
            raise Unsupported(f"{function.__name__} takes a list or a tuple of small arrays.")
        locals_ = list(map(arrays.read, items))
        element = Scalar(np.result_type(*(local.type.dtype for local in locals_)))
        return _local(_applied(arrays, function, list(map(grid_of, locals_)), *args, **keywords), element)

    return rule


def _transpose(arrays: LocalArrays, a: Value, *axes: Value) -> Value:
    if not isinstance(a, Row):
        return _of_one(np.ndarray.transpose)(arrays, a, *axes)
    probe = np.empty(range(1, a.ndim + 1), "V0")  # whose sizes show where each axis goes
    return replace(
        a, axes=tuple(a.axes[size - 1] for size in _applied(arrays, np.ndarray.transpose, probe, *axes).shape)
    )


METHODS: dict[str, Rule] = {
    **{name: _of_one(getattr(np.ndarray, name)) for name in ("reshape", "ravel", "flatten", "diagonal")},
    "transpose": _transpose,
}
FUNCTIONS: dict[Any, Rule] = {
    **{function: _of_one(function) for function in (np.reshape, np.ravel, np.diag, np.diagonal, np.roll, np.flip)},
    **{
        function: _of_several(function)
        for function in (np.stack, np.vstack, np.hstack, np.column_stack, np.concatenate)
    },
    np.ascontiguousarray: _of_one(np.ascontiguousarray),
    np.transpose: lambda arrays, a, axes=NONE: _transpose(arrays, a, axes),
}
