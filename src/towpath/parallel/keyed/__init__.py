"""Reductions, scans and sorts by key, `top_k`, and the methods of ufuncs. `towpath` exports the first four."""

from .merging import bisect, merge_sort
from .operations import accumulate, reduce, reduce_by_key, reduceat, scan_by_key
from .ordering import sort_by_key, top_k

__all__ = [
    "accumulate",
    "bisect",
    "merge_sort",
    "reduce",
    "reduce_by_key",
    "reduceat",
    "scan_by_key",
    "sort_by_key",
    "top_k",
]
