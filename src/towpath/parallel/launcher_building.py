"""Lowers a kernel for a call that none of its launchers fits, and fills in a new one."""

from __future__ import annotations

import contextlib
import dataclasses
import struct
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array
from towpath.arrays.core.assignment import assign, new_view
from towpath.arrays.core.records import RecordArray
from towpath.compiler.codegen.sources import MIRRORED_RESULTS
from towpath.compiler.frontend import lowering
from towpath.compiler.frontend.lowering import Lowered, lower
from towpath.compiler.frontend.reducers import Reduction
from towpath.compiler.frontend.syntax.messages import LOG
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arguments import SLOT_BYTES, struct_format
from towpath.compiler.ir.types import ArrayType
from towpath.compiler.passes.tables import as_argument, with_tables_passed
from towpath.errors import DeviceError
from towpath.runtime.core import faults
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.queues import current_engine

from . import tables
from .kernels import Options, interpreting
from .launchers import MOST_DIMENSIONS, Call, Finder, Launcher, allocate_outs, overlaps, submit_call
from .printing import Log
from .teams import Teams
from .versions import Versions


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
    unit_steps = [not isinstance(span, range) or span.step == 1 for span in ranges]
    lowered = lower(function, args, unit_steps, reduction, options.check, _array_type, teams)
    kernel = dataclasses.replace(lowered.kernel, fma=options.fma, independent=options.independent)
    contents, passed = _tables(lowered, earlier)
    lowered = lowered._replace(kernel=with_tables_passed(kernel, list(passed.values())) if passed else kernel)
    objects = lowered.inputs.objects
    arrays = [(entry.label, objects[entry.name]) for entry in lowered.inputs.found if entry.guard == "array"]
    outs = () if out is None else out if isinstance(out, tuple) else (out,)
    arrays += [("out", array) for array in outs]
    engine = _common_engine(function.__name__, arrays)

    launcher = BuiltLauncher(lowered, engine)
    launcher.code, launcher.argument_count, launcher.has_arrays = function.__code__, len(args), bool(arrays)
    launcher.team_size, launcher.has_tuple_policy = teams.size if teams else 0, isinstance(policy, tuple)
    launcher.range_types, launcher.unit_steps, launcher.tables = list(map(type, ranges)), unit_steps, contents
    launcher.find_inputs(passed)
    launcher.plan_submission(out, outs)
    launcher.forget_call()
    return launcher


def _tables(lowered: Lowered, earlier: Sequence[Launcher]) -> tuple[tables.Contents, dict[str, ir.Array]]:
    """The kernel's tables, and those that are to be passed at each launch, by their inputs' names."""
    found = {(entry.path, *entry.expected[:2]): entry for entry in lowered.inputs.found if entry.guard == "table"}
    contents = {key: entry.expected[2] for key, entry in found.items()}
    changing = set() if interpreting() else tables.changing(contents, [other.tables for other in earlier])
    passed = {entry.name: lowered.inputs.tables[entry.name] for key, entry in found.items() if key in changing}
    return {**contents, **dict.fromkeys(changing)}, passed


def _array_type(value: Any) -> ArrayType | None:
    if isinstance(value, RecordArray):
        return ArrayType(value.dtype, value.ndim, False)
    return view_of(value).signature.type if isinstance(value, Array) else None


def _checked_ranges(policy: Any) -> tuple[Any, ...]:
    ranges = policy if isinstance(policy, tuple) else (policy,)
    if not all(isinstance(span, range | int | np.integer) and not isinstance(span, bool) for span in ranges):
        raise TypeError(
            f"A policy is an int, a range, a tuple of those or tp.Teams, not {type(policy).__name__} {policy!r:.80}.\n"
            "The call is parallel_for(policy, kernel, *args)."
        )
    if not 1 <= len(ranges) <= MOST_DIMENSIONS:
        raise ValueError(f"A policy has 1 to {MOST_DIMENSIONS} ranges, and this has {len(ranges)}.")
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


class BuiltLauncher(Launcher):
    """The Python half of a launcher: its set-up, and rare launches (changing tables, print, scans, interpreting)."""

    def __init__(self, lowered: Lowered, engine: Engine) -> None:
        self._lowered, self.engine, self.ops = lowered, engine, lowered.inputs.objects["ops"]
        self._kernel = kernel = lowered.kernel
        self._messages = lowered.messages
        self._places: dict[Any, int] = {array: at for at, array in enumerate(kernel.arrays)}
        self._passed: list[tuple[int, int, tables.Copies]] = []  # a table's places among the values and the arrays
        self._is_interpreted = interpreting()
        self._sites = faults.numbered(kernel.sites)
        self.array_count, self.first_site = len(kernel.arrays), self._sites.first
        self.word_count = struct.calcsize(struct_format(kernel)) // SLOT_BYTES
        self.is_scan, self.returns_tuple = kernel.scan is not None, lowered.returns_tuple
        self.mirrored_results = MIRRORED_RESULTS

    def find_inputs(self, passed: dict[str, ir.Array]) -> None:
        inputs, kernel = self._lowered.inputs, self._kernel
        slots = {
            name: at for at, name in enumerate(["function", "args", "ops", *(found.name for found in inputs.found)])
        }
        self._object_slots = {name: slots[name] for name in ("function", *inputs.names_of_objects())}
        rows = {found.name: size for found, size in inputs.packed_rows()}
        self.finders = []
        for found in inputs.found:
            start = slots[found.path.owner], found.path.steps
            if found.name in passed:
                place = self._places[as_argument(passed[found.name])]
                self._passed.append((slots[found.name], place, tables.Copies(self.engine)))
                self.finders.append(Finder(*start, "layout", found.expected[:2]))
            elif found.guard == "array":
                extents = tuple((axis, size) for array, axis, size in inputs.frozen_extents if array.name == found.name)
                signature, place = view_of(inputs.objects[found.name]).signature, self._places.get(found.parameter, -1)
                self.finders.append(Finder(*start, "array", signature, place, extents, rows.get(found.name, -1)))
            else:
                self.finders.append(Finder(*start, found.guard, found.expected))
        parameters = {found.parameter: slots[found.name] for found in inputs.found}
        self.scalars = [(parameters[scalar], scalar.type.kind) for scalar in kernel.scalars]
        self.sources = {
            scalar.name: ("integer" if kind in "biu" else "other", slot, 0)
            for scalar, (slot, kind) in zip(kernel.scalars, self.scalars, strict=True)
        }
        ranges = (variable for dimension in kernel.dimensions for variable in dimension[1:])
        self.sources |= {variable.name: ("range", at, 0) for at, variable in enumerate(ranges)}
        for array, place in self._places.items():
            sizes = enumerate(map(array.extent, range(array.type.ndim)))
            self.sources |= {size.name: ("extent", place, axis) for axis, size in sizes if isinstance(size, ir.Var)}

    def plan_submission(self, out: Any, outs: Sequence[Array]) -> None:
        kernel, places = self._kernel, self._places
        self.out_type = None if out is None else type(out)
        kinds: list[Any] = [view_of(array).signature for array in outs] or [array.type.dtype for array in kernel.outs]
        self.outs = list(zip(map(places.__getitem__, kernel.outs), kinds, strict=True))
        self.writes = [place for array, place in places.items() if array in kernel.writes]
        self.reads = [place for array, place in places.items() if array in kernel.reads and array not in kernel.writes]
        new = (LOG, *(kernel.outs if out is None else ()))
        self._older = [place for place in self.writes if kernel.arrays[place] not in new]
        self.pairs = [(a, b) for at, a in enumerate(self._older) for b in [*self._older[:at], *self.reads]]
        self.versions = Versions(self.engine, kernel, [kind is not range for kind in self.range_types])
        self.versions_differ = self.versions.sharing is not None
        self.usual_condition = None if self.versions.summable else self.versions.usual_condition
        has_detour = self.is_scan and self.pairs
        self.is_plain = not (self._passed or self._messages or has_detour or self._is_interpreted)

    def forget_call(self) -> None:
        """The launcher outlives the call that built it, and must not keep its arrays, or objects that hold them."""
        self._lowered.inputs.forget_objects()
        if self._is_interpreted:
            from towpath.compiler.interpreter.objects import without_objects

            self._lowered = without_objects(self._lowered)
        else:
            del self._lowered

    def refuse(self, problem: str, *details: int) -> Exception:
        name = self._kernel.name
        if problem == "wrong length":
            size, terms = details
            return ValueError(f"{name}: out has {size} elements, but the scan has {terms} terms. Give it one for each.")
        return OverflowError(
            f"{name}: an int among its arguments, globals or ranges does not fit in 64 bits.\n"
            "Pass it as a float, or as an np.uint64."
        )

    def run_unusual(self, call: Call) -> None:
        for slot, place, copies in self._passed:
            call.views[place] = copies.of(call.values[slot])
        allocate_outs(self, call)
        is_aliased = overlaps(self, call)
        if self._is_interpreted:
            return self._interpret(call, is_aliased and not self.is_scan)
        # One part of a scan must not write over the terms that another has yet to read.
        detours = {place: call.views[place] for place in self._older if self.is_scan and is_aliased}
        for place, view in detours.items():
            call.views[place] = new_view(self.engine, view.shape, view.dtype)
        with contextlib.ExitStack() as stack:
            if messages := self._messages:
                call.views[self._places[LOG]] = (log := Log(self.engine, messages)).view
                stack.enter_context(log)
            submit_call(self, call, is_aliased and not detours)
        for place, view in detours.items():
            assign(view, call.views[place])

    def _interpret(self, call: Call, is_aliased: bool) -> None:
        from .interpreted import submit_interpreted  # only for debugging, so not loaded at import

        self.versions.atomics(call, is_aliased)  # It refuses what a compiled launch would.
        numbers = ([call.number(variable.name) for variable in dimension[1:]] for dimension in self._kernel.dimensions)
        ranges = tuple(range(start, start + length * step, step) for start, length, step in numbers)
        views = tuple(call.views[place] for array, place in self._places.items() if array != LOG)
        scalars = tuple(call.values[at] for at, _ in self.scalars)
        objects = {name: call.values[at] for name, at in self._object_slots.items()}
        submit_interpreted(self.engine, self._lowered, ranges, views, scalars, objects)
