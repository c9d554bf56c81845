"""What `x.flags` gives."""

from __future__ import annotations

import weakref
from typing import Any

from .array import Array

_LONG_NAMES = ("C_CONTIGUOUS", "F_CONTIGUOUS", "OWNDATA", "WRITEABLE", "ALIGNED", "WRITEBACKIFCOPY")
_KEYS = {name[0]: name for name in _LONG_NAMES[:5]} | {"X": "WRITEBACKIFCOPY", "B": "BEHAVED", "CA": "CARRAY"}
# The arrays that the program has made read-only. Any other read-only array must stay so.
_locked: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


class Flags:
    """An array's layout, by NumPy's names, as attributes or as keys in upper case. Only `writeable` can be set."""

    __slots__ = ("_array",)
    aligned, writebackifcopy = True, False

    def __init__(self, array: Array) -> None:
        self._array = array

    @property
    def c_contiguous(self) -> bool:
        return self._array._satisfies("C")

    @property
    def f_contiguous(self) -> bool:
        return self._array._satisfies("F")

    @property
    def owndata(self) -> bool:
        return (self._array._is_scalar or not self._array._is_view) and self._array._view.buffer.origin is None

    @property
    def writeable(self) -> bool:
        return not self._array._is_scalar and self._array._view.writable

    @writeable.setter
    def writeable(self, wanted: bool) -> None:
        array = self._array
        if bool(wanted) == self.writeable:
            return
        if wanted and _locked.pop(id(array), None) is None:
            raise ValueError("Only an array that setflags made read-only can be made writeable again. Copy this one.")
        array._set_writable(bool(wanted))
        if not wanted:
            _locked[id(array)] = array

    contiguous, fortran = c_contiguous, f_contiguous
    behaved = property(lambda flags: flags.writeable)
    carray = property(lambda flags: flags.writeable and flags.c_contiguous)
    fnc = property(lambda flags: flags.f_contiguous and not flags.c_contiguous)
    forc = property(lambda flags: flags.f_contiguous or flags.c_contiguous)

    def __getitem__(self, key: str) -> Any:
        if not (isinstance(key, str) and key.isupper() and hasattr(Flags, name := _KEYS.get(key, key).lower())):
            raise KeyError(f"There is no flag {key!r}. There are {', '.join(_LONG_NAMES)}.")
        return getattr(self, name)

    def __setitem__(self, key: str, value: bool) -> None:
        if _KEYS.get(key, key) != "WRITEABLE":
            raise KeyError(f"The flag {key!r} cannot be set. Only WRITEABLE can.")
        self.writeable = value

    def __repr__(self) -> str:
        return "".join(f"  {name} : {self[name]}\n" for name in _LONG_NAMES)
