"""The rare parts of building an expression: choosing dtypes, converting operands, and errors."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from towpath.compiler.ir.types import C_NAMES, HALF, SUPPORTED, DType, at_least_single
from towpath.errors import DeviceError

from .fusion.opcodes import Opcode, opcode_of
from .handle import Handle, checked_dtype

_BOOL = np.dtype(bool)
# A Python number's kind is its type, as NumPy has it: it adopts the precision of what it meets.
KINDS: list[Any] = [*C_NAMES, int, float, complex]
# The types of numbers, with their places in KINDS.
NUMBERS: dict[type, int] = {getattr(kind, "type", kind): at for at, kind in enumerate(KINDS)} | {bool: 0}
RECORDS_ADVICE = (
    'Work on their fields, as in x["mass"], or index them, as in x[tp.argsort(x["mass"])]. '
    "tp.to_numpy(x) gives NumPy a copy."
)


def is_structured(dtype: Any) -> bool:
    return dtype is not None and np.dtype(dtype).names is not None


def holds_records(value: Any) -> bool:
    """Whether it is a `RecordArray`, or one of NumPy's structured arrays or records."""
    return getattr(getattr(value, "dtype", None), "names", None) is not None


def on_two_devices(first: Any, second: Any) -> DeviceError:
    first.check_open()
    second.check_open()
    return DeviceError(
        f"One operand is on {first.device} and another on {second.device}.\n"
        f'An operation\'s arrays must share one device. Move one with .to_device("{first.device}").'
    )


def on_one_device(operands: Sequence[Any]) -> list[Any]:
    """As Towpath arrays. NumPy's arrays, lists and numbers are uploaded to the others' device."""
    from .creation import asarray, share

    given = [
        share(operand) if not isinstance(operand, Handle) and hasattr(operand, "__cuda_array_interface__") else operand
        for operand in operands
    ]
    engines = [operand._engine for operand in given if isinstance(operand, Handle)]
    for engine in engines:
        if engine is not engines[0]:
            raise on_two_devices(engines[0], engine)
    device = engines[0].device if engines else None
    arrays = [operand if isinstance(operand, Handle) else asarray(operand, device=device) for operand in given]
    for array in arrays:
        if not isinstance(array, Handle):
            raise TypeError(f"This takes arrays of numbers, not records.\n{RECORDS_ADVICE}")
    return arrays


def arrays_and_numbers(operands: Sequence[Any]) -> list[Any]:
    """Each operand as a Towpath array, or as a number of one of the types in NUMBERS."""
    plain = [_plain_number(operand) for operand in operands]
    arrays = iter(on_one_device([operand for operand in plain if type(operand) not in NUMBERS]))
    return [operand if type(operand) in NUMBERS else next(arrays) for operand in plain]


def _plain_number(value: Any) -> Any:
    if isinstance(value, np.generic) or (type(value) is np.ndarray and not value.ndim):
        return np.asarray(value, checked_dtype(value.dtype))[()]
    kinds: tuple[Any, ...] = (bool, int, float, complex)
    return next((kind(value) for kind in kinds if isinstance(value, kind)), value)


@functools.lru_cache(maxsize=1024)
def broadcast_shapes(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    ndim = max(map(len, shapes), default=0)
    padded = ((1,) * (ndim - len(shape)) + shape for shape in shapes)
    columns = [set(extents) - {1} for extents in zip(*padded, strict=True)]
    if any(len(extents) > 1 for extents in columns):
        raise ValueError(f"operands could not be broadcast together with shapes {' '.join(map(str, shapes))}")
    return tuple(max(extents, default=1) for extents in columns)


@functools.cache
def ufunc_opcode(ufunc: np.ufunc, places: tuple[int, ...], dtype: DType | None, casting: str) -> Opcode:
    """For operands of the kinds at these places in KINDS."""
    from towpath.compiler.ir import nodes as ir
    from towpath.compiler.ir.arithmetic import call
    from towpath.compiler.ir.special import takes_order
    from towpath.compiler.ir.types import Scalar
    from towpath.compiler.ir.values import Unsupported

    asked: dict[str, Any] = {"casting": casting}
    if dtype is not None:
        asked["signature"] = (None,) * ufunc.nin + (dtype,)
    if ufunc.nout != 1 or ufunc.signature:
        raise TypeError(f"{ufunc.__name__} is not available for Towpath arrays. Apply NumPy's to tp.to_numpy(x).")
    found = ufunc.resolve_dtypes((*(KINDS[at] for at in places), None), **asked)
    if any(used not in C_NAMES for used in found):
        raise TypeError(f"{ufunc.__name__} would work in {found[0]}. Towpath arrays hold {SUPPORTED}.")
    found = tuple(np.dtype(used.name) for used in found)
    # NumPy gives float16 for a function of small integers too, where three digits are seldom what was meant.
    is_half = dtype == HALF.dtype or KINDS.index(HALF.dtype) in places
    *inputs, result = found if is_half else map(at_least_single, found)
    if takes_order(ufunc) and np.dtype(KINDS[places[0]]).kind in "biu":
        inputs[0] = np.dtype(np.int64)  # SciPy's loop may take a float, but ours is only for integers.
    try:
        call(ufunc, *(ir.Var("operand", Scalar(used)) for used in inputs))
    except Unsupported:
        raise TypeError(
            f"{ufunc.__name__} of {inputs[0]} is not available for Towpath arrays. Apply NumPy's to tp.to_numpy(x)."
        ) from None
    return opcode_of(ufunc, tuple(inputs), result)


@functools.cache
def choice_opcode(*places: int) -> Opcode:
    """For `where`, between values of the kinds at these places in KINDS."""
    dtype = np.result_type(*(kind() if isinstance(kind := KINDS[at], type) else kind for at in places))
    return opcode_of("where", (_BOOL, dtype, dtype), dtype)


def check_out(name: str, out: Any, result: tuple[tuple[int, ...], DType]) -> None:
    shape, dtype = result
    if out is None:
        return
    if not isinstance(out, Handle | np.ndarray):
        raise TypeError(f"{name}: out must be an array, not a {type(out).__name__}.")
    if not np.can_cast(dtype, out.dtype, "same_kind"):
        raise TypeError(f"{name}: the result is {dtype}, which out, of {out.dtype}, cannot hold.")
    if out.shape != shape:
        raise ValueError(f"{name}: the result has shape {shape}, but out has shape {out.shape}.")
    if not (out._view.writable if isinstance(out, Handle) else out.flags.writeable):
        raise ValueError(f"{name}: out is read-only. Give an array that can be written.")
