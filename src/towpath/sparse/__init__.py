"""Sparse matrices, linear solvers and preconditioners, written as ordinary Towpath kernels."""

from ._matrix.csr import CsrMatrix, _restore_v1, csr  # noqa: F401 (pickles name it)
from ._preconditioners import Preconditioner, amg, ilu
from ._solvers.api import bicgstab, cg, gmres, minres, solve
from ._solvers.info import SolveInfo

__all__ = [
    "CsrMatrix",
    "Preconditioner",
    "SolveInfo",
    "amg",
    "bicgstab",
    "cg",
    "csr",
    "gmres",
    "ilu",
    "minres",
    "solve",
]
