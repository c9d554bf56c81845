"""Fills in the C and CUDA C templates with a kernel."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Mapping, Sequence
from importlib import resources
from typing import NamedTuple

from . import hoist, ir, layout
from .arithmetic import LIBRARY_FUNCTIONS, cast, integer, part
from .printer import Printer
from .types import C_NAMES, INT, UINT64, Scalar

MIRRORED_SUMS = 4  # how many of a kernel's sums fit a result slot of the mailbox

_BINARY_FUNCTIONS = {"fmod", "hypot", "copysign", "nextafter", "fmin", "fmax", "atan2", "pow"}
_WORK_PER_CHUNK = 1 << 16  # in statements: about what repays waking another thread
_LOOP_WORK = 1 << 12  # a guess, as trip counts are not known
_FUNCTION_WORK = 32
_BYTES_IN_FLIGHT = 24  # for each GPU thread: what keeps memory busy. More only makes its streams wider apart.

Fields = Mapping[str, str | int | Sequence[str]]


class GpuShape(NamedTuple):
    threads: int  # in a block
    unroll: int  # iterations that a thread runs at once, where there are enough
    one_block_up_to: int  # iterations
    most_resident: int  # blocks of a reduction on each multiprocessor


def cpu_source(kernel: ir.Kernel, vector_functions: Collection[str] = (), simulated: bool = False) -> str:
    """`vector_functions` are the C library's functions that have SIMD versions."""
    parts = _Parts(kernel, Printer(kernel.arrays if simulated else ()))
    *outer, inner = kernel.dimensions
    versions = hoist.split(kernel, {inner.counter: (ir.Var("first", INT), ir.Var("last", INT))})
    straight = not any(isinstance(each, ir.Index | ir.Fault | ir.For | ir.Forever) for each in ir.walk(versions.bare))
    sums = [(each.name, C_NAMES[each.type.dtype]) for each in parts.accumulators]
    names = [slot.name for slot in parts.slots]
    fields: Fields = {
        **parts.common(versions),
        "dimensions": len(kernel.dimensions),
        "smallest_chunk": max(1, _WORK_PER_CHUNK // _work(kernel)),
        "slots": " ".join(f"{slot.c_type} {slot.name};" for slot in parts.slots),
        "names": ", ".join(names),
        "fields": ", ".join(f"args->{name}" for name in names),
        "lengths": ", ".join(f"args->{each.length.name}" for each in kernel.dimensions),
        "prologue": [
            *layout.unpack_scalars(kernel),
            *(f"const i64 {each.counter.name} = at[{axis}];" for axis, each in enumerate(outer)),
        ],
        "counter": inner.counter.name,
        "simd": "#pragma omp simd" if straight and not simulated and not kernel.aliased else "",
        "declare_terms": [f"{c_type} {name}_terms[PIECE];" for name, c_type in sums],
        "summed_terms": " ".join(f"sum_{c_type}({name}_terms, last - first)," for name, c_type in sums),
        "bare": parts.iteration(versions.bare, f"_terms[{inner.counter.name} - first] ="),
        "careful": parts.iteration(versions.careful),
        "store_sums": parts.store_sums("args->", mirrored=simulated),
    }
    headers = [_library_declarations(vector_functions), parts.numbers()]
    if simulated:
        headers += [_read("workspace.h"), f"#define TP_ARRAYS {len(kernel.arrays)}", _read("tracing.h")]
    return _fill("cpu_kernel.c", {**fields, "prelude": "\n".join(headers)})


def gpu_entry(kernel: ir.Kernel) -> str:
    return f"towpath_{kernel.name}"


def gpu_shape(kernel: ir.Kernel) -> GpuShape:
    if _work(kernel) > 4 * _FUNCTION_WORK:
        # Threads that each walk their own stretch of memory share the L1 cache. With an SM full of them they
        # evict each other's lines, and a sparse product takes three times as long.
        return GpuShape(256, unroll=1, one_block_up_to=256, most_resident=4 if kernel.has_loops else 8)
    threads = 512 if kernel.sums else 256
    accesses = (each for each in ir.walk(kernel.body) if isinstance(each, ir.Load | ir.Store) and each.indexes)
    moved = sum(each.array.type.dtype.itemsize for each in accesses)
    unroll = next((copies for copies in (1, 2, 4) if copies * moved >= _BYTES_IN_FLIGHT), 8)
    # Adding up the sums of several blocks takes longer than a few more light iterations.
    return GpuShape(threads, unroll, one_block_up_to=threads * (4 if kernel.sums else 1), most_resident=8)


def gpu_source(kernel: ir.Kernel) -> str:
    parts = _Parts(kernel, Printer())
    first, *others = kernel.dimensions
    versions = hoist.split(kernel, {each.counter: (integer(0), each.length) for each in kernel.dimensions})
    counters = [f"const i64 {each.counter.name} = peel(flat, {each.length.name});" for each in reversed(others)]
    counters.append(f"const i64 {first.counter.name} = flat;")
    shape = gpu_shape(kernel)
    names = [each.name for each in parts.accumulators]

    def iteration(body: ir.Body, name: str) -> list[str]:
        label = f"after_{name}"
        return ["#undef TP_SKIP", f"#define TP_SKIP {label}", *counters, *parts.iteration(body), f"{label}:;"]

    fields: Fields = {
        **parts.common(versions),
        **shape._asdict(),
        "entry": gpu_entry(kernel),
        "reduces": int(bool(kernel.sums)),
        "iterations": " * ".join(each.length.name for each in kernel.dimensions),
        "prologue": layout.unpack_scalars(kernel),
        "unrolled": iteration(versions.bare, "unrolled") if shape.unroll > 1 else "",
        "bare": iteration(versions.bare, "bare"),
        "careful": iteration(versions.careful, "careful"),
        "shuffle_sums": [f"b.{name} = __shfl_down_sync(~0u, a.{name}, distance);" for name in names],
        "load_sums": [f"b.{name} = __ldcg(&partial[block].{name});" for name in names],
        "store_sums": parts.store_sums("", mirrored=True),
    }
    return _fill("gpu_kernel.cu", {**fields, "prelude": f"{parts.numbers()}\n{_read('workspace.h')}"})


def partial_sum_bytes(kernel: ir.Kernel) -> int:
    """At least what one block's sums take in the workspace."""
    return 16 * len(kernel.sums)


class _Parts:
    """The text that all targets share."""

    def __init__(self, kernel: ir.Kernel, printer: Printer) -> None:
        self._kernel = kernel
        self._printer = printer
        self.slots = layout.slots(kernel)
        # Sums are kept in real numbers, which SIMD and warp shuffles handle, and integers wrap in 64 bits.
        self._addends: list[dict[ir.Var, ir.Expr]] = []
        for at, (term, _) in enumerate(kernel.sums):
            if term.type.kind == "c":
                addends = {name: part(name, term) for name in ("real", "imag")}
            else:
                addends = {"all": term if term.type.kind == "f" else cast(term, UINT64)}
            self._addends.append({ir.Var(f"sum{at}_{name}", each.type): each for name, each in addends.items()})
        self.accumulators = [each for addends in self._addends for each in addends]

    def common(self, versions: hoist.Versions) -> Fields:
        printer = self._printer
        return {
            "parameters": ", ".join(f"{slot.c_type} {slot.name}" for slot in self.slots),
            "invariants": printer.scope(versions.invariants),
            "in_range": printer.expression(versions.in_range),
            "sum_fields": " ".join(f"{printer.type(each.type)} {each.name};" for each in self.accumulators),
            "sum_values": " ".join(f"{each.name}," for each in self.accumulators),
            "declare_sums": [f"{printer.type(each.type)} {each.name} = 0;" for each in self.accumulators],
            "add_sums": [f"a.{each.name} += b.{each.name};" for each in self.accumulators],
        }

    def iteration(self, body: ir.Body, keep_term: str = " +=") -> list[str]:
        pairs = (pair for addends in self._addends for pair in addends.items())
        additions = [f"{total.name}{keep_term} {self._printer.expression(term)};" for total, term in pairs]
        return [*self._printer.scope(body), *additions]

    def store_sums(self, owner: str, mirrored: bool) -> list[str]:
        lines = []
        for at, ((term, out), addends) in enumerate(zip(self._kernel.sums, self._addends, strict=True)):
            totals = tuple(ir.Var(f"total.{each.name}", each.type) for each in addends)
            total = ir.Apply("complex", totals, term.type) if len(totals) == 2 else cast(totals[0], term.type)
            value = self._printer.expression(cast(total, Scalar(out.type.dtype)))
            lines.append(f"{owner}{self._printer.element(out, (), writing=True)} = {value};")
            if mirrored and at < MIRRORED_SUMS:
                lines.append(f"TP_MIRROR({at}, {C_NAMES[out.type.dtype]}, {value});")
        return lines

    def numbers(self) -> str:
        """The helper functions for the types that have been printed, so this comes last."""
        for each in (
            *(each.type for each in self._kernel.scalars),
            *(Scalar(a.type.dtype) for a in self._kernel.arrays),
        ):
            self._printer.type(each)
        used = [Scalar(dtype) for dtype in C_NAMES if Scalar(dtype) in self._printer.types]
        headers = ["numbers.h", *(["complex.h"] if any(each.kind == "c" for each in used) else [])]
        return "\n".join([*map(_read, headers), *map(_instantiation, used)])


def _instantiation(scalar: Scalar) -> str:
    name = C_NAMES[scalar.dtype]
    suffix = "f" if scalar.real.dtype.itemsize == 4 else ""
    if scalar.kind == "c":
        return f"TP_COMPLEX({name}, {C_NAMES[scalar.real.dtype]}, {suffix})"
    if scalar.kind == "f":
        return f"TP_FLOAT({name}, {suffix})"
    return f"TP_INTEGER({name}, {'u64' if scalar.dtype.itemsize == 8 else 'u32'})"


def _library_declarations(vector_functions: Collection[str]) -> str:
    """In place of <math.h>, which is slow to read and offers its SIMD versions only to -ffast-math."""
    lines = []
    for name in sorted(set(LIBRARY_FUNCTIONS.values())):
        simd = 'simd("notinbranch"), ' if name in vector_functions else ""
        for c_type, suffix in (("double", ""), ("float", "f")):
            operands = ", ".join([c_type] * (2 if name in _BINARY_FUNCTIONS else 1))
            lines.append(f"{c_type} {name}{suffix}({operands}) __attribute__(({simd}const, nothrow));")
    return "\n".join(lines)


def _work(kernel: ir.Kernel) -> int:
    """A rough cost of one iteration."""
    work = 1 + _LOOP_WORK * kernel.has_loops
    for statement in ir.walk(kernel.body):
        work += 2 * isinstance(statement, ir.Load | ir.Store)
        if isinstance(statement, ir.Assign | ir.Store):
            for node in ir.nodes(statement.value):
                if isinstance(node, ir.Apply) and node.op != "cast":
                    work += _FUNCTION_WORK if node.op in LIBRARY_FUNCTIONS else 1
    return work


@functools.cache
def _read(name: str) -> str:
    return (resources.files(__package__) / "c" / name).read_text(encoding="utf-8")


def _fill(template: str, fields: Fields) -> str:
    def text(match: re.Match[str]) -> str:
        indent, value = match[1], fields[match[2]]
        return indent + (str(value) if isinstance(value, str | int) else f"\n{indent}".join(value))

    return re.sub(r"( *)\$(\w+)", text, _read(template))
