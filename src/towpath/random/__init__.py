"""Random arrays, drawn on the device. A seed gives the same numbers on every device, but not NumPy's."""

from __future__ import annotations

import contextvars as _contextvars
import typing as _typing

import numpy as _np
from numpy.random import SeedSequence

from towpath.arrays.core.missing import missing as _missing

from ._bit_generator import Philox
from ._generator import Generator
from ._legacy import RandomState

_shared = _contextvars.Context().run(RandomState)  # The first use of this module may be inside a recording.
_FUNCTIONS = {name: getattr(_shared, name) for name in _np.random.__all__ if hasattr(_shared, name)}
_FUNCTIONS |= dict.fromkeys(("ranf", "sample"), _shared.random)
globals().update(_FUNCTIONS)

__all__ = ["Generator", "Philox", "RandomState", "SeedSequence", "default_rng"]
__all__.extend(_FUNCTIONS)


def default_rng(seed: _typing.Any = None) -> Generator:
    """A generator for an integer, several of them or a `SeedSequence`. With None, the system picks the seed."""
    return seed if isinstance(seed, Generator) else Generator(seed)


def __getattr__(name: str) -> _typing.Any:
    raise _missing(
        "module 'towpath.random'", name, _np.random, "Towpath's one bit generator is Philox. Call default_rng(seed)."
    )
