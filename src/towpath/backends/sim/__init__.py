"""A simulated GPU driver for tests. It delays and reorders work as far as CUDA allows, and reports races."""

import functools

from .driver import SimulatedDriver


@functools.cache
def driver() -> SimulatedDriver:
    return SimulatedDriver()
