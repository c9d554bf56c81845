"""Deals a matrix's rows out to the ranks, and finds what every rank needs from the others."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import numpy as np
import scipy.sparse

from towpath.arrays.core.creation import asarray
from towpath.groups.ranks import Ranks
from towpath.runtime.core.devices import Device
from towpath.sparse._matrix.csr import CsrMatrix, on_host, upload, with_pattern

from .halo import Halo
from .matrix import RowBlocks


def even_share(rows: int, rank: int, ranks: int) -> slice:
    """As `numpy.array_split` deals them: the first ranks take one more."""
    least, spare = divmod(rows, ranks)
    return slice(rank * least + min(rank, spare), (rank + 1) * least + min(rank + 1, spare))


def distribute(matrix: Any, device: str | Device | None, comm: Any, local: bool, shape: Any = None) -> RowBlocks:
    group = Ranks(comm)
    if len(set(group.gather(bool(local)))) > 1:
        raise ValueError("csr: some ranks give local=True and others do not. Give the same on every rank.")
    with group.together():
        block = on_host(matrix, shape) if local or group.rank == 0 else None
    return _from_blocks(block if local else _scatter(block, group), device, group)


def _scatter(whole: Any, group: Ranks) -> Any:
    layouts = None
    with group.together():
        if whole is not None:
            rows, columns = whole.shape
            if rows != columns:
                raise ValueError(
                    f"Rank 0's matrix is {rows} × {columns}, which is not square, and only square ones are spread "
                    "over ranks. If each rank gives its own rows, add local=True."
                )
            shares = [_share_of(whole, even_share(rows, rank, group.size)) for rank in range(group.size)]
            layouts = [(columns, [(part.size, part.dtype) for part in share]) for share in shares]
    columns, layout = group.comm.scatter(layouts)
    with group.together():
        value, column, start = shares[0] if group.rank == 0 else [np.empty(size, dtype) for size, dtype in layout]
    if group.rank == 0:
        for rank in range(1, group.size):
            for part in shares[rank]:
                group.comm.Send(part, rank)
    else:
        for part in (value, column, start):
            group.comm.Recv(part, 0)
    return scipy.sparse.csr_array((value, column, start), shape=(len(start) - 1, columns))


def _share_of(whole: Any, rows: slice) -> list[Any]:
    start = whole.indptr[rows.start : rows.stop + 1]
    entries = slice(start[0], start[-1])
    return [whole.data[entries], whole.indices[entries], start - start[0]]


def _from_blocks(block: Any, device: str | Device | None, group: Ranks) -> RowBlocks:
    shapes, counts, dtypes = zip(*group.gather((block.shape, int(block.nnz), block.dtype)), strict=True)
    bounds = list(accumulate((int(rows) for rows, _ in shapes), initial=0))
    for rank, (rows, columns) in enumerate(shapes):
        if columns != bounds[-1]:
            raise ValueError(
                f"The ranks give {bounds[-1]} rows in all, but rank {rank}'s block is {rows} × {columns}.\n"
                "With local=True, each rank gives its own rows of a square matrix, with all of the columns."
            )
    with group.together():
        block = block.astype(np.result_type(*dtypes), copy=False)
        own, outside, rows, columns = _split(block, bounds[group.rank], device)
        needed = np.split(columns, np.searchsorted(columns, bounds[1:-1]))
    wanted = group.comm.alltoall(needed)
    with group.together():
        halo = Halo(
            upload(outside, own.device),
            asarray(rows, np.int64, device=own.device),
            columns,
            asarray(np.concatenate(wanted) - bounds[group.rank], np.int64, device=own.device),
            send_counts=[len(indexes) for indexes in wanted],
            receive_counts=[len(indexes) for indexes in needed],
        )
    return RowBlocks(own, halo, bounds, sum(counts), group)


def _split(block: Any, first: int, device: str | Device | None) -> tuple[CsrMatrix, Any, Any, Any]:
    """The block's own columns, on the device; its other entries; and the rows and columns that those are in."""
    count, start, column, value = block.shape[0], block.indptr, block.indices[: block.nnz], block.data[: block.nnz]
    is_own = (column >= first) & (column < first + count)
    others = np.flatnonzero(~is_own)
    others_before = np.searchsorted(others, start).astype(start.dtype)
    # One array at a time, so that there are never three copies of the block.
    own_value = asarray(value[is_own], device=device)
    own = with_pattern(own_value, (count, count), start - others_before, column[is_own] - first)
    rows = np.flatnonzero(np.diff(others_before))
    columns, places = np.unique(column[others], return_inverse=True)
    outside = (value[others], places, np.append(others_before[rows], others.size))
    return own, scipy.sparse.csr_array(outside, shape=(rows.size, columns.size)), rows, columns.astype(np.int64)
