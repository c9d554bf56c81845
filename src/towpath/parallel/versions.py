"""The versions of one kernel, and the choice among them.

They differ in whether arrays overlap, which updates are atomic, and which sums are made locally first. Each is
compiled when a launch first needs it.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.atomic_updates import local_capacity
from towpath.compiler.passes.races.placements import Placement, may_repeat_elements
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.programs import Program

if TYPE_CHECKING:
    from towpath.compiler.passes.races.sharing import Atomics, Sharing

_MOST_VERDICTS = 4096
_MOST_QUICK_COMPARISONS = 8  # More take longer than looking up a verdict.
_SUMS_AN_ELEMENT = 8  # from which on a local copy of the array pays


class Versions(dict[tuple[Any, ...], Any]):
    """By whether arrays overlap, the atomic updates, and for each summable array whether it is summed locally.

    Each version is a function that packs arguments, and an operation.
    """

    def __init__(self, engine: Engine, kernel: ir.Kernel, from_zero: Sequence[bool]) -> None:
        """`from_zero` says which of the policy's ranges always start at 0."""
        self._engine, self.kernel = engine, kernel
        self.sharing: Sharing | None = None
        stores = (statement for statement in ir.walk(kernel.body) if isinstance(statement, ir.Store | ir.Atomic))
        if not kernel.independent and any(store.site is not None for store in stores):
            from towpath.compiler.passes.races import sharing  # A kernel that only reads does without it.

            self.sharing = sharing.Sharing(kernel, from_zero)
        self.usual_atomics: Atomics = self.sharing.usual_atomics if self.sharing else frozenset()
        self.summable = self.sharing.summable() if self.sharing else []
        self.verdicts: dict[object, tuple[Atomics]] = {}  # in a tuple, as an empty set would be false

    def __missing__(self, key: tuple[Any, ...]) -> Any:
        aliased, atomics, *is_local = key
        kernel = self.kernel
        if self.sharing:
            summed = itertools.compress(self.summable, is_local) if atomics >= self.usual_atomics else ()
            kernel = self.sharing.rewritten(atomics, list(summed))
        program = Program(self._engine, dataclasses.replace(kernel, aliased=aliased))
        return self.setdefault(key, (program.pack, program.operation))

    def decide(self, key: object, numbers: Mapping[str, Any], views: Sequence[View]) -> tuple[Atomics]:
        """For a launch that is not the usual one. `views` are those of the kernel's arrays that `sharing` lists."""
        assert self.sharing
        placements = {
            array: Placement(view.address, view.dtype.itemsize, view.shape, view.strides)
            for array, view in zip(self.sharing.arrays, views, strict=True)
        }
        verdict = (self.sharing.atomics(numbers, placements),)
        if len(self.verdicts) >= _MOST_VERDICTS:
            self.verdicts.clear()
        self.verdicts[key] = verdict
        return verdict


class Choice:
    """Writes the lines of a launcher that choose a version. The usual launch makes only the tests that it must."""

    def __init__(
        self, versions: Versions, scope: dict[str, Any], views: Mapping[ir.Array, str], numbers: Mapping[str, str]
    ) -> None:
        """`views` and `numbers` have the launcher's expressions for the kernel's arrays, and for its IR variables."""
        self._versions, self._sharing, self._views, self._numbers = versions, versions.sharing, views, numbers

        def load(aliased: bool) -> object:
            loaded = scope["aliased" if aliased else "apart"] = versions[aliased, versions.usual_atomics]
            return loaded

        scope.update(load=load, aliased=None, apart=None, versions=versions, usual_atomics=versions.usual_atomics)
        scope.update(verdicts=versions.verdicts, may_repeat_elements=may_repeat_elements)

    def choosing(self, overlap: str) -> list[str]:
        """Lines that set `pack` and `operation`. `overlap` tests whether a written array overlaps another."""
        if not self._sharing:
            return [f"pack, operation = (aliased or load(True)) if {overlap} else (apart or load(False))"]
        sums = "".join(f", {test}" for test in self._local_sum_tests())
        is_usual = self._sharing.is_usual(self._numbers)
        # A red-black sweep fails a long test at every launch, so an earlier verdict is looked for first.
        remembered = (
            f"elif verdicts and (verdict := verdicts.get({self._key(False)})): "
            f"pack, operation = versions[False, verdict[0]{sums}]"
        )
        return [
            f"if {self._overlap(overlap)}: pack, operation = versions[True, {self._verdict(True)}]",
            *([remembered] if is_usual.count(">=") > _MOST_QUICK_COMPARISONS else []),
            f"elif {is_usual}: "
            f"pack, operation = {f'versions[False, usual_atomics{sums}]' if sums else 'apart or load(False)'}",
            f"else: pack, operation = versions[False, {self._verdict(False)}{sums}]",
        ]

    def checking(self, overlap: str) -> list[str]:
        """Lines that only refuse what `choosing` would."""
        if not self._sharing:
            return []
        return [
            f"if {self._overlap(overlap)}: {self._verdict(True)}",
            f"elif not {self._sharing.is_usual(self._numbers)}: {self._verdict(False)}",
        ]

    def _overlap(self, between_arrays: str) -> str:
        assert self._sharing
        written = (array for array in self._sharing.written if array.space == "argument")
        views = (self._views[array] for array in written if array.type.ndim > 1)
        # Only another library makes a writable view whose elements coincide, and a zero stride makes it read-only.
        within = (f"{view}.buffer.origin and may_repeat_elements({view}.shape, {view}.strides)" for view in views)
        return " or ".join([between_arrays, *within])

    def _verdict(self, overlapping: bool) -> str:
        """An expression for the atomic updates, which are worked out once for all launches that are alike."""
        assert self._sharing
        numbers = ", ".join(f"{name!r}: {text}" for name, text in self._numbers.items())
        views = ", ".join(self._views[array] for array in self._sharing.arrays)
        return f"(verdicts.get(key := {self._key(overlapping)}) or versions.decide(key, {{{numbers}}}, [{views}]))[0]"

    def _key(self, overlapping: bool) -> str:
        """An expression for all that a verdict depends on."""
        assert self._sharing
        periods = self._sharing.deciding_numbers(overlapping)
        key = [
            f"{self._numbers[name]} % {period}" if period else self._numbers[name] for name, period in periods.items()
        ]
        key += [f"{self._views[array]}.packed" for array in self._sharing.arrays] if overlapping else []
        return f"({', '.join([str(overlapping), *key])},)"

    def _local_sum_tests(self) -> Iterator[str]:
        """For each summable array, whether it is small enough."""
        summable, threads = self._versions.summable, self._versions.kernel.team_size or 1
        for array in summable:
            view, size = self._views[array], array.type.dtype.itemsize
            most = f"min({local_capacity(summable)}, iterations * {threads} // {_SUMS_AN_ELEMENT})"
            yield f"{view}.start == {view}.offset and 0 < {view}.stop - {view}.start <= {size} * {most}"
