"""Counter-based random numbers: Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), in the kernel language.

A number depends only on its seed, index and draw, so it is the same on any device and any number of threads.
The masks make these functions give the same in plain Python, whose ints do not wrap.
"""

from __future__ import annotations

import math


def philox(seed: int, index: int, draw: int) -> tuple[int, int, int, int]:
    """Four random 32-bit words. The key is the seed, and the counter is the index and then the draw."""
    a, b = _halves(index)
    c, d = _halves(draw)
    low_key, high_key = _halves(seed)
    for _ in range(10):
        first_low, first_high = _halves(0xD2511F53 * a)
        second_low, second_high = _halves(0xCD9E8D57 * c)
        a, b, c, d = second_high ^ b ^ low_key, second_low, first_high ^ d ^ high_key, first_low
        low_key, high_key = (low_key + 0x9E3779B9) & 0xFFFFFFFF, (high_key + 0xBB67AE85) & 0xFFFFFFFF
    return a, b, c, d


def _halves(number: int) -> tuple[int, int]:
    whole = int(number >> 0)  # The shift refuses a float, which int() would round.
    return whole & 0xFFFFFFFF, whole >> 32 & 0xFFFFFFFF


def _fraction(low: int, high: int) -> float:
    return (high << 21 | low >> 11) * 2.0**-53


def random_uniform(seed: int, index: int, draw: int = 0) -> float:
    """A float in [0, 1). Use the iteration as `index`, and count its numbers with `draw`."""
    a, b, _, _ = philox(seed, index, draw)
    return _fraction(a, b)


def random_normal(seed: int, index: int, draw: int = 0) -> float:
    """A standard normal float. It is not independent of the uniform one with the same arguments."""
    a, b, c, d = philox(seed, index, draw)
    return math.sqrt(-2 * math.log(1 - _fraction(a, b))) * math.cos(2 * math.pi * _fraction(c, d))
