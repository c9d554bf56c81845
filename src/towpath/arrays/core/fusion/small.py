"""Runs a small fused expression on the CPU in NumPy, so that interactive work never waits for a compiler."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from towpath.compiler.fused.recipe import NUMBER, Instruction, Step
from towpath.compiler.intrinsics import standard_values
from towpath.compiler.ir import nodes as ir
from towpath.runtime.core.views import View

_SCIPY_NAMES = {"lgamma": "gammaln"}


class Ramp(NamedTuple):
    """An operand with no memory."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_ramp: bool = True  # Otherwise it only shapes the loops.

    def as_numpy(self) -> Any:
        indexes = np.indices(self.shape, np.int64, sparse=True)
        return sum((each * stride for each, stride in zip(indexes, self.strides, strict=True)), np.int64(0))


class Work:
    """It holds no views, so that a recording can tell when an array is dropped."""

    def __init__(
        self,
        code: Sequence[Instruction],
        operands: Sequence[View | Ramp],
        numbers: Sequence[Any],
        flats: Sequence[View],
        sites: Sequence[ir.Site],
        stores: Sequence[tuple[int, int]],
        finish: Callable[[list[Any]], None] | None,
    ) -> None:
        self._code, self._numbers, self._sites, self._stores, self._finish = code, numbers, sites, stores, finish
        self._operands, self._flats = [each.as_numpy() for each in operands], [each.as_numpy() for each in flats]

    def run(self) -> None:
        leaves, numbers, flats, sites = map(iter, (self._operands, self._numbers, self._flats, self._sites))
        values: list[Any] = []
        with np.errstate(all="ignore"):  # A GPU does not warn, so neither does the CPU.
            for step, *slots in self._code:
                if not slots:
                    values.append(next(leaves))
                    continue
                pairs = zip(slots, step.inputs, strict=True)
                args = [_as(next(numbers) if slot == NUMBER else values[slot], dtype) for slot, dtype in pairs]
                if step.function == "load":
                    values.append(next(flats)[args[0]])
                elif step.function in ("checked", "natural"):
                    values.append(_checked(next(sites), *args))
                else:
                    values.append(_apply(step, args))
            if self._finish:
                self._finish(values)
            for slot, at in self._stores:
                np.copyto(self._operands[at], values[slot])


def _as(value: Any, dtype: np.dtype[Any]) -> Any:
    value = np.asarray(value)
    return value if value.dtype == dtype else (value if dtype.kind in "bc" else value.real).astype(dtype)


def _apply(step: Step, args: list[Any]) -> Any:
    function = step.function
    if type(function) is not str:
        return standard_values.evaluate(function, *args)
    if function == "cast":
        return args[0]
    if function == "where":
        return np.where(*args)
    if function == "complex":
        return np.stack(np.broadcast_arrays(*args), axis=-1).view(step.dtype)[..., 0]
    import scipy.special

    return getattr(scipy.special, _SCIPY_NAMES.get(function, function))(*args)


def _checked(site: ir.Site, index: Any, extent: Any = None) -> Any:
    wrong = index < 0 if extent is None else (index < -extent) | (index >= extent)
    if wrong.any():
        raise site.exception(int(index[wrong][0]), int(extent or 0))
    return index if extent is None else index % extent
