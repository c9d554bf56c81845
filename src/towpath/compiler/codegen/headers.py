"""Reads the templates, and chooses the headers that a kernel's code needs."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from towpath.compiler.ir import atomic_updates, special
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import LIBRARY_FUNCTIONS
from towpath.compiler.ir.types import C_NAMES, HALF, Scalar

from .printer import Printer

Language = Literal["cpu", "cuda", "opencl"]  # a folder of templates
Fields = Mapping[str, str | int | Sequence[str]]

_BINARY_FUNCTIONS = {"fmod", "hypot", "copysign", "nextafter", "atan2", "pow"}
_SPECIAL_HEADERS = ("elementary", "error_functions", "gamma_functions", "bessel_functions")


@functools.cache
def read(name: str) -> str:
    return (Path(__file__).parent / "templates" / name).read_text(encoding="utf-8")


def fill(template: str, fields: Fields) -> str:
    def text(match: re.Match[str]) -> str:
        indent, value = match[1], fields[match[2]]
        return indent + (str(value) if isinstance(value, str | int) else f"\n{indent}".join(value))

    return re.sub(r"( *)\$(\w+)", text, read(template))


def helpers(kernel: ir.Kernel, printer: Printer, summed_locally: Sequence[ir.Array], language: Language) -> str:
    """The tables and helper functions that the code printed so far needs. Call it last."""
    tables = [printer.table(array) for array in ir.arrays_in(kernel.body, "table")]
    updates = list(atomic_updates.functions(kernel, summed_locally, printer.expression))
    inputs: list[ir.Var | ir.Array] = [*kernel.scalars, *kernel.arrays]
    for argument in inputs:
        printer.type(Scalar(argument.type.dtype))
    used = [Scalar(dtype) for dtype in C_NAMES if Scalar(dtype) in printer.types]
    headers = [f"{language}/language.h", "common/numbers.h"]
    headers += ["common/complex.h"] if any(scalar.kind == "c" for scalar in used) else []
    headers += ["common/half.h"] if HALF in used else []
    lines = [*map(read, headers), *(_instantiation(scalar) for scalar in used if scalar != HALF), *tables]
    for header, kinds in (("common/rare_functions.h", "iuf"), ("common/complex_functions.h", "c")):
        callers = {scalar for op, scalar in printer.calls if op in _defined_in(header)}
        if wanted := [scalar for scalar in used if scalar in callers and scalar.kind in kinds]:
            lines += [read(header), *(_instantiation(scalar, "_FUNCTIONS") for scalar in wanted)]
    if any(op in special.IN_TEMPLATES for op, _ in printer.calls):
        lines += [fill(f"special/{name}.h", _library_bessel(language)) for name in _SPECIAL_HEADERS]
    lines += [read("common/atomics.h"), *_atomic_instantiations(kernel)] if printer.has_atomics else []
    if updates:
        lines += [read("common/updates.h"), read(f"{language}/updates.h")]
        lines += updates if language == "cpu" else [read("gpu/local_sums.h"), *updates]
    return "\n".join(lines)


def _library_bessel(language: Language) -> Fields:
    return {"library": read("opencl/bessel.h") if language == "opencl" else ""}


@functools.cache
def _defined_in(header: str) -> set[str]:
    return set(re.findall(r"FUNCTION \w+ tp_(\w+)_##T\(", read(header)))


def _instantiation(scalar: Scalar, family: str = "") -> str:
    name = C_NAMES[scalar.dtype]
    suffix = "f" if scalar.real.dtype.itemsize == 4 else ""
    if scalar.kind == "c":
        return f"TP_COMPLEX{family}({name}, {C_NAMES[scalar.real.dtype]}, {suffix})"
    if scalar.kind == "f":
        return f"TP_FLOAT{family}({name}, {suffix})"
    return f"TP_INTEGER{family}({name}, {'u64' if scalar.dtype.itemsize == 8 else 'u32'})"


def _atomic_instantiations(kernel: ir.Kernel) -> Iterator[str]:
    arrays = (statement.array for statement in ir.walk(kernel.body) if type(statement) is ir.Atomic)
    for dtype, space in dict.fromkeys((array.type.dtype, atomic_updates.space_of(array)) for array in arrays):
        family = "HALF" if dtype == HALF.dtype else "FLOAT" if dtype.kind == "f" else "INTEGER"
        yield f"TP_{family}_ATOMICS({C_NAMES[dtype]}, u{8 * dtype.itemsize}, {space})"


def c_library(vector_functions: Collection[str]) -> str:
    """Declares the math functions, as <math.h> is slow to parse and has SIMD versions only under -ffast-math."""
    lines = []
    for name in sorted(set(LIBRARY_FUNCTIONS.values())):
        simd = 'simd("notinbranch"), ' if name in vector_functions else ""
        for c_type, suffix in (("double", ""), ("float", "f")):
            operands = ", ".join([c_type] * (2 if name in _BINARY_FUNCTIONS else 1))
            lines.append(f"{c_type} {name}{suffix}({operands}) __attribute__(({simd}const, nothrow));")
    # Otherwise sin and cos of one angle merge into a call that has no SIMD version.
    lines += [f"#define {name}(angle) {name}(0.0f - (angle))" for name in ("cos", "cosf")]
    return "\n".join(lines)


@functools.cache
def opencl_library(fma: bool) -> str:
    """Gives OpenCL's functions of floats the names that they have in C."""
    lines = [
        f"#pragma OPENCL FP_CONTRACT {'ON' if fma else 'OFF'}",
    ]
    lines += [f"#define {name}f {name}" for name in ("ldexp", "fma", "fmin", "fmax")]
    for name in sorted(set(LIBRARY_FUNCTIONS.values()) - {"sqrt"}):
        operands = "ab" if name in _BINARY_FUNCTIONS else "a"
        lines.append(f"#define {name}f({', '.join(operands)}) {name}({', '.join(f'(f32)({x})' for x in operands)})")
    return "\n".join(lines)
