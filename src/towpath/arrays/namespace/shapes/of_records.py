"""Lets the functions that only move elements take records. They move positions, at which the records are gathered."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, TypeVar

from towpath.arrays.core import records
from towpath.arrays.core.elementwise import ramp
from towpath.arrays.core.resolving import holds_records
from towpath.runtime.core.views import row_major

_Function = TypeVar("_Function", bound=Callable[..., Any])


def taking_records(function: _Function) -> _Function:
    """The function moves its first argument, which may be a list of arrays. `append` moves its second too."""
    count = 2 if function.__name__ == "append" else 1

    @functools.wraps(function)
    def move(*args: Any, **options: Any) -> Any:
        try:
            return function(*args, **options)
        except (TypeError, AttributeError):
            is_list = len(args) > 0 and isinstance(args[0], list | tuple)
            given = args[0] if is_list else args[:count]
            if not any(map(holds_records, given)) or {"out", "dtype"} & options.keys():
                raise
        parts = records.on_one_device(given)
        starts = itertools.accumulate((part.size for part in parts), initial=0)
        positions = [
            ramp(part.shape, row_major(part.shape), part._engine) + start
            for part, start in zip(parts, starts, strict=False)
        ]
        chosen = function(*([positions] if is_list else positions), *args[count:], **options)
        source = records.joined(parts, None) if len(parts) > 1 else parts[0].ravel()
        return source[chosen] if chosen.ndim else source[chosen].copy()

    return move  # type: ignore[return-value]
