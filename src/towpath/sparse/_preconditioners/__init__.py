"""Preconditioners that are built from a matrix: algebraic multigrid, and incomplete and complete LU factors."""

from .base import Preconditioner
from .lu.factors import factorised, ilu

__all__ = ["Preconditioner", "factorised", "ilu"]
