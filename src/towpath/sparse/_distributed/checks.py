"""Finds the entry that makes a spread matrix unfit, which is the one that a single process would name."""

from __future__ import annotations

from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.interop.host import to_numpy
from towpath.sparse._solvers.checks import BadEntry, asymmetry_tolerance, find_bad_entry

from .matrix import RowBlocks


def find_bad_entry_on_any_rank(matrix: RowBlocks, diagonal: Array) -> BadEntry | None:
    group, halo, first = matrix._group, matrix._halo, matrix.local_rows.start
    found = []
    with group.together():
        if bad := find_bad_entry(matrix._own, diagonal):
            found.append(bad._replace(row=bad.row + first, column=bad.column + first))
        start, places, value = map(to_numpy, halo.matrix._rows)
        row, column = np.repeat(to_numpy(halo.rows), np.diff(start)), halo.columns[places]
        weight = np.sqrt(np.abs(to_numpy(diagonal)))
        # An entry goes to the rank that holds its twin, with its diagonal entry's part in the tolerance.
        order = np.argsort(column, kind="stable")
        by_owner = np.split(order, np.searchsorted(column[order], matrix._bounds[1:-1]))
        outgoing = [(row[part] + first, column[part], value[part], weight[row[part]]) for part in by_owner]
    incoming = group.comm.alltoall(outgoing)
    with group.together(), np.errstate(all="ignore"):
        i, j, theirs, their_weight = map(np.concatenate, zip(*incoming, strict=True))
        n = matrix.shape[0]
        twin = _look_up(row * n + column, value, (j - first) * n + i)
        allowed = asymmetry_tolerance(matrix.dtype) * np.maximum(abs(theirs), their_weight * weight[j - first])
        finite = np.isfinite(theirs)
        if (unfit := np.flatnonzero(~finite | (abs(theirs - twin.conjugate()) > allowed))).size:
            k = unfit[np.lexsort((j[unfit], i[unfit], finite[unfit]))[0]]
            found.append(BadEntry(bool(finite[k]), int(i[k]), int(j[k]), theirs[k], twin[k]))
    return min((bad for of_rank in group.gather(found) for bad in of_rank), default=None)


def _look_up(sorted_keys: Any, values: Any, keys: Any) -> Any:
    """Zero where a key is absent."""
    places = np.searchsorted(sorted_keys, keys)
    return np.where(np.append(sorted_keys, -1)[places] == keys, np.append(values, values.dtype.type(0))[places], 0)
