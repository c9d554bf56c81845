"""The rules that choose a histogram's number of bins from its data. The host waits, as that is a shape."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.namespace.shapes.joining import stack
from towpath.runtime.core import faults

from . import reductions
from .quantiles import percentile

Counts = Callable[[int], Array]  # the histogram of the data, for a number of bins


def on_host(x: Array) -> Any:
    """A NumPy scalar, so that a width is rounded as NumPy rounds it."""
    return np.asarray(x)[()]


def span(low: Any, high: Any) -> Any:
    return int(high) - int(low) if isinstance(low, np.integer) and isinstance(high, np.integer) else high - low


def _spread(x: Array) -> Any:
    return np.float64(span(on_host(reductions.min(x)), on_host(reductions.max(x))))


def _square_root(x: Array, _: Counts) -> Any:
    return _spread(x) / np.sqrt(x.size)


def _sturges(x: Array, _: Counts) -> Any:
    return _spread(x) / (np.log2(x.size) + 1)


def _rice(x: Array, _: Counts) -> Any:
    return span(on_host(reductions.min(x)), on_host(reductions.max(x))) / (2 * x.size ** (1 / 3))


def _scott(x: Array, _: Counts) -> Any:
    return (24 * math.sqrt(math.pi) / x.size) ** (1 / 3) * on_host(reductions.std(x))


def _freedman_diaconis(x: Array, _: Counts) -> Any:
    lower, upper = np.asarray(percentile(x, [25, 75]))
    return 2 * (upper - lower) * x.size ** (-1 / 3)


def _doane(x: Array, _: Counts) -> Any:
    if (n := x.size) < 3 or not (deviation := reductions.std(x)) > 0:
        return 0
    skewness = on_host(reductions.mean(((x - reductions.mean(x)) / deviation) ** 3))
    return _spread(x) / (1 + np.log2(n) + np.log2(1 + abs(skewness) / np.sqrt(6 * (n - 2) / ((n + 1) * (n + 3)))))


def _stone(x: Array, counts: Counts) -> Any:
    """The width with the least cross-validated squared error."""
    if not (spread := _spread(x)):
        return 0
    tried = np.arange(1, max(100, math.isqrt(x.size)) + 1)
    squares = np.asarray(stack([reductions.sum((counts(count) / x.size) ** 2) for count in tried.tolist()]))
    best = tried[np.argmin((2 - (x.size + 1) * squares) / (spread / tried))]
    if best == tried[-1]:
        faults.warn(f'The rule "stone" chose the most bins that it tries, {best}. More may be better.', RuntimeWarning)
    return spread / best


def _automatic(x: Array, counts: Counts) -> Any:
    """The finer of two rules. The lower limit keeps an outlier from asking for a vast number of bins."""
    return min(max(_freedman_diaconis(x, counts), _square_root(x, counts) / 2), _sturges(x, counts))


WIDTHS: dict[str, Callable[[Array, Counts], Any]] = {
    "auto": _automatic,
    "doane": _doane,
    "fd": _freedman_diaconis,
    "rice": _rice,
    "scott": _scott,
    "sqrt": _square_root,
    "stone": _stone,
    "sturges": _sturges,
}
