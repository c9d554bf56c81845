"""Python's operators on arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from towpath.compiler.fused.recipe import Step

from . import array as arrays
from . import elementwise
from .fusion.graph import attach, defer, node_of
from .upper_layers import dispatch, namespace

Operator = Callable[[Any, Any], Any]

_blank: Callable[[type], Any] = object.__new__
_OPERANDS = (int, float, complex, np.generic, np.ndarray, list, tuple, range)


def _takes(other: Any) -> bool:
    """Anything else gets its turn at the operator, as does a type that declines NumPy's ufuncs."""
    is_array = isinstance(other, (Operators, *_OPERANDS)) or hasattr(other, "__dlpack__")
    return is_array and getattr(other, "__array_ufunc__", True) is not None and not isinstance(other, str | bytes)


def _repeats(ufunc: np.ufunc, array: Any, other: Any) -> bool:
    """`[0] * x.sum()` repeats the list, as it does with one of NumPy's integer scalars."""
    return isinstance(other, list | tuple) and ufunc is np.multiply and array._is_scalar and array.dtype.kind in "iu"


def _binary(ufunc: np.ufunc, reflected: bool = False) -> Operator:
    """A float, or an array of the same shape, skips the general path once that has seen the dtypes."""
    steps: dict[object, Step] = {}

    def operator(self: Any, other: Any) -> Any:
        own: Any = self._node or node_of(self)
        key: object = None
        operand: Any = other
        if type(other) is float:
            key = own.dtype
        elif type(other) is type(self):
            operand = other._node or node_of(other)
            if operand.shape == own.shape and operand.engine is own.engine:
                key = own.dtype, operand.dtype
        elif not _takes(other) or _repeats(ufunc, self, other):
            return NotImplemented
        elif ufunc is np.multiply and isinstance(other, np.matrix) and own.shape:
            raise TypeError(
                "With an np.matrix, * is a matrix product, and Towpath's arrays multiply element by element.\n"
                "Write @ for the first, or tp.multiply for the second."
            )
        if (step := steps.get(key)) and own.shape:
            array = _blank(arrays.Array)
            attach(array, step, (operand, own) if reflected else (own, operand), own.shape, own.size, own.engine, None)
            defer(array._node)
            return array
        if ufunc is np.power and not reflected and own.dtype.kind == "b" and type(other) is int and other == 2:
            return elementwise.apply(np.square, self)  # as NumPy's operator does, which gives int8
        array = elementwise.build(ufunc, (other, self) if reflected else (self, other))
        if key is not None and ufunc is not np.power:
            step = node_of(array).step
            if type(other) is not float or step.inputs[0].kind == "f":
                steps[key] = step
        return elementwise.deferred(array)

    return operator


def _all_three(ufunc: np.ufunc) -> tuple[Operator, Operator, Operator]:
    def in_place(self: Any, other: Any) -> Any:
        if not _takes(other):
            return NotImplemented
        if self._is_scalar:
            return elementwise.apply(ufunc, self, other)
        self._view  # noqa: B018, as what is updated in place must have its memory first
        return elementwise.into(self, elementwise.build(ufunc, (self, other)))

    return _binary(ufunc), _binary(ufunc, reflected=True), in_place


def _unary(ufunc: np.ufunc) -> Callable[[Any], Any]:
    return lambda self: elementwise.apply(ufunc, self)


def _equality(ufunc: np.ufunc) -> Operator:
    def operator(self: Any, other: Any) -> Any:
        if other is None or isinstance(other, str):  # Python's own answer would be one bool.
            return elementwise.where(self, ufunc is np.not_equal, ufunc is np.not_equal)
        return compare(self, other)

    compare = _binary(ufunc)
    return operator


class Operators:
    __slots__ = ()

    __add__, __radd__, __iadd__ = _all_three(np.add)
    __sub__, __rsub__, __isub__ = _all_three(np.subtract)
    __mul__, __rmul__, __imul__ = _all_three(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _all_three(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _all_three(np.floor_divide)
    __mod__, __rmod__, __imod__ = _all_three(np.remainder)
    __pow__, __rpow__, __ipow__ = _all_three(np.power)
    __and__, __rand__, __iand__ = _all_three(np.bitwise_and)
    __or__, __ror__, __ior__ = _all_three(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _all_three(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _all_three(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _all_three(np.right_shift)
    __lt__, __le__, __gt__, __ge__ = map(_binary, (np.less, np.less_equal, np.greater, np.greater_equal))
    __eq__: Operator = _equality(np.equal)
    __ne__: Operator = _equality(np.not_equal)
    __neg__, __pos__, __abs__, __invert__ = map(_unary, (np.negative, np.positive, np.absolute, np.invert))

    def __hash__(self: Any) -> int:
        """Only of what stands for one of NumPy's scalars, such as `x[i]`. It waits."""
        if not self._is_scalar:
            raise TypeError("unhashable type: 'Array'. Use x.item() or x.tobytes() as the key.")
        return hash(self.item())

    def __divmod__(self, other: Any) -> Any:
        return (self // other, self % other) if _takes(other) else NotImplemented

    def __rdivmod__(self, other: Any) -> Any:
        return (self.__rfloordiv__(other), self.__rmod__(other)) if _takes(other) else NotImplemented

    def __matmul__(self, other: Any) -> Any:
        return namespace.matmul(self, other) if _takes(other) else NotImplemented

    def __rmatmul__(self, other: Any) -> Any:
        return namespace.matmul(other, self) if _takes(other) else NotImplemented

    def __imatmul__(self: Any, other: Any) -> Any:
        return namespace.matmul(self, other, out=self) if _takes(other) else NotImplemented

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        return dispatch.array_ufunc(ufunc, method, operands, options) if all(map(_takes, operands)) else NotImplemented
