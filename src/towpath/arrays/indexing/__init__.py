"""Indexing with masks and arrays of integers."""
