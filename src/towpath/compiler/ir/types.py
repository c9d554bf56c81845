"""The types of numbers and arrays in a kernel, and NumPy 2's rules for mixing them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

DType = np.dtype[Any]

C_NAMES: dict[DType, str] = {
    np.dtype(dtype): name
    for dtype, name in {
        "bool": "b8",
        "int8": "i8",
        "int16": "i16",
        "int32": "i32",
        "int64": "i64",
        "uint8": "u8",
        "uint16": "u16",
        "uint32": "u32",
        "uint64": "u64",
        "float16": "f16",
        "float32": "f32",
        "float64": "f64",
        "complex64": "c64",
        "complex128": "c128",
    }.items()
}
READ_ONLY = "Write to a copy. x[i] is read-only, where x[i, ...] is a view, and so is what another library marks so."
SUPPORTED = "bool, the integers, float16, float32, float64, complex64 and complex128"


class Scalar(NamedTuple):
    """A number's type. A weak one is a Python number, which adopts the precision of what it meets."""

    dtype: DType
    weak: bool = False

    @property
    def kind(self) -> str:
        return self.dtype.kind

    @property
    def is_integer(self) -> bool:
        return self.dtype.kind in "iu"

    @property
    def python(self) -> type:
        """The Python type of this kind of number."""
        return {"b": bool, "i": int, "u": int, "f": float, "c": complex}[self.kind]

    @property
    def real(self) -> Scalar:
        """The type of this number's real part."""
        return Scalar(np.finfo(self.dtype).dtype, self.weak) if self.kind == "c" else self

    def __str__(self) -> str:
        return self.python.__name__ if self.weak else self.dtype.name


class ArrayType(NamedTuple):
    """What generated code knows about an array. Its shape and strides are arguments."""

    dtype: DType
    ndim: int
    unit_stride: bool  # along the last axis
    writable: bool = True
    fast_axis: int = -1  # the one along which elements are closest


BOOL = Scalar(np.dtype(bool), weak=True)
INT = Scalar(np.dtype(np.int64), weak=True)
FLOAT = Scalar(np.dtype(np.float64), weak=True)
COMPLEX = Scalar(np.dtype(np.complex128), weak=True)
UINT = Scalar(np.dtype(np.uint64), weak=True)  # a Python int that is not negative: see `unsigned`
UINT64 = Scalar(np.dtype(np.uint64))
HALF = Scalar(np.dtype(np.float16))
SINGLE = Scalar(np.dtype(np.float32))


def type_of(value: object) -> Scalar | None:
    """The type of a Python or NumPy number, or None for anything else."""
    if isinstance(value, np.generic):
        return Scalar(value.dtype) if value.dtype in C_NAMES else None
    return next((weak for weak in (BOOL, INT, FLOAT, COMPLEX) if isinstance(value, weak.python)), None)


def promote(first: Scalar, second: Scalar) -> Scalar:
    """The type that holds values of both types."""
    if {first, second} in ({UINT}, {UINT, INT}, {UINT, BOOL}):
        return UINT
    operands = [operand.python() if operand.weak else operand.dtype for operand in (first, second)]
    return Scalar(np.result_type(*operands), first.weak and second.weak)


def sum_dtype(term: Scalar) -> DType:
    """The dtype in which NumPy adds up such terms."""
    return {"b": INT.dtype, "i": INT.dtype, "u": UINT64.dtype}.get(term.kind, term.dtype)


def running_dtype(dtype: DType) -> DType:
    """The dtype of a total that one thread adds up in order: double precision, or rounding errors would grow."""
    return np.promote_types(dtype, np.float64) if dtype.kind in "fc" else dtype


def at_least_single(dtype: DType) -> DType:
    """The dtype for a calculation of several steps whose result is rounded once: float32 in place of float16."""
    return SINGLE.dtype if dtype == HALF.dtype else dtype


def held_dtype(op: str, dtype: DType) -> DType:
    """The dtype in which an array's reduction to `dtype` keeps its totals."""
    return running_dtype(dtype) if op == "sum" else at_least_single(dtype)


def fits(value: int, dtype: DType) -> bool:
    return wrap(value, dtype) == value


def is_unsigned_literal(value: int) -> bool:
    """Whether an integer fits a uint64 and not an int64."""
    return 2**63 <= value < 2**64


def wrap(value: int, dtype: DType) -> int:
    """An integer reduced to the range of `dtype`, as two's complement does it."""
    lowest = int(np.iinfo(dtype).min)
    return int((value - lowest) % (1 << 8 * dtype.itemsize) + lowest)


def convert(value: Any, dtype: DType) -> Any:
    """A number as a NumPy scalar of `dtype`, with the value that compiled code gives it. Never raises."""
    if dtype.kind not in "iu":
        with np.errstate(all="ignore"):
            return dtype.type(value)
    if isinstance(value, float | np.floating):
        # A float that does not fit gives the lowest value of the register that x86-64 converts it in.
        limit = 2.0**63 if dtype.itemsize == 8 or dtype == np.uint32 else 2.0**31
        in_range = -limit <= float(value) < (2 * limit if dtype == np.uint64 else limit)
        value = value if in_range else -limit
    return dtype.type(wrap(int(value), dtype))
