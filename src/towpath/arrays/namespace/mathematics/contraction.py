"""`einsum`, as views, fused sums and matrix products, taken two operands at a time."""

from __future__ import annotations

import itertools
import math
import re
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from towpath.arrays.core.array import Array, checked_dtype
from towpath.arrays.core.elementwise import as_arrays, into
from towpath.arrays.core.resolving import check_out
from towpath.arrays.interop.delegation import converted, promoted
from towpath.arrays.namespace.shapes.manipulation import permute_dims

from .products import matmul, summed

__all__ = ["einsum"]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_SUBSCRIPTS = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
_FIRST_UNNAMED = 0x100  # The axes under an ellipsis get labels from this character on, last axis first.


class _Term(NamedTuple):
    array: Array
    labels: str  # one for each axis, all different


def einsum(*operands: Any, out: Array | None = None, dtype: DTypeLike | None = None, optimize: Any = True) -> Any:
    """NumPy's `einsum`. Whatever `optimize` is, the pair with the smallest product is taken first."""
    subscripts, given = _split(operands)
    arrays = promoted(*as_arrays(*given))
    if dtype is not None:
        if not np.can_cast(arrays[0].dtype, dtype := checked_dtype(dtype)):
            raise TypeError(f"einsum: {dtype} cannot hold the operands' {arrays[0].dtype}. Cast them first.")
        arrays = [converted(array, dtype) for array in arrays]
    inputs, output = _parse(subscripts, arrays)
    extents = _extents(inputs, arrays)
    check_out("einsum", out, (tuple(extents[label] for label in output), arrays[0].dtype))
    if arrays[0].dtype.char == "e" and len(arrays) > 1:  # Only the result is rounded.
        return into(out, einsum(subscripts, *arrays, dtype="float32").astype("float16"))
    terms = [_term(array, labels, extents) for array, labels in zip(arrays, inputs, strict=True)]

    def needed_after(pair: tuple[int, int]) -> set[str]:
        needed = set(output).union(*(term.labels for at, term in enumerate(terms) if at not in pair))
        return needed & set(terms[pair[0]].labels + terms[pair[1]].labels)

    while len(terms) > 1:
        pairs = itertools.combinations(range(len(terms)), 2)
        pair = min(pairs, key=lambda pair: math.prod(extents[label] for label in needed_after(pair)))
        needed = needed_after(pair)
        terms[pair[0]] = _multiply(terms[pair[0]], terms.pop(pair[1]), needed, extents)
    return into(out, _arranged(_sum_others(terms[0], set(output)), output))


def _split(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and the arrays, also where each array is followed by a list of numbers."""
    if len(operands) < 2:
        raise ValueError('einsum takes subscripts and at least one array, as in einsum("ij,j->i", a, x).')
    if isinstance(operands[0], str):
        return operands[0], operands[1:]

    def spelled(labels: Sequence[Any]) -> str:
        if not all(label is ... or 0 <= label < len(_LETTERS) for label in labels):
            raise ValueError(f"einsum: a label is ... or a number from 0 to {len(_LETTERS) - 1}, unlike in {labels}.")
        return "".join("..." if label is ... else _LETTERS[label] for label in labels)

    output = f"->{spelled(operands[-1])}" if len(operands) % 2 else ""
    return ",".join(map(spelled, operands[1::2])) + output, operands[:-1:2]


def _parse(subscripts: str, arrays: Sequence[Array]) -> tuple[list[str], str]:
    """A label for each axis of each operand, and of the result."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    written = left.split(",")
    if len(written) != len(arrays):
        raise ValueError(f"einsum: {subscripts!r} is for {len(written)} arrays, and it was given {len(arrays)}.")
    inputs = [_labels(letters, array.ndim) for letters, array in zip(written, arrays, strict=True)]
    used = "".join(inputs)
    unnamed = "".join(sorted(set(used) - set(_LETTERS), reverse=True))
    if not arrow:
        return inputs, unnamed + "".join(label for label in _LETTERS if used.count(label) == 1)
    output = right.replace("...", unnamed, 1)
    if not _SUBSCRIPTS.fullmatch(right) or len(set(output)) < len(output) or not set(unnamed) <= {*output} <= {*used}:
        raise ValueError(
            f"einsum: {right!r} cannot be the result of {left!r}. Use each of the operands' letters at most once, "
            "and ... if they have more axes than letters."
        )
    return inputs, output


def _labels(written: str, ndim: int) -> str:
    match = _SUBSCRIPTS.fullmatch(written)
    if not match:
        raise ValueError(f"einsum: an operand's subscripts are letters and at most one ..., unlike {written!r}.")
    before, ellipsis, after = match.groups()
    unnamed = ndim - len(before + after)
    if unnamed < 0 or (unnamed and not ellipsis):
        raise ValueError(f"einsum: the subscripts {written!r} do not fit an operand of {ndim} dimensions.")
    return before + "".join(chr(_FIRST_UNNAMED + at) for at in reversed(range(unnamed))) + after


def _extents(inputs: Sequence[str], arrays: Sequence[Array]) -> dict[str, int]:
    extents: dict[str, int] = {}
    for labels, array in zip(inputs, arrays, strict=True):
        for label, extent in zip(labels, array.shape, strict=True):
            known = extents.get(label, 1)
            if extent != array.shape[labels.index(label)] or (extent != known and 1 not in (extent, known)):
                name = label if label in _LETTERS else "..."
                raise ValueError(f"einsum: the axes labelled {name!r} have different lengths, {known} and {extent}.")
            extents[label] = extent if known == 1 else known
    return extents


def _term(array: Array, labels: str, extents: dict[str, int]) -> _Term:
    """Takes the diagonal of axes that share a label, and drops those that are only there to be broadcast."""
    kept = "".join(label for label in dict.fromkeys(labels) if array.shape[labels.index(label)] == extents[label])
    if kept == labels:
        return _Term(array, labels)
    view = array._view
    strides = [sum(stride for at, stride in enumerate(view.strides) if labels[at] == label) for label in kept]
    return _Term(array._viewing(view.reshaped(tuple(extents[label] for label in kept), tuple(strides))), kept)


def _sum_others(term: _Term, needed: set[str]) -> _Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
    return _Term(summed(term.array, axes), "".join(filter(needed.__contains__, term.labels))) if axes else term


def _arranged(term: _Term, labels: str) -> Array:
    """The term's array with its axes in the order of `labels`, and an axis of length 1 for each label it lacks."""
    if term.labels == labels:
        return term.array
    ordered = permute_dims(term.array, tuple(term.labels.index(label) for label in labels if label in term.labels))
    return ordered[(*(slice(None) if label in term.labels else None for label in labels), ...)]


def _multiply(a: _Term, b: _Term, needed: set[str], extents: dict[str, int]) -> _Term:
    a, b = _sum_others(a, needed | set(b.labels)), _sum_others(b, needed | set(a.labels))
    rows = "".join(label for label in a.labels if label not in b.labels)
    columns = "".join(label for label in b.labels if label not in a.labels)
    batch = "".join(label for label in a.labels if label in b.labels and label in needed)
    depth = "".join(label for label in a.labels if label not in needed)
    if not (rows and columns and depth):  # The products are no more than an operand's or the result's elements.
        labels = b.labels if columns and not rows else a.labels + columns
        return _sum_others(_Term(_arranged(a, labels) * _arranged(b, labels), labels), needed)

    def matrices(term: _Term, down: str, across: str) -> Array:
        groups = [*batch, down, across]
        return _arranged(term, "".join(groups)).reshape(
            [math.prod(map(extents.__getitem__, group)) for group in groups]
        )

    labels = batch + rows + columns
    product = matmul(matrices(a, rows, depth), matrices(b, depth, columns))
    return _Term(product.reshape([extents[label] for label in labels]), labels)
