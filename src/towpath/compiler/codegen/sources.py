"""Fills in the templates of C, CUDA C and OpenCL C with a kernel."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from string import Template

from towpath.compiler.ir import arguments, atomic_updates
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import cast, integer
from towpath.compiler.ir.types import C_NAMES, INT, ArrayType, Scalar
from towpath.compiler.passes import hoist, speculation
from towpath.compiler.passes.interleaving import interleaved
from towpath.compiler.passes.loop_order import nesting

from . import tuning
from .headers import Fields, Language, c_library, fill, helpers, opencl_library, read
from .printer import Printer, indented
from .simulated_printer import SimulatedPrinter, scratch_elements
from .target import Target
from .team_printer import TeamPrinter, skipping_to

MIRRORED_RESULTS = 4  # how many of a reduction's results fit a slot of the mailbox

_SIMD = "#pragma omp simd"


def cpu_source(kernel: ir.Kernel, vector_functions: Collection[str] = ()) -> str:
    """The kernel as C. `vector_functions` are the C library's functions that have SIMD versions."""
    if kernel.native:
        return _fill_native(kernel.native.cpu, kernel)
    parts = _Parts(kernel, Printer(kernel.team_size), atomic_updates.local_sums(kernel))
    *outer, inner = dimensions = nesting(kernel)
    versions = hoist.split(kernel, {inner.counter: (ir.Var("first", INT), ir.Var("last", INT))})
    whole = (
        hoist.split(kernel, {dimension.counter: (integer(0), dimension.length) for dimension in dimensions})
        if outer
        else None
    )
    all_in_range = whole.in_range if whole and whole.bare == versions.bare else integer(0)
    fields: Fields = {
        **parts.common(versions),
        "smallest_chunk": tuning.smallest_cpu_chunk(kernel),
        **parts.for_host(dimensions, outer),
        "all_in_range": Printer().expression(all_in_range),
        "unpack_scalars": arguments.unpack_scalars(kernel.scalars),
        "counter": inner.counter.name,
        **parts.bare_cpu_loop(versions.bare, inner.counter),
        "careful": parts.iteration(versions.careful),
        "store_scan": parts.store("") if kernel.scan else "",
        "store_totals": "" if kernel.scan else parts.store("args->"),
    }
    folds = parts.folds()
    headers = [c_library(vector_functions), parts.helpers("cpu"), folds]
    return fill("cpu/kernel.c", {**fields, "prelude": "\n".join(headers)})


def simulated_source(kernel: ir.Kernel, target: Target) -> str:
    parts = _Parts(kernel, SimulatedPrinter(kernel))
    fields: Fields = {
        **parts.for_host(kernel.dimensions, kernel.dimensions),
        "iteration": parts.iteration(kernel.body),
        "store": parts.store("", mirrored=not kernel.scan),
    }
    folds = parts.folds()
    tracing = fill("sim/tracing.h", {"arrays": len(kernel.arrays), "scratch_elements": scratch_elements(kernel)})
    headers = [c_library(()), parts.helpers("cpu"), folds, read("common/workspace.h"), tracing]
    return fill("sim/kernel.c", {**fields, "prelude": "\n".join(headers)})


def gpu_source(kernel: ir.Kernel, target: Target) -> str:
    """The kernel as OpenCL C if that is the target's dialect, and otherwise as CUDA C."""
    if kernel.native and target.matrix_instructions:
        return read("cuda/limits.h") + _fill_native(kernel.native.gpu, kernel)
    language: Language = "opencl" if target.dialect == "opencl" else "cuda"
    team_printer = TeamPrinter(kernel, target) if kernel.team_size else None
    parts = _Parts(kernel, team_printer or Printer(), tuning.sums_in_blocks(kernel))
    parameters, unpacking = (
        arguments.for_opencl(kernel, target.argument_bytes) if language == "opencl" else arguments.for_cuda(kernel)
    )
    dimensions, shape = nesting(kernel), tuning.gpu_shape(kernel, target)
    versions = hoist.split(kernel, {dimension.counter: (integer(0), dimension.length) for dimension in dimensions})
    counters = [f"const i64 {dimension.counter.name} = at[{axis}];" for axis, dimension in enumerate(dimensions)]

    def iteration(body: ir.Body, name: str) -> list[str]:
        label = f"after_{name}"
        ending = ["#undef TP_END_OF_TEAM", f"#define TP_END_OF_TEAM {label}"] if kernel.team_size else []
        return [*ending, *skipping_to(label), *counters, *parts.iteration(body), f"{label}:;"]

    fields: Fields = {
        **parts.common(versions),
        "entry": arguments.gpu_entry(kernel),
        "parameters": parameters,
        "scratch_bytes": kernel.scratch_bytes,
        "last_start": dimensions[-1].start.name,
        "lengths": ", ".join(dimension.length.name for dimension in dimensions),
        "prologue": [*unpacking, *arguments.unpack_scalars(kernel.scalars), *parts.scratch()],
        "unrolled": iteration(versions.bare, "unrolled") if shape.unroll > 1 else "",
        "bare": iteration(versions.bare, "bare"),
        "careful": iteration(versions.careful, "careful"),
        "store": parts.store("", mirrored=not kernel.scan),
    }
    if shape.once:
        copies = [ir.Var(f"TP_COUNTER({copy})", INT) for copy in range(shape.unroll)]
        fields = {**fields, "interleaved": parts.iteration(interleaved(versions.bare, dimensions[0].counter, copies))}
    folds = parts.folds()
    headers = [
        fill("gpu/shape.h", {name: int(setting) for name, setting in shape._asdict().items()}),
        opencl_library(kernel.fma) if language == "opencl" else read("cuda/limits.h"),
        parts.helpers(language),
        folds,
        read("common/workspace.h"),
        fill("gpu/common.h", {"warps": read(f"{language}/warps.h")}),
        *([arguments.as_structure(kernel)] if language == "opencl" else []),
        *([read("gpu/team_functions.h"), *team_printer.functions.values()] if team_printer else []),
    ]
    return fill(_gpu_template(kernel, shape), {**fields, "prelude": "\n".join(headers)})


def _gpu_template(kernel: ir.Kernel, shape: tuning.GpuShape) -> str:
    if kernel.team_size:
        return "gpu/teams.c"
    if kernel.scan:
        return "gpu/scan_in_passes.c" if shape.two_passes else "cuda/scan.cu"
    return "gpu/once.c" if shape.once else "gpu/ordered.c" if kernel.ordered else "gpu/kernel.c"


DIALECTS = {"cuda": gpu_source, "opencl": gpu_source, "sim": simulated_source}  # of GPUs, by `Target.dialect`


class _Parts:
    """Prints the pieces of source that the CPU, GPU and simulator templates have in common."""

    def __init__(self, kernel: ir.Kernel, printer: Printer, summed_locally: Sequence[ir.Array] = ()) -> None:
        self._kernel = kernel
        self._summed_locally = summed_locally
        self._printer = printer
        self._slots = arguments.slots(kernel)
        self._state = [field for fold in kernel.folds for field in fold.left]
        used = {name for fold in kernel.folds for name in re.findall(r"\w+", " ".join(Printer().scope(fold.combine)))}
        self._constants = [scalar for scalar in kernel.scalars if scalar.name in used]  # those that combining needs

    def common(self, versions: hoist.Versions) -> Fields:
        return {
            **arguments.declarations(self._slots),
            **atomic_updates.template_fields(self._summed_locally),
            "invariants": self._printer.scope(versions.invariants),
            "in_range": self._printer.expression(versions.in_range),
        }

    def for_host(self, dimensions: Sequence[ir.Dimension], given: Sequence[ir.Dimension]) -> Fields:
        """Fields of the CPU and simulator templates. The `given` dimensions' counters come from the C array `at`."""
        kernel, names = self._kernel, [slot.name for slot in self._slots]
        return {
            **arguments.declarations(self._slots),
            "names": ", ".join(names),
            "fields": ", ".join(f"args->{name}" for name in names),
            "lengths": ", ".join(f"args->{dimension.length.name}" for dimension in dimensions),
            "prologue": [
                *arguments.unpack_scalars(kernel.scalars),
                *([f"char scratch[{kernel.scratch_bytes}] __attribute__((aligned(64)));"] if kernel.scratch else []),
                *self.scratch(),
                *(f"const i64 {dimension.counter.name} = at[{axis}];" for axis, dimension in enumerate(given)),
            ],
            "unpack_constants": arguments.unpack_scalars(self._constants, "args->"),
        }

    def scratch(self) -> list[str]:
        """Declares the scratch arrays, within the bytes named `scratch`."""
        lines = []
        for array, offset in self._kernel.scratch:
            c_type = self._printer.type(Scalar(array.type.dtype))
            lines.append(f"TP_LOCAL {c_type} *const {array.name} = (TP_LOCAL {c_type} *)(scratch + {offset});")
        return lines

    def folds(self) -> str:
        kernel, printer = self._kernel, self._printer
        combine = [
            f"const {printer.type(constant.type)} {constant.name} = given.{constant.name};"
            for constant in self._constants
        ]
        for fold in kernel.folds:
            lines = [
                f"{printer.type(own.type)} {own.name} = {side}.{field.name};"
                for side, variables in (("a", fold.left), ("b", fold.right))
                for own, field in zip(variables, fold.left, strict=True)
            ]
            lines += [
                *printer.scope(fold.combine, fold.left),
                *(f"a.{field.name} = {field.name};" for field in fold.left),
            ]
            combine += ["{", *indented(lines), "}"]
        fields: Fields = {
            "dimensions": len(kernel.dimensions),
            "folds": int(bool(kernel.folds)),
            "commutes": int(all(fold.op != "custom" for fold in kernel.folds)),
            "scan": {None: 0, "inclusive": 1, "exclusive": 2}[kernel.scan],
            "fields": " ".join(f"X({printer.type(field.type)}, {field.name})" for field in self._state),
            "constants": " ".join(f"X({printer.type(constant.type)}, {constant.name})" for constant in self._constants),
            "identity": " ".join(f"{printer.expression(start)}," for fold in kernel.folds for start in fold.identity),
            "combine": combine,
        }
        return fill("common/folds.h", fields)

    def bare_cpu_loop(self, body: ir.Body, counter: ir.Var) -> Fields:
        kernel, printer = self._kernel, self._printer
        straight = speculation.is_straight(body) and not (kernel.aliased or kernel.scratch)
        position = ir.Apply("subtract", (counter, ir.Var("first", INT)), INT)

        def new_array(at: int, array_type: ArrayType) -> ir.Array:
            return ir.Array(f"pending{at}", array_type, "scratch", (0,))  # which the printer leaves to us to declare

        if not (straight and (passes := speculation.passes(body, position, new_array))):
            body = body if kernel.aliased else speculation.in_inner_loops(body)
            simd = _SIMD if straight and not speculation.is_needed(body) else ""
            return {"has_trial": 0, "pending": "", "trial": "", "simd": simd, "bare": self.iteration(body)}
        return {
            "has_trial": 1,
            "pending": [f"{printer.type(Scalar(array.type.dtype))} {array.name}[PIECE];" for array in passes.pending],
            "trial": self.iteration(passes.trial, [speculation.FAILED]),
            "simd": _SIMD,
            "bare": printer.scope(passes.commit),
        }

    def iteration(self, body: ir.Body, declared: Sequence[ir.Var] = ()) -> list[str]:
        terms = ", ".join(term.name for fold in self._kernel.folds for term in fold.terms)
        taking = [f"{{ const folded found = {{{terms}}}; TP_TERM(found); }}"] if terms else []
        return [*self._printer.scope(body, declared), *taking]

    def store(self, owner: str, mirrored: bool = False) -> list[str]:
        """Writes the results of `total`. A scan's go to `position`."""
        printer, indexes = self._printer, [ir.Var("position", INT)] if self._kernel.scan else []
        lines = [f"const {printer.type(field.type)} {field.name} = total.{field.name};" for field in self._state]
        results = [result for fold in self._kernel.folds for result in fold.results]
        for at, (result, out) in enumerate(zip(results, self._kernel.outs, strict=True)):
            value = printer.expression(cast(result, Scalar(out.type.dtype)))
            lines.append(f"{owner}{printer.element(out, indexes, writing=True)} = {value};")
            if mirrored and at < MIRRORED_RESULTS:
                lines.append(f"TP_MIRROR({at}, {C_NAMES[out.type.dtype]}, {value});")
        return lines

    def helpers(self, language: Language) -> str:
        """Call it last."""
        return helpers(self._kernel, self._printer, self._summed_locally, language)


def _fill_native(text: str, kernel: ir.Kernel) -> str:
    slots = arguments.slots(kernel)
    return Template(text).substitute(
        {slot.name.partition("_")[2].removesuffix("_wide"): slot.name for slot in slots},
        entry=arguments.gpu_entry(kernel),
        **arguments.declarations(slots),
        teams=kernel.dimensions[0].length.name,
    )
