"""The file of a solution."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from towpath.support.outputs import atomic_file, suffix_of

SOLUTION_SUFFIXES = (".mtx", ".npy")


def write_solution(name: str, x: NDArray[Any]) -> None:
    from towpath.sparse._files import write_vector

    with atomic_file(name) as file:
        if suffix_of(name) == ".npy":
            np.save(file, x, allow_pickle=False)
        else:
            write_vector(file, x)
