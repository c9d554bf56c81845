"""Launches a kernel that has been compiled for a call like this one.

A launcher checks that the call still fits, packs the arguments and submits. launcher_building.py fills it in.
"""

from __future__ import annotations

import operator
from types import FunctionType
from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as i64
from cython.cimports.towpath.support.capacities import MOST_RANGES
from cython.cimports.towpath.support.capi import PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyFloat_AsDouble

from towpath.runtime.submission.queues import current_engine

from .teams import Teams

if not cython.compiled:
    from towpath.arrays.core.handle import Handle, wrap
    from towpath.runtime.core.scopes import scope_now
    from towpath.runtime.core.views import View
    from towpath.runtime.submission.submit import Operation, lane_for, submit


MOST_DIMENSIONS = MOST_RANGES
# What must stay the same about an input. A table that is passed at each launch keeps only its "layout".
GUARDS = ["array", "type", "identity", "code", "value", "length", "table", "layout"]


@cython.cclass
class Finder:
    """Finds one input again, and checks it."""

    def __init__(
        self,
        owner: i64,
        steps: Any,
        guard: str,
        expected: Any,
        array: i64 = -1,
        extents: Any = (),
        row_length: i64 = -1,
    ) -> None:
        self.owner, self.steps = owner, steps  # the place of an earlier value, and an `inputs.Path`'s steps from it
        self.guard, self.expected = GUARDS.index(guard), expected
        self.array = array  # its place among the kernel's arrays
        self.extents = extents  # each axis whose size the code is compiled for, with that size
        self.row_length = row_length  # if the code counts on rows with no gaps between them


@cython.no_gc
@cython.freelist(8)
@cython.cclass
class Call:
    """What one launch has found."""

    if not cython.compiled:
        ranges: Any  # each one's start, length and step
        iterations: int
        values: list[Any]  # the function, its arguments, the reduction's ops, and then each input
        views: list[Any]  # of the kernel's arrays
        sources: dict[str, tuple[str, int, int]]

    def number(self, name: Any) -> Any:
        """The value of one of the IR's variables."""
        source: tuple[Any, ...] = self.sources[name]
        at: i64 = source[1]
        if source[0] == "range":
            return self.ranges[at]
        if source[0] == "extent":
            return cython.cast(View, self.views[at]).extents[cython.cast(i64, source[2])]
        return int(self.values[at]) if source[0] == "integer" else self.values[at]

    def numbers(self) -> dict[str, Any]:
        """Those of all the variables, but for the sizes of arrays that have yet to be made."""
        known = [name for name, (kind, at, _) in self.sources.items() if kind != "extent" or self.views[at] is not None]
        return {name: self.number(name) for name in known}

    def work_out(self, formula: Any) -> Any:
        """Of a `polynomials.Formula`."""
        return _evaluated(self, formula)


@cython.cfunc
def _evaluated(call: Call, formula: Any) -> Any:
    if type(formula) is not tuple:
        return call.number(formula) if type(formula) is str else formula
    function, first, second = formula
    first = _evaluated(call, first)
    if function is all or function is any:
        return _evaluated(call, second) if bool(first) == (function is all) else first
    return function(first, _evaluated(call, second))


@cython.cclass
class Launcher:
    if not cython.compiled:
        code: Any
        tables: Any  # as `tables.Contents`
        argument_count: int
        ops: Any
        engine: Any
        has_arrays: bool  # Without any, the current queue decides the device.
        team_size: int  # 0 without teams
        has_tuple_policy: bool
        range_types: list[Any]
        unit_steps: list[bool]
        finders: list[Finder]
        array_count: int
        scalars: list[tuple[int, str]]  # each one's place among the values, and its dtype's kind
        sources: dict[str, tuple[str, int, int]]  # where `Call.number` finds each variable
        out_type: Any  # None if the results are to be allocated
        outs: list[tuple[int, Any]]  # each result's place among the arrays, and its signature or, if new, its dtype
        returns_tuple: bool
        is_scan: bool
        reads: list[int]
        writes: list[int]
        pairs: list[tuple[int, int]]  # of arrays that may overlap, and of which one is written
        word_count: int
        first_site: int
        versions: Any
        usual_condition: Any  # a formula, under which arrays that are apart need the usual version. None if never
        is_plain: bool  # If not, `run_unusual` does the launch.
        versions_differ: bool  # in more than whether arrays overlap
        mirrored_results: int
        _apart: Operation | None

    def run_unusual(self, call: Call) -> None:
        """Takes the place of `allocate_outs` and `submit_call`."""
        raise NotImplementedError

    def refuse(self, problem: Any, *details: Any) -> Exception:
        raise NotImplementedError

    def launch(self, function: Any, policy: Any, args: tuple[Any, ...], out: Any) -> Any:
        """None if it was built for another call."""
        if function.__code__ is not self.code or len(args) != self.argument_count:
            return None
        call: Call = Call.__new__(Call)
        call.values, call.views, call.sources = [function, args, self.ops], [None] * self.array_count, self.sources
        try:
            if not (self._match_policy(call, policy) and self._match_inputs(call, out)):
                return None
        except (AttributeError, LookupError, TypeError, ValueError):
            return None
        except OverflowError:
            raise self.refuse("too large") from None
        if not (self.has_arrays or current_engine() is self.engine):
            return None
        if not (call.iterations or self.outs):
            self.engine.require_open()
            return True
        for place, _ in self.outs if self.is_scan and out is not None else ():
            if call.views[place].size != call.iterations:
                raise self.refuse("wrong length", call.views[place].size, call.iterations)
        if self.is_plain:
            allocate_outs(self, call)
            submit_call(self, call, overlaps(self, call))
        else:
            self.run_unusual(call)
        if not self.outs or out is not None:
            return True if out is None else out
        if self.returns_tuple:
            return tuple([wrap(call.views[place]) for place, _ in self.outs])
        return wrap(call.views[self.outs[0][0]])

    def _match_policy(self, call: Call, policy: Any) -> bool:
        if self.team_size:
            if type(policy) is not Teams or policy.size != self.team_size:
                return False
            policy = policy.count_or_shape
        if self.has_tuple_policy and not (isinstance(policy, tuple) and len(policy) == len(self.range_types)):
            return False
        estimate: cython.double = 1
        call.iterations = 1
        axis: i64
        for axis in range(len(self.range_types)):
            given: Any = policy[axis] if self.has_tuple_policy else policy
            if type(given) is not self.range_types[axis]:
                return False
            words = call.ranges + 3 * axis
            if type(given) is range:
                words[0], words[1], words[2] = given.start, len(given), given.step
                if (words[2] == 1) != self.unit_steps[axis]:
                    return False
            else:
                words[0], words[1], words[2] = 0, operator.index(given) if given > 0 else 0, 1
            call.iterations *= words[1]
            estimate *= words[1]
        if estimate > 2.0**62 and len(self.range_types) > 1:
            raise OverflowError
        return True

    def _match_inputs(self, call: Call, out: Any) -> bool:
        finder: Finder
        step: tuple[Any, ...]
        for finder in self.finders:
            value = call.values[finder.owner]
            for step in finder.steps:
                if step[0] is getattr:
                    value = getattr(value, step[1])
                elif step[0] is None:
                    value = value[step[1]]
                else:
                    value = step[0](value, step[1])
            if not _fits(finder, value, call):
                return False
            call.values.append(value)
        if self.out_type is None or type(out) is not self.out_type:
            return out is None and self.out_type is None
        given = out if isinstance(out, tuple) else (out,)
        for (place, signature), array in zip(self.outs, given, strict=True):
            if not isinstance(array, Handle) or cython.cast(Handle, array).submitted().signature is not signature:
                return False
            call.views[place] = cython.cast(Handle, array).submitted()
        return True

    def _packed(self, call: Call) -> bytes:
        """compiler/ir/arguments.py gives the layout."""
        packed: bytes = PyBytes_FromStringAndSize(cython.NULL, 8 * self.word_count)
        words = cython.cast(cython.pointer[i64], PyBytes_AS_STRING(packed))
        words[self.word_count - 1], words[0] = 0, self.first_site
        at: i64
        for at in range(3 * len(self.range_types)):
            words[1 + at] = call.ranges[at]
        words += 1 + 3 * len(self.range_types)
        view: View
        for view in call.views:
            words += view.pack_into(words, view.block.address)
        scalar: tuple[Any, ...]
        for scalar in self.scalars:
            value = call.values[scalar[0]]
            kind: cython.Py_UCS4 = scalar[1]
            if kind == "f":
                cython.cast(cython.p_double, words)[0] = PyFloat_AsDouble(value)
            elif kind == "c":
                cython.cast(cython.p_double, words)[0], cython.cast(cython.p_double, words)[1] = value.real, value.imag
                words += 1
            elif kind == "u":
                cython.cast(cython.pointer[cython.size_t], words)[0] = operator.index(value)
            else:
                words[0] = value if kind == "i" else 1 if value else 0
            words += 1
        return packed


def allocate_outs(launcher: Launcher, call: Call) -> None:
    if launcher.outs and launcher.out_type is None:
        shape, lane = (call.iterations,) if launcher.is_scan else (), lane_for(launcher.engine, scope_now())
        for place, dtype in launcher.outs:
            call.views[place] = launcher.engine.view_of_shape(shape, dtype, lane, False)


def overlaps(launcher: Launcher, call: Call) -> bool:
    """Whether an array that the kernel writes overlaps another that it uses."""
    pair: tuple[Any, ...]
    for pair in launcher.pairs:  # noqa: SIM110
        if cython.cast(View, call.views[pair[0]]).overlaps(call.views[pair[1]]):
            return True
    return False


def submit_call(launcher: Launcher, call: Call, is_aliased: bool) -> None:
    operation: Operation | None = launcher._apart
    is_usual: bool = not is_aliased and launcher.usual_condition is not None and _is_usual(launcher, call)
    if operation is None or not is_usual:
        operation = launcher.versions.choose(call, is_aliased)
        if is_usual:
            launcher._apart = operation
    try:
        packed: bytes = launcher._packed(call)
    except OverflowError:
        raise launcher.refuse("too large") from None
    reads, writes = [call.views[at] for at in launcher.reads], [call.views[at] for at in launcher.writes]
    submit(operation, reads, writes, (call.iterations, packed))
    if (
        launcher.outs
        and launcher.out_type is None
        and not launcher.is_scan
        and launcher.engine.default_lane is not None
    ):
        term: i64
        for term in range(min(len(launcher.outs), launcher.mirrored_results)):
            cython.cast(View, call.views[launcher.outs[term][0]]).note_mirror(term)


@cython.cfunc
def _is_usual(launcher: Launcher, call: Call) -> bool:
    if launcher.versions_differ:
        for at in launcher.writes:  # Only another library makes a writable view whose elements coincide.
            if (
                cython.cast(View, call.views[at]).ndim > 1
                and cython.cast(View, call.views[at]).buffer.origin is not None
            ):
                return False
    return launcher.usual_condition is True or bool(_evaluated(call, launcher.usual_condition))


@cython.cfunc
def _fits(finder: Finder, value: Any, call: Call) -> bool:
    """By the finder's place in GUARDS."""
    expected = finder.expected
    if finder.guard == 0:
        return isinstance(value, Handle) and _array_fits(finder, cython.cast(Handle, value).submitted(), call)
    if finder.guard == 1:
        return type(value) is expected
    if finder.guard == 2:
        return value is expected
    if finder.guard == 3:
        return type(value) is FunctionType and value.__code__ is expected
    if finder.guard == 4:
        return type(value) is type(expected) and bool(value == expected)
    if finder.guard == 5:
        return type(value) is expected[0] and len(value) == expected[1]
    if type(value) is not np.ndarray or value.dtype != expected[0] or value.shape != expected[1]:
        return False
    return finder.guard == 7 or bool(value.tobytes() == expected[2])


@cython.cfunc
def _array_fits(finder: Finder, view: View, call: Call) -> bool:
    if (view.signature if view._signature is None else view._signature) is not finder.expected:
        return False
    for axis, size in finder.extents:
        if view.extents[cython.cast(i64, axis)] != size:
            return False
    if finder.array >= 0:
        call.views[finder.array] = view
    return finder.row_length < 0 or view.steps[view.ndim - 2] == finder.row_length


def launch_if_fitting(launchers: list[Any], function: Any, policy: Any, args: tuple[Any, ...], out: Any) -> Any:
    """What the first launcher that fits the call gives, or None. A `parallel_for` gives True."""
    launcher: Launcher
    for launcher in launchers:
        result = launcher.launch(function, policy, args, out)
        if result is not None:
            return result
    return None
