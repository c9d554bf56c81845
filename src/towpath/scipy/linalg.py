"""Banded and triangular solves, LU, the matrix exponential and special matrices, as in `scipy.linalg`."""

from numpy.linalg import LinAlgError as LinAlgError

from ._delegated.modules import complete
from ._linalg.banded import solve_banded as solve_banded

complete(__name__, ["LinAlgError", "solve_banded"])
