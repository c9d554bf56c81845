"""Reductions and cumulative operations."""

__all__: list[str] = []
