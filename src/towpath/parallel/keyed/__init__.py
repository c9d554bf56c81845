"""Reductions, scans and sorts by key, `top_k`, and the methods of ufuncs. `towpath` exports the first four."""

from .operations import accumulate, reduce, reduce_by_key, reduceat, scan_by_key
from .ordering import sort_by_key, top_k

__all__ = ["accumulate", "reduce", "reduce_by_key", "reduceat", "scan_by_key", "sort_by_key", "top_k"]
