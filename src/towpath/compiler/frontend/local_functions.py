"""NumPy's functions that make, combine and reduce small arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from towpath.compiler.intrinsics.fma import fma
from towpath.compiler.ir import checks, mixed, unsigned
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import call, cast, integer, part, select
from towpath.compiler.ir.types import BOOL, FLOAT, INT, UINT, DType, Scalar, sum_dtype
from towpath.compiler.ir.values import NONE, Local, Unsupported, Value

from .local_arrays import LocalArrays, check_size, grid_of, known_dtype
from .reducers import UFUNCS

Rule = Callable[..., Value]  # takes the `LocalArrays`, and then what the function takes

_MOST_PRODUCTS = 4096  # Each is written out, and these already take seconds to compile.


def _dtype(given: Value) -> DType | None:
    return None if given == NONE else known_dtype(given)


def _full(arrays: LocalArrays, shape: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    sizes, chosen, builder = check_size(arrays.known_shape(shape)), _dtype(dtype), arrays.builder

    def filled(number: ir.Expr) -> Local:
        if number.type == UINT and chosen is None:
            raise unsigned.needs_dtype("np.full")
        if number.type in (INT, UINT) and chosen is not None:
            checks.of_python_number(builder, number, chosen)
        item = builder.hold_number(cast(number, Scalar(number.type.dtype if chosen is None else chosen)))
        return Local(sizes, (item,) * int(np.prod(sizes)))

    return mixed.by_type(builder, filled, builder.any_number(fill_value))


def _filled(value: float) -> Rule:
    return lambda arrays, shape, dtype=NONE: _full(arrays, shape, ir.Const(value, FLOAT), dtype)


def _filled_like(value: float) -> Rule:
    def rule(arrays: LocalArrays, a: Value, dtype: Value = NONE) -> Local:
        like, chosen = arrays.read(a), _dtype(dtype)
        item = cast(ir.Const(value, FLOAT), like.type if chosen is None else Scalar(chosen))
        return Local(like.shape, (item,) * len(like.items))

    return rule


def _chain(arrays: LocalArrays, ufunc: np.ufunc, items: Iterable[ir.Expr]) -> ir.Expr:
    return functools.reduce(lambda total, item: arrays.builder.hold_number(call(ufunc, total, item)), items)


def _reduction(op: str) -> Rule:
    def rule(arrays: LocalArrays, a: Value) -> Value:
        local = arrays.read(a)
        dtype = sum_dtype(local.type) if op in ("sum", "prod") else local.type.dtype
        held = Scalar(BOOL.dtype if op in ("any", "all") else dtype)
        return _chain(arrays, UFUNCS[op], (cast(item, held) for item in local.items))

    return rule


def _position_of(beats: np.ufunc) -> Rule:
    def rule(arrays: LocalArrays, a: Value) -> Value:
        (best, *others), hold = arrays.read(a).items, arrays.builder.hold_number
        position = cast(integer(0), Scalar(INT.dtype))
        for at, rival in enumerate(others, 1):
            first_nan = call(np.greater, call(np.isnan, rival), call(np.isnan, best))
            wins = hold(call(np.logical_or, call(beats, rival, best), first_nan))
            position = hold(select(wins, integer(at), position, position.type))
            best = hold(select(wins, rival, best, best.type))
        return position

    return rule


def _sum_of_products(arrays: LocalArrays, left: Iterable[ir.Expr], right: Iterable[ir.Expr]) -> ir.Expr:
    return _chain(arrays, np.add, (call(np.multiply, *pair) for pair in zip(left, right, strict=True)))


def matmul(arrays: LocalArrays, a: Value, b: Value) -> Value:
    left, right = grid_of(arrays.read(a)), grid_of(arrays.read(b))
    if left.ndim > 2 or right.ndim > 2 or left.shape[-1] != right.shape[0]:
        raise Unsupported(f"arrays of shapes {left.shape} and {right.shape} have no product in kernels.")
    shape = left.shape[:-1] + right.shape[1:]
    rows, columns = left.reshape(-1, len(right)), right.reshape(len(right), -1).T
    if (count := rows.size * len(columns)) > _MOST_PRODUCTS:
        raise Unsupported(f"this product has {count:,} terms, and the limit is {_MOST_PRODUCTS:,}. Write it as loops.")
    items = [_sum_of_products(arrays, row, column) for row in rows for column in columns]
    return arrays.made_of(shape, items) if shape else items[0]


def _outer(arrays: LocalArrays, a: Value, b: Value) -> Local:
    left, right = arrays.read(a).items, arrays.read(b).items
    return arrays.made_of(check_size((len(left), len(right))), [call(np.multiply, x, y) for x in left for y in right])


def _cross(arrays: LocalArrays, a: Value, b: Value) -> Local:
    left, right = arrays.read(a), arrays.read(b)
    if not left.shape == right.shape == (3,):
        raise Unsupported(
            f"cross takes two 3-vectors in kernels, and these have shapes {left.shape} and {right.shape}."
        )

    def product(i: int, j: int) -> ir.Expr:
        return call(np.multiply, left.items[i], right.items[j])

    return arrays.made_of((3,), [call(np.subtract, product(i, j), product(j, i)) for i, j in ((1, 2), (2, 0), (0, 1))])


def _inexact(local: Local) -> Sequence[ir.Expr]:
    return local.items if local.type.kind in "fc" else [cast(item, Scalar(FLOAT.dtype)) for item in local.items]


def _norm(arrays: LocalArrays, x: Value) -> ir.Expr:
    local = arrays.read(x)
    items = _inexact(local)
    reals = [part(name, item) for name in ("real", "imag")[: 1 + (local.type.kind == "c")] for item in items]
    return call(np.sqrt, _sum_of_products(arrays, reals, reals))


def _mean(arrays: LocalArrays, a: Value) -> ir.Expr:
    local = arrays.read(a)
    total = _chain(arrays, np.add, _inexact(local))
    return call(np.divide, total, integer(len(local.items)))


def _eye(arrays: LocalArrays, n: Value, *, dtype: Value = NONE) -> Value:
    size, _ = check_size(arrays.known_shape((n, n)))
    rows = tuple(tuple(ir.Const(float(row == column), FLOAT) for column in range(size)) for row in range(size))
    return arrays.converted(rows, _dtype(dtype))


def _trace(arrays: LocalArrays, a: Value) -> Value:
    grid = grid_of(arrays.read(a))
    if grid.ndim != 2:
        raise Unsupported(f"trace takes a matrix in kernels, and this has shape {grid.shape}.")
    return _REDUCTIONS["sum"](arrays, Local((min(grid.shape),), tuple(grid.diagonal())))


def items_of(arrays: LocalArrays, sequence: Value) -> tuple[Value, ...]:
    items = arrays.unpacked(sequence)
    if not isinstance(items, tuple):
        raise Unsupported("a tuple or a small array is needed here.")
    return items


def _python_sum(arrays: LocalArrays, sequence: Value, start: Value = integer(0)) -> Value:  # noqa: B008
    total = start
    for item in items_of(arrays, sequence):
        total = arrays.builder.hold(arrays.operate(np.add, total, item))
    return total


_REDUCTIONS = {
    **{op: _reduction(op) for op in UFUNCS},
    "argmin": _position_of(np.less),
    "argmax": _position_of(np.greater),
    "mean": _mean,
    "trace": _trace,
}
METHODS: dict[str, Rule] = {
    **_REDUCTIONS,
    "dot": matmul,
    "copy": lambda arrays, a: arrays.converted(a),
    "astype": lambda arrays, a, dtype: arrays.converted(a, known_dtype(dtype)),
}
_FUNCTIONS: dict[Any, Rule] = {
    np.zeros: _filled(0.0),
    np.empty: _filled(0.0),
    np.zeros_like: _filled_like(0.0),
    np.empty_like: _filled_like(0.0),
    np.dot: matmul,
    np.matmul: matmul,
    np.ones: _filled(1.0),
    np.ones_like: _filled_like(1.0),
    np.full: _full,
    np.eye: _eye,
    np.array: lambda arrays, a, dtype=NONE: arrays.converted(a, _dtype(dtype)),
    np.copy: METHODS["copy"],
    np.outer: _outer,
    np.cross: _cross,
    np.linalg.norm: _norm,
    tuple: items_of,
    sum: _python_sum,
}
_FUNCTIONS |= {getattr(np, name): rule for name, rule in _REDUCTIONS.items()}


def rule_for(function: object) -> Rule | None:
    return next((rule for known, rule in _FUNCTIONS.items() if known is function), None)


def works_on_arrays(function: object) -> bool:
    """Whether this function of numbers also takes arrays, element by element."""
    is_type = isinstance(function, type) and issubclass(function, np.generic)
    return is_type or isinstance(function, np.ufunc) or any(function is known for known in _ELEMENT_WISE)


_ELEMENT_WISE = (abs, np.where, np.clip, np.round, np.angle, fma)
