"""Finds out with what status Python is exiting, which it does not tell `atexit` handlers."""

from __future__ import annotations

import ctypes
import gc
import sys
from typing import Any, NoReturn

_codes: list[object] = []  # of the SystemExit that reached the top of the program


def watch() -> None:
    """The interpreter reads the `code` of a SystemExit that nobody caught. Nothing else does so from outside Python.

    A trace function could see the exception too, but would slow the whole program.
    """
    attributes = gc.get_referents(vars(SystemExit))[0]  # the dictionary behind the read-only view
    slot = attributes["code"]

    def read(exception: SystemExit) -> object:
        code = slot.__get__(exception)
        if sys._getframe().f_back is None:
            _codes.append(code)
        return code

    attributes["code"] = property(read, slot.__set__, slot.__delete__, slot.__doc__)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(SystemExit))
    if sys.version_info < (3, 12):
        _replace_sys_exit()


def _replace_sys_exit() -> None:
    """Python 3.11's `sys.exit` creates no exception object, unless something handles the exception on its way."""
    original = sys.exit

    def exit(status: Any = None, /) -> NoReturn:
        try:
            original(status)
        except SystemExit:
            raise

    for namespace in gc.get_referrers(original):  # `sys`, and the modules that have imported the name
        if type(namespace) is dict and "__name__" in namespace:
            namespace.update({name: exit for name, value in namespace.items() if value is original})


def status() -> int:
    """The status with which the process is exiting. Call it from an `atexit` handler."""
    if _codes:
        code = _codes[-1]
        return code & 0xFF if isinstance(code, int) else int(code is not None)
    uncaught = getattr(sys, "last_traceback", None)  # which test runners and prompts set too
    return int(uncaught is not None and uncaught.tb_frame.f_back is None and not hasattr(sys, "ps1"))
