"""The library functions that kernels inline, each written in the kernel language.

Their source, globals and defaults never change, so a launch does not look at them. A parameter that is given a literal
is a constant in them, and `raise Unsupported(...)` refuses the call when the kernel is compiled.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from towpath.compiler.intrinsics import long_views, searching, small_matrices

ROUTINES: dict[Any, Callable[..., Any]] = {
    **{getattr(np.linalg, name): getattr(small_matrices, name) for name in small_matrices.__all__},
    np.searchsorted: searching.searchsorted,
    np.interp: searching.interp,
}
ON_LONG_VIEWS: dict[Any, Callable[..., Any]] = {
    **{getattr(np.linalg if name == "norm" else np, name): getattr(long_views, name) for name in long_views.__all__},
    np.amin: long_views.min,
    np.amax: long_views.max,
    np.matmul: long_views.dot,
}


def routine_for(function: object, table: dict[Any, Callable[..., Any]] = ROUTINES) -> Callable[..., Any] | None:
    return next((routine for known, routine in table.items() if known is function), None)
