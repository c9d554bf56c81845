"""The disk cache of compiled code. It is disposable: whatever is missing or damaged is built again."""

from __future__ import annotations

import contextlib
import functools
import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import tempfile  # Slow to import, and a run whose kernels are cached never needs it.

_DIGEST_BYTES = 32
_PATIENCE_SECONDS = 10.0  # for another process that is building the same entry, and may have been suspended


class Entry(NamedTuple):
    path: Path  # holds the content and then its digest, which loaders ignore
    content: bytes
    built: bool


def folder() -> Path:
    if chosen := os.environ.get("TOWPATH_CACHE"):
        return Path(os.path.abspath(os.path.expanduser(chosen)))
    return Path(os.path.abspath(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")), "towpath")


def fetch(key: Sequence[str], suffix: str, build: Callable[[], bytes]) -> Entry:
    name = _digest(repr(tuple(key)).encode()).hex()[:40] + suffix
    try:
        path = _private(folder()) / name
    except OSError as error:
        path = _stand_in(folder(), error.strerror or str(error)) / name
    if (content := _read(path)) is not None:
        return Entry(path, content, built=False)
    with _turn_to_build(path):
        if (content := _read(path)) is not None:
            return Entry(path, content, built=False)
        content = build()
        try:
            _write(path, content)
        except OSError as error:
            path = _stand_in(folder(), error.strerror or str(error)) / name
            _write(path, content)
    return Entry(path, content, built=True)


@contextlib.contextmanager
def _turn_to_build(path: Path) -> Iterator[None]:
    """Lets one of a job's ranks build what all of them need. This only saves work, so it can do without its lock."""
    import fcntl

    lock = path.with_suffix(".lock")
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Not every file system has locks.
            descriptor = os.open(lock, os.O_WRONLY | os.O_CREAT, 0o600)
            stack.callback(os.close, descriptor)
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while time.monotonic() < deadline:
                try:
                    # This kind of lock ends with its process, and a forked child does not inherit it.
                    fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except (BlockingIOError, PermissionError):
                    time.sleep(0.005)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                lock.unlink()


def _digest(content: bytes) -> bytes:
    import hashlib  # slow to import, as it loads OpenSSL

    return hashlib.sha256(content).digest()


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
    import tempfile

    return tempfile.TemporaryDirectory(prefix="towpath-")


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content, digest = stored[:-_DIGEST_BYTES], stored[-_DIGEST_BYTES:]
    return content if _digest(content) == digest else None


def _write(path: Path, content: bytes) -> None:
    import tempfile

    descriptor, partial = tempfile.mkstemp(dir=path.parent, suffix=".partial")
    try:
        with open(descriptor, "wb") as file:
            file.write(content + _digest(content))
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
