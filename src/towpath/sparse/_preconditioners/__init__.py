"""Preconditioners that are built from a matrix: algebraic multigrid, and incomplete and complete LU factors."""

from .base import Preconditioner
from .lu.factors import damped_inverse, factorised, ilu
from .multigrid.hierarchy import amg

__all__ = ["Preconditioner", "amg", "damped_inverse", "factorised", "ilu"]
