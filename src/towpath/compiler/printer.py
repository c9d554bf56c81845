"""Writes IR statements and expressions in the common ground of C and CUDA C."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from . import ir
from .arithmetic import LIBRARY_FUNCTIONS
from .types import C_NAMES, Scalar, wrap

_COMPARISONS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}
_BITWISE = {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}
_FLOAT_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}


def indented(lines: Sequence[str], levels: int = 1) -> list[str]:
    return ["    " * levels + line for line in lines]


class Printer:
    """`traced` lists the arrays whose accesses are reported to `TP_TOUCH`, for the simulator."""

    def __init__(self, traced: Sequence[ir.Array] = ()) -> None:
        self.types: set[Scalar] = set()  # those whose helper functions are needed
        self.atomic_types: set[Scalar] = set()
        self._traced = list(traced)
        self._labels: dict[int, str] = {}
        self._label_numbers = itertools.count()

    def type(self, scalar: Scalar) -> str:
        self.types |= {Scalar(scalar.dtype), Scalar(scalar.real.dtype)}
        return C_NAMES[scalar.dtype]

    def scope(self, body: ir.Body, declared: Sequence[ir.Var] = ()) -> list[str]:
        """A body with its variables. They are all declared first, as C++ cannot jump past a definition."""
        variables = [each for each in ir.assigned(body) if each not in declared]
        return [*(f"{self.type(each.type)} {each.name};" for each in variables), *self._body(body)]

    def _body(self, body: ir.Body) -> list[str]:
        return [line for statement in body for line in self._statement(statement)]

    def _statement(self, statement: ir.Statement) -> Iterator[str]:
        match statement:
            case ir.Assign(target, value):
                yield f"{target.name} = {self.expression(value)};"
            case ir.Load(target, array, indexes):
                yield f"{target.name} = {self.element(array, indexes, writing=False)};"
            case ir.Store(array, indexes, value):
                yield f"{self.element(array, indexes, writing=True)} = {self.expression(value)};"
            case ir.Atomic(target, op, array, indexes, operands):
                self.atomic_types.add(Scalar(array.type.dtype))
                name = f"bitwise_{op}" if op in ("and", "or", "xor") else op  # which are keywords in C++
                args = [f"&{self.element(array, indexes, writing=True)}", *map(self.expression, operands)]
                yield f"{target.name} = tp_atomic_{name}_{self.type(target.type)}({', '.join(args)});"
            case ir.Index(target, value, extent, site):
                yield f"{target.name} = {self.expression(value)};"
                arguments = f"{target.name}, {self.expression(extent)}"
                yield f"TP_WRAP({arguments});" if site is None else f"TP_CHECK({arguments}, {site});"
            case ir.Fault(site):
                yield f"TP_FAIL({site}, 0, 0);"
            case ir.If(test, body, orelse):
                yield f"if ({self.expression(test)}) {{"
                yield from indented(self._body(body))
                if orelse:
                    yield "} else {"
                    yield from indented(self._body(orelse))
                yield "}"
            case ir.For(counter, start, stop, body):
                name = counter.name
                yield f"for ({name} = {self.expression(start)}; {name} < {self.expression(stop)}; ++{name}) {{"
                yield from indented(self._body(body))
                yield "}"
            case ir.Forever(body):
                yield "for (;;) {"
                yield from indented(self._body(body))
                yield "}"
            case ir.Block(label, body):
                # A body may be printed twice in one function, so each printing has its own label.
                name = self._labels[label] = f"end{next(self._label_numbers)}"
                body = body[:-1] if body[-1:] == (ir.Exit(label),) else body
                yield from self._body(body)
                if ir.Exit(label) in ir.walk(body):
                    yield f"{name}:;"
            case ir.Exit(label):
                yield f"goto {self._labels[label]};"

    def element(self, array: ir.Array, indexes: Sequence[ir.Expr], writing: bool) -> str:
        terms = [f"{self.expression(each)} * {array.stride(axis).name}" for axis, each in enumerate(indexes)]
        if indexes and array.type.unit_stride:
            terms[-1] = self.expression(indexes[-1])
        offset = " + ".join(terms) or "0"
        if array in self._traced:
            offset = f"TP_TOUCH({2 * self._traced.index(array) + writing}, {offset})"
        self.type(Scalar(array.type.dtype))
        return f"{array.name}[{offset}]"

    def expression(self, expr: ir.Expr) -> str:
        if isinstance(expr, ir.Var):
            return expr.name
        if isinstance(expr, ir.Const):
            return self._constant(expr)
        op, operand = expr.op, expr.args[0].type
        args = [self.expression(each) for each in expr.args]
        if op == "cast":
            return self._cast(args[0], operand, expr.type)
        if op == "not":
            return f"(!{args[0]})"
        if op == "all":
            return f"({' && '.join(args)})"
        if op == "select":
            return f"({args[0]} ? {args[1]} : {args[2]})"
        if op in ("real", "imag"):
            return f"{args[0]}.{op}"
        if op in _COMPARISONS and operand.kind != "c":
            return f"({args[0]} {_COMPARISONS[op]} {args[1]})"
        if op in _BITWISE:
            return f"(({self.type(operand)})({args[0]} {_BITWISE[op]} {args[1]}))"
        if operand.kind == "f" and op in _FLOAT_OPERATORS:
            return f"({args[0]} {_FLOAT_OPERATORS[op]} {args[1]})"
        if operand.kind == "f" and op in LIBRARY_FUNCTIONS:
            return f"{LIBRARY_FUNCTIONS[op]}{'f' if operand.dtype.itemsize == 4 else ''}({', '.join(args)})"
        return f"tp_{op}_{self.type(expr.type if op == 'complex' else operand)}({', '.join(args)})"

    def _cast(self, text: str, old: Scalar, new: Scalar) -> str:
        if old.dtype == new.dtype:
            return text
        name = self.type(new)
        if old.kind == "c":
            return f"tp_{self.type(old)}_to_{name}({text})"
        if new.kind == "b":
            return f"({text} != 0)"
        if new.kind == "c":
            return f"tp_complex_{name}(({self.type(new.real)}){text}, 0)"
        if old.kind == "f" and new.is_integer:
            register = {"u64": "u64", "i64": "i64", "u32": "i64"}.get(name, "i32")
            return f"(({name})tp_{self.type(old)}_to_{register}({text}))"
        return f"(({name}){text})"

    def _constant(self, constant: ir.Const) -> str:
        name, value = self.type(constant.type), constant.value
        if constant.type.kind == "c":
            parts = (ir.Const(each, constant.type.real) for each in (value.real, value.imag))
            return f"tp_complex_{name}({', '.join(map(self._constant, parts))})"
        if constant.type.kind == "f":
            special = {math.inf: "TP_INFINITY", -math.inf: "-TP_INFINITY"}.get(value, repr(float(value)))
            return f"(({name}){'TP_NAN' if math.isnan(value) else special})"
        if constant.type.kind == "b" or 0 <= value < 2**31:
            return f"(({name}){int(value)})"
        return f"(({name}){wrap(value, constant.type.dtype) % 2**64:#x}ull)"
