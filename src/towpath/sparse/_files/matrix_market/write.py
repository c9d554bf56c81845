"""Write a vector so that it reads back bit for bit."""

import io
from typing import IO

import numpy as np
import scipy.io
from numpy.typing import ArrayLike

from towpath.arrays.core.masked import host_array

_BLOCK_VALUES = 1 << 18


def write_vector(file: IO[bytes], x: ArrayLike) -> None:
    """Write a 1-d array as an n x 1 dense array."""
    values = host_array(x)
    if values.ndim != 1:
        raise ValueError(f"write_vector: x has shape {values.shape}, but a vector is 1-d. Use x.ravel().")
    field, dtype = ("complex", np.complex128) if values.dtype.kind == "c" else ("real", np.float64)
    file.write(f"%%MatrixMarket matrix array {field} general\n{len(values)} 1\n".encode())
    for start in range(0, len(values), _BLOCK_VALUES):
        # SciPy only formats, so that a full disk or Ctrl-C is met here and not inside its C++ writer.
        block = values[start : start + _BLOCK_VALUES].astype(dtype)
        text = io.BytesIO()
        scipy.io.mmwrite(text, block[:, np.newaxis], symmetry="general")
        file.write(text.getvalue().partition(f"\n{len(block)} 1\n".encode())[2])
