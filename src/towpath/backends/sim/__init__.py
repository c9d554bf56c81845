"""A simulated, hostile CUDA driver, on which the real CUDA backend runs without a GPU."""

import functools

from .driver import SimulatedDriver


@functools.cache
def driver() -> SimulatedDriver:
    return SimulatedDriver()
