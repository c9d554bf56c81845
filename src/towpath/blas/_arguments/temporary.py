"""A stand-in for an `out` that an input may be reading. It is copied to `out` once the inputs have been read."""

from __future__ import annotations

import itertools
import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.interop.host import to_numpy
from towpath.blas._operands.matrix import Data
from towpath.blas._operands.sliced import Sliced, Window
from towpath.runtime.core.views import View
from towpath.runtime.submission.transfers import Host

_MOST_IN_MEMORY = 1 << 30  # bytes
_TILES_IN_THE_LIMIT = 16
_EDGES = 16, 2048


@contextmanager
def temporary_for(name: str, out: Data, with_values: bool, lower: bool | None, limit: int | None) -> Iterator[Host]:
    """Unless `lower` is None, only that triangle is copied. `with_values`, it starts as a copy of `out`."""
    room = _MOST_IN_MEMORY if limit is None else min(_MOST_IN_MEMORY, limit // _TILES_IN_THE_LIMIT)
    edge = min(max(math.isqrt(room // out.dtype.itemsize), _EDGES[0]), _EDGES[1])
    temporary = np.zeros(out.shape, out.dtype) if out.size * out.dtype.itemsize <= room else _in_a_file(name, out)
    target: Any = out.source if isinstance(out, Sliced) else Array(out) if isinstance(out, View) else out

    def copy_back() -> None:
        for key, triangle in _tiles(out.shape, edge, lower):
            values = np.array(temporary[key])  # The library is free to keep it.
            if triangle is not None:
                others = np.tri(len(values), k=-1, dtype=bool)
                np.copyto(values, _read(target, key), where=others.T if triangle else others)
            target[key] = values

    for key, triangle in _tiles(out.shape, edge, lower) if with_values else ():
        if isinstance(out, Sliced):
            temporary[key] = Window(out, key).read(None if triangle is None else not triangle).T
        else:
            temporary[key] = _read(target, key)
    try:
        yield temporary
    except np.linalg.LinAlgError:  # Its message promises the tiles that are finished.
        copy_back()
        raise
    copy_back()


def _read(matrix: Any, key: tuple[slice, slice]) -> Host:
    return to_numpy(matrix[key]) if isinstance(matrix, Array) else np.asarray(matrix[key])


def _tiles(shape: tuple[int, ...], edge: int, lower: bool | None) -> Iterator[tuple[tuple[slice, slice], bool | None]]:
    """Each tile's key, and `lower` if only a triangle of it counts."""
    for i, j in itertools.product(*(range(0, extent, edge) for extent in shape)):
        if lower is None or i == j or lower == (i > j):
            yield (slice(i, min(i + edge, shape[0])), slice(j, min(j + edge, shape[1]))), lower if i == j else None


def _in_a_file(name: str, like: Data) -> Host:
    size = like.size * like.dtype.itemsize
    try:
        with tempfile.TemporaryFile() as file:
            os.posix_fallocate(file.fileno(), 0, size)  # Otherwise a full disk would kill the process later.
            return np.memmap(file, like.dtype, "r+", shape=like.shape)
    except OSError as error:
        raise OSError(
            error.errno,
            f"{name}: an input may be reading out, so the result needs a temporary file of {size:,} bytes, but: "
            f"{error.strerror}.\nSet TMPDIR to a folder that has room.",
        ) from None
