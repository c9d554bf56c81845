"""Linear algebra: the Array API's `linalg`, with NumPy's `norm`, `lstsq` and `cond`. Matrices may be stacked."""

from numpy.linalg import LinAlgError

from towpath.arrays.namespace.mathematics.products import matmul, matrix_transpose, tensordot, vecdot

from ._factors import (
    EigResult,
    QRResult,
    SlogdetResult,
    SVDResult,
    cholesky,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    qr,
    slogdet,
    svd,
    svdvals,
)
from ._norms import cond, matrix_norm, matrix_rank, norm, vector_norm
from ._products import cross, diagonal, matrix_power, outer, trace
from ._solvers import inv, lstsq, pinv, solve

__all__ = [
    "EigResult", "LinAlgError", "QRResult", "SVDResult", "SlogdetResult", "cholesky", "cond", "cross", "det",
    "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv", "lstsq", "matmul", "matrix_norm", "matrix_power",
    "matrix_rank", "matrix_transpose", "norm", "outer", "pinv", "qr", "slogdet", "solve", "svd", "svdvals", "tensordot",
    "trace", "vecdot", "vector_norm",
]  # fmt: skip
