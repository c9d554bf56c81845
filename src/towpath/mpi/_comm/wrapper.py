"""Wraps an mpi4py communicator, and forwards the calls that take no buffer."""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from towpath.arrays.core import pickling
from towpath.mpi._core import progress
from towpath.mpi._core.channel import Channel, channel_of
from towpath.mpi._core.library import MPI
from towpath.mpi._core.spans import is_outermost, timed
from towpath.runtime.core import events

# mpi4py's other methods that would read a buffer unordered, or give a bare communicator.
_UNSUPPORTED = re.compile(r"(?=[A-Z])(?i:.*(send|recv|cast|gather|scatter|alltoall|reduce|scan).*)|Idup.*")
_OTHER_JOBS = re.compile(r"Spawn.*|Accept|Connect|Join")  # whose programs may not wrap their end
_NEVER_WAITS = re.compile(r"(Get|Set|Is)_.*|Shift|Abort")

if TYPE_CHECKING:  # Our methods return our own requests, which a type checker would not allow a subclass.

    class BareIntracomm: ...

    class BareIntercomm: ...

else:
    BareIntracomm, BareIntercomm = MPI.Intracomm, MPI.Intercomm

wrappers: dict[bool, Callable[[Any], Wrapper]] = {}  # the public classes, by whether they are for intercommunicators


class Wrapper:
    """Its subclasses are mpi4py communicators too, with the same handle, so that other libraries take them."""

    mpi4py_comm: Any
    rank = size = 0  # Each instance has its own, which are quicker than mpi4py's properties.

    def __new__(cls, mpi4py_comm: Any = None) -> Self:
        comm = MPI.COMM_WORLD if mpi4py_comm is None else _unwrapped(mpi4py_comm)
        if not (isinstance(comm, MPI.Comm) and comm and comm.is_inter == issubclass(cls, MPI.Intercomm)):
            raise TypeError(
                "mpi.Comm wraps a live mpi4py intracommunicator, such as MPI.COMM_WORLD, and mpi.Intercomm an "
                f"intercommunicator. mpi.{cls.__name__} cannot wrap {comm!r}."
            )
        self: Self = super().__new__(cls, comm)  # type: ignore[call-arg]
        self.mpi4py_comm = comm
        return self

    def __init__(self, mpi4py_comm: Any = None) -> None:
        self._channel = channel_of(self.mpi4py_comm)
        self.rank = self.mpi4py_comm.rank
        self.size = self.mpi4py_comm.size
        events.emit(events.OPERATIONS, "communicator", f"rank {self.rank} of {self.size}")

    def __repr__(self) -> str:
        return f"<towpath.mpi.{type(self).__name__}: rank {self.rank} of {self.size}>"

    def __eq__(self, other: object) -> bool:
        return bool(self.mpi4py_comm == _unwrapped(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return id(self._channel)

    def __bool__(self) -> bool:
        return bool(self.mpi4py_comm)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.mpi4py_comm,)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "mpi4py_comm":
            raise AttributeError(name)
        found = getattr(self.mpi4py_comm, name)
        if _UNSUPPORTED.fullmatch(name):
            raise AttributeError(
                f"mpi.{type(self).__name__} has no {name}, and mpi4py's would not be ordered with Towpath's work.\n"
                f"For NumPy arrays, call comm.mpi4py_comm.{name}, and use mpi4py_comm at the other end too."
            )
        if not callable(found) or _NEVER_WAITS.fullmatch(name):
            return found
        return functools.partial(self._forward, found)

    def _forward(self, method: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if events.tracer and is_outermost():
            return timed(method.__name__, self._forward, method, *args, **options)
        named = {name: _unwrapped(value) for name, value in options.items()}
        before = pickling.for_another_rank.set(True)
        try:
            result = progress.blocking(method, *map(_unwrapped, args), **named)
        finally:
            pickling.for_another_rank.reset(before)
        if not self.mpi4py_comm:  # It was freed, so our copy of its handle must be null too.
            ctypes.memmove(MPI._addressof(self), MPI._addressof(MPI.COMM_NULL), MPI._sizeof(MPI.Comm))
        is_new = isinstance(result, MPI.Comm) and result and not _OTHER_JOBS.fullmatch(method.__name__)
        return wrappers[result.is_inter](result) if is_new else result

    def _is_root(self, root: int) -> bool:
        if not 0 <= root < self._channel.size:
            raise ValueError(f"There is no rank {root} to be the root. This communicator has {self._channel.size}.")
        return root == self._channel.rank

    def _live_channel(self) -> Channel:
        """Raises if the communicator was freed. MPI would not notice, as collectives use a private duplicate."""
        if not self.mpi4py_comm:
            raise ValueError("This communicator has been freed. Call Free after its last use.")
        return self._channel


def _unwrapped(value: Any) -> Any:
    return value.mpi4py_comm if isinstance(value, Wrapper) else value


class _Forwarded:
    """Stands for one of mpi4py's methods or properties, which a wrapper would otherwise inherit."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, comm: Wrapper | None, _: type) -> Any:
        return self if comm is None else comm.__getattr__(self._name)

    def __set__(self, comm: Wrapper, value: Any) -> None:
        setattr(comm.mpi4py_comm, self._name, value)

    def __call__(self, comm: Wrapper, *args: Any, **options: Any) -> Any:
        return comm.__getattr__(self._name)(*args, **options)


for _name in {*dir(MPI.Intracomm), *dir(MPI.Intercomm)}:
    if not _name.startswith("_") and _name not in vars(Wrapper):
        setattr(Wrapper, _name, _Forwarded(_name))
