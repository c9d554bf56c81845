"""Arithmetic on small arrays, written out element by element. Their shapes are known when the kernel is compiled."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from towpath.compiler.frontend.constants import Constants
from towpath.compiler.frontend.inputs import Inputs
from towpath.compiler.ir import arithmetic, checks, mixed, unsigned
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.builder import Builder, positions
from towpath.compiler.ir.types import BOOL, C_NAMES, INT, SUPPORTED, UINT, DType, Scalar
from towpath.compiler.ir.values import (
    Local,
    Mixed,
    Row,
    Static,
    Unsupported,
    Value,
    describe,
    is_records,
    is_sequence,
    kind_of,
    members_of,
    parts,
    type_of_member,
)

from .slices import Slices

LARGEST = 1024  # elements
LARGEST_ROW = 64  # of an argument, each of whose sizes is compiled anew

Grid = np.ndarray[Any, Any]  # of expressions, so that NumPy broadcasts and transposes them


def is_array(value: Value) -> bool:
    if isinstance(value, Mixed):
        return value.is_array
    return isinstance(value, Local) or (isinstance(value, Row) and value.ndim > 0 and not is_records(value))


def grid_of(local: Local) -> Grid:
    return np.fromiter(local.items, object).reshape(local.shape)


def is_dtype(value: object) -> bool:
    if not isinstance(value, str):
        return isinstance(value, type | np.dtype)
    return value in np.sctypeDict or any(value in (dtype.char, dtype.str, dtype.str[1:]) for dtype in C_NAMES)


def check_size(shape: tuple[int, ...]) -> tuple[int, ...]:
    if not (shape and min(shape) > 0 and math.prod(shape) <= LARGEST):
        raise Unsupported(
            f"a local array has at least one axis and 1 to {LARGEST:,} elements, and this has shape {shape}.\n"
            "Pass a larger one as an argument, or use team.scratch."
        )
    return shape


class LocalArrays:
    def __init__(self, builder: Builder, inputs: Inputs) -> None:
        self.builder, self._inputs = builder, inputs
        self.constants = Constants(builder, inputs)
        self.slices = Slices(builder, self.constants)

    def known(self, value: Value, what: str) -> int:
        number = mixed.whole_number(self.builder, value, what)
        if not self.constants.are_known(number):
            raise Unsupported(
                f"{what} must be known at the launch.\n"
                "Work it out from literals, integer arguments, globals, shapes and team.size, and assign its "
                "variables once."
            )
        return self.constants.value(number)

    def known_shape(self, value: Value) -> tuple[int, ...]:
        sizes = value if is_sequence(value) else (value,)
        shape = tuple(self.known(size, "the shape of scratch or of a private or local array") for size in sizes)
        if min(shape, default=0) < 0:
            raise Unsupported(f"{shape} is not a shape.")
        return shape

    def known_dtype(self, value: Value) -> DType:
        named: type | None = (
            self._inputs.constant(value) if isinstance(value, Static) and is_dtype(value.value) else None
        )
        if named is None or np.dtype(named) not in C_NAMES:
            raise Unsupported(f"this needs a dtype such as np.float32 or x.dtype. Kernels work with {SUPPORTED}.")
        return np.dtype(named)

    def text(self, value: Value) -> str:
        if not (isinstance(value, Static) and isinstance(value.value, str)):
            raise Unsupported(f"a string is needed here, but this is {describe(kind_of(value))}.")
        return format(self._inputs.constant(value))

    def is_small(self, row: Row) -> bool:
        """Whether a view could be used whole in this launch."""
        sizes = [size.value if isinstance(size, ir.Const) else self._inputs.current(size) or 0 for size in row.shape]
        return 0 < math.prod(sizes) <= (LARGEST_ROW if row.array.space == "argument" else LARGEST)

    def is_long(self, value: Value) -> bool:
        """Whether it is a view that only a loop can go through."""
        if not (isinstance(value, Row) and is_array(value)):
            return False
        if any(axis.has_varying_length for axis in value.axes):
            return not self.slices.has_fixed_shape(value)
        return not self.is_small(value)

    def whole(self, row: Row) -> tuple[Row, tuple[int, ...]]:
        """A view that is to be used whole, with a fixed shape, and that shape."""
        row = self.slices.of_fixed_shape(row)
        shape, most = self.known_shape(row.shape), LARGEST_ROW if row.array.space == "argument" else LARGEST
        if not 0 < math.prod(shape) <= most:
            raise Unsupported(
                f"this uses a whole array of shape {shape} from '{row.array.label}', and the limit is 1 to {most} "
                "elements.\nIndex it to get one element, or loop over it."
            )
        return row, shape

    def read(self, value: Value) -> Local:
        if isinstance(value, Row) and is_array(value):
            return self.builder.load_all(*self.whole(value))
        if is_sequence(value):
            value = self.converted(value)
        if not isinstance(value, Local):
            raise Unsupported(f"an array is needed here, but this is {describe(kind_of(value))}.")
        self.builder.note_read(value)
        return value

    def made_of(self, shape: tuple[int, ...], items: Sequence[ir.Expr]) -> Local:
        strong = (arithmetic.cast(item, Scalar(item.type.dtype)) for item in items)
        return Local(check_size(shape), tuple(map(self.builder.hold_number, strong)))

    def converted(self, value: Value, dtype: DType | None = None) -> Value:
        """What `np.array` makes of an array, or of nested tuples."""
        if dtype is not None:
            return self.made_of(*self._flattened(value, dtype))
        possible = {np.dtype(bool)}
        for part in parts(value):
            if is_records(part):
                raise Unsupported("a kernel cannot make an array of records. Copy one record, or take a field.")
            members = members_of(kind_of(part))
            if UINT in members:
                raise unsigned.needs_dtype("np.array")
            dtypes = (
                [part.array.type.dtype] if isinstance(part, Row) else [type_of_member(one).dtype for one in members]
            )
            possible = {np.promote_types(first, second) for first in possible for second in dtypes} or possible
        if len(possible) > 1:
            return mixed.by_type(self.builder, self.converted, value)
        return self.converted(value, possible.pop())

    def _flattened(self, value: Value, dtype: DType) -> tuple[tuple[int, ...], list[ir.Expr]]:
        if is_array(value):
            local = self.read(value)
            return local.shape, [arithmetic.cast(item, Scalar(dtype)) for item in local.items]
        if not is_sequence(value):
            return (), [self.element(value, dtype)]
        rows = [self._flattened(row, dtype) for row in value]
        if len(shapes := {shape for shape, _ in rows}) > 1:
            raise Unsupported("the rows of an array must have one length, and these differ.")
        return (len(rows), *next(iter(shapes), ())), [item for _, items in rows for item in items]

    def element(self, value: Value, dtype: DType) -> ir.Expr:
        """Converts a number for storing in an array of this dtype, with NumPy's overflow checks."""
        builder = self.builder
        stored = mixed.by_type(builder, lambda number: checks.stored(builder, number, dtype), builder.any_number(value))
        return builder.number(stored)

    def map(self, function: Callable[..., Value], args: Sequence[Value]) -> Value:
        """Applies a function of numbers element by element, with broadcasting."""
        return mixed.by_type(self.builder, functools.partial(self._map, function), *args)

    def operate(self, ufunc: np.ufunc, *args: Value) -> Value:
        """Applies a Python operator to numbers or small arrays, with Python's checks."""

        def on_numbers(*numbers: ir.Expr) -> Value:
            are_ints = all(number.type in (BOOL, INT) for number in numbers)
            if ufunc is np.power and are_ints and mixed.has_minus(numbers[1]):
                return mixed.power_of_ints(self.builder, *numbers)
            if unsigned.applies(ufunc, numbers):
                checks.of_operator(self.builder, ufunc, numbers)
                return unsigned.operate(self.builder, ufunc, *numbers)
            result = arithmetic.operator(ufunc, *numbers)
            checks.of_operator(self.builder, ufunc, numbers)
            return result

        return self.map(on_numbers, args)

    def _map(self, function: Callable[..., Value], *args: Value) -> Value:
        if not any(map(is_array, args)):
            return function(*map(self.builder.number, args))
        operands = [
            self.read(arg) if is_array(arg) or is_sequence(arg) else Local((), (self.builder.hold_number(arg),))
            for arg in args
        ]
        try:
            grids = np.broadcast_arrays(*map(grid_of, operands))
        except ValueError:
            shapes = " and ".join(str(operand.shape) for operand in operands)
            raise Unsupported(f"arrays of shapes {shapes} cannot be broadcast together.") from None
        shape, columns = check_size(grids[0].shape), zip(*(grid.flat for grid in grids), strict=True)
        return self.made_of(shape, [self.builder.number(function(*column)) for column in columns])

    def part(self, row: Row, name: str) -> Value:
        """`.real` or `.imag`, which NumPy gives as a view."""
        if name == "real" and row.array.type.dtype.kind != "c":
            return row
        local = self.read(row)
        items = tuple(arithmetic.part(name, item) for item in local.items)
        return self.builder.sharing(Local(local.shape, items), row.array)

    def unpacked(self, value: Value) -> Value:
        """An array as the tuple of its rows. Anything else as it is."""
        if isinstance(value, Mixed) and value.is_array:
            return mixed.by_type(self.builder, self.unpacked, value)
        if isinstance(value, Row) and value.ndim:
            row, shape = self.whole(value)
            rows = (row.at(*at) for at in positions(shape[:1]))
            return self.builder.read_scalars(tuple(rows))
        if not isinstance(value, Local):
            return value
        self.builder.note_read(value)
        if len(value.shape) == 1:
            return value.items
        return tuple(replace(value, shape=value.shape[1:], items=tuple(row.flat)) for row in grid_of(value))

    def store(self, place: Row, value: Value) -> None:
        if not place.ndim:
            self.builder.store(place.array, place.indexes, self.element(value, place.array.type.dtype))
            return
        if self.is_long(place) and not (is_array(value) or is_sequence(value)):
            return self._fill(place, self.builder.hold_number(self.element(value, place.array.type.dtype)))
        place, shape = self.whole(place)
        if is_array(value) or is_sequence(value):
            given: Value = self.made_of(*self._flattened(value, place.array.type.dtype))
        else:
            given = self.builder.hold_number(self.element(value, place.array.type.dtype))
        for indexes, item in zip(positions(shape), self.broadcast(given, shape), strict=True):
            self.builder.store(place.array, place.at(*indexes).indexes, item)

    def _fill(self, place: Row, number: ir.Expr) -> None:
        if not place.ndim:
            return self.builder.store(place.array, place.indexes, number)
        counter = self.builder.temporary(INT)
        with self.builder.nested() as body:
            self._fill(place.at(counter), number)
        self.builder.emit(ir.For(counter, arithmetic.integer(0), place.shape[0], tuple(body)))

    def broadcast(self, value: Value, shape: tuple[int, ...]) -> tuple[ir.Expr, ...]:
        """What assigning a number or a small array gives each element of an array of this shape."""
        given = self.read(value) if is_array(value) else Local((), (self.builder.number(value),))
        try:
            return tuple(np.broadcast_to(grid_of(given), shape).flat)
        except ValueError:
            raise Unsupported(
                f"values of shape {given.shape} cannot be assigned to an array of shape {shape}."
            ) from None

    def update(self, place: Row, value: Value) -> None:
        """Stores the result of an in-place operator such as `+=`, under NumPy's casting rule."""
        result, dtype = self.read(value).type.dtype, place.array.type.dtype
        if not np.can_cast(result, dtype, "same_kind"):
            raise Unsupported(f"an array of {dtype} cannot be updated in place with {result}. Give it that dtype.")
        self.store(place, value)
