"""Lowers the work on one element of a fused expression."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import astype, call, cast, integer, operator, select
from towpath.compiler.ir.builder import Builder
from towpath.compiler.ir.types import INT, UINT64, ArrayType, DType, Scalar

from .recipe import NUMBER, Along, Recipe, Step


class Element:
    """Lowers one element. Its arrays, flat arrays and scalars are the kernel's arguments, in the plan's order."""

    def __init__(self, recipe: Recipe, builder: Builder) -> None:
        self._recipe, self._builder = recipe, builder
        self.flat_arrays: list[ir.Array] = []
        self.numbers: list[ir.Var] = []
        self.ramp_strides: list[ir.Var] = []
        self._checks = 0
        self.is_costly = len(recipe.code) > 16 or any(instruction[0].costly for instruction in recipe.code)
        leaves = [instruction[0] for instruction in recipe.code if instruction[0].function in ("read", "ramp")]
        self._leaves = len(leaves)
        dtypes = {at: leaf.dtype for at, leaf in enumerate(leaves) if leaf.function == "read"}
        dtypes |= {at: recipe.code[slot][0].dtype for slot, at in recipe.stores}
        if isinstance(recipe.sink, Along) and recipe.sink.scans:
            dtypes[len(recipe.loops.accesses) - 1] = recipe.sink.dtype
        accesses = recipe.loops.accesses
        self.arrays = {
            at: ir.Array(f"array{at}", ArrayType(dtypes[at], len(accesses[at].axes), accesses[at].unit_stride))
            for at in sorted(dtypes)
        }

    def share_strides(self) -> None:
        """Lets the C compiler work out one offset for all the arrays that have the same strides."""
        for at, array in self.arrays.items():
            twin = self._recipe.loops.accesses[at].twin
            for axis in range(array.type.ndim - array.type.unit_stride if twin in self.arrays else 0):
                self._builder.assign(array.stride(axis), self.arrays[twin or 0].stride(axis))

    def lower(self, counters: Sequence[ir.Expr]) -> list[ir.Expr]:
        """Emits the loads, the arithmetic and the stores. Returns the value of each slot."""
        builder = self._builder
        self.numbers, self.ramp_strides = [], []  # A loop and its remainder use the same arguments.
        # All the loads come first, or one would start only after a division's or a function's branches.
        leaves = iter([self._leaf(operand, counters) for operand in range(self._leaves)])
        values: list[ir.Expr] = []
        for step, *slots in self._recipe.code:
            if step.function in ("read", "ramp"):
                values.append(next(leaves))
                continue
            pairs = zip(slots, step.inputs, strict=True)
            args = [self._number(dtype) if slot == NUMBER else astype(values[slot], dtype) for slot, dtype in pairs]
            values.append(builder.hold_number(astype(self._apply(step, args), step.dtype)))
        for slot, at in self._recipe.stores:
            self.store(at, counters, values[slot])
        return values

    def store(self, operand: int, counters: Sequence[ir.Expr], value: ir.Expr) -> None:
        array = self.arrays[operand]
        self._builder.emit(ir.Store(array, self._indexes(operand, counters), astype(value, array.type.dtype)))

    def flat_place(self, dtype: DType, offset: ir.Expr) -> tuple[ir.Array, tuple[ir.Expr]]:
        """Adds a 1-d argument, and clamps `offset` to it: a kernel that faulted may have left any value there."""
        self.flat_arrays.append(array := ir.Array(f"flat{len(self.flat_arrays)}", ArrayType(dtype, 1, True)))
        last = cast(operator(np.subtract, array.extent(0), integer(1)), UINT64)
        return array, (self._builder.hold_number(cast(call(np.minimum, cast(offset, UINT64), last), INT)),)

    def _indexes(self, operand: int, counters: Sequence[ir.Expr]) -> tuple[ir.Expr, ...]:
        return tuple(counters[axis] for axis in self._recipe.loops.accesses[operand].axes)

    def _leaf(self, operand: int, counters: Sequence[ir.Expr]) -> ir.Expr:
        indexes = self._indexes(operand, counters)
        if operand in self.arrays:
            return self._load(self.arrays[operand], indexes)
        strides = [ir.Var(f"ramp{operand}_{axis}", INT) for axis in range(len(indexes))]
        self.ramp_strides += strides
        total: ir.Expr = integer(0)
        for pair in zip(indexes, strides, strict=True):
            total = operator(np.add, total, operator(np.multiply, *pair))
        return self._builder.hold_number(astype(total, INT.dtype))

    def _load(self, array: ir.Array, indexes: tuple[ir.Expr, ...]) -> ir.Var:
        target = self._builder.temporary(Scalar(array.type.dtype))
        self._builder.emit(ir.Load(target, array, indexes))
        return target

    def _number(self, dtype: DType) -> ir.Var:
        self.numbers.append(number := ir.Var(f"number{len(self.numbers)}", Scalar(dtype)))
        return number

    def _apply(self, step: Step, args: list[ir.Expr]) -> ir.Expr:
        function, builder = step.function, self._builder
        if isinstance(function, np.ufunc):
            return call(function, *args)
        if function == "cast":
            return args[0]
        if function == "where":
            return select(args[0], args[1], args[2], Scalar(step.dtype))
        if function == "complex":
            return ir.Apply("complex", tuple(args), Scalar(step.dtype))
        if function == "load":
            return self._load(*self.flat_place(step.dtype, args[0]))
        if function not in ("checked", "natural"):
            return ir.Apply(function, (args[0],), args[0].type)
        site, self._checks = self._checks, self._checks + 1
        if function == "natural":
            builder.emit(ir.If(call(np.less, args[0], integer(0)), (ir.Fault(site),)))
            return args[0]
        builder.emit(ir.Index(target := builder.temporary(INT), cast(args[0], INT), cast(args[1], INT), site))
        return target
