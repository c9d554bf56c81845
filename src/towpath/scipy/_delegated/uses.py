"""A delegated function with its arguments, apart from the arrays, which queued work must not keep alive."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from towpath.compiler.ir.types import DType
from towpath.runtime.core.views import View

from .differences import Arguments
from .targets import Target
from .trees import leaves

_SMALL_EXTENTS = (4096, 4096, 64, 12)  # of stand-ins, by their highest number of dimensions
_dtypes: dict[object, list[DType]] = {}  # of SciPy's results, by all that decides them


class Written:
    """Stands for a result that is the call's array at that position."""

    def __init__(self, at: int) -> None:
        self.at = at


class Use:
    dtypes: Sequence[DType] = ()  # of SciPy's results, if those are known and CuPy is to give them

    def __init__(self, target: Target, slots: Arguments, others: Arguments, reads: int) -> None:
        """`slots` has each array argument's position, or a slice for a tuple. The first `reads` are only read."""
        self.target, self.slots, self.others, self.reads = target, slots, others, reads

    def filled(self, arrays: Sequence[Any]) -> Arguments:
        given = self.others.copy()
        for name, slot in self.slots.items():
            given[name] = arrays[slot] if type(slot) is int else tuple(arrays[slot])
        return given

    def result(self, library: Any, arrays: Sequence[Any]) -> Any:
        """Calls the function on the library's arrays."""
        return self.in_scipy(arrays) if library is np else self._in_cupy(library, arrays)

    def in_scipy(self, arrays: Sequence[Any]) -> Any:
        target = self.target
        if target.entry.keeps:
            arrays = [array.copy() for array in arrays]
        if target.outputs:
            return self._marked(target.call(np, self.filled(arrays)), arrays)
        # A number is uploaded as a 0-d array, which SciPy does not always take for one.
        return target.call(np, self.filled([array if array.ndim else array[()] for array in arrays]))

    def _in_cupy(self, cupy: Any, arrays: Sequence[Any]) -> Any:
        entry = self.target.entry
        # Some of CuPy's kernels ignore strides.
        given = self.filled([x.copy() if entry.keeps or not x.flags.c_contiguous else x for x in arrays])
        for name in entry.promoted.split() if self.dtypes else ():
            if name in self.slots:
                given[name] = given[name].astype(_promoted(given[name].dtype, self.dtypes[-1]), copy=False)
        return self._marked(self.target.call(cupy, given), arrays)

    def _marked(self, result: Any, arrays: Sequence[Any]) -> Any:
        for at in range(self.reads, len(arrays)):
            if result is arrays[at]:
                return Written(at)
        return result

    def write(self, library: Any, *arrays: Any) -> None:
        """For a function whose only result is its output, which CuPy may make anew."""
        if isinstance(result := self.result(library, arrays), library.ndarray):
            library.copyto(arrays[-1], result, "unsafe")

    def values(self, library: Any, arrays: Sequence[Any]) -> list[Any]:
        """The arrays and scalars among the results."""
        return [leaf for leaf in leaves(self.result(library, arrays)) if isinstance(leaf, library.ndarray | np.generic)]

    def rehearsed(self, views: Sequence[View], small: bool = False) -> tuple[Any] | None:
        """SciPy's result for arrays of ones, in a tuple, or None if it raises or warns."""
        most = _SMALL_EXTENTS[min(max((len(view.shape) for view in views), default=0), 3)] if small else sys.maxsize
        ones = [np.ones([min(n, most) for n in view.shape], view.dtype) for view in views]
        try:
            with warnings.catch_warnings(record=True, action="always") as caught, np.errstate(all="ignore"):
                result = self.in_scipy(ones)
        except Exception:  # The real call will say what is wrong, if anything is.
            return None
        return None if caught and not small else (result,)

    def learn_dtypes(self, views: Sequence[View]) -> None:
        """Asks SciPy, once for each kind of call, what dtypes its results have."""
        if not self.target.is_function or (self.target.entry.waits and not self.target.entry.promoted):
            return
        choices = [
            (name, value if isinstance(value, str | bool) else type(value)) for name, value in self.others.items()
        ]
        key = (self.target, *self.slots, *choices, *[(view.dtype, len(view.shape)) for view in views])
        if key not in _dtypes:
            results = leaves(self.rehearsed(views, small=True) or self.rehearsed(views))
            _dtypes[key] = [leaf.dtype for leaf in results if isinstance(leaf, np.ndarray | np.generic)]
        self.dtypes = _dtypes[key]


def _promoted(operand: DType, result: DType) -> DType:
    if result.kind not in "fc":
        return np.promote_types(operand, result)
    precision = np.finfo(result).dtype
    return np.promote_types(operand, precision) if operand.kind in "fc" else precision
