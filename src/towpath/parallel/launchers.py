"""Writes a small Python function for each way that a kernel is called.

A launcher checks that the call is like the one it was built for, packs the arguments and submits. Nothing
is worked out again, which is what makes a launch cheap. Its text holds none of the user's but identifiers.
"""

from __future__ import annotations

import builtins
import dataclasses
import functools
import operator
import struct
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array
from towpath.arrays.core.assignment import assign
from towpath.compiler.codegen.printer import indented
from towpath.compiler.codegen.sources import MIRRORED_RESULTS
from towpath.compiler.frontend import lowering
from towpath.compiler.frontend.inputs import Input, table_contents
from towpath.compiler.frontend.lowering import Lowered, lower
from towpath.compiler.frontend.messages import LOG
from towpath.compiler.frontend.reducers import Reduction
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.types import ArrayType
from towpath.compiler.passes.tables import as_argument, with_tables_passed
from towpath.errors import DeviceError
from towpath.runtime.core import faults
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.queues import current_engine, current_lane, current_scope
from towpath.runtime.submission.submit import submit

from . import tables
from .kernels import Launcher, Options, interpreting
from .printing import Log
from .teams import Teams
from .versions import Choice, Versions

_MOST_DIMENSIONS = 6
_MOST_ITERATIONS = 1 << 62

_GUARDS = {
    "array": "({name}_view := {name}._view).signature is not {expected}",
    "type": "type({name}) is not {expected}",
    "value": "type({name}) is not type({expected}) or {name} != {expected}",
    "length": "(type({name}), len({name})) != {expected}",
    "table": "table_contents({name}) != {expected}",
    "code": "type({name}) is not FunctionType or {name}.__code__ is not {expected}",
    "identity": "{name} is not {expected}",
}


def build_launcher(
    function: FunctionType,
    options: Options,
    policy: Any,
    args: tuple[Any, ...],
    reduction: Reduction | None,
    out: Any,
    earlier: Sequence[Launcher],
) -> Launcher:
    """`earlier` are the kernel's other launchers, none of which fits this call."""
    teams = lowering.Teams(policy.size, isinstance(policy.count_or_shape, tuple)) if isinstance(policy, Teams) else None
    policy = policy.count_or_shape if teams else policy
    ranges = _checked_ranges(policy)
    unit_steps = [not isinstance(each, range) or each.step == 1 for each in ranges]
    lowered = lower(function, args, unit_steps, reduction, options.check, _array_type, teams)
    kernel = dataclasses.replace(lowered.kernel, fma=options.fma, independent=options.independent)
    contents, passed = _tables(lowered, earlier)
    lowered = lowered._replace(kernel=with_tables_passed(kernel, list(passed.values())) if passed else kernel)
    objects = lowered.inputs.objects
    arrays = [(each.label, objects[each.name]) for each in lowered.inputs.found if each.guard == "array"]
    outs = () if out is None else out if isinstance(out, tuple) else (out,)
    arrays += [("out", each) for each in outs]
    engine = _common_engine(function.__name__, arrays)

    writer = _Writer(lowered, engine)
    writer.guard(f"function.__code__ is not {writer.constant(function.__code__)}")
    writer.match_arguments(len(args))
    if teams:
        writer.match_teams(teams.size)
    writer.match_policy(policy, ranges)
    for each in lowered.inputs.found:
        if each.name in passed:
            writer.match_passed_table(each, passed[each.name])
        else:
            writer.match_input(each, objects[each.name])
    for each, axis, size in lowered.inputs.frozen_extents:
        writer.guard(f"{each.name}_view.shape[{axis}] != {size}")
    for each, size in lowered.inputs.packed_rows():
        writer.guard(f"{each.name}_view.strides[-2] != {size}")
    if reduction:
        writer.match_outs(out, outs)
    if not arrays:
        writer.guard("current_engine() is not engine")
    objects.clear()  # The launcher outlives this call, and must not keep its arrays alive.
    launcher = writer.finish(allocates=out is None)
    vars(launcher)["tables"] = contents
    return launcher


def _tables(lowered: Lowered, earlier: Sequence[Launcher]) -> tuple[tables.Contents, dict[str, ir.Array]]:
    """The kernel's tables, and those that are to be passed at each launch, by their inputs' names."""
    found = {(each.expression, *each.expected[:2]): each for each in lowered.inputs.found if each.guard == "table"}
    contents = {key: each.expected[2] for key, each in found.items()}
    changing = set() if interpreting() else tables.changing(contents, [vars(other)["tables"] for other in earlier])
    passed = {each.name: lowered.inputs.tables[each.name] for key, each in found.items() if key in changing}
    return {**contents, **dict.fromkeys(changing)}, passed


def _array_type(value: Any) -> ArrayType | None:
    return view_of(value).signature.type if isinstance(value, Array) else None


def _checked_ranges(policy: Any) -> tuple[Any, ...]:
    ranges = policy if isinstance(policy, tuple) else (policy,)
    if not all(isinstance(each, range | int | np.integer) and not isinstance(each, bool) for each in ranges):
        raise TypeError(
            f"A policy is an int, a range, a tuple of those or tp.Teams, not {type(policy).__name__} {policy!r:.80}.\n"
            "The call is parallel_for(policy, kernel, *args)."
        )
    if not 1 <= len(ranges) <= _MOST_DIMENSIONS:
        raise ValueError(f"A policy has 1 to {_MOST_DIMENSIONS} ranges, and this has {len(ranges)}.")
    return ranges


def _common_engine(kernel: str, arrays: Sequence[tuple[str, Array]]) -> Engine:
    if not arrays:
        return current_engine()
    first_name, first = arrays[0]
    for name, array in arrays:
        view_of(array).engine.check_open()
        if array.device != first.device:
            raise DeviceError(
                f"{kernel}: argument '{first_name}' is on {first.device} but '{name}' is on {array.device}.\n"
                f'A kernel\'s arrays must share one device. Move one with {name}.to_device("{first.device}").'
            )
    return view_of(first).engine


def _too_large(kernel: str) -> OverflowError:
    return OverflowError(
        f"{kernel}: an int among its arguments, globals or ranges does not fit in 64 bits.\n"
        "Pass it as a float, or as an np.uint64."
    )


def _wrong_length(kernel: str, out: Array, iterations: int) -> ValueError:
    return ValueError(
        f"{kernel}: out has {out.size} elements, but the scan has {iterations} terms. Give it one for each."
    )


class _Writer:
    def __init__(self, lowered: Lowered, engine: Engine) -> None:
        self._lowered, self._kernel, self._engine = lowered, lowered.kernel, engine
        self._matching: list[str] = []
        self._unpacked: list[str] = []
        self._copying_tables: list[str] = []
        self._ranges: list[tuple[str, str, str]] = []  # the start, length and step of each
        self._names = {each.parameter: each.name for each in lowered.inputs.found if each.parameter}
        self._names |= {each: each.name for each in (*self._kernel.outs, LOG)}
        self._scope: dict[str, Any] = {
            **{each.__name__: each for each in (Array, assign, builtins, current_engine, current_lane, struct, submit)},
            "FunctionType": FunctionType,
            "current_scope": current_scope,
            "table_contents": table_contents,
            "engine": engine,
            "ops": lowered.inputs.objects["ops"],
            "wrong_length": functools.partial(_wrong_length, self._kernel.name),
            "index": operator.index,
            "too_large": functools.partial(_too_large, self._kernel.name),
        }

    def constant(self, value: Any) -> str:
        name = f"constant{len(self._scope)}"
        self._scope[name] = value
        return name

    def guard(self, differs: str) -> None:
        self._matching.append(f"if {differs}: return None")

    def match_teams(self, size: int) -> None:
        self.guard(f"type(policy) is not {self.constant(Teams)} or policy.size != {size}")
        self._matching.append("policy = policy.count_or_shape")

    def match_policy(self, policy: Any, ranges: Sequence[Any]) -> None:
        names = ["policy"]
        if isinstance(policy, tuple):
            names = [f"range{axis}" for axis in range(len(ranges))]
            self.guard(f"not isinstance(policy, tuple) or len(policy) != {len(ranges)}")
            self._matching.append(f"{', '.join(names)}, = policy")
        for axis, (name, each) in enumerate(zip(names, ranges, strict=True)):
            self.guard(f"type({name}) is not {self.constant(type(each))}")
            if isinstance(each, range):
                self.guard(f"{name}.step {'!=' if each.step == 1 else '=='} 1")
                start, length, step = f"{name}.start", f"len({name})", f"{name}.step"
            else:
                start, length, step = (
                    "0",
                    f"{name if type(each) is int else f'index({name})'} if {name} > 0 else 0",
                    "1",
                )
            self._matching.append(f"length{axis} = {length}")
            self._ranges.append((start, f"length{axis}", step))

    def match_arguments(self, count: int) -> None:
        """Unpacking checks their number too."""
        names = {each.expression: each.name for each in self._lowered.inputs.found}
        self._unpacked = [names[f"args[{at}]"] for at in range(count)]
        self._matching.append(f"[{', '.join(self._unpacked)}] = args")

    def match_input(self, found: Input, value: Any) -> None:
        expected = view_of(value).signature if found.guard == "array" else found.expected
        if found.name not in self._unpacked:
            self._matching.append(f"{found.name} = {found.expression}")
        self.guard(_GUARDS[found.guard].format(name=found.name, expected=self.constant(expected)))

    def match_passed_table(self, found: Input, table: ir.Array) -> None:
        name, layout = found.name, self.constant((np.ndarray, table.type.dtype, table.shape))
        if name not in self._unpacked:
            self._matching.append(f"{name} = {found.expression}")
        self.guard(f"(type({name}), {name}.dtype, {name}.shape) != {layout}")
        self._names[as_argument(table)] = name
        self._copying_tables.append(f"{name}_view = {self.constant(tables.Copies(self._engine).of)}({name})")

    def match_outs(self, out: Any, outs: Sequence[Array]) -> None:
        if out is None:
            self.guard("out is not None")
            return
        names = [each.name for each in self._kernel.outs]
        self.guard(f"type(out) is not {self.constant(type(out))}")
        self._matching.append(f"{', '.join(names)}{',' * isinstance(out, tuple)} = out")
        for name, each in zip(names, outs, strict=True):
            self.guard(_GUARDS["array"].format(name=name, expected=self.constant(view_of(each).signature)))

    def finish(self, allocates: bool) -> Launcher:
        outs, scan = self._kernel.outs, self._kernel.scan
        fresh, given = (outs, ()) if allocates else ((), outs)
        lines = [
            "try:",
            *indented(self._matching),
            "except (AttributeError, LookupError, TypeError, ValueError): return None",
            "except OverflowError: raise too_large() from None",
            f"iterations = {' * '.join(length for _, length, _ in self._ranges)}",
            *([f"if iterations > {_MOST_ITERATIONS}: raise too_large()"] if len(self._ranges) > 1 else []),
            *([] if outs else ["if not iterations: return engine.check_open() or True"]),
            *(
                f"if {each.name}.size != iterations: raise wrong_length({each.name}, iterations)"
                for each in given
                if scan
            ),
            *self._copying_tables,
            *self._allocate(fresh),
            *(self._interpreted(fresh) if interpreting() else self._compiled(fresh)),
        ]
        results = ", ".join(f"Array({self._view(each)})" for each in fresh) + "," * self._lowered.returns_tuple
        lines.append(f"return {results if fresh else 'out' if outs else True}")
        text = "\n".join(["def launch(function, policy, args, out):", *indented(lines)])
        exec(compile(text, f"<launcher of {self._kernel.name}>", "exec"), self._scope)
        launcher: Launcher = self._scope["launch"]
        return launcher

    def _allocate(self, outs: Sequence[ir.Array]) -> list[str]:
        shape = "(iterations,)" if self._kernel.scan else "()"
        lines = [
            f"{self._view(each)} = engine.new_view({shape}, {self.constant(each.type.dtype)}, lane)" for each in outs
        ]
        return ["lane = current_lane(engine) if current_scope() else engine.default_lane", *lines] if outs else []

    def _view(self, array: ir.Array) -> str:
        return f"{self._names[array]}_view"

    def _views(self, arrays: Sequence[ir.Array]) -> str:
        return f"({''.join(f'{self._view(each)}, ' for each in arrays)})"

    def _overlap(self, fresh: Sequence[ir.Array]) -> tuple[list[ir.Array], str]:
        """The caller's arrays that the kernel writes, and a test of whether one overlaps another that it uses."""
        kernel = self._kernel
        older = [each for each in kernel.arrays if each in kernel.writes and each not in (*fresh, LOG)]
        reads = [each for each in kernel.arrays if each in kernel.reads and each not in kernel.writes]
        pairs = [(self._view(a), self._view(b)) for at, a in enumerate(older) for b in [*older[:at], *reads]]
        return older, " or ".join(f"{a}.block is {b}.block and {a}.overlaps({b})" for a, b in pairs) or "False"

    def _choice(self) -> Choice:
        kernel = self._kernel
        views = {array: self._view(array) for array in kernel.arrays if array != LOG}
        numbers = {scalar.name: self._number(scalar) for scalar in kernel.scalars}
        for dimension, texts in zip(kernel.dimensions, self._ranges, strict=True):
            numbers |= {variable.name: text for variable, text in zip(dimension[1:], texts, strict=True)}
        for array, view in views.items():
            extents = enumerate(map(array.extent, range(array.type.ndim)))
            numbers |= {extent.name: f"{view}.shape[{axis}]" for axis, extent in extents if isinstance(extent, ir.Var)}
        versions = Versions(self._engine, kernel, [start == "0" for start, _, _ in self._ranges])
        return Choice(versions, self._scope, views, numbers)

    def _number(self, scalar: ir.Var) -> str:
        name = self._names[scalar]
        return f"int({name})" if scalar.type.kind in "biu" and not scalar.type.weak else name

    def _compiled(self, fresh: Sequence[ir.Array]) -> list[str]:
        kernel, engine = self._kernel, self._engine
        writes = [each for each in kernel.arrays if each in kernel.writes]
        reads = [each for each in kernel.arrays if each in kernel.reads and each not in writes]
        older, overlap = self._overlap(fresh)
        values = [part for each in self._ranges for part in each]
        values += [f"{self._view(each)}.packed" for each in kernel.arrays]
        for scalar in kernel.scalars:
            name = self._names[scalar]
            forms = {"c": f"{name}.real, {name}.imag", "b": f"1 if {name} else 0"}
            values.append(forms.get(scalar.type.kind, name))
        mirrored = (
            [self._view(each) for each in fresh[:MIRRORED_RESULTS]] if engine.target.is_gpu and not kernel.scan else []
        )
        before = self._choice().choosing("False" if kernel.scan else overlap)
        after = [
            f"{view}.mirror = {view}.write_stamp, {view}.write_stamp.number, {at}" for at, view in enumerate(mirrored)
        ]
        if kernel.scan and overlap != "False":
            # One part of a scan must not write over the terms that another has yet to read.
            before = [f"if detour := {overlap}:", *indented(self._allocate(older)), *before]
            after = ["if detour:", *indented([f"assign({each.name}._view, {self._view(each)})" for each in older])]
        submission = f"submit(operation, {self._views(reads)}, {self._views(writes)}, (iterations, arguments))"
        if messages := self._lowered.messages:
            before.append(f"{self._view(LOG)} = (log := {self.constant(Log)}(engine, {self.constant(messages)})).view")
            submission = f"with log: {submission}"
        return [
            *before,
            f"try: arguments = pack({faults.register(kernel.sites)}, {', '.join(values)})",
            "except struct.error: raise too_large() from None",
            submission,
            *after,
        ]

    def _interpreted(self, fresh: Sequence[ir.Array]) -> list[str]:
        from .interpreted import submit_interpreted  # only for debugging, so not loaded at import

        run = self.constant(functools.partial(submit_interpreted, self._engine, self._lowered))
        ranges = "".join(f"range({start}, {start} + {n} * {step}, {step}), " for start, n, step in self._ranges)
        numbers = "".join(f"{self._names[each]}, " for each in self._kernel.scalars)
        arrays = [each for each in self._kernel.arrays if each != LOG]
        checks = self._choice().checking("False" if self._kernel.scan else self._overlap(fresh)[1])
        return [*checks, f"{run}(({ranges}), {self._views(arrays)}, ({numbers}))"]
