"""The state of an array: the view of its memory, or the work that will give one."""

from __future__ import annotations

import operator
import weakref
from typing import Any

import cython
import numpy as np
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import TP_BOOL, TP_F16, TP_SELECT, TP_VIEW
from cython.cimports.towpath.support.capi import PyThread_get_thread_ident

from towpath.compiler.ir.types import C_NAMES, READ_ONLY, SUPPORTED, DType

from .upper_layers import towpath

if not cython.compiled:
    from towpath.runtime.core.deferred import submit_stores
    from towpath.runtime.core.scopes import scope_now
    from towpath.runtime.core.views import Value, View
    from towpath.runtime.devices.engines import Engine

    from .array import Array
    from .fusion.graph import Node, folds_below, new_node_like, order_of, resolved, strided
    from .fusion.index_maps import can_be_mapped, outline_of, view_node
    from .fusion.masking import is_selection
    from .fusion.opcodes import CASTS
    from .fusion.scalars import known_number
    from .fusion.schedule import defer, evaluate_nodes, evaluate_one, note_orphan
    from .fusion.stores import store_on

_DTYPES = {dtype: dtype for dtype in C_NAMES}  # It also turns an alias, such as longlong, into the usual one.
_reference = cython.declare(object, weakref.ref)
_array_class = cython.declare(type)


@cython.no_gc
@cython.cclass
class Handle:
    if not cython.compiled:
        value: Any
        _is_scalar: bool  # where NumPy would give a scalar, which `+=` replaces
        _is_view: bool
        owner: Any  # a weak reference to the array that its views name as their base, once there are any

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
            node.has_array, node.room = False, None
            node.release_selection()
            if not node.is_unchecked:
                node.leave_pending()
            self.value = node.view
        if self.value is not None:
            view: View = self.value
            view.buffer.holders -= 1
            if not view.buffer.holders:
                note_orphan(view)

    def latest(self) -> Any:
        """As `operand`, but it may be a selection, whose shape is not the array's."""
        if type(self.value) is not View:
            if self.value is None:
                raise TypeError("Create an array with tp.asarray, tp.zeros or their kin.")
            self.value = resolved(self.value)
        value: Value = self.value
        return value

    def operand(self) -> Value:
        value: Value = self.latest()
        if type(value) is View or not is_selection(value):
            return value
        evaluate_one(cython.cast(Node, value), "the number of elements that a mask selects is needed")
        return self.latest()

    def submitted(self) -> View:
        value: Value = self.operand()
        while type(value) is Node:
            evaluate_one(value)
            value = self.operand()
        return cython.cast(View, value)

    def layout(self) -> View:
        """What to take views of, for `viewing`. If the work can go on waiting, it is only an outline."""
        value: Value = self.operand()
        if type(value) is Node and (cython.cast(Node, value).opcode.native.kind == TP_VIEW or can_be_mapped(value)):
            return outline_of(value)
        return self.submitted()

    def viewing(self, view: View) -> Any:
        """An array for a view that was taken of `layout`."""
        if self.owner is None or self.owner() is None:
            self.owner = _reference(self)  # A strong one would have temporaries stored, which now fuse.
        array: Handle = self._array_for(view)
        array.owner, array._is_view = self.owner, True
        return array

    def _array_for(self, view: View) -> Handle:
        if view.buffer is not None:
            return wrap(view)
        value: Value = self.operand()
        if type(value) is Node:
            whole: Node = value
            node: Node | None = view_node(whole.first if whole.opcode.native.kind == TP_VIEW else whole, view)
            if node is not None:
                array: Handle = wrap(node)
                defer(node)
                return array
        memory: View = self.submitted()
        return wrap(View(view.engine, memory.buffer, view.dtype, view.shape, view.strides, view.offset, view.writable))

    def can_be_replaced(self) -> bool:
        """Whether an update can take the place of its waiting work, as nothing else is to share its memory."""
        if type(self.latest()) is not Node:
            return False
        node: Node = self.value
        if (
            node.is_shared
            or node.is_read_only
            or node.is_unchecked
            or not node.is_pending
            or node.size <= node.engine.tiny
        ):
            return False
        if node.thread != PyThread_get_thread_ident():  # Updates from several threads must all count.
            return False
        kind: cython.int = node.opcode.native.kind
        return kind != TP_VIEW and kind != TP_SELECT and not self._is_scalar and node.scope is scope_now()

    def assign(self, value: Value) -> None:
        """`self[...] = value`, which broadcasts."""
        # A value may have leading axes of one element, for which no index map has room.
        if not (self.can_be_replaced() and value.ndim <= self.latest().ndim and self._replace(value)):
            store_on(value.engine, self.writable_view(), value)

    def writable_view(self) -> View:
        view: View = self.submitted()
        if not view.writable:
            raise ValueError(f"This array is read-only.\n{READ_ONLY}")
        return view

    def _replace(self, value: Value) -> bool:
        """False if another thread has come between."""
        old: Node = self.value
        node: Node = new_node_like(CASTS[old.code], old, value, None)
        node.order, node.room, old.room = old.order, old.room, None
        other: Handle = wrap(node)
        defer(node)
        if self.value is not old or old.is_shared:
            return False
        self.value, other.value = other.value, self.value
        other = None  # type: ignore[assignment]
        # From its next turn on, a long loop updates one piece of memory. Nothing may fail here, as the update is made.
        node.is_shared |= node.site is not None and node.site.ends_turns
        return True

    @property
    def _value(self) -> Value:
        """What an expression or a kernel takes in this array's place."""
        return self.operand()

    @property
    def _view(self) -> View:
        """Asking for it submits any pending work."""
        view: View = self.submitted()
        submit_stores()
        return view

    @property
    def _layout(self) -> View:
        return self.layout()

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
        return self.latest().engine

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
        return self.latest().dtype

    @property
    def base(self) -> Any:
        """The array that this is a view of, for as long as the program holds that. Otherwise None."""
        owner = None if self.owner is None or self._is_scalar else self.owner()
        return None if owner is self else owner

    def _set_writable(self, writable: bool) -> None:
        view: View = self.submitted()
        changed: View = view.reshaped(view.shape, view.strides)
        changed.writable = writable
        self.value = changed

    def _viewing(self, view: View) -> Array:
        """An array for a view that was taken of `_layout` or `_view`."""
        return self.viewing(view)

    def _in_kind(self, array: Any) -> Array:
        """What a method gives is a scalar if this is."""
        if not cython.cast(Handle, array).operand().ndim:
            cython.cast(Handle, array)._is_scalar = self._is_scalar
        return array

    def _number(self) -> Any:
        return self.number()

    def number(self) -> Any:
        """Waits, and gives the only element as a Python number."""
        value: Value = self.operand()
        if type(value) is Node and cython.cast(Node, value).has_folds:  # The host may be able to do the rest.
            evaluate_nodes(folds_below([value])[::-1], "the host reads it")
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
        if not TP_BOOL < self.operand().code < TP_F16:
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
    submit_stores("tp.evaluate asks for it")
    if nodes:
        evaluate_nodes(nodes, "tp.evaluate asks for it")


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
