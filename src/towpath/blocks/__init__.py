"""Sparse matrices and tensors of small dense blocks, on one device or spread over MPI ranks."""

from ._density import density_matrix
from ._distributed.distribution import Distribution
from ._loading import load
from ._matrix import BlockMatrix
from ._matrix import restore_v1 as _restore_v1  # noqa: F401 (pickles name it)
from ._multiply import multiply
from ._tensors.contraction import contract
from ._tensors.tensor import BlockTensor
from ._tensors.tensor import restore_tensor_v1 as _restore_tensor_v1  # noqa: F401

__all__ = ["BlockMatrix", "BlockTensor", "Distribution", "contract", "density_matrix", "load", "multiply"]
