"""`out=` for the functions that are not element-wise."""

from __future__ import annotations

from typing import Any

from towpath.arrays.core.array import Array
from towpath.arrays.core.elementwise import into


def into_same_shape(out: Any, result: Array, casting: str = "same_kind") -> Any:
    """Stores the result in `out`, if given. The shapes must match, as only element-wise functions broadcast to it."""
    if out is not None and getattr(out, "shape", result.shape) != result.shape:
        raise ValueError(f"out has shape {out.shape}, and the result has shape {result.shape}.")
    return into(out, result, casting)
