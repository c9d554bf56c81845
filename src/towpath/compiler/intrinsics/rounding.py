"""`round(x, n)` for each kind of number, in the kernel language."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .fma import fma


def _power_of_ten(digits: int) -> float:
    power = 1.0
    for _ in range(min(abs(digits), 309)):
        power *= 10.0
    return power


def of_numpy_number(x: Any, digits: int) -> Any:
    """NumPy scales, rounds and scales back, each in the number's own precision."""
    power = _power_of_ten(digits)
    return np.rint(x * power) / power if digits >= 0 else np.rint(x / power) * power


def of_numpy_integer(x: Any, digits: int) -> Any:
    return x if digits >= 0 else x.dtype.type(of_numpy_number(np.float64(x), digits))


def of_float(x: float, digits: int) -> float:
    """Python rounds the exact value, so where the scaled one is a tie, the scaling's error decides."""
    if abs(digits) > 22:  # Higher powers of ten are not exact.
        raise ValueError("round takes -22 to 22 digits of a Python float in kernels.")
    power = _power_of_ten(digits)
    scaled = x * power if digits >= 0 else x / power
    if not abs(scaled) < 2.0**53:
        return x
    error = fma(x, power, -scaled) if digits >= 0 else fma(-scaled, power, x)
    whole = float(np.rint(scaled))
    if abs(scaled - whole) == 0.5 and error != 0:
        whole = math.copysign(scaled + math.copysign(0.5, error), x)
    return whole / power if digits >= 0 else whole * power


def of_int(x: int, digits: int) -> int:
    if digits >= 0:
        return x + 0
    if digits < -18:
        raise OverflowError("round takes at least -18 digits of an int in kernels, whose ints have 64 bits.")
    power = int(_power_of_ten(digits))
    whole, rest = divmod(x, power)
    return (whole + (2 * rest + whole % 2 > power)) * power
