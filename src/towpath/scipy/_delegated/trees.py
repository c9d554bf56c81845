"""Arguments and results, which may hold their arrays in tuples, lists and dictionaries."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


def mapped(tree: Any, function: Callable[[Any], Any]) -> Any:
    """The same containers, with the function applied to all else."""
    kind = type(tree)
    if kind is tuple or kind is list:
        return kind([mapped(item, function) for item in tree])
    if kind is dict:
        return {key: mapped(item, function) for key, item in tree.items()}
    if kind is np.ndarray and tree.dtype == object:
        return [mapped(item, function) for item in tree]
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(tree, found.append)
    return found
