"""Level-3 BLAS on matrices that live anywhere, and need not fit on a device."""

from ._routines import gemm, hemm, her2k, herk, herkx, symm, syr2k, syrk, syrkx, trmm, trsm

__all__ = ["gemm", "hemm", "her2k", "herk", "herkx", "symm", "syr2k", "syrk", "syrkx", "trmm", "trsm"]
