"""The distributions that take a loop for each number, in the kernel language. Plain Python runs them for one number.

The parameters are NumPy floats, so that Python's arithmetic gives inf and NaN where a kernel's does.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ._stream import Place, uniform_pair

# Each attempt succeeds more than one time in five. The limit is for bad parameters, which a GPU reports only later.
_ATTEMPTS = 400
_SEARCH_BELOW = 10.0  # the mean up to which adding up the probabilities is quicker than rejection


def gamma(place: Place, shape: Any) -> Any:
    variate, exponent = _gamma_factors(place, shape)
    return variate * np.exp(exponent)


def log_gamma(place: Place, shape: Any) -> Any:
    """The logarithm of a gamma variate, which for a small shape would underflow."""
    variate, exponent = _gamma_factors(place, shape)
    return np.log(variate) + exponent


def _gamma_factors(place: Place, shape: Any) -> tuple[Any, Any]:
    """Marsaglia and Tsang's method (2000). A shape below 1 is raised by 1, and `u ** (1 / shape)` scales that."""
    scale = (shape + 1 if shape < 1 else shape) - 1 / 3
    step = spare = scale
    for attempt in range(_ATTEMPTS):
        u, v = uniform_pair(place, 2 * attempt)
        height, spare = uniform_pair(place, 2 * attempt + 1)
        step = np.sqrt(-2 * np.log(u) / scale) * np.cos(2 * math.pi * v) / 3
        if abs(step) < 1e-3:  # The other form would cancel.
            remainder = -(step**4) * (1 / 4 - step / 5)
        else:
            remainder = np.log1p(step) - step * (1 - step * (1 / 2 - step / 3))
        if step == 0 or np.log(height) < scale * (3 * remainder):
            break
    return scale * (1 + step) ** 3, np.log(spare) / abs(shape) if shape < 1 else np.float64(0)


def poisson(place: Place, mean: Any) -> Any:
    if mean < _SEARCH_BELOW:
        return _searched(place, np.exp(-mean), mean, 0.0)
    mode = np.floor(mean)
    return _ratio_of_uniforms(place, mode, mean, mean, np.log(mean / (mode + 1)), ((mode, 1),))


def binomial(place: Place, n: Any, p: Any) -> Any:
    """For `p` up to a half."""
    mean, odds = n * p, p / (1 - p)
    if mean < _SEARCH_BELOW:
        return _searched(place, np.exp(n * np.log1p(-p)), n * odds, odds)
    mode = np.floor(mean + p)
    slope = np.log(odds * (n - mode + 1) / (mode + 1))
    return _ratio_of_uniforms(place, mode, mean, mean * (1 - p), slope, ((mode, 1), (n - mode, -1)))


def hypergeometric(place: Place, good: Any, bad: Any, picks: Any) -> Any:
    total = good + bad
    share = good / np.maximum(total, 1)
    variance = picks * share * (1 - share) * (total - picks) / np.maximum(total - 1, 1)
    mode = np.floor((picks + 1) * ((good + 1) / (total + 2)))
    mode = np.minimum(np.maximum(mode, picks - bad), np.minimum(picks, good))  # which rounding may have left
    bad_left = bad - picks + mode
    slope = np.log((good - mode + 1) * (picks - mode + 1) / ((mode + 1) * (bad_left + 1)))
    factorials = (mode, 1), (good - mode, -1), (picks - mode, -1), (bad_left, 1)
    return _ratio_of_uniforms(place, mode, picks * share, variance, slope, factorials)


def _searched(place: Place, chance: Any, rate: Any, decline: Any) -> int:
    """Inversion, where 0 has this chance, and k + 1 has (rate - k decline) / (k + 1) times the chance of k."""
    rest, _ = uniform_pair(place, 0)
    count = 0
    while rest > chance and count < _ATTEMPTS:
        rest -= chance
        chance *= (rate - count * decline) / (count + 1)
        if chance < 1e-20:  # Rounding has left some of `rest` over.
            break
        count += 1
    return count


def _ratio_of_uniforms(place: Place, mode: Any, mean: Any, variance: Any, slope: Any, factorials: Any) -> int:
    """Stadlober's method (1990). It works on the distance from the mode, which stays exact when the count is huge.

    A count's chance is a power divided by factorials. Each of `factorials` is an argument at the mode, and its step
    for each count. `slope` is the rise of the log of the chance for each count, apart from their `_curvature`.
    """
    centre = mean - mode + 0.5
    width = np.sqrt(8 / math.e * (variance + 0.5)) + 3 - np.sqrt(12 / math.e)
    for attempt in range(_ATTEMPTS):
        u, v = uniform_pair(place, attempt)
        distance = np.floor(centre + width * (v - 0.5) / u)
        log_ratio = distance * slope
        for start, step in factorials:
            log_ratio -= _curvature(start + 1, step * distance)
        if 2 * np.log(u) <= log_ratio and abs(distance) + abs(mode) < 2.0**63:
            return int(mode) + int(distance)
    return 0


def _curvature(x: Any, d: Any) -> Any:
    """ln Γ(x + d) - ln Γ(x) - d ln x, without their cancellation. It is infinite for a negative factorial."""
    if not (x + d >= 1 and x >= 1):
        return np.float64(math.inf)
    return (x + d - 0.5) * np.log1p(d / x) - d + _stirling_error(x + d) - _stirling_error(x)


def _stirling_error(x: Any) -> Any:
    if x < 16:
        return math.lgamma(x) - (x - 0.5) * np.log(x) + x - 0.5 * math.log(2 * math.pi)
    small = 1 / (x * x)
    return (1 / 12 - small * (1 / 360 - small * (1 / 1260 - small / 1680))) / x


def vonmises(place: Place, kappa: Any) -> Any:
    """Rejection from the wrapped Cauchy distribution whose density is in proportion to 1 / `height`."""
    tangent = kappa
    for attempt in range(_ATTEMPTS):
        u, v = uniform_pair(place, attempt)
        tangent = np.tan(math.pi * (u - 0.5)) / (2 * np.sqrt(kappa + 0.25))  # of half the angle
        height = 0.5 + 2 * (kappa * tangent) * tangent / (1 + tangent * tangent)
        if not v > height * np.exp(1 - height):
            break
    return 2 * np.arctan(tangent)


def zipf(place: Place, a: Any) -> int:
    """Rejection from the whole part of a Pareto variate, which is cut off where an int64 ends."""
    power = a - 1
    below_cut = -np.expm1(-power * 63 * math.log(2))
    for attempt in range(_ATTEMPTS):
        u, v = uniform_pair(place, attempt)
        count = np.floor(np.exp(-np.log1p(-u * below_cut) / power))
        if count < 2.0**63 and v * count * np.expm1(-power * np.log1p(1 / count)) >= np.expm1(-power * math.log(2)):
            return int(count)
    return 1
