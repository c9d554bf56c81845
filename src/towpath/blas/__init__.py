"""Level-3 BLAS and Cholesky factors, on matrices that live anywhere, and need not fit on a device."""

from ._routines import cholesky, gemm, hemm, her2k, herk, herkx, symm, syr2k, syrk, syrkx, trmm, trsm

__all__ = ["cholesky", "gemm", "hemm", "her2k", "herk", "herkx", "symm", "syr2k", "syrk", "syrkx", "trmm", "trsm"]
