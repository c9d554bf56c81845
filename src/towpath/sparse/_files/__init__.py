"""Reads matrices and vectors from files, whose format is known by their content, and writes vectors."""

from .matrix_market.write import write_vector
from .read import read_matrix, read_vector

__all__ = ["read_matrix", "read_vector", "write_vector"]
