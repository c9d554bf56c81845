"""Handing arrays to other libraries."""
