"""Where the time goes: a timeline and tables of what the runtime did, and a timer for benchmarks."""

from .profiler import profile
from .timer import Timer

__all__ = ["Timer", "profile"]
