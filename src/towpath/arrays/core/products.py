"""`matmul`. A product is a fused reduction, unless it uses each element often enough to repay BLAS or tiling."""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as i64
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import (
    TP_BOOL,
    TP_C64,
    TP_F16,
    TP_F32,
    tp_python_number,
)
from cython.cimports.towpath.support.capi import PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyErr_Occurred

from towpath.backends.blas_call import BlasCall, ColumnMajor
from towpath.backends.contract import Blas
from towpath.compiler.ir.types import HALF, SINGLE
from towpath.runtime.interop import blas_calls

from . import elementwise, layouts, resolving, stacks, upper_layers

if not cython.compiled:
    from towpath.runtime.core.deferred import Planned, submit_readers
    from towpath.runtime.core.scopes import scope_now
    from towpath.runtime.core.views import DTYPE_CODES, EngineState, Value, View
    from towpath.runtime.submission.submit import STALE, Operation, lane_for, submit, submit_planned

    from .elementwise import into
    from .fusion.folding import reduce_into
    from .fusion.graph import Node, new_node, resolved
    from .fusion.opcodes import CASTS, Opcode, opcode_of
    from .fusion.schedule import evaluate_one
    from .fusion.stores import store_on
    from .handle import Handle, wrap

    InnerLoop = Any

_MULTIPLY = cython.declare(list, [opcode_of(np.multiply, (dtype, dtype), dtype) for dtype in DTYPE_CODES])
_NUMPY_LOOPS = cython.declare(list, [opcode_of(np.matmul, (dtype, dtype), dtype) for dtype in DTYPE_CODES])
_FEW_TERMS = cython.declare(i64, 1 << 22)  # A GPU adds these up in less time than the host takes to call BLAS.
_FEW_RESULTS = cython.declare(i64, 1 << 13)  # Their tiles cannot fill a GPU, but a fused kernel splits each sum.
_TERMS_WITH_THE_GIL = cython.declare(i64, 1 << 15)
_LARGEST_FACTOR = 2.0**16  # BLAS scales the sums and not the terms, so a larger one might change what overflows.
_new_tuple = cython.declare(object, tuple.__new__)


def matmul(first: Handle, second: Handle, out: Any = None, name: Any = "matmul") -> Any:
    """`out` may be any array, even an operand. `name` is for messages."""
    a: Value = first.operand()
    b: Value = second.operand()
    engine: EngineState = a.engine
    if b.engine is not engine:
        raise resolving.on_two_devices(engine, b.engine)
    if not (a.ndim and b.ndim):
        raise ValueError("matmul: an operand has no dimensions. Multiply by a number with *.")
    if _extent(a, 1) != b.extents[max(b.ndim - 2, 0)]:
        raise stacks.misfit(name, a.shape, -1, b.shape, -min(b.ndim, 2))
    if a.code != b.code:
        dtype = np.promote_types(a.dtype, b.dtype)
        first, second = [x if x.dtype == dtype else elementwise.cast(x, dtype) for x in (first, second)]
        return matmul(first, second, out, name)
    if a.code == TP_F16:
        return _of_halves(first, second, out, name)
    engine.require_open()
    shape: Any = (_extent(a, 2),) if a.ndim > 1 else ()
    if b.ndim > 1:
        shape += (_extent(b, 1),)
    order = None
    if a.ndim > 2 or b.ndim > 2:
        shape, order = stacks.result_layout(first._strided, second._strided, shape)
    result: View | None = None
    if out is not None:
        resolving.check_out(name, out, (shape, a.dtype))
        result = _usable_out(out, a, b)
        if result is not None:
            _multiply(resolved(a), resolved(b), result)
            return out
    result = engine.view_of_shape(shape, a.dtype, lane_for(engine, scope_now()), False)
    if order is not None:
        result = result.reshaped(shape, layouts.dense_strides(shape, order))
    _multiply(a, b, result)
    array: Handle = wrap(result)
    array._is_scalar = not result.ndim
    return array if out is None else into(out, array)


def _of_halves(first: Handle, second: Handle, out: Any, name: Any) -> Any:
    """As in NumPy, the terms and their sum are float32, and only the result is rounded."""
    wide = matmul(elementwise.cast(first, SINGLE.dtype), elementwise.cast(second, SINGLE.dtype), None, name)
    resolving.check_out(name, out, (wide.shape, HALF.dtype))
    result = elementwise.cast(wide, HALF.dtype)
    return result if out is None else into(out, result)


@cython.cfunc
def _usable_out(out: Any, a: Value, b: Value) -> View | None:
    """Its view, if the product can go straight there."""
    if not isinstance(out, Handle):
        return None
    view: View = cython.cast(Handle, out).submitted()
    if view.size < 2 or view.code != a.code or view.engine is not a.engine or not view.is_contiguous():
        return None
    submit_readers((view,))  # After this, no pending operand reads it.
    for operand in (resolved(a), resolved(b)):
        if type(operand) is View and view.overlaps(operand):
            return None
    return view


@cython.cfunc
def _multiply(a: Value, b: Value, result: View) -> cython.void:
    engine: EngineState = a.engine
    depth: i64 = _extent(a, 1)
    if not (depth and result.size):
        store_on(engine, result, new_node(CASTS[a.code], engine, 0, None, None))
        return
    c: View = result if b.ndim > 1 else _with_axis(result, 0)
    c = c if a.ndim > 1 else _with_axis(c, 1)
    terms: cython.double = cython.cast(cython.double, c.size) * depth
    repays_blas: bool = a.code >= TP_F32 and terms > max(a.size, b.size)
    if engine.default_lane is None:
        is_for_numpy: bool = terms <= engine.small or (
            c.ndim == 2 or _fills_tiles(a, b, c, 25) if repays_blas else c.ndim == 2 and _suits_gemv(a, b)
        )
        if is_for_numpy and cython.cast(Opcode, _NUMPY_LOOPS[a.code]).is_interpreted:
            _in_numpy(_matrices(a, 1), _matrices(b, 0), c)
            return
    elif repays_blas and terms > _FEW_TERMS and _fills_tiles(a, b, c, 64) and c.engine.offers(Blas):
        while not _in_blas(resolved(a), resolved(b), c):
            pass
        return
    elif repays_blas and terms > _FEW_TERMS and _fills_tiles(a, b, c, 255) and c.size > _FEW_RESULTS:
        for views in _calls(_matrices(a, 1), _matrices(b, 0), c):
            upper_layers.dense.multiply_views(*views)
        return
    # The larger operand keeps its axes where it can, and so need never be in memory.
    if _extent(c, 1) == 1:
        b = b if b.ndim == 1 else _transposed(_in_memory(b))
    elif _extent(c, 2) == 1:
        a = _transposed(_matrices(a, 1))
    else:
        a, b, c = _with_axis(_in_memory(a), 0), b if b.ndim == 2 else _with_axis(_in_memory(b), 2), _with_axis(c, 1)
    products: Node = new_node(_MULTIPLY[a.code], engine, a, b, None)
    if depth == 1:
        store_on(engine, c, products)
    else:
        reduce_into(products, "any" if a.code == TP_BOOL else "sum", c if c.size > 1 else result)


@cython.cfunc
@cython.exceptval(check=False)
def _fills_tiles(a: Value, b: Value, c: View, few: i64) -> bool:
    """BLAS is slow on short sums, and on results of `few` elements. A stack times one matrix counts as one product."""
    return _extent(a, 1) > 4 and (c.size if min(a.ndim, b.ndim) <= 2 else _extent(c, 1) * _extent(c, 2)) > few


@cython.cfunc
def _suits_gemv(a: Value, b: Value) -> bool:
    """On the CPU, BLAS beats a fused kernel if it can read the larger operand where that lies.

    A real dot product is as quick fused, and its bits then do not depend on the number of threads.
    """
    larger: Value = a if a.size > b.size else b
    smaller: Value = b if a.size > b.size else a
    if a.code < (TP_C64 if a.size == b.size else TP_F32) or type(larger) is not View:
        return False
    if type(smaller) is View and _step(smaller, 1) + _step(smaller, 2) <= 0:
        return False
    return _has_rows(larger) or _has_rows(_transposed(_matrices(larger, 1)))


@cython.cfunc
@cython.exceptval(check=False)
def _extent(value: Value, back: i64) -> i64:
    """Of the axis that is `back` from the end, or 1 if there is none."""
    return value.extents[value.ndim - back] if value.ndim >= back else 1


@cython.cfunc
@cython.exceptval(check=False)
def _step(view: View, back: i64) -> i64:
    return view.steps[view.ndim - back] if _extent(view, back) > 1 else 0


@cython.cfunc
def _in_memory(value: Value) -> View:
    if type(value) is Node:
        evaluate_one(value, "it is an operand of a product")
    return cython.cast(View, resolved(value))


@cython.cfunc
def _matrices(value: Value, back: i64) -> View:
    """A vector becomes a row if `back` is 1, and a column if it is 0."""
    view: View = _in_memory(value)
    return view if view.ndim > 1 else _with_axis(view, back)


@cython.cfunc
def _with_axis(view: View, back: i64) -> View:
    """With a new axis of one element, before the last `back` axes."""
    wider: View = view.blank(view.ndim + 1)
    new: i64 = view.ndim - back
    axis: i64
    for axis in range(view.ndim):
        wider.extents[axis + (axis >= new)], wider.steps[axis + (axis >= new)] = view.extents[axis], view.steps[axis]
    wider.extents[new], wider.steps[new] = 1, 0
    return wider.finished(0)


@cython.cfunc
def _transposed(view: View) -> View:
    turned: View = view.blank(view.ndim)
    axis: i64
    for axis in range(view.ndim):
        other: i64 = axis if axis < view.ndim - 2 else 2 * view.ndim - 3 - axis
        turned.extents[axis], turned.steps[axis] = view.extents[other], view.steps[other]
    return turned.finished(0)


@cython.cfunc
def _calls(a: View, b: View, c: View) -> Any:
    """The operands and the result of each call to a library, which takes one axis for the stack."""
    return ((a, b, c),) if c.ndim == 2 or (c.ndim == 3 and _step(a, 3) and _step(b, 3)) else stacks.split(a, b, c)


@cython.cfunc
def _in_numpy(left: View, right: View, result: View) -> cython.void:
    engine: EngineState = result.engine
    operation = engine.plans.get("matmul")
    if operation is None:
        operation = engine.plans["matmul"] = Operation("matmul", engine, run=_run_numpy_loop)
    a: View
    b: View
    c: View
    view: View
    for a, b, c in _calls(left, right, result):
        packed: bytes = PyBytes_FromStringAndSize(cython.NULL, 8 * 17)
        words = cython.cast(cython.pointer[i64], PyBytes_AS_STRING(packed))
        words[0], words[1], words[2], words[3] = _extent(c, 3), _extent(c, 2), _extent(a, 1), _extent(c, 1)
        at: i64
        for at in range(3):
            view = a if at == 0 else b if at == 1 else c
            words[4 + at], words[13 + at] = _step(view, 3) * view.itemsize, view.block.address + view.offset
            words[7 + 2 * at], words[8 + 2 * at] = _step(view, 2) * view.itemsize, _step(view, 1) * view.itemsize
        words[16] = c.code
        submit(operation, (a, b), (c,), packed)


def _run_numpy_loop(packed: bytes) -> None:
    """Calls the inner loop of NumPy's `matmul`, with 4 lengths, 9 strides, 3 addresses and a dtype's code."""
    words = cython.cast(cython.pointer[i64], PyBytes_AS_STRING(packed))
    opcode: Opcode = _NUMPY_LOOPS[words[16]]
    addresses = cython.declare(i64[3], [words[13], words[14], words[15]])  # type: ignore[misc, valid-type]
    loop, operands = cython.cast(InnerLoop, opcode.native.loop), cython.cast(cython.pointer[cython.p_char], addresses)
    if cython.cast(cython.double, words[0]) * words[1] * words[2] * words[3] < _TERMS_WITH_THE_GIL:
        loop(operands, words, words + 4, opcode.native.data)
    else:
        with cython.nogil:
            loop(operands, words, words + 4, opcode.native.data)
    PyErr_Occurred()  # The loop may have found no memory to copy an operand into.


@cython.cfunc
def _in_blas(left: Value, right: Value, result: View) -> bool:
    """False if another thread has submitted a pending operand meanwhile, and so may have written what that read."""
    scaled: Planned = Planned()
    factors: list[Any] = [1]
    left, right = (
        _matrices(_unscaled(left, scaled.nodes, factors), 1),
        _matrices(_unscaled(right, scaled.nodes, factors), 0),
    )
    a: View
    b: View
    c: View
    engine: EngineState = result.engine
    operation = engine.plans.get("matmul")
    if operation is None:
        operation = engine.plans["matmul"] = blas_calls.blas_operation(result.engine, "matmul")
    if not lane_for(engine, scope_now()).stream.has_blas:
        blas_calls.prepare_for_blas(result.engine)
    for a, b, c in _calls(left, right, result):
        a, b = _with_pitch(a), _with_pitch(b)
        # BLAS takes columns, so it computes the transposed product.
        call: Any = ("gemm", c.dtype, _for_blas(b), _for_blas(a), _for_blas(c), factors[0], 0)
        call += ("N" if _has_rows(b) else "T", "N" if _has_rows(a) else "T", "L", "L", "N", _extent(c, 3))
        if submit_planned(operation, (a, b), (c,), _new_tuple(BlasCall, call), scaled) is STALE:
            return False
    return True


@cython.cfunc
def _unscaled(value: Value, scaled: list[Node], factors: list[Any]) -> View:
    """The value in memory. If it is a number times a view, it joins `scaled`, and the number goes into `factors[0]`."""
    if type(value) is not Node:
        return cython.cast(View, value)
    node: Node = value
    is_scaled: bool = node.opcode is _MULTIPLY[node.code] and (node.first is None) != (node.second is None)
    if is_scaled:
        operand: Value = resolved(node.input(node.first is None))
        factor = tp_python_number(node.numbers + (node.first is not None), node.code)
        is_moderate: bool = 1 / _LARGEST_FACTOR <= abs(factor) <= _LARGEST_FACTOR
        if is_moderate and type(operand) is View and operand.code == node.code and node.scope is scope_now():
            scaled.append(node)
            factors[0] *= factor
            return cython.cast(View, operand)
    return _in_memory(value)


@cython.cfunc
@cython.exceptval(check=False)
def _has_rows(view: View) -> bool:
    """Whether each row is contiguous, and comes after the one before."""
    return (_extent(view, 1) == 1 or _step(view, 1) == 1) and (
        _extent(view, 2) == 1 or _step(view, 2) >= _extent(view, 1)
    )


@cython.cfunc
def _with_pitch(view: View) -> View:
    """The view, or a copy if BLAS cannot read it."""
    if _step(view, 3) >= 0 and (_has_rows(view) or _has_rows(_transposed(view))):
        return view
    copy: View = view.engine.view_like(view, lane_for(view.engine, scope_now()))
    store_on(view.engine, copy, view)
    return copy


@cython.cfunc
def _for_blas(view: View) -> Any:
    """Its rows as BLAS's columns, if it has them, and otherwise its columns."""
    view = view if _has_rows(view) else _transposed(view)
    address, length = view.block.address + view.offset, _extent(view, 1)
    return _new_tuple(ColumnMajor, (address, length, _extent(view, 2), max(_step(view, 2), length), _step(view, 3)))
