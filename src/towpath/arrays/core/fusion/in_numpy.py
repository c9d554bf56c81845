"""The small reductions, scans and scatters on the CPU that NumPy's own functions carry out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from towpath.compiler.ir.types import at_least_single
from towpath.runtime.core.scopes import refuse_in_recording
from towpath.runtime.core.views import View
from towpath.runtime.submission.transfers import on_host

UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
UFUNCS |= {"any": np.logical_or, "all": np.logical_and}
_ATOMICS: dict[str, np.ufunc] = {"add": np.add, "min": np.minimum, "max": np.maximum}


def _submit(reads: Sequence[View], out: View, run: Callable[[], object]) -> None:
    # A GPU does not warn, so neither does the CPU.
    on_host("kernel fused", out.engine, reads, (out,), np.errstate(all="ignore")(run), launches=1, kind="kernel")


def find_position(terms: View, op: str, out: View) -> None:
    """`op` is "argmin" or "argmax"."""
    values, target = terms.as_numpy(), out.as_numpy()
    _submit((terms,), out, lambda: target.fill(getattr(values, op)()))


def scan(terms: View, op: str, axis: int | None, out: View) -> None:
    values, target = terms.as_numpy(), out.as_numpy()

    def run() -> None:
        totals = UFUNCS[op].accumulate(
            values.ravel() if axis is None else values, axis or 0, at_least_single(target.dtype)
        )
        target[...] = totals.reshape(target.shape)

    _submit((terms,), out, run)


def chosen(mask: View, values: View) -> View:
    refuse_in_recording("Counting the elements of a mask")
    engine, results = mask.engine, []
    on_host(
        "kernel fused",
        engine,
        (mask, values),
        (),
        lambda: results.append(values.as_numpy()[mask.as_numpy()]),
        launches=1,
        kind="kernel",
    )
    out = engine.new_view(results[0].shape, values.dtype, None)
    on_host("copy", engine, (), (out,), lambda: np.copyto(out.as_numpy(), results[0]), kind="copy")
    return out


def scatter(flat: View, shape: tuple[int, ...], given: Sequence[View], atomic: str | None) -> None:
    """`given` are the offsets, the values and perhaps a condition."""
    arrays: list[Any] = [view.as_numpy() for view in given]
    target = flat.as_numpy()

    def run() -> None:
        offsets, values, *condition = [
            (array if array.shape == shape else np.broadcast_to(array, shape)).flatten() for array in arrays
        ]
        if condition:
            chosen = condition[0].astype(bool, copy=False)
            offsets, values = offsets[chosen], values[chosen]
        if atomic:
            _ATOMICS[atomic].at(target, offsets, values)
        else:
            target[offsets] = values

    _submit(given, flat, run)
