"""The state of an array: the view of its memory, or the work that will give one."""

from __future__ import annotations

import operator
from typing import Any

import cython
import numpy as np
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import TP_BOOL, TP_F32

from towpath.compiler.ir.types import C_NAMES, SUPPORTED, DType

from .upper_layers import towpath

if not cython.compiled:
    from towpath.runtime.core.views import Value, View
    from towpath.runtime.devices.engines import Engine

    from .array import Array
    from .fusion.graph import Node, order_of, resolved, strided
    from .fusion.scalars import known_number
    from .fusion.schedule import evaluate_nodes, evaluate_one

_DTYPES = {dtype: dtype for dtype in C_NAMES}  # It also turns an alias, such as longlong, into the usual one.
_array_class = cython.declare(type)


@cython.no_gc
@cython.cclass
class Handle:
    if not cython.compiled:
        value: Any
        _is_scalar: bool  # where NumPy would give a scalar, which `+=` replaces

    def __init__(self, shape: Any, dtype: Any = None, *, order: Any = None, device: Any = None) -> None:
        """`tp.empty`, as NumPy's `ndarray(shape, dtype)` is. Inside Towpath, the one argument is a view."""
        view: View = shape if type(shape) is View else towpath.empty(shape, dtype, order, device=device)._view
        if self.value is not None:
            raise TypeError("An array cannot be initialised twice. Create another one.")
        self.value = view
        view.buffer.holders += 1

    def __dealloc__(self) -> None:
        if type(self.value) is Node:
            node: Node = self.value
            node.has_array = False
            node.leave_pending()
            self.value = node.view
        if self.value is not None:
            cython.cast(View, self.value).buffer.holders -= 1

    def operand(self) -> Value:
        if type(self.value) is not View:
            if self.value is None:
                raise TypeError("Create an array with tp.asarray, tp.zeros or their kin.")
            self.value = resolved(self.value)
        value: Value = self.value
        return value

    def submitted(self) -> View:
        value: Value = self.operand()
        if type(value) is Node:
            evaluate_one(value)
            value = self.operand()
        return cython.cast(View, value)

    @property
    def _value(self) -> Value:
        """What an expression or a kernel takes in this array's place."""
        return self.operand()

    @property
    def _view(self) -> View:
        """Asking for it submits any pending work."""
        return self.submitted()

    @property
    def _view_unless_pending(self) -> View | None:
        value: Value = self.operand()
        return None if type(value) is Node and not cython.cast(Node, value).is_constant else self.submitted()

    @property
    def _strided(self) -> tuple[Any, Any]:
        """The shape and the strides in elements, without submitting pending work."""
        return strided(self.operand())

    @property
    def _order(self) -> Any:
        """The `layouts.Order` of element-wise work on this array alone."""
        return order_of(self.operand())

    @property
    def _engine(self) -> Engine:
        return self.operand().engine

    @property
    def shape(self) -> tuple[int, ...]:
        return self.operand().shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        if self._is_scalar:
            raise AttributeError("The shape of a scalar cannot be assigned. Use reshape.")
        view: View = self.submitted()
        reshaped: Handle = cython.cast(Handle, self.reshape(shape))  # type: ignore[attr-defined]
        if reshaped.submitted().buffer is not view.buffer:
            raise AttributeError(f"Giving this array the shape {shape} takes a copy. Use reshape.")
        self.value = reshaped.value

    @property
    def ndim(self) -> int:
        return self.operand().ndim

    @property
    def size(self) -> int:
        return self.operand().size

    @property
    def dtype(self) -> DType:
        return self.operand().dtype

    def _viewing(self, view: View) -> Array:
        """An array for another view of this one's buffer."""
        return wrap(view)

    def _in_kind(self, array: Handle) -> Any:
        """What a method gives is a scalar if this is."""
        if not array.operand().ndim:
            array._is_scalar = self._is_scalar
        return array

    def _number(self) -> Any:
        return self.number()

    def number(self) -> Any:
        """Waits, and gives the only element as a Python number."""
        number = known_number(self.operand())
        return known_number(self.submitted()) if number is None else number

    def _scalar(self) -> Any:
        return self.scalar()

    def scalar(self) -> Any:
        if self.operand().ndim:
            raise TypeError(f"Only a 0-d array converts to a number, and this has shape {self.shape}. Index it first.")
        return self.number()

    def __len__(self) -> int:
        value: Value = self.operand()
        if not value.ndim:
            raise TypeError("A 0-d array has no length.")
        return cython.cast(cython.Py_ssize_t, value.extents[0])

    def __bool__(self) -> bool:
        if self.operand().size != 1:
            raise ValueError(f"Only an array of one element is a number, and this has shape {self.shape}.")
        return bool(self.number())

    def __int__(self) -> int:
        return int(self.scalar())

    def __float__(self) -> Any:
        return float(self.scalar())

    def __complex__(self) -> Any:
        return complex(self.scalar())

    def __index__(self) -> int:
        if not TP_BOOL < self.operand().code < TP_F32:
            raise TypeError(f"An array of {self.dtype} is not an integer.")
        return int(self.scalar())


def set_array_class(array_class: type) -> None:
    """The subclass that the core's results have. It adds the methods that are written in Python."""
    global _array_class
    _array_class = array_class


def wrap(value: Value) -> Any:
    """An array for a view, or for a new node."""
    array: Handle = cython.cast(Handle, _array_class.__new__(_array_class))
    array.value = value
    if type(value) is Node:
        cython.cast(Node, value).has_array = True
    else:
        cython.cast(View, value).buffer.holders += 1
    return array


def evaluate(*arrays: Any) -> None:
    """Submits the work that these arrays are waiting for, in as few kernels as it can, without waiting for it."""
    nodes: list[Any] = []
    for array in arrays:
        if not isinstance(array, Handle):
            raise TypeError(f"evaluate takes Towpath arrays, not a {type(array).__name__}. Unpack a list with *.")
        value: Value = cython.cast(Handle, array).operand()
        if type(value) is Node and cython.cast(Node, value).is_pending:
            nodes.append(value)
    if nodes:
        evaluate_nodes(nodes)


def checked_dtype(dtype: Any) -> DType:
    given = dtype if isinstance(dtype, np.dtype) else np.dtype(dtype)
    native: DType | None = _DTYPES.get(given)
    if native is None and (given.isnative or (native := _DTYPES.get(given.newbyteorder("="))) is None):
        raise TypeError(f"Towpath arrays cannot hold {given}. They hold {SUPPORTED}.")
    return native


def as_shape(shape: Any) -> tuple[int, ...]:
    if not isinstance(shape, (tuple, list)):
        try:
            return (operator.index(shape),)
        except TypeError:
            pass
    try:
        return tuple([extent if type(extent) is int else operator.index(extent) for extent in shape])
    except TypeError:
        raise TypeError(f"A shape is an integer or a tuple of integers, not {shape!r}.") from None
