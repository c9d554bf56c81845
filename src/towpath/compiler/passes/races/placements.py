"""The addresses and strides of a launch's arrays, and tests of whether they overlap."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from towpath.compiler.ir.arguments import byte_range

_MOST_WORK = 10_000  # for NumPy's exact test, which is exponential at worst


class Placement(NamedTuple):
    address: int
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements

    def may_share(self, other: Placement) -> bool:
        if not (all(self.shape) and all(other.shape)):
            return False
        (start, stop), (other_start, other_stop) = byte_range(*self), byte_range(*other)
        if start >= other_stop or other_start >= stop:
            return False
        period = math.gcd(*(stride * place.itemsize for place in (self, other) for stride in place.strides))
        if period and self.itemsize <= (other.address - self.address) % period <= period - other.itemsize:
            return False  # as for two columns, and much quicker than what follows
        return self == other or may_overlap(self._as_numpy(), other._as_numpy(), _MOST_WORK)

    def _as_numpy(self) -> np.ndarray[Any, Any]:
        return address_only(self.address, self.itemsize, self.shape, [step * self.itemsize for step in self.strides])


def address_only(address: int, itemsize: int, shape: tuple[int, ...], strides: Sequence[int]) -> np.ndarray[Any, Any]:
    """A NumPy array with these strides in bytes, for overlap tests. Never read it: the address may be a GPU's."""
    interface = {"data": (address, True), "shape": shape, "strides": tuple(strides), "typestr": f"|V{itemsize}"}
    return np.asarray(SimpleNamespace(__array_interface__={**interface, "version": 3}))


def may_overlap(first: np.ndarray[Any, Any], second: np.ndarray[Any, Any], most_work: Any) -> bool:
    try:
        return np.shares_memory(first, second, max_work=most_work)
    except np.exceptions.TooHardError:
        return True


@functools.lru_cache(maxsize=256)
def may_repeat_elements(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    """Whether different indexes may be one element, as after another library's `as_strided`."""
    reach = 0
    for stride, extent in sorted(zip(map(abs, strides), shape, strict=True)):
        if extent > 1 and stride <= reach:
            return True
        reach += stride * (extent - 1)
    return False
