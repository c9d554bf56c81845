"""Sparse matrices and the conjugate gradient method, written as ordinary Towpath kernels."""

from ._cg import SolveInfo, cg
from ._matrix.csr import CsrMatrix, _restore_v1, csr  # noqa: F401 (pickles name it)
from ._preconditioners import Preconditioner, amg, ilu

__all__ = ["CsrMatrix", "Preconditioner", "SolveInfo", "amg", "cg", "csr", "ilu"]
