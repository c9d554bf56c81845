"""Reads matrices and vectors from files, and writes vectors."""

from .matrix_market import read_matrix, read_vector, write_vector

__all__ = ["read_matrix", "read_vector", "write_vector"]
