"""The process that runs a solve. `mpi_job` has the same steps for several."""

import sys
from typing import Any

from numpy.typing import NDArray

from towpath import sparse
from towpath.groups.group import ALONE, Group


class Job:
    group: Group = ALONE

    @property
    def is_first(self) -> bool:
        """The first rank reads, writes and prints."""
        return True

    def connect(self) -> None:
        """Sets `group`. It is a step of its own so that `report_failure` can speak for all ranks if it fails."""

    def load_matrix(self, source: str) -> sparse.CsrMatrix:
        from towpath.cli.inputs import load_matrix  # It imports SciPy, which --help can do without.

        return sparse.csr(load_matrix(source))

    def load_columns(self, name: str, matrix: sparse.CsrMatrix, what: str) -> NDArray[Any]:
        """This rank's rows of the right-hand side or the starting guess, as `what` says."""
        from towpath.cli.inputs import load_rhs

        return load_rhs(name, matrix.shape[0], what)

    def collect(self, x: NDArray[Any]) -> NDArray[Any]:
        """All the rows, on the first rank."""
        return x

    def report_failure(self, message: str, status: int) -> int:
        """Prints the message, and returns the status to exit with."""
        print(f"towpath: {message}", file=sys.stderr, flush=True)
        return status
