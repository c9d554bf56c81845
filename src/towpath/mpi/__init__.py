"""Messages and collectives for any array, on any MPI library. Importing this starts MPI, as importing mpi4py's does."""

from ._comm import Comm
from ._core.library import ANY_SOURCE, ANY_TAG, IN_PLACE, MAX, MIN, PROC_NULL, PROD, SUM, Status
from ._messages.requests import Request

__all__ = ["ANY_SOURCE", "ANY_TAG", "IN_PLACE", "MAX", "MIN", "PROC_NULL", "PROD", "SUM", "Comm", "Request", "Status"]
