"""The versions of one kernel, and the choice among them.

They differ in whether arrays overlap, which updates are atomic, and which sums are made locally first. Each is
compiled when a launch first needs it.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.atomic_updates import local_capacity
from towpath.compiler.passes.races.placements import Placement, may_repeat_elements
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.programs import Program
from towpath.runtime.submission.submit import Operation

from .launchers import Call

if TYPE_CHECKING:
    from towpath.compiler.passes.races.sharing import Atomics, Sharing

_MOST_VERDICTS = 4096
_SUMS_AN_ELEMENT = 8  # from which on a local copy of the array pays


class Versions:
    def __init__(self, engine: Engine, kernel: ir.Kernel, from_zero: Sequence[bool]) -> None:
        """`from_zero` says which of the policy's ranges always start at 0."""
        self._engine, self._kernel = engine, kernel
        self.sharing: Sharing | None = None
        stores = (statement for statement in ir.walk(kernel.body) if isinstance(statement, ir.Store | ir.Atomic))
        if not kernel.independent and any(store.site is not None for store in stores):
            from towpath.compiler.passes.races import sharing  # A kernel that only reads does without it.

            self.sharing = sharing.Sharing(kernel, from_zero)
        self._usual_atomics: Atomics = self.sharing.usual_atomics if self.sharing else frozenset()
        self.usual_condition = self.sharing.usual_formula() if self.sharing else True
        self.summable = self.sharing.summable() if self.sharing else []
        self._places = {array: at for at, array in enumerate(kernel.arrays)}
        written = self.sharing.written if self.sharing else ()
        self._written = [self._places[array] for array in written if array.space == "argument" and array.type.ndim > 1]
        self._summed = [self._places[array] for array in self.summable]
        self._local_capacity = local_capacity(self.summable) if self.summable else 0
        self._deciding: dict[bool, dict[str, int]] = {}
        self._verdicts: dict[object, Atomics] = {}
        self._operations: dict[object, Operation] = {}

    def choose(self, call: Call, is_aliased: bool) -> Operation:
        """`is_aliased` says whether a written array overlaps another."""
        is_aliased, atomics = self.atomics(call, is_aliased)
        most = min(self._local_capacity, call.iterations * (self._kernel.team_size or 1) // _SUMS_AN_ELEMENT)
        summed = [call.views[place] for place in ([] if is_aliased else self._summed)]
        are_local = [
            view.start == view.offset and 0 < view.stop - view.start <= view.dtype.itemsize * most for view in summed
        ]
        key = is_aliased, atomics, *are_local
        if key not in self._operations:
            kernel = self._kernel
            if self.sharing:
                local = itertools.compress(self.summable, are_local) if atomics >= self._usual_atomics else ()
                kernel = self.sharing.rewritten(atomics, list(local))
            self._operations[key] = Program(self._engine, dataclasses.replace(kernel, aliased=is_aliased)).operation
        return self._operations[key]

    def atomics(self, call: Call, is_aliased: bool) -> tuple[bool, Atomics]:
        """Whether any elements coincide, and the updates that must be atomic. Raises if the launch cannot be right."""
        for place in self._written:
            view = call.views[place]
            # Only another library makes a writable view whose elements coincide, and a zero stride makes it read-only.
            is_aliased = is_aliased or bool(view.buffer.origin and may_repeat_elements(view.shape, view.strides))
        if not self.sharing or (not is_aliased and call.work_out(self.usual_condition)):
            return is_aliased, self._usual_atomics
        if is_aliased not in self._deciding:
            self._deciding[is_aliased] = self.sharing.deciding_numbers(is_aliased)
        # The verdict is worked out once for all launches that are alike.
        periods, number = self._deciding[is_aliased].items(), call.number
        key = [is_aliased, *[number(name) % period if period else number(name) for name, period in periods]]
        if is_aliased:
            key += [call.views[self._places[array]].packed for array in self.sharing.arrays]
        if (verdict := self._verdicts.get(tuple(key))) is None:
            views = {array: call.views[self._places[array]] for array in self.sharing.arrays}
            placements = {
                array: Placement(view.address, view.dtype.itemsize, view.shape, view.strides)
                for array, view in views.items()
            }
            verdict = self.sharing.atomics(call.numbers(), placements)
            if len(self._verdicts) >= _MOST_VERDICTS:
                self._verdicts.clear()
            self._verdicts[tuple(key)] = verdict
        return is_aliased, verdict
