"""Element-wise operations. Shapes, dtypes and devices are checked at once, and the work joins the graph."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from towpath.compiler.fused.recipe import RAMP, Step, step
from towpath.compiler.ir.types import C_NAMES, READ_ONLY, SUPPORTED, DType, fits
from towpath.errors import DeviceError
from towpath.runtime.core.faults import caller
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.queues import current_engine

from . import array as arrays
from . import layouts
from .fusion.graph import attach, defer, node_of
from .indexing import check_broadcast
from .layouts import Order
from .masked import refuse_masked

if TYPE_CHECKING:
    from .array import Array

_BOOL, _FLOAT32 = np.dtype(bool), np.dtype(np.float32)
# A Python number's kind is its type, as NumPy has it: it adopts the precision of what it meets.
_KINDS: dict[type, Any] = {int: int, float: float, complex: complex, bool: _BOOL}
_KINDS |= {each.type: each for each in C_NAMES}
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_POWERS = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}
_steps: dict[tuple[Any, ...], Step] = {}


def as_arrays(*operands: Any) -> list[Array]:
    """The operands on their one device. NumPy's arrays, lists and numbers are uploaded to it."""
    from .creation import asarray, share

    shared = [share(each) if hasattr(each, "__cuda_array_interface__") else each for each in _unless_ours(operands)]
    given = [each if isinstance(each, arrays.Array) else other for each, other in zip(operands, shared, strict=True)]
    engines = [each._engine for each in given if isinstance(each, arrays.Array)]
    for engine in engines:
        if engine is not engines[0]:
            raise _on_two_devices(engines[0], engine)
    device = engines[0].device if engines else None
    return [each if isinstance(each, arrays.Array) else asarray(each, device=device) for each in given]


def _unless_ours(operands: Sequence[Any]) -> list[Any]:
    return [None if isinstance(each, arrays.Array) else each for each in operands]


def _on_two_devices(first: Engine, second: Engine) -> DeviceError:
    first.check_open()
    second.check_open()
    return DeviceError(
        f"One operand is on {first.device} and another on {second.device}.\n"
        f'An operation\'s arrays must share one device. Move one with .to_device("{first.device}").'
    )


def _gathered(operands: Sequence[Any]) -> tuple[list[Any], list[Any], tuple[int, ...], int, Engine]:
    """Each operand as a node or a number; their kinds; and the result's shape, size and engine."""
    args, kinds, array_type = [], [], arrays.Array
    first = None
    alike = True
    for each in operands:
        if type(each) is array_type:
            node = each._node or node_of(each)
            if first is None:
                first = node
            elif node.engine is not first.engine:
                raise _on_two_devices(first.engine, node.engine)
            elif node.shape != first.shape:
                alike = False
            args.append(node)
            kinds.append(node.dtype)
        elif (kind := _KINDS.get(type(each))) is not None:
            args.append(each)
            kinds.append(kind)
        else:
            return _gathered(_converted(operands))
    if first is None:
        return args, kinds, (), 1, current_engine()
    if alike:
        return args, kinds, first.shape, first.size, first.engine
    shape = broadcast_shapes(*(each.shape for each in operands if type(each) is array_type))
    return args, kinds, shape, math.prod(shape), first.engine


def _converted(operands: Sequence[Any]) -> list[Any]:
    plain = [_plain_number(each) for each in operands]
    others = iter(as_arrays(*(each for each in plain if type(each) not in _KINDS)))
    converted = [each if type(each) in _KINDS else next(others) for each in plain]
    return [each._viewing(each._view) if type(each) not in (*_KINDS, arrays.Array) else each for each in converted]


def _plain_number(value: Any) -> Any:
    if isinstance(value, np.generic) or (type(value) is np.ndarray and not value.ndim):
        return np.asarray(value, arrays.checked_dtype(value.dtype))[()]
    kinds: tuple[Any, ...] = (bool, int, float, complex)
    return next((kind(value) for kind in kinds if isinstance(value, kind)), value)


@functools.lru_cache(maxsize=1024)
def broadcast_shapes(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    ndim = max(map(len, shapes), default=0)
    columns = [set(each) - {1} for each in zip(*((1,) * (ndim - len(each)) + each for each in shapes), strict=True)]
    if any(len(each) > 1 for each in columns):
        raise ValueError(f"operands could not be broadcast together with shapes {' '.join(map(str, shapes))}")
    return tuple(max(each, default=1) for each in columns)


def _number(value: Any, dtype: DType) -> Any:
    """As the Python number that a kernel takes for this dtype."""
    kind = dtype.kind
    if kind in "iu":
        if not fits(value := int(value), dtype):
            raise OverflowError(f"Python integer {value} out of bounds for {dtype}")
        return value
    return float(value) if kind == "f" else complex(value) if kind == "c" else int(bool(value))


def built(chosen: Step, gathered: tuple[Any, ...], detail: Any = None) -> Array:
    """The step as an array that is not yet deferred, for a kernel that consumes it at once."""
    args, _, shape, size, engine = gathered
    for at, each in enumerate(args):
        if type(each) in _KINDS and not (type(each) is float and chosen.inputs[at].kind == "f"):
            args[at] = _number(each, chosen.inputs[at])
    array: Array = arrays.Array.__new__(arrays.Array)
    attach(array, chosen, tuple(args), shape, size, engine, detail)
    return array


def deferred(array: Array) -> Array:
    node: Any = array._node
    if not node.shape:
        array._is_scalar = True
    if node.view is None:
        defer(node)
    return array


def special(name: str, inputs: tuple[DType, ...], dtype: DType, *operands: Any, detail: Any = None) -> Array:
    """One of the steps that are no ufunc, not yet deferred."""
    return built(step(name, inputs, dtype), _gathered(operands), detail)


def _resolved(ufunc: np.ufunc, kinds: Sequence[Any], dtype: DType | None, casting: str) -> Step:
    from towpath.compiler.ir import nodes as ir
    from towpath.compiler.ir.arithmetic import call
    from towpath.compiler.ir.types import Scalar
    from towpath.compiler.ir.values import Unsupported

    asked: dict[str, Any] = {"casting": casting}
    if dtype is not None:
        asked["signature"] = (None,) * ufunc.nin + (dtype,)
    if ufunc.nout != 1 or ufunc.signature:
        raise TypeError(f"{ufunc.__name__} is not available for Towpath arrays. Apply NumPy's to tp.to_numpy(x).")
    found = ufunc.resolve_dtypes((*kinds, None), **asked)
    if any(each not in C_NAMES and each != np.float16 for each in found):
        raise TypeError(f"{ufunc.__name__} would work in {found[0]}. Towpath arrays hold {SUPPORTED}.")
    *inputs, result = (_FLOAT32 if each == np.float16 else np.dtype(each.name) for each in found)
    try:
        call(ufunc, *(ir.Var("operand", Scalar(each)) for each in inputs))
    except Unsupported:
        raise TypeError(
            f"{ufunc.__name__} of {inputs[0]} is not available for Towpath arrays. Apply NumPy's to tp.to_numpy(x)."
        ) from None
    return step(ufunc, tuple(inputs), result)


def build(ufunc: np.ufunc, operands: Sequence[Any], dtype: DType | None = None, casting: str = "same_kind") -> Array:
    gathered = _gathered(operands)
    key = ufunc, dtype, casting, *gathered[1]
    chosen = _steps.get(key) or _steps.setdefault(key, _resolved(ufunc, gathered[1], dtype, casting))
    if ufunc is np.power:
        return _power(chosen, gathered, _converted(operands))
    try:
        return built(chosen, gathered)
    except OverflowError:
        if ufunc not in _COMPARISONS:
            raise
    # A Python int beyond the dtype's range compares by value, and so alike with every element.
    left, right = (each if type(each) is int else 0 for each in operands)
    answer = bool(ufunc(left > right, right > left))
    array = next(each for each in _converted(operands) if isinstance(each, arrays.Array))
    return special("where", (_BOOL,) * 3, _BOOL, array, answer, answer)


def _power(chosen: Step, gathered: tuple[Any, ...], operands: list[Any]) -> Array:
    base, exponent = operands
    if isinstance(exponent, arrays.Array):
        if chosen.dtype.kind != "i" or exponent.dtype.kind != "i":
            return built(chosen, gathered)
        from towpath.compiler.ir.nodes import Site

        site = Site(ValueError, "Integers to negative integer powers are not allowed.", caller())
        natural = special("natural", (exponent.dtype,), exponent.dtype, exponent, detail=site)
        result = built(chosen, _gathered((base, natural)))
        result._view  # noqa: B018, as the check must run even if the result is dropped
        return result
    if chosen.dtype.kind == "i" and exponent < 0:
        raise ValueError("Integers to negative integer powers are not allowed.")
    if isinstance(base, arrays.Array) and (simpler := _POWERS.get(_number(exponent, chosen.inputs[1]))):
        return built(step(simpler, (chosen.dtype,), chosen.dtype), _gathered((base,)))
    return built(chosen, gathered)


def apply(ufunc: np.ufunc, *operands: Any) -> Array:
    return deferred(build(ufunc, operands))


def where(condition: Any, if_true: Any, if_false: Any) -> Array:
    return deferred(choice(condition, if_true, if_false))


def choice(condition: Any, if_true: Any, if_false: Any) -> Array:
    """`where`, not yet deferred."""
    gathered = _gathered((condition, if_true, if_false))
    dtype = np.result_type(*(each() if isinstance(each, type) else each for each in gathered[1][1:]))
    return built(step("where", (_BOOL, dtype, dtype), dtype), gathered)


def mask_of(where: Any, shape: tuple[int, ...]) -> Any:
    """Checks the `where=` of a function that works through this shape."""
    if isinstance(where, arrays.Array | np.ndarray) and where.dtype != _BOOL:
        raise TypeError(f"where= takes booleans, not {where.dtype}. Compare them with 0 first.")
    if broadcast_shapes(np.shape(where), shape) != shape:
        raise ValueError(f"where= has shape {np.shape(where)}, which does not broadcast to {shape}.")
    return where


def conversion(x: Any, dtype: DType) -> Array:
    """`cast`, not yet deferred."""
    if x.dtype.kind == "c" and dtype.kind not in "bc":
        warnings.warn("Casting complex values to real discards the imaginary part", np.exceptions.ComplexWarning, 4)
    return special("cast", (dtype,), dtype, x)


def cast(x: Array, dtype: Any) -> Array:
    """A new array, even if the dtype is the same."""
    converted = conversion(x, arrays.checked_dtype(dtype))
    assert converted._node is not None
    defer(converted._node)
    return converted


def in_order(array: Array, order: Order) -> Array:
    """Chooses the layout of a step that is not yet deferred."""
    assert array._node is not None
    array._node.order = order
    return array


def copied(x: Array, order: Order, dtype: DType | None = None) -> Array:
    """`cast`, with the axes in this order in memory."""
    copy = in_order(conversion(x, x.dtype if dtype is None else dtype), order)
    defer(node_of(copy))
    return copy


def laid_out(result: Array, order: Order) -> Array:
    """A function's result with its axes in this order in memory. A copy, if that takes one, fuses with other work."""
    return result if layouts.of_view(*result._strided) == order else copied(result, order)


def as_result(result: Any) -> Any:
    """With no dimensions it becomes a scalar, as what NumPy computes does. `+=` then leaves its other names alone."""
    if not isinstance(result, arrays.Array) or result.shape or result._is_scalar:
        return result
    return deferred(conversion(result, result.dtype))


def ramp(shape: Sequence[int], strides: Sequence[int], engine: Engine) -> Array:
    """The int64 array whose elements are the sums of their indexes times the strides. It takes no memory yet."""
    array = built(RAMP, ([], [], tuple(shape), math.prod(shape), engine), tuple(strides))
    assert array._node is not None
    defer(array._node)
    return array


def into(out: Any, result: Any, casting: Any = "same_kind") -> Any:
    """What a function that has `out=` returns."""
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if out is None:
        return as_result(result)
    if not isinstance(out, arrays.Array | np.ndarray):
        raise TypeError(f"out must be an array, not a {type(out).__name__}.")
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(f"A result of {result.dtype} cannot be cast to an out of {out.dtype} by the rule {casting!r}.")
    if len(result.shape) > out.ndim:
        raise ValueError(f"out has shape {out.shape}, and the result has shape {result.shape}.")
    check_broadcast(result.shape, out.shape)
    if isinstance(out, np.ndarray):
        refuse_masked(out)
        out[...] = np.asarray(result)
        return out
    if not out._view.writable:
        raise ValueError(f"out is read-only.\n{READ_ONLY}")
    if isinstance(result, arrays.Array) and result._engine is not out._engine:
        raise _on_two_devices(out._engine, result._engine)
    out._assign(out._view, result)
    return out
