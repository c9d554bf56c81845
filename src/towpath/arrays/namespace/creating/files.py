"""NumPy's files, and its other readers. Saving waits and copies to the host; loading uploads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import Place, asarray
from towpath.arrays.core.indexing import read_only
from towpath.runtime.submission.queues import current_engine

__all__ = [
    "frombuffer", "fromfile", "fromiter", "fromregex", "fromstring", "genfromtxt", "load", "loadtxt", "save", "savetxt",
    "savez", "savez_compressed",
]  # fmt: skip

# These take any array that converts itself.
save, savetxt, savez, savez_compressed = np.save, np.savetxt, np.savez, np.savez_compressed


class Archive(Mapping[str, Array]):
    """An open `.npz` file. Each look-up reads an array and uploads it."""

    def __init__(self, archive: Any, device: Place) -> None:
        self._archive, self._device = archive, device
        self.files: list[str] = archive.files

    def __getitem__(self, name: str) -> Array:
        return _uploaded(self._archive[name], f"{name!r} in the archive", self._device)

    def __contains__(self, name: object) -> bool:
        return name in self._archive

    def __iter__(self) -> Iterator[str]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)

    def __enter__(self) -> Archive:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._archive.close()


def load(file: Any, *, allow_pickle: bool = False, device: Place = None) -> Any:
    """An array from a `.npy` file, or a mapping of names to arrays from a `.npz` file."""
    found = np.load(file, allow_pickle=allow_pickle)
    return Archive(found, device) if isinstance(found, np.lib.npyio.NpzFile) else _uploaded(found, "the file", device)


def _uploaded(found: Any, source: str, device: Place) -> Array:
    try:
        return asarray(found, device=device)
    except TypeError as error:
        raise TypeError(f"Cannot load {source}. {error}\nRead it with NumPy's load instead.") from None


def _uploading(read: Callable[..., Any]) -> Callable[..., Any]:
    def function(*args: Any, device: Place = None, **options: Any) -> Any:
        found = read(*args, **options)
        if isinstance(found, list):  # the columns of a table with several dtypes, unpacked
            return [asarray(column, device=device) for column in found]
        return asarray(found, device=device)

    function.__name__ = function.__qualname__ = read.__name__
    function.__doc__ = f"NumPy's `{read.__name__}`, with the result uploaded to the device."
    return function


loadtxt, genfromtxt, fromregex = _uploading(np.loadtxt), _uploading(np.genfromtxt), _uploading(np.fromregex)
fromfile, fromiter, fromstring = _uploading(np.fromfile), _uploading(np.fromiter), _uploading(np.fromstring)


def frombuffer(
    buffer: Any, dtype: DTypeLike = float, count: int = -1, offset: int = 0, *, device: Place = None
) -> Array:
    """On the CPU, an array that shares a writable buffer's memory. Else a read-only copy, so that no write is lost."""
    values = np.frombuffer(buffer, dtype, count, offset)
    if values.flags.behaved and values.dtype.isnative and not current_engine(device).target.is_gpu:
        return asarray(values, copy=False)
    copy = asarray(values, device=device)
    return copy._viewing(read_only(copy._view))
