"""Reentrant locks that Ctrl-C cannot leave held."""

from __future__ import annotations

import _thread
import sys
from collections.abc import Callable


class _GuardedLock(_thread.RLock):  # type: ignore[misc]
    """From 3.14, Python looks for Ctrl-C between an `__enter__` in C and its block, and then skips `__exit__`."""

    def __enter__(self) -> None:  # type: ignore[override]
        depth = self._recursion_count()  # type: ignore[attr-defined]
        try:
            self.acquire()
        except BaseException:
            if self._recursion_count() > depth:  # type: ignore[attr-defined]
                self.release()
            raise


new_lock: Callable[[], _thread.RLock] = _GuardedLock if sys.version_info >= (3, 14) else _thread.RLock
