"""What a fused kernel is looked up by. Hashing bytes, as Python does it, would take a tenth of a small statement."""

from __future__ import annotations

from typing import Any

import cython
from cython import Py_ssize_t as i64
from cython.cimports.towpath.support.capi import PyBytes_AS_STRING, PyBytes_FromStringAndSize, memcmp


@cython.cclass
class Key:
    """A plan's structure, as 32-bit words, and what ends its kernel. Only one that `kept` gave owns its words."""

    if not cython.compiled:
        structure: bytes

    def point_at(self, words: Any, count: i64, sink: Any) -> None:
        hashed: cython.size_t = 0
        at: i64
        for at in range(count):
            hashed = hashed * 1000003 + words[at]
        self.words, self.count, self.sink, self.hashed = words, count, sink, hashed >> 1

    def kept(self) -> Key:
        key: Key = Key.__new__(Key)
        key.structure = PyBytes_FromStringAndSize(cython.cast(cython.p_char, self.words), 4 * self.count)
        key.point_at(cython.cast(cython.p_int, PyBytes_AS_STRING(key.structure)), self.count, self.sink)
        return key

    def __hash__(self) -> int:
        return self.hashed

    def __eq__(self, other: Any) -> Any:
        if type(other) is not Key or cython.cast(Key, other).count != self.count:
            return False
        key: Key = other
        return not memcmp(self.words, key.words, 4 * self.count) and (self.sink is key.sink or self.sink == key.sink)
