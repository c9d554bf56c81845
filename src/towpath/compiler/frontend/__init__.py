"""Turns a Python function into IR."""
