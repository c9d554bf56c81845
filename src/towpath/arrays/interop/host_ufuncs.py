"""Runs another library's ufunc on host copies of Towpath arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from towpath.arrays.core import elementwise
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray
from towpath.runtime.interop.libraries import warn_of_fallback


def call(ufunc: np.ufunc, operands: Sequence[Any], options: dict[str, Any], reason: str) -> Any:
    """Warns, and calls the ufunc. Its results go to the device of the arrays."""
    out, where = options.pop("out", None), options.pop("where", True)
    outs = out if isinstance(out, tuple) else (out,)
    arrays = [x for x in (*operands, *outs, where) if isinstance(x, Array)]
    device = elementwise.as_arrays(*arrays)[0].device if arrays else None
    results = ufunc(*[np.asarray(x) if isinstance(x, Array) else x for x in operands], **options)
    warn_of_fallback(ufunc.__name__, reason)
    arrays = [asarray(np.asarray(x), device=device) for x in (results if ufunc.nout > 1 else [results])]
    return delivered(arrays, out, where, options.get("casting", "same_kind"))


def delivered(results: Sequence[Array], out: Any, where: Any, casting: Any = "same_kind") -> Any:
    """What a ufunc returns, given its results and those options."""
    if out is None and len(results) == 1 and results[0].ndim:
        return results[0]
    outs = [None] * len(results) if out is None else out if isinstance(out, tuple) else [out]
    if len(outs) != len(results):
        raise ValueError(f"out must be a tuple of {len(results)} arrays, one for each result.")
    given = [elementwise.into_where(to, result, where, casting) for to, result in zip(outs, results, strict=True)]
    return given[0] if len(given) == 1 else tuple(given)
