"""What hands one stream's launches to a driver."""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports.towpath.backends.gpu.launch import tp_launch, tp_sender
from cython.cimports.towpath.support.capi import PyBytes_FromStringAndSize


@cython.cclass
class Sender:
    """A subclass fills in `native`, which launch.h describes."""

    if not cython.compiled:
        native: Any
        is_timed: bool  # whether the clock has a say in what is batched, and when a batch goes

    def take_error(self) -> Any:
        """The exception for its last failure, or None if there has been none since this was last called."""
        raise NotImplementedError

    def release_chains(self) -> None:
        """Lets go of whatever names kernels that it has launched."""


@cython.cclass
class PythonSender(Sender):
    """For a driver that is written in Python."""

    def __init__(self, launch: Any) -> None:
        """`launch(function, blocks, arguments, receipt)` appends to the list `receipt` once it has taken the launch."""
        self._launch = launch
        self._error: BaseException | None = None
        self.native.send, self.native.state = _send, cython.cast(cython.p_void, self)

    def send(self, launches: Any, count: cython.int) -> int:
        at: cython.int
        for at in range(count):
            launch = launches[at]
            receipt: list[object] = []
            try:
                arguments = PyBytes_FromStringAndSize(launch.arguments, launch.size)
                self._launch(cython.cast(object, launch.function), launch.blocks, arguments, receipt)
            except BaseException as error:
                self._error = error
                return at + len(receipt)
        return count

    def take_error(self) -> Any:
        error, self._error = self._error, None
        return error


@cython.cfunc
@cython.nogil  # type: ignore[untyped-decorator]
@cython.exceptval(check=False)
def _send(
    sender: cython.pointer[tp_sender], launches: cython.pointer[cython.pointer[tp_launch]], count: cython.int
) -> cython.int:
    with cython.gil:
        return cython.cast(PythonSender, sender.state).send(launches, count)
