"""Prints IR statements and expressions as code that is valid in C, CUDA C and OpenCL C."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import LIBRARY_FUNCTIONS, beyond_half, cast
from towpath.compiler.ir.atomic_updates import space_of
from towpath.compiler.ir.types import C_NAMES, FLOAT, HALF, SINGLE, Scalar, convert, wrap

MOST_UNROLLED = 1 << 14  # statements
_MOST_UNROLLED_TRIPS = 64  # A longer array would not fit in registers anyway.
# NVRTC takes minutes over a thousand branches or long functions, so each counts as this many statements.
_BRANCH_SIZE, _LONG_FUNCTION_SIZE = 32, 256
_SHORT_FUNCTIONS = "absolute fabs floor ceil trunc rint copysign fmin fmax".split()
_SIZES = {
    **{name: _LONG_FUNCTION_SIZE for name in (*LIBRARY_FUNCTIONS, "logaddexp") if name not in _SHORT_FUNCTIONS},
    **dict.fromkeys(
        ("divide", "quotient", "unsigned_quotient", "sqrt", "floor_divide", "remainder", "fmod"), _BRANCH_SIZE
    ),
}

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
_ON_HALF_BITS = {"negative", "copysign", "signbit", "nextafter", "spacing", "as_word"}  # which the headers define


def indented(lines: Sequence[str]) -> list[str]:
    return ["    " + line for line in lines]


def trips(loop: ir.For) -> int | None:
    if isinstance(loop.start, ir.Const) and isinstance(loop.stop, ir.Const):
        return max(0, int(loop.stop.value - loop.start.value))
    return None


def unrolled_size(body: ir.Body) -> int:
    """Estimates the body's size in statements after its short loops are unrolled."""
    size = 0
    for statement in body:
        inner = unrolled_size((*getattr(statement, "body", ()), *getattr(statement, "orelse", ())))
        count = (trips(statement) or 1) if isinstance(statement, ir.For) and not statement.shared else 1
        size += _own_size(statement) + inner * (count if inner * count <= MOST_UNROLLED else 1)
    return size


def _own_size(statement: ir.Statement) -> int:
    value = statement.test if isinstance(statement, ir.If) else getattr(statement, "value", None)
    operations = (node for node in (ir.nodes(value) if value else ()) if isinstance(node, ir.Apply))
    size = sum(_SIZES.get(operation.op, 0) for operation in operations if operation.type.kind in "fc")
    return size + (_BRANCH_SIZE if isinstance(statement, ir.If | ir.Index) else 1)


def _keeps_registers(loop: ir.For) -> bool:
    """Whether to unroll a loop, as a GPU keeps an array in registers only if all its indexes are constants."""
    if loop.shared or not (count := trips(loop)) or not ir.arrays_in(loop.body, "local", "private", "table"):
        return False
    return count <= _MOST_UNROLLED_TRIPS and count * unrolled_size(loop.body) <= MOST_UNROLLED


class Printer:
    """Prints one thread's code. If that thread runs a whole team, it has a copy of each private array per member."""

    def __init__(self, team_size: int = 0) -> None:
        self.types: set[Scalar] = set()  # those whose helper functions are needed
        self.has_atomics = False
        self.calls: set[tuple[str, Scalar]] = set()  # of helper functions
        self._private_copies = team_size
        self._labels: dict[int, str] = {}
        self._label_numbers = itertools.count()

    def type(self, scalar: Scalar) -> str:
        self.types |= {Scalar(scalar.dtype), Scalar(scalar.real.dtype)}
        return C_NAMES[scalar.dtype]

    def scope(self, body: ir.Body, declared: Sequence[ir.Var] = ()) -> list[str]:
        """Prints a body, after declarations of all its variables: C++ cannot jump past a definition."""
        variables = [variable for variable in ir.assigned(body) if variable not in declared]
        lines = [f"{self.type(variable.type)} {variable.name} TP_UNSET;" for variable in variables]
        for array in ir.arrays_in(body, "local", "private"):
            size = math.prod(array.shape) * ((array.space == "private" and self._private_copies) or 1)
            lines.append(f"{self.type(Scalar(array.type.dtype))} {array.name}[{size}];")
        return [*lines, *self._body(body)]

    def table(self, array: ir.Array) -> str:
        """Defines a constant table by its bits, since CUDA C has no constant expression for NaN."""
        element = Scalar(array.type.dtype)
        word = Scalar(np.dtype(f"u{element.real.dtype.itemsize}"))
        words = ", ".join(map(hex, np.frombuffer(array.values, word.dtype).tolist()))
        return (
            f"TP_TABLE {self.type(word)} {array.name}_bits[] = {{{words}}};\n"
            f"#define {array.name} ((TP_IN_TABLE {self.type(element)} *){array.name}_bits)"
        )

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
                self.has_atomics = True
                name = f"bitwise_{op}" if op in ("and", "or", "xor") else op  # which are keywords in C++
                args = [f"&{self.element(array, indexes, writing=True)}", *map(self.expression, operands)]
                yield f"{target.name} = tp_atomic_{name}_{self.type(target.type)}_{space_of(array)}({', '.join(args)});"
            case ir.Index(target, value, extent, site):
                yield f"{target.name} = {self.expression(value)};"
                arguments = f"{target.name}, {self.expression(extent)}"
                yield f"TP_WRAP({arguments});" if site is None else f"TP_CHECK({arguments}, {site});"
            case ir.Fault(site, value):
                yield f"TP_FAIL({site}, {self.expression(value) if value else 0}, 0);"
            case ir.If(test, body, orelse):
                yield f"if ({self.expression(test)}) {{"
                yield from indented(self._body(body))
                if orelse:
                    yield "} else {"
                    yield from indented(self._body(orelse))
                yield "}"
            case ir.Prefix(target, combined, exclusive):
                total = self.expression(combined.args[0])
                steps = [f"{total} = {self.expression(combined)};", f"{target.name} = {total};"]
                yield from reversed(steps) if exclusive else steps
            case ir.For(counter, start, stop, body):
                name = counter.name
                if _keeps_registers(statement):
                    yield "TP_UNROLL"
                elif statement.rolled:
                    yield "TP_ROLLED"
                first, end = self.expression(start), self.expression(stop)
                if statement.coordinates and trips(statement) is None:
                    # Nested loops, as dividing the counter would cost more than most bodies do.
                    yield f"{name} = {first};"
                    for at, (index, size) in enumerate(statement.coordinates, 1):
                        rest = f", ++{name}) {{" if at == len(statement.coordinates) else ")"
                        yield f"for ({index.name} = 0; {index.name} < {self.expression(size)}; ++{index.name}{rest}"
                    nested = dict(statement.coordinates)
                    body = tuple(
                        statement
                        for statement in body
                        if not (isinstance(statement, ir.Assign) and statement.target in nested)
                    )
                elif statement.narrow and trips(statement) is None:
                    yield f"for (TP_NARROW {name}_at = {first}; {name}_at < (TP_NARROW){end}; ++{name}_at) {{"
                    yield f"    {name} = {name}_at;"
                else:
                    yield f"for ({name} = {first}; {name} < {end}; ++{name}) {{"
                if statement.shared and self._private_copies and ir.arrays_in(body, "private"):
                    yield f"    const i64 thread = (u64)({name} - {self.expression(start)}) % {self._private_copies};"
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
        return f"{array.name}[{self._offset(array, indexes)}]"

    def _offset(self, array: ir.Array, indexes: Sequence[ir.Expr]) -> str:
        self.type(Scalar(array.type.dtype))
        terms = [
            f"{self.expression(index)} * {self.expression(array.stride(axis))}" for axis, index in enumerate(indexes)
        ]
        if indexes and array.type.unit_stride:
            terms[-1] = self.expression(indexes[-1])
        if array.space == "private" and self._private_copies:
            terms.append(f"thread * {math.prod(array.shape)}")
        return " + ".join(terms) or "0"

    def expression(self, expr: ir.Expr) -> str:
        if isinstance(expr, ir.Var):
            return expr.name
        if isinstance(expr, ir.Const):
            return self._constant(expr)
        op, operand = expr.op, expr.args[0].type
        if operand == HALF and op not in ("cast", "select"):
            return self._on_halves(expr)
        args = [self.expression(arg) for arg in expr.args]
        if op == "cast":
            return self._cast(args[0], operand, expr.type)
        if op == "not":
            return f"(!{args[0]})"
        if op in ("all", *ir.RIVAL_TESTS):
            return f"({' && '.join(args)})"
        if op == "select":
            return f"({args[0]} ? {args[1]} : {args[2]})"
        if op in ("real", "imag"):
            return f"{args[0]}.{op}"
        if op in _COMPARISONS and operand.kind != "c":
            return f"({args[0]} {_COMPARISONS[op]} {args[1]})"
        if op in _BITWISE:
            return f"(({self.type(operand)})({args[0]} {_BITWISE[op]} {args[1]}))"
        if op == "divide" and operand.dtype == SINGLE.dtype:
            return f"TP_DIVIDE_F32({args[0]}, {args[1]})"
        if operand.kind == "f" and op in _FLOAT_OPERATORS:
            return f"({args[0]} {_FLOAT_OPERATORS[op]} {args[1]})"
        if operand.kind == "f" and op in LIBRARY_FUNCTIONS:
            return f"{LIBRARY_FUNCTIONS[op]}{'f' if operand.dtype.itemsize == 4 else ''}({', '.join(args)})"
        self.calls.add((op, Scalar(operand.dtype)))
        return f"tp_{op}_{self.type(expr.type if op == 'complex' else operand)}({', '.join(args)})"

    def _on_halves(self, expr: ir.Apply) -> str:
        if expr.op in _ON_HALF_BITS:
            return f"tp_{expr.op}_{self.type(HALF)}({', '.join(map(self.expression, expr.args))})"
        # Rounding twice changes no sum, product, quotient or root of float16s, but could change a fused one.
        args = tuple(cast(arg, FLOAT) if expr.op == "fma" else beyond_half(arg) for arg in expr.args)
        return self.expression(
            cast(ir.Apply(expr.op, args, args[0].type if expr.type == HALF else expr.type), expr.type)
        )

    def _cast(self, text: str, old: Scalar, new: Scalar) -> str:
        if old.dtype == new.dtype:
            return text
        name = self.type(new)
        if old == HALF:
            return self._cast(f"tp_{self.type(old)}_to_f32({text})", SINGLE, new)
        if new == HALF:
            wide = FLOAT if old.dtype == FLOAT.dtype else SINGLE
            return f"tp_{self.type(wide)}_to_f16({self._cast(text, old, wide)})"
        if old.kind == "c":
            return f"tp_{self.type(old)}_to_{name}({text})"
        if new.kind == "b":
            return f"({text} != 0)"
        if new.kind == "c":
            return f"tp_complex_{name}({self._cast(text, old, new.real)}, 0)"
        if new.kind == "f" and old.kind == "b":
            return f"({text} ? ({name})1 : ({name})0)"  # which gcc can do with SIMD, unlike a conversion
        if new.kind == "f" and old.is_integer and old.dtype.itemsize == 8:
            return f"tp_{C_NAMES[old.dtype]}_to_{name}({text})"
        if (old.dtype, new.dtype) == (FLOAT.dtype, SINGLE.dtype):
            return f"tp_f64_to_f32({text})"
        if old.kind == "f" and new.is_integer:
            register = {"u64": "u64", "i64": "i64", "u32": "i64"}.get(name, "i32")
            return f"(({name})tp_{self.type(old)}_to_{register}({text}))"
        return f"(({name}){text})"

    def _constant(self, constant: ir.Const) -> str:
        name, value = self.type(constant.type), constant.value
        if constant.type.kind == "c":
            parts = (ir.Const(part, constant.type.real) for part in (value.real, value.imag))
            return f"tp_complex_{name}({', '.join(map(self._constant, parts))})"
        if constant.type == HALF:
            return f"tp_half({convert(value, HALF.dtype).view(np.uint16):#x})"
        if constant.type.kind == "f":
            special = {math.inf: "TP_INFINITY", -math.inf: "-TP_INFINITY"}.get(value, repr(float(value)))
            return f"(({name}){'TP_NAN' if math.isnan(value) else special})"
        if constant.type.kind == "b" or 0 <= value < 2**31:
            return f"(({name}){int(value)})"
        return f"(({name}){wrap(value, constant.type.dtype) % 2**64:#x}ul)"
