"""Entries as a sparse or a dense matrix, with symmetry checked and expanded."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from towpath.sparse._files import limits
from towpath.sparse._files.errors import BadFile
from towpath.sparse._files.matrix_market.entries import Entries, first
from towpath.sparse._files.matrix_market.header import Header

# A product such as B @ B.conj().T leaves rounding errors in the imaginary part of its diagonal.
_DIAGONAL_ROUNDING = 1e-14


def assemble_matrix(header: Header, entries: Entries) -> "scipy.sparse.csr_array[Any, tuple[int, int]]":
    if not header.coordinate:
        entries = _with_coordinates(header, entries)
    rows, columns, values = entries.rows, entries.columns, entries.values
    if header.symmetry != "general":
        _check_one_triangle(header, entries)
        _settle_diagonal(header, entries)
        off_diagonal = rows != columns
        mirrored = values[off_diagonal]
        if header.symmetry == "hermitian":
            np.conjugate(mirrored, out=mirrored)
        elif header.symmetry == "skew-symmetric":
            np.negative(mirrored, out=mirrored)
        rows, columns, values = (
            np.concatenate([rows, columns[off_diagonal]]),
            np.concatenate([columns, rows[off_diagonal]]),
            np.concatenate([values, mirrored]),
        )
    matrix = scipy.sparse.coo_array((values, (rows, columns)), shape=(header.rows, header.columns)).tocsr()
    matrix.sum_duplicates()
    if not header.coordinate:
        matrix.eliminate_zeros()
    check_sums(matrix.data)
    return matrix


def assemble_dense(header: Header, entries: Entries) -> NDArray[Any]:
    shape = header.rows, header.columns
    if header.symmetry == "general" and not header.coordinate:
        return entries.values.reshape(shape, order="F")
    if 1 not in shape:
        limits.check_dense(shape, header.field == "complex", header.size_line)
    return assemble_matrix(header, entries).toarray()


def _with_coordinates(header: Header, entries: Entries) -> Entries:
    rows: NDArray[np.integer]
    columns: NDArray[np.integer]
    if header.symmetry == "general":
        columns, rows = np.indices((header.columns, header.rows), np.int32).reshape(2, -1)
    else:
        columns, rows = np.triu_indices(header.rows, 1 if header.symmetry == "skew-symmetric" else 0)
    return replace(entries, rows=rows.astype(np.int32, copy=False), columns=columns.astype(np.int32, copy=False))


def _check_one_triangle(header: Header, entries: Entries) -> None:
    """Allow either triangle, or some of each, but not an entry together with its mirror image."""
    rows, columns = entries.rows, entries.columns
    is_upper, is_lower = rows < columns, rows > columns
    if not (is_upper.any() and is_lower.any()):
        return
    keys = np.maximum(rows, columns).astype(np.int64) * header.rows + np.minimum(rows, columns)
    lower_keys = np.sort(keys[is_lower])
    nearest = lower_keys.take(np.searchsorted(lower_keys, keys), mode="clip")
    upper = first(is_upper & (nearest == keys))
    if upper is not None:
        lower = int(np.argmax(is_lower & (keys == keys[upper])))
        earlier, later = sorted((upper, lower))
        raise BadFile(
            f"entry ({rows[later] + 1}, {columns[later] + 1}) mirrors the one on line "
            f"{entries.line(earlier)}: the file holds both triangles, but a {header.symmetry} file holds "
            "only one. Declare it general, or remove the upper triangle.",
            entries.line(later),
        )


def _settle_diagonal(header: Header, entries: Entries) -> None:
    diagonal = np.flatnonzero(entries.rows == entries.columns)
    values = entries.values[diagonal]
    if header.symmetry == "skew-symmetric":
        wrong, rule = values != 0, "zero"
    elif header.symmetry == "hermitian":
        wrong, rule = np.abs(values.imag) > _DIAGONAL_ROUNDING * np.abs(values.real), "real"
        entries.values[diagonal] = values.real
    else:
        return
    if (position := first(wrong)) is not None:
        raise BadFile(
            f"the diagonal of a {header.symmetry} matrix is {rule}, but this entry is {values[position]}. "
            "Correct the entry, or the declared symmetry.",
            entries.line(int(diagonal[position])),
        )


def check_sums(values: NDArray[Any]) -> None:
    if not np.isfinite(values).all():
        raise BadFile("repeated entries are added, and a sum overflows float64. Scale the values down.")
