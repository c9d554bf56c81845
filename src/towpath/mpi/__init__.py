"""Messages and collectives for any array, on any MPI library. Importing this starts MPI, as importing mpi4py's does."""

from ._comm.comm import Comm
from ._comm.files import File
from ._comm.intercomm import Intercomm
from ._comm.windows import Win
from ._core.library import ANY_SOURCE, ANY_TAG, IN_PLACE, MAX, MIN, PROC_NULL, PROD, SUM, Status
from ._messages.composites import Prequest
from ._messages.matching import Message
from ._messages.requests import Request

__all__ = [
    "ANY_SOURCE",
    "ANY_TAG",
    "IN_PLACE",
    "MAX",
    "MIN",
    "PROC_NULL",
    "PROD",
    "SUM",
    "Comm",
    "File",
    "Intercomm",
    "Message",
    "Prequest",
    "Request",
    "Status",
    "Win",
]
