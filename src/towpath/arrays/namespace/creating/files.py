"""NumPy's files. Saving waits and copies to the host; loading uploads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import Place, asarray

__all__ = ["load", "loadtxt", "save", "savetxt", "savez", "savez_compressed"]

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


def loadtxt(fname: Any, *args: Any, device: Place = None, **options: Any) -> Array:
    """NumPy's `loadtxt`, with the result uploaded to the device."""
    return asarray(np.loadtxt(fname, *args, **options), device=device)
