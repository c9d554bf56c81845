"""Allocate, copy, load, launch, record, wait. No ordering logic and no array operations."""
