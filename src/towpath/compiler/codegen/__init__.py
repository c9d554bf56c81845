"""Turns IR into C or CUDA C."""
