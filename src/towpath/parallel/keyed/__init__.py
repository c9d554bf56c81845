"""Reductions, scans and sorts by key, `top_k` and `ufunc.reduceat`. `towpath` exports the first four."""

from .operations import reduce_by_key, reduceat, scan_by_key
from .ordering import sort_by_key, top_k

__all__ = ["reduce_by_key", "reduceat", "scan_by_key", "sort_by_key", "top_k"]
