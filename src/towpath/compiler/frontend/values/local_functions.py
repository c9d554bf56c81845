"""NumPy's functions that make, combine and reduce small arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from towpath.compiler.frontend.reducers import UFUNCS
from towpath.compiler.intrinsics.fma import fma
from towpath.compiler.ir import checks, mixed, unsigned
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import beyond_half, call, cast, integer, part, select
from towpath.compiler.ir.types import BOOL, COMPLEX, FLOAT, INT, UINT, DType, Scalar, sum_dtype
from towpath.compiler.ir.values import NONE, Local, Row, Static, Unsupported, Value, is_sequence

from . import rearranging
from .local_arrays import LocalArrays, check_size, grid_of, is_array

Rule = Callable[..., Value]  # takes the `LocalArrays`, and then what the function takes

_FALSE = ir.Const(False, BOOL)
_MOST_PRODUCTS = 4096  # Each is written out, and these already take seconds to compile.


def _dtype(arrays: LocalArrays, given: Value) -> DType | None:
    return None if given == NONE else arrays.known_dtype(given)


def _full(arrays: LocalArrays, shape: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    sizes, chosen, builder = check_size(arrays.known_shape(shape)), _dtype(arrays, dtype), arrays.builder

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
        like, chosen = arrays.read(a), _dtype(arrays, dtype)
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
        return cast(_chain(arrays, UFUNCS[op], (beyond_half(cast(item, held)) for item in local.items)), held)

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
    pairs = list(zip(left, right, strict=True))
    total = _chain(arrays, np.add, (call(np.multiply, *map(beyond_half, pair)) for pair in pairs))
    return cast(total, call(np.multiply, *pairs[0]).type)


def _matmul(arrays: LocalArrays, a: Value, b: Value) -> Value:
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


def _euclidean(arrays: LocalArrays, x: Value) -> ir.Expr:
    local = arrays.read(x)
    items = _inexact(local)
    reals = [part(name, item) for name in ("real", "imag")[: 1 + (local.type.kind == "c")] for item in items]
    return call(np.sqrt, _sum_of_products(arrays, reals, reals))


def _mean(arrays: LocalArrays, a: Value) -> ir.Expr:
    items = _inexact(arrays.read(a))
    total = _chain(arrays, np.add, map(beyond_half, items))
    return cast(call(np.divide, total, integer(len(items))), items[0].type)


def _eye(arrays: LocalArrays, n: Value, *, dtype: Value = NONE) -> Value:
    size, _ = check_size(arrays.known_shape((n, n)))
    rows = tuple(tuple(ir.Const(float(row == column), FLOAT) for column in range(size)) for row in range(size))
    return arrays.converted(rows, _dtype(arrays, dtype))


def _trace(arrays: LocalArrays, a: Value) -> Value:
    grid = grid_of(arrays.read(a))
    if grid.ndim != 2:
        raise Unsupported(f"trace takes a matrix in kernels, and this has shape {grid.shape}.")
    return _REDUCTIONS["sum"](arrays, Local((min(grid.shape),), tuple(grid.diagonal())))


def _along_axes(whole: Rule) -> Rule:
    """Gives `axis` and `keepdims` to a reduction of all an array's elements."""

    def rule(arrays: LocalArrays, a: Value, axis: Value = NONE, *, keepdims: Value = _FALSE) -> Value:
        grid = grid_of(arrays.read(a))
        given = [arrays.known(one, "an axis") for one in (axis if is_sequence(axis) else [axis] * (axis != NONE))]
        try:
            axes = normalize_axis_tuple(range(grid.ndim) if axis == NONE else given, grid.ndim)
        except ValueError as error:
            raise Unsupported(f"{error}.") from None
        lanes = np.moveaxis(grid, axes, range(-len(axes), 0)).reshape(-1, math.prod(grid.shape[at] for at in axes))
        items = [arrays.builder.number(whole(arrays, Local((len(lane),), tuple(lane)))) for lane in lanes]
        keeps = arrays.known(cast(arrays.builder.number(keepdims), INT), "keepdims")
        shape = tuple(1 if at in axes else size for at, size in enumerate(grid.shape) if keeps or at not in axes)
        return arrays.made_of(shape, items) if shape else items[0]

    return rule


def _norm(arrays: LocalArrays, x: Value, ord: Value = NONE, axis: Value = NONE, keepdims: Value = _FALSE) -> Value:
    local, order = arrays.read(x), ord.value if isinstance(ord, ir.Const) else None
    is_of_vectors = len(local.shape) == 1 if axis == NONE else not is_sequence(axis)
    if ord != NONE and not (is_of_vectors and order in (1, 2, math.inf)):
        raise Unsupported("in kernels, the ord of a norm is None or, for vectors, the literal 1, 2 or np.inf.")
    if order in (1, math.inf):
        sizes = arrays.made_of(local.shape, [call(np.absolute, item) for item in _inexact(local)])
        return _REDUCTIONS["sum" if order == 1 else "max"](arrays, sizes, axis, keepdims=keepdims)
    return _along_axes(_euclidean)(arrays, local, axis, keepdims=keepdims)


def _arange(arrays: LocalArrays, *bounds: Value, dtype: Value = NONE) -> Value:
    known = [arrays.known(bound, "a bound of arange") for bound in bounds]
    if not 1 <= len(known) <= 3 or known[2:] == [0]:
        raise Unsupported("arange takes one to three integers in kernels, and no step of zero.")
    check_size((len(span := range(*known)),))
    return arrays.converted(tuple(map(integer, span)), _dtype(arrays, dtype))


def _asarray(arrays: LocalArrays, a: Value, dtype: Value = NONE) -> Value:
    own = a.array.type.dtype if isinstance(a, Row) else a.type.dtype if isinstance(a, Local) else None
    chosen = _dtype(arrays, dtype)
    return a if is_array(a) and (chosen is None or chosen == own) else arrays.converted(a, chosen)


def _shape(arrays: LocalArrays, a: Value) -> tuple[Value, ...]:
    if is_sequence(a):
        return (integer(len(a)), *(_shape(arrays, a[0]) if a else ()))
    if isinstance(a, Row | Local):
        return tuple(integer(size) if isinstance(size, int) else size for size in a.shape)
    arrays.builder.any_number(a)
    return ()


def _view(arrays: LocalArrays, a: Value, dtype: Value) -> Value:
    """The same bits as another dtype of that size."""
    to = Scalar(arrays.known_dtype(dtype))

    def reinterpreted(number: ir.Expr) -> ir.Expr:
        own, bits = number.type, Scalar(np.dtype(f"i{min(to.dtype.itemsize, 8)}"))
        if own.weak:
            raise Unsupported(f"a Python {own} has no view. Make it NumPy's first, as in np.float64(x).")
        if own.dtype.itemsize != to.dtype.itemsize or {own.kind, to.kind} - set("iuf"):
            raise Unsupported(f"a view in kernels is between integers and floats of one size, not {own} and {to}.")
        word = ir.Apply("as_word", (number,), bits) if own.kind == "f" else cast(number, bits)
        return ir.Apply("from_word", (word,), to) if to.kind == "f" else cast(word, to)

    source = a.array if isinstance(a, Row) else getattr(a, "identity", None)
    result = arrays.map(reinterpreted, [a])
    return result if source is None else arrays.builder.sharing(result, source)


def item_of(number: ir.Expr) -> ir.Expr:
    """A NumPy number as a Python one."""
    whole = UINT if number.type.dtype == UINT.dtype else INT
    return cast(number, {"b": BOOL, "f": FLOAT, "c": COMPLEX}.get(number.type.kind, whole))


def _limits(info: Callable[[DType], object], arrays: LocalArrays, dtype: Value) -> Value:
    try:
        return Static(info(arrays.known_dtype(dtype)))
    except ValueError as error:
        raise Unsupported(f"{error}") from None


_REDUCTIONS: dict[str, Rule] = {
    **{op: _along_axes(_reduction(op)) for op in UFUNCS},
    "argmin": _along_axes(_position_of(np.less)),
    "argmax": _along_axes(_position_of(np.greater)),
    "mean": _along_axes(_mean),
    "trace": _trace,
}
METHODS: dict[str, Rule] = {
    **_REDUCTIONS,
    **rearranging.METHODS,
    "view": _view,
    "copy": lambda arrays, a: arrays.converted(a),
    "astype": lambda arrays, a, dtype: arrays.converted(a, arrays.known_dtype(dtype)),
}
OF_SCALARS: dict[str, Rule] = {
    "view": _view,
    "copy": lambda arrays, x: x,
    "astype": lambda arrays, x, dtype: mixed.converted(arrays.builder, x, Scalar(arrays.known_dtype(dtype))),
    "item": lambda arrays, x: mixed.by_type(arrays.builder, item_of, x),
}
_FUNCTIONS: dict[Any, Rule] = {
    np.zeros: _filled(0.0),
    np.empty: _filled(0.0),
    np.zeros_like: _filled_like(0.0),
    np.empty_like: _filled_like(0.0),
    np.dot: _matmul,
    np.matmul: _matmul,
    np.ones: _filled(1.0),
    np.ones_like: _filled_like(1.0),
    np.full: _full,
    np.eye: _eye,
    np.array: lambda arrays, a, dtype=NONE: arrays.converted(a, _dtype(arrays, dtype)),
    np.copy: METHODS["copy"],
    np.outer: _outer,
    np.cross: _cross,
    np.linalg.norm: _norm,
    np.linalg.cross: _cross,
    np.linalg.outer: _outer,
    np.linalg.matmul: _matmul,
    np.linalg.trace: _trace,
    np.identity: lambda arrays, n, dtype=NONE: _eye(arrays, n, dtype=dtype),
    np.arange: _arange,
    np.asarray: _asarray,
    np.shape: _shape,
    np.ndim: lambda arrays, a: integer(len(_shape(arrays, a))),
    np.result_type: lambda arrays, *dtypes: Static(np.result_type(*map(arrays.known_dtype, dtypes))),
    np.dtype: lambda arrays, dtype: Static(arrays.known_dtype(dtype)),
    np.finfo: functools.partial(_limits, np.finfo),
    np.iinfo: functools.partial(_limits, np.iinfo),
    np.amin: _REDUCTIONS["min"],
    np.amax: _REDUCTIONS["max"],
    **rearranging.FUNCTIONS,
}
_FUNCTIONS |= {getattr(np, name): rule for name, rule in _REDUCTIONS.items()}


def rule_for(function: object) -> Rule | None:
    return next((rule for known, rule in _FUNCTIONS.items() if known is function), None)


def works_on_arrays(function: object) -> bool:
    """Whether this function of numbers also takes arrays, element by element."""
    is_type = isinstance(function, type) and issubclass(function, np.generic)
    return is_type or isinstance(function, np.ufunc) or any(function is known for known in _ELEMENT_WISE)


_ELEMENT_WISE = (abs, np.where, np.clip, np.round, np.angle, fma)
