"""An `__exit__` that always runs. Ctrl-C can keep one that is written in Python from starting."""

from typing import Any


class SureExit:
    """A context manager's base. Its `__enter__` stays in Python, and undoes its own work if it is cut short.

    From Python 3.14, Ctrl-C can come between a compiled `__enter__` and its block, which skips `__exit__`.
    """

    def __exit__(self, *exception: Any) -> None:
        try:
            self._end(*exception)
        except BaseException:
            self._abandon()
            raise

    def _end(self, *exception: Any) -> None:
        """Ends the block, given the arguments of `__exit__`."""
        raise NotImplementedError

    def _abandon(self) -> None:
        """Gives up whatever the block still holds, however far `_end` got."""
        raise NotImplementedError
