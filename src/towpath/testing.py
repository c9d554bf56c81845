"""`numpy.testing`, whose assertions here wait for Towpath arrays and compare copies of them on the host."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy.testing

from towpath.arrays.numpy_compat.dispatch import on_the_host

__all__ = [name for name in numpy.testing.__all__ if name.startswith("assert_")]
_COMPARISONS = ("equal", "close", "less", "ulp", "compare")  # The other assertions call functions, on the arrays given.


def _with_copies(assertion: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(assertion)
    def check(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True  # for pytest
        return assertion(*on_the_host(args), **on_the_host(kwargs))

    return check


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(f"module 'towpath.testing' has no attribute {name!r}")
    found = getattr(numpy.testing, name)
    return _with_copies(found) if name in __all__ and name.endswith(_COMPARISONS) else found
