"""Write vectors so that they read back bit for bit."""

import io
from typing import IO

import numpy as np
import scipy.io
from numpy.typing import ArrayLike

from towpath.arrays.core.masked import host_array

_BLOCK_VALUES = 1 << 18


def write_vector(file: IO[bytes], x: ArrayLike) -> None:
    """Write a vector, or the columns of a 2-d array, in the dense array format."""
    values = host_array(x)
    if values.ndim not in (1, 2):
        raise ValueError(f"write_vector: x has shape {values.shape}, but it must be 1-d or 2-d.")
    field, dtype = ("complex", np.complex128) if values.dtype.kind == "c" else ("real", np.float64)
    rows, columns = (*values.shape, 1)[:2]
    file.write(f"%%MatrixMarket matrix array {field} general\n{rows} {columns}\n".encode())
    values = values.ravel(order="F")
    for start in range(0, len(values), _BLOCK_VALUES):
        # SciPy only formats, so that a full disk or Ctrl-C is met here and not inside its C++ writer.
        block = values[start : start + _BLOCK_VALUES].astype(dtype)
        text = io.BytesIO()
        scipy.io.mmwrite(text, block[:, np.newaxis], symmetry="general")
        file.write(text.getvalue().partition(f"\n{len(block)} 1\n".encode())[2])
