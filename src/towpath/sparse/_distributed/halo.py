"""The elements of a vector that a rank's rows need from other ranks, and their exchange."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.sparse._matrix.csr import CsrMatrix


@kernel
def _pack(k: int, wanted: Any, x: Any, outgoing: Any) -> None:
    outgoing[k] = x[wanted[k]]


class Halo(NamedTuple):
    matrix: CsrMatrix  # the entries in other ranks' columns, without the rows and columns that have none
    rows: Array  # which of the block's rows those are
    columns: Any  # which of the whole matrix's columns those are, on the host
    wanted: Array  # the places in the block that other ranks read, rank after rank
    send_counts: list[int]
    receive_counts: list[int]


class Exchange:
    """The buffers for exchanging the halos of vectors of one dtype."""

    def __init__(self, halo: Halo, comm: Any, dtype: np.dtype[Any]) -> None:
        self._wanted, self._comm = halo.wanted, comm
        self._outgoing = empty(halo.wanted.size, dtype, device=halo.wanted.device)
        self.received = empty(halo.columns.size, dtype, device=halo.wanted.device)
        self._sends = _parts(self._outgoing, halo.send_counts)
        self._receives = _parts(self.received, halo.receive_counts)

    @contextmanager
    def in_flight(self, x: Array) -> Iterator[None]:
        """The messages travel while the block's work runs. After it, `received` holds the halo of x."""
        requests = [self._comm.Irecv(part, rank) for rank, part in self._receives]
        if self._sends:
            parallel_for(self._outgoing.size, _pack, self._wanted, x, self._outgoing)
        requests += [self._comm.Isend(part, rank) for rank, part in self._sends]
        yield
        for request in requests:
            request.Wait()


def _parts(buffer: Array, counts: list[int]) -> list[tuple[int, Array]]:
    bounds = pairwise(accumulate(counts, initial=0))
    return [(rank, buffer[start:stop]) for rank, (start, stop) in enumerate(bounds) if stop > start]
