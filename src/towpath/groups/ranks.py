"""A group of MPI ranks."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from towpath import mpi
from towpath.groups.group import Group, T


class Ranks(Group):
    def __init__(self, comm: Any) -> None:
        self.comm: Any = _private_copy(mpi.Comm(comm))
        self.rank, self.size = self.comm.Get_rank(), self.comm.Get_size()

    @contextmanager
    def together(self) -> Iterator[None]:
        failure = None
        try:
            yield
        except Exception as error:
            failure = error
        for rank, sent in enumerate(self.gather(None if failure is None else _portable(failure))):
            if sent is not None:
                first = failure if failure is not None and rank == self.rank else sent
                first.add_note(f"This happened on rank {rank}, and is raised on every rank.")
                raise first

    def gather(self, value: T) -> list[T]:
        if not self.comm:
            raise ValueError("The matrix's communicator has been freed. Free it only after the matrix's last use.")
        return list(self.comm.allgather(value))

    def sum(self, *terms: Any) -> list[float]:
        # MPI does not promise that Allreduce rounds alike on all ranks, and one that stops alone hangs the rest.
        own, all_terms = np.array([float(term) for term in terms]), np.empty((self.size, len(terms)))
        self.comm.Allgather(own, all_terms)
        return [sum(column) for column in all_terms.T.tolist()]


def _portable(error: Exception) -> Exception:
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return copy


def _private_copy(comm: Any) -> Any:
    """A duplicate, whose messages cannot meet the caller's. Communicators are scarce, so `comm` keeps it for reuse."""
    copy = comm.Get_attr(_key())
    if copy is None:
        copy = comm.Dup()
        comm.Set_attr(_key(), copy)
    return copy


@functools.cache
def _key() -> int:
    from mpi4py import MPI

    return int(MPI.Comm.Create_keyval(delete_fn=lambda comm, key, copy: copy.Free()))
