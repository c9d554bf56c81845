"""Lowers the work on one element of a fused expression."""

from __future__ import annotations

import itertools
from collections.abc import Container, Sequence

import numpy as np

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import astype, call, cast, integer, operator, select
from towpath.compiler.ir.builder import Builder
from towpath.compiler.ir.types import INT, UINT64, ArrayType, DType, Scalar

from .recipe import NUMBER, Along, Instruction, Recipe, Step


def _numbered(code: Sequence[Instruction], *functions: str) -> dict[int, int]:
    """The slots of the steps that have these functions, each with its place among them."""
    slots = [slot for slot, (step, *_) in enumerate(code) if step.function in functions]
    return {slot: at for at, slot in enumerate(slots)}


def _flat(at: int, dtype: DType) -> ir.Array:
    return ir.Array(f"flat{at}", ArrayType(dtype, 1, True))


class Element:
    """Lowers one element. Its arrays, flat arrays and scalars are the kernel's arguments, in the plan's order."""

    def __init__(self, recipe: Recipe, builder: Builder) -> None:
        self._recipe, self._builder = recipe, builder
        code = recipe.code
        self.is_costly = len(code) > 16 or any(step.cost > 1 for step, *_ in code)
        self.operands = _numbered(code, "read", "shifted", "ramp")
        self._sites = _numbered(code, "checked", "natural")
        self._flats = {slot: _flat(at, code[slot][0].dtype) for slot, at in _numbered(code, "load").items()}
        self.flat_arrays = list(self._flats.values())
        self._strides = {
            at: [ir.Var(f"ramp{at}_{axis}", INT) for axis in range(len(recipe.loops.accesses[at].axes))]
            for slot, at in self.operands.items()
            if code[slot][0].function == "ramp"
        }
        self._numbers = {
            (slot, place): ir.Var(f"number{slot}_{place}", Scalar(step.inputs[place]))
            for slot, (step, *inputs) in enumerate(code)
            for place, given in enumerate(inputs)
            if given == NUMBER
        }
        self.scalars = (*itertools.chain(*self._strides.values()), *self._numbers.values())
        dtypes = {at: code[slot][0].dtype for slot, at in self.operands.items() if at not in self._strides}
        dtypes |= {at: recipe.code[slot][0].dtype for slot, at in recipe.stores}
        if isinstance(recipe.sink, Along) and recipe.sink.scans:
            dtypes[len(recipe.loops.accesses) - 1] = recipe.sink.dtype
        accesses = recipe.loops.accesses
        self.arrays = {
            at: ir.Array(f"array{at}", ArrayType(dtypes[at], len(accesses[at].axes), accesses[at].unit_stride))
            for at in sorted(dtypes)
        }
        for slot, at in self.operands.items():
            if code[slot][0].function == "shifted" and not accesses[at].unit_stride:  # It gets an axis for its shift.
                self.arrays[at] = ir.Array(f"array{at}", ArrayType(dtypes[at], len(accesses[at].axes) + 1, True))

    def share_strides(self) -> None:
        """Lets the C compiler work out one offset for all the arrays that have the same strides."""
        for at, array in self.arrays.items():
            twin = self._recipe.loops.accesses[at].twin
            for axis in range(array.type.ndim - array.type.unit_stride if twin in self.arrays else 0):
                self._builder.assign(array.stride(axis), self.arrays[twin or 0].stride(axis))

    def lower(self, counters: Sequence[ir.Expr]) -> list[ir.Expr]:
        """Emits the loads, the arithmetic and the stores. Returns the value of each slot."""
        values = self.values(range(len(self._recipe.code)), counters, {})
        for slot, at in self._recipe.stores:
            self.store(at, counters, values[slot])
        return values

    def values(self, slots: Sequence[int], counters: Sequence[ir.Expr], known: dict[int, ir.Expr]) -> list[ir.Expr]:
        """Emits the steps that these slots need, other than the `known`, to which it adds them."""
        # All the loads come first, or one would start only after a division's or a function's branches.
        for slot in sorted(self.needed_by(slots, known), key=lambda slot: (slot not in self.operands, slot)):
            self._value(slot, counters, known)
        return [known[slot] for slot in slots]

    def needed_by(self, slots: Sequence[int], known: Container[int]) -> set[int]:
        needed = {slot for slot in slots if slot not in known}
        for slot in range(max(needed, default=0), -1, -1):
            if slot in needed:
                needed |= {given for given in self._recipe.code[slot][1:] if given != NUMBER and given not in known}
        return needed

    def store(self, operand: int, counters: Sequence[ir.Expr], value: ir.Expr) -> None:
        array = self.arrays[operand]
        self._builder.emit(ir.Store(array, self._indexes(operand, counters), astype(value, array.type.dtype)))

    def flat_place(self, dtype: DType, offset: ir.Expr) -> tuple[ir.Array, tuple[ir.Expr]]:
        """Adds a 1-d argument, and gives the index of an offset in it."""
        self.flat_arrays.append(array := _flat(len(self.flat_arrays), dtype))
        return array, self._clamped(array, offset)

    def _clamped(self, array: ir.Array, offset: ir.Expr) -> tuple[ir.Expr]:
        """A kernel that faulted may have left any value as the offset."""
        last = cast(operator(np.subtract, array.extent(0), integer(1)), UINT64)
        return (self._builder.hold_number(cast(call(np.minimum, cast(offset, UINT64), last), INT)),)

    def _indexes(self, operand: int, counters: Sequence[ir.Expr]) -> tuple[ir.Expr, ...]:
        return tuple(counters[axis] for axis in self._recipe.loops.accesses[operand].axes)

    def _value(self, slot: int, counters: Sequence[ir.Expr], known: dict[int, ir.Expr]) -> ir.Expr:
        if slot not in known:
            step, *inputs = self._recipe.code[slot]
            args = [
                self._numbers[slot, place] if given == NUMBER else astype(self._value(given, counters, known), dtype)
                for place, (given, dtype) in enumerate(zip(inputs, step.inputs, strict=True))
            ]
            is_leaf = slot in self.operands
            value = self._leaf(self.operands[slot], counters, *args) if is_leaf else self._apply(slot, step, args)
            known[slot] = self._builder.hold_number(astype(value, step.dtype))
        return known[slot]

    def _leaf(self, operand: int, counters: Sequence[ir.Expr], shift: ir.Expr | None = None) -> ir.Expr:
        indexes = self._indexes(operand, counters)
        if operand in self._strides:
            total: ir.Expr = integer(0)
            for pair in zip(indexes, self._strides[operand], strict=True):
                total = operator(np.add, total, operator(np.multiply, *pair))
            return total
        array = self.arrays[operand]
        if shift is not None:
            *outer, last = indexes if len(indexes) == array.type.ndim else (*indexes, integer(0))
            indexes = (*outer, self._builder.hold_number(operator(np.add, last, cast(shift, INT))))
        return self._load(array, indexes)

    def _load(self, array: ir.Array, indexes: tuple[ir.Expr, ...]) -> ir.Var:
        target = self._builder.temporary(Scalar(array.type.dtype))
        self._builder.emit(ir.Load(target, array, indexes))
        return target

    def _apply(self, slot: int, step: Step, args: list[ir.Expr]) -> ir.Expr:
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
            return self._load(self._flats[slot], self._clamped(self._flats[slot], args[0]))
        site = self._sites[slot]
        if function == "natural":
            builder.emit(ir.If(call(np.less, args[0], integer(0)), (ir.Fault(site),)))
            return args[0]
        builder.emit(ir.Index(target := builder.temporary(INT), cast(args[0], INT), cast(args[1], INT), site))
        return target
