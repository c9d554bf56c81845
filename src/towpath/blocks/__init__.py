"""Sparse matrices of small dense blocks, on one device or spread over MPI ranks."""

from ._density import density_matrix
from ._matrix import BlockMatrix
from ._matrix import restore_v1 as _restore_v1  # noqa: F401 (pickles name it)
from ._multiply import multiply

__all__ = ["BlockMatrix", "density_matrix", "multiply"]
