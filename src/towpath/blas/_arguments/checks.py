"""Reads the arguments, and refuses bad ones before anything is written."""

from __future__ import annotations

import contextlib
import mmap
import numbers
import os
from pathlib import Path
from typing import Any

import numpy as np

from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray, holds_arrays
from towpath.arrays.core.masked import host_array, refuse_masked
from towpath.arrays.core.protocols import adoption
from towpath.blas._operands.matrix import Data
from towpath.blas._operands.sliced import Sliced, owner_of
from towpath.compiler.ir.types import DType
from towpath.compiler.passes.races.placements import address_only, may_overlap
from towpath.errors import DeviceError
from towpath.runtime.core.devices import CPU, Device, gpu_kind, gpus, parse
from towpath.runtime.core.views import View
from towpath.runtime.submission.transfers import Host, address_of

_LETTERS = {"N": "N", "T": "T", "C": "C", "n": "N", "t": "T", "c": "C", 0: "N", 1: "T", 2: "C"}
_MOST_WORK = 1 << 20  # for the test of overlap


def operand(name: str, label: str, given: Any) -> Data:
    given = asarray(given) if holds_arrays(given) else given
    if isinstance(given, Array):
        data: Data = view_of(given)
    else:
        data = Sliced.of(given) or adoption.source_view(given) or host_array(given)
    if isinstance(data, View):
        data.engine.check_open()
    if data.dtype.kind not in "biufc" or data.dtype.char in "gG":
        what = f"a {type(given).__name__}" if data.dtype == object and not data.shape else f"of {data.dtype}"
        raise TypeError(f"{name}: {label} is {what}. Give a dense array of numbers, of at most double precision.")
    if len(data.shape) != 2:
        advice = " For a vector, use x[:, None]." * (len(data.shape) == 1)
        raise ValueError(f"{name}: {label} must be a matrix, but has shape {data.shape}.{advice}")
    return data


def output(name: str, given: Any) -> Data:
    if not isinstance(given, Array | np.ndarray) and not (hasattr(given, "__setitem__") and Sliced.of(given)):
        view = adoption.view_of(given)
        if view is None:
            raise TypeError(f"{name}: out must be an array, not a {type(given).__name__}.")
        given = Array(view)
    data = operand(name, "out", given)
    if isinstance(data, Sliced):
        return data
    if not (data.writable if isinstance(data, View) else data.flags.writeable):
        raise ValueError(f"{name}: out is read-only. Give an array that can be written.")
    reach = data.dtype.itemsize
    for stride, extent in sorted(zip(map(abs, _layout(data)[1]), data.shape, strict=True)) if data.size else ():
        if extent > 1 and stride < reach:
            raise ValueError(f"{name}: the rows or columns of out overlap each other. Give an ordinary array.")
        reach += stride * (extent - 1)
    return data


def scalar(name: str, label: str, given: Any, real: bool = False) -> complex:
    refuse_masked(given)
    value = given.item() if isinstance(given, Array | np.ndarray | np.generic) and not given.shape else given
    if not isinstance(value, numbers.Complex):
        raise TypeError(f"{name}: {label} must be a number, not a {type(given).__name__}.")
    if real and value.imag:
        raise ValueError(f"{name}: {label} is {value}, but must be real for the result to be Hermitian.")
    return complex(value)


def letter(name: str, label: str, given: Any) -> str:
    if not isinstance(given, str | int | np.integer | np.bool_) or given not in _LETTERS:
        raise ValueError(f'{name}: {label} is {given!r}. Use "N", "T" to transpose, or "C" to conjugate as well.')
    return _LETTERS[given]


def flag(name: str, label: str, given: Any) -> bool:
    if not isinstance(given, int | np.integer | np.bool_) or given not in (0, 1):
        raise TypeError(f"{name}: {label} is {given!r}, but must be True or False.")
    return bool(given)


def is_right(name: str, side: Any) -> bool:
    if not isinstance(side, str) or side not in ("left", "right"):
        raise ValueError(f'{name}: side is {side!r}. Use "left" or "right", for where a stands in the product.')
    return side == "right"


def limit(name: str, given: Any) -> int | None:
    whole = isinstance(given, numbers.Real) and not isinstance(given, bool) and 0 <= float(given) < np.inf
    if given is not None and not whole:
        raise ValueError(f"{name}: memory_limit is {given!r}. Give a number of bytes, such as 2 * 2**30, or None.")
    return None if given is None else int(given)


def devices(name: str, given: Any, default: Device) -> list[Device]:
    if isinstance(given, str) and given == "all":
        alike = [device for device in gpus(default.kind) if device.kind == gpu_kind(default)]
        return sorted(alike, key=lambda device: device != default) or [CPU]  # A small problem uses only the first.
    found = [parse(device) for device in (given if np.iterable(given) and not isinstance(given, str) else [given])]
    if not found or len(set(found)) < len(found) or len({device.kind for device in found}) > 1:
        raise DeviceError(
            f"{name}: devices is [{', '.join(map(str, found))}].\n"
            'Name one or more GPUs of one kind, each once, or "all" or "cpu" alone.'
        )
    return found


def working_dtype(name: str, operands: list[Data], out: Data | None, scalars: list[complex]) -> DType:
    """NumPy's promotion, with at least single precision. Integers alone count as float64."""
    dtype = np.result_type(*(data.dtype for data in operands))
    dtype = np.result_type(dtype if dtype.kind in "fc" else np.float64, np.float32, *[1j for x in scalars if x.imag])
    if out is not None and not np.can_cast(dtype, out.dtype, "same_kind"):
        raise TypeError(f"{name}: the result is {dtype}, which out, of {out.dtype}, cannot hold.")
    return np.dtype(np.result_type(dtype, dtype if out is None else out.dtype).name)


def is_same(one: Data, other: Data) -> bool:
    one, other = _in_memory(one), _in_memory(other)
    if isinstance(one, Sliced) or isinstance(other, Sliced):
        return isinstance(one, Sliced) and isinstance(other, Sliced) and one.identity == other.identity
    return (one.dtype, one.shape, _layout(one)) == (other.dtype, other.shape, _layout(other, _shift(one, other)))


def check_apart(name: str, out: Data, label: str, other: Data) -> None:
    """Raises if `out` overlaps an operand. The test is exact, so that different blocks of one matrix pass."""
    if out.size and other.size and _overlap(_in_memory(out), _in_memory(other)):
        advice = {"trmm": ", or b itself", "trsm": ", or b itself", "cholesky": ", or a itself"}.get(name, "")
        raise ValueError(
            f"{name}: out overlaps {label}, which is still needed as it is written. Give another array{advice}."
        )


def may_hide_overlap(out: Data, other: Data) -> bool:
    """Whether operands that `check_apart` has passed may share elements all the same, under different names."""
    out, other = _in_memory(out), _in_memory(other)
    sliced, rest = (out, other) if isinstance(out, Sliced) else (other, out)
    if not (isinstance(sliced, Sliced) and out.size and other.size):
        return False
    if sliced.place is None:
        return True
    if isinstance(rest, Sliced):
        if rest.place is None:
            return True
        return rest.place.naming is not sliced.place.naming and _may_meet(sliced.place.path, rest.place.path)
    if (mapped := _whole_map(rest)) is not None:
        return _may_meet(sliced.place.path, mapped.filename)
    owner = owner_of(rest)
    return isinstance(owner.obj if isinstance(owner, memoryview) else owner, mmap.mmap)


def _may_meet(one: str | None, other: str | None) -> bool:
    """Whether two paths may name one file, or a folder and something in it."""
    if one is None or other is None:
        return True
    first, second = Path(one).resolve(), Path(other).resolve()
    try:
        return first.samefile(second) or first in second.parents or second in first.parents
    except OSError:
        return True


def _in_memory(data: Data) -> Data:
    return data.memory if isinstance(data, Sliced) and data.memory is not None else data


def _overlap(out: Data, other: Data) -> bool:
    if isinstance(out, Sliced) or isinstance(other, Sliced):
        return is_same(out, other)
    (start, strides), (other_start, other_strides) = _layout(out), _layout(other, _shift(out, other))
    written = address_only(start, out.dtype.itemsize, out.shape, strides)
    return may_overlap(written, address_only(other_start, other.dtype.itemsize, other.shape, other_strides), _MOST_WORK)


def _shift(out: View | Host, other: View | Host) -> int:
    """If both arrays map one file, the distance from a byte's address in `other` to its address in `out`. Else 0."""
    written, read = _whole_map(out), _whole_map(other)
    if written is not None and read is not None and written.mode != "c" and written.filename and read.filename:
        with contextlib.suppress(OSError):  # A file may be deleted while it is mapped.
            if os.path.samefile(written.filename, read.filename):
                return address_of(written) - written.offset - (address_of(read) - read.offset)
    return 0


def _whole_map(data: Any) -> np.memmap[Any, Any] | None:
    """The memory map that it is a view of. Only that one's `offset` is right."""
    while isinstance(data, np.ndarray) and not isinstance(data.base, mmap.mmap):
        data = data.base
    return data if isinstance(data, np.memmap) else None


def _layout(data: View | Host, shift: int = 0) -> tuple[int, tuple[int, ...]]:
    """The address, and the strides in bytes. Hosts and GPUs share one address space."""
    address, strides = (data.address, data.byte_strides) if isinstance(data, View) else (address_of(data), data.strides)
    return address + shift, tuple(stride * (extent > 1) for stride, extent in zip(strides, data.shape, strict=True))
