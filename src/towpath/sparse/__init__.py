"""Sparse matrices and the conjugate gradient method, written as ordinary Towpath kernels."""

from ._cg import SolveInfo, cg
from ._csr import CsrMatrix, csr

__all__ = ["CsrMatrix", "SolveInfo", "cg", "csr"]
