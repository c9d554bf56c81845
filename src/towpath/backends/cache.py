"""The disk cache of compiled code. It is disposable: whatever is missing or damaged is built again."""

from __future__ import annotations

import functools
import hashlib
import os
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

_DIGEST_BYTES = 32


class Entry(NamedTuple):
    path: Path  # holds the content and then its digest, which loaders ignore
    content: bytes
    built: bool


def folder() -> Path:
    if chosen := os.environ.get("TOWPATH_CACHE"):
        return Path(os.path.abspath(os.path.expanduser(chosen)))
    return Path(os.path.abspath(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")), "towpath")


def fetch(key: Sequence[str], suffix: str, build: Callable[[], bytes]) -> Entry:
    name = hashlib.sha256(repr(tuple(key)).encode()).hexdigest()[:40] + suffix
    try:
        path = _private(folder()) / name
    except OSError as error:
        path = _stand_in(folder(), error.strerror or str(error)) / name
    if (content := _read(path)) is not None:
        return Entry(path, content, built=False)
    content = build()
    try:
        _write(path, content)
    except OSError as error:
        path = _stand_in(folder(), error.strerror or str(error)) / name
        _write(path, content)
    return Entry(path, content, built=True)


def _private(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = path.stat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        # Whoever can write there could have this process run their code.
        raise OSError("other users can write to it")
    return path


def _stand_in(wanted: Path, reason: str) -> Path:
    warnings.warn(
        f"Towpath cannot use its cache {wanted}: {reason}. Kernels will be compiled again in every run. "
        "Set TOWPATH_CACHE to a folder that only you can write to.",
        RuntimeWarning,
        stacklevel=1,
    )
    return Path(_temporary_folder().name)


@functools.cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="towpath-")


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content, digest = stored[:-_DIGEST_BYTES], stored[-_DIGEST_BYTES:]
    return content if hashlib.sha256(content).digest() == digest else None


def _write(path: Path, content: bytes) -> None:
    descriptor, partial = tempfile.mkstemp(dir=path.parent, suffix=".partial")
    try:
        with open(descriptor, "wb") as file:
            file.write(content + hashlib.sha256(content).digest())
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
