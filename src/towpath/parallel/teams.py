"""The policy that gives each iteration to a team of threads."""

from __future__ import annotations

import numbers
from dataclasses import dataclass

_DEFAULT_SIZE = 128
_LARGEST_SIZE = 1024


@dataclass(frozen=True, init=False)
class Teams:
    """This many teams, or a grid of them. The kernel's first argument is its team, of `size` threads on a GPU."""

    count_or_shape: int | tuple[int, ...]
    size: int

    def __init__(self, count_or_shape: int | tuple[int, ...], size: int | None = None) -> None:
        counts = count_or_shape if isinstance(count_or_shape, tuple) else (count_or_shape,)
        if not all(isinstance(count, numbers.Integral) and not isinstance(count, bool) for count in counts):
            raise TypeError(f"Teams takes a count or a tuple of counts, not {count_or_shape!r:.60}.")
        if size is not None and not (isinstance(size, numbers.Integral) and 1 <= size <= _LARGEST_SIZE):
            raise ValueError(f"A team's size is from 1 to {_LARGEST_SIZE}, not {size!r}. None leaves it to Towpath.")
        object.__setattr__(self, "count_or_shape", count_or_shape)
        object.__setattr__(self, "size", int(size or _DEFAULT_SIZE))
