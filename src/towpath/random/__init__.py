"""Random arrays, drawn on the device. A seed gives the same numbers on every device, but not NumPy's."""

from __future__ import annotations

import typing as _typing

import numpy as _np

from towpath.arrays.core.missing import missing as _missing

from . import _global
from ._generator import ON_THE_HOST as _ON_THE_HOST
from ._generator import Generator
from ._global import *  # noqa: F403

__all__ = ["Generator", "default_rng"]
__all__ += _global.__all__


def default_rng(seed: _typing.Any = None) -> Generator:
    """A generator for an integer, several of them or a `SeedSequence`. With None, the system picks the seed."""
    return seed if isinstance(seed, Generator) else Generator(seed)


def __getattr__(name: str) -> _typing.Any:
    raise _missing("module 'towpath.random'", name, _np.random, _ON_THE_HOST)
