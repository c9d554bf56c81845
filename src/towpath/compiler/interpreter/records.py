"""The records that an interpreted kernel sees. Each field is a NumPy array of its own."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from towpath.compiler.ir.types import DType

from .numbers import Indexed, read_scalars


class Records:
    dtype: DType
    shape: tuple[int, ...]
    _fields: dict[str, Any]

    def __init__(self, dtype: DType, fields: list[Any]) -> None:
        shape = fields[0].shape[: len(fields[0].shape) - dtype[0].ndim]
        vars(self).update(dtype=dtype, shape=shape, _fields=dict(zip(dtype.names or (), fields, strict=True)))
        vars(self).update(ndim=len(shape), size=math.prod(shape))

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)) if self.shape else self._fields)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return read_scalars(self._fields[key])
        parts = key if isinstance(key, tuple) else (key,)
        parts = parts if any(part is ... for part in parts) else (*parts, ...)
        keys = ((*parts, *(slice(None),) * self.dtype[name].ndim) for name in self._fields)
        return Records(self.dtype, [field[own] for field, own in zip(self._fields.values(), keys, strict=True)])

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, str):
            Indexed(self._fields[key])[...] = value
            return
        parts = value if isinstance(value, tuple | list | Records) else [value] * len(self._fields)
        for name, part in zip(self._fields, parts, strict=True):
            self[key][name] = part

    def __getattr__(self, name: str) -> Any:
        if name not in self._fields:
            raise AttributeError(name)
        return self[name]

    __setattr__ = __setitem__

    def copy(self) -> Records:
        return Records(self.dtype, [field.copy() for field in self._fields.values()])
