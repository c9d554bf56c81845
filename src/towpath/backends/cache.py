"""The disk cache of compiled code. It is disposable: whatever is missing or damaged is built again."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import shutil
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from towpath.support import settings

from . import cache_upkeep

_DIGEST_BYTES = 32
_PATIENCE_SECONDS = 10.0  # for another process that is building the same entry, and may have been suspended
_MOST_UNSAVED = 256
_SCRATCH_PREFIX = "towpath-scratch-"
_NO_LINKS_OR_BLOCKING = os.O_NOFOLLOW | os.O_NONBLOCK  # A link could lead anywhere, and opening a pipe would hang.
# As statfs names them: NFS, SMB in three versions, Ceph, BeeGFS and FUSE.
_NETWORK_FILE_SYSTEMS = {0x6969, 0x517B, 0xFF534D42, 0xFE534D42, 0x00C36400, 0x19830326, 0x65735546}

Load = Callable[[Path], Any]


class Entry(NamedTuple):
    content: bytes
    built: bool
    loaded: Any = None


_unsaved: dict[Path, Entry] = {}  # entries that could not be saved, in order of last use


def folder() -> Path:
    if chosen := os.environ.get("TOWPATH_CACHE"):
        return Path(os.path.abspath(os.path.expanduser(chosen)))
    return Path(os.path.abspath(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")), "towpath")


def fetch(key: Sequence[str], suffix: str, build: Callable[[], bytes], load: Load | None = None) -> Entry:
    """The entry for a key, built if it is missing.

    `load` is given a file that nobody else can replace, which holds the content and then a digest.
    Raises `OSError` if loading works neither in the cache nor in a temporary folder.
    """
    wanted, name = folder(), _digest(suffix, repr(tuple(key)).encode()).hex()[:40] + suffix
    if entry := _unsaved.pop(wanted / name, None):
        _unsaved[wanted / name] = entry
        return entry._replace(built=False)
    build = functools.cache(build)
    try:
        with _private(wanted) as place:
            content, built = _read_or_build(place / name, build, wanted)
            return Entry(content, built, _load(place / name, content, load) if load else None)
    except OSError as error:
        reason = _reason(error)
    entry = Entry(build(), built=True)
    if load:
        entry = entry._replace(loaded=_load_copy(name, entry.content, load))
    warnings.warn(
        f"Towpath cannot use its cache {wanted}: {reason}. Kernels will be compiled again in every run. "
        "Set TOWPATH_CACHE to a folder that only you can write to, has room, and allows running code.",
        RuntimeWarning,
        stacklevel=1,
    )
    for path in list(_unsaved)[:-_MOST_UNSAVED]:
        _unsaved.pop(path, None)
    return _unsaved.setdefault(wanted / name, entry)


def _load(path: Path, content: bytes, load: Load) -> Any:
    """Loads the file, or a private copy where another process that trims the cache could take it away."""
    if _is_on_network(path.parent):
        # There, a file that another node removes takes its mapped pages with it.
        with contextlib.suppress(OSError):  # Not every temporary folder allows running code.
            return _load_copy(path.name, content, load)
    try:
        return load(path)
    except OSError:
        if path.exists():
            raise
    return _load_copy(path.name, content, load)


def _load_copy(name: str, content: bytes, load: Load) -> Any:
    with scratch() as path, _private(path) as place:
        _write(place / name, content)
        return load(place / name)


def _is_on_network(place: Path) -> bool:
    description = (ctypes.c_uint32 * 64)()  # struct statfs, which starts with the type
    return not ctypes.CDLL(None).statfs(os.fsencode(place), description) and description[0] in _NETWORK_FILE_SYSTEMS


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder. If this process is killed, a later one removes it."""
    import tempfile  # Slow to import, and a run whose kernels are cached never needs it.

    parent = Path(tempfile.gettempdir())
    cache_upkeep.sweep(parent, parent, f"{_SCRATCH_PREFIX}*")
    path = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX))
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def _reason(error: OSError) -> str:
    """The error's text without the file's name, so that all kernels share one warning."""
    return error.strerror or str(error).rpartition(": ")[2]


@contextlib.contextmanager
def _private(path: Path) -> Iterator[Path]:
    """Checks that only this user can write to the folder, and yields a path that survives any renaming of it."""
    with contextlib.suppress(FileExistsError):
        path.mkdir(mode=0o700, parents=True)
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if _others_can_write(descriptor):
            raise OSError("other users can write to it")
        # This name is also free of the likes of $LIB and $ORIGIN, which the dynamic loader would expand.
        held = Path(f"/proc/self/fd/{descriptor}")
        yield held if held.is_dir() else path
    finally:
        os.close(descriptor)


def _others_can_write(descriptor: int) -> bool:
    """Whether another user could change the file or folder, and so have this process run their code."""
    status = os.fstat(descriptor)
    return status.st_uid != os.geteuid() or bool(status.st_mode & 0o022)


def _read_or_build(path: Path, build: Callable[[], bytes], cache: Path) -> tuple[bytes, bool]:
    if (content := _read(path)) is not None:
        return content, False
    limit = settings.cache_limit()
    cache_upkeep.sweep(cache, path.parent, *(f"{'[0-9a-f]' * 40}*{suffix}" for suffix in (".partial", ".lock")))
    with _build_lock(path):
        if (content := _read(path)) is not None:
            return content, False
        _write(path, content := build())
    cache_upkeep.trim(cache, path, len(content) + _DIGEST_BYTES, limit)
    return content, True


@contextlib.contextmanager
def _build_lock(path: Path) -> Iterator[None]:
    """Lets one of a job's ranks build what all of them need. This only saves work, so it can do without its lock."""
    lock = path.with_suffix(".lock")
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Not every file system has locks.
            descriptor = os.open(lock, os.O_WRONLY | os.O_CREAT | _NO_LINKS_OR_BLOCKING, 0o600)
            stack.callback(os.close, descriptor)
            _try_to_lock(descriptor)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                lock.unlink()


def _try_to_lock(descriptor: int) -> None:
    import fcntl

    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            # This kind of lock ends with its process, and a forked child does not inherit it.
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except (BlockingIOError, PermissionError):
            time.sleep(0.005)


def _digest(name: str, content: bytes) -> bytes:
    """A checksum that includes the name, so that one entry cannot pass for another."""
    import hashlib  # slow to import, as it loads OpenSSL

    return hashlib.sha256(name.encode() + content).digest()


def _read(path: Path) -> bytes | None:
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | _NO_LINKS_OR_BLOCKING)) as file:
            if _others_can_write(file.fileno()):  # It may date from when the folder was open to them.
                return None
            stored = file.read() or b""
            cache_upkeep.note_use(file.fileno())
    except OSError:
        return None
    content, digest = stored[:-_DIGEST_BYTES], stored[-_DIGEST_BYTES:]
    return content if _digest(path.name, content) == digest else None


def _write(path: Path, content: bytes) -> None:
    partial = path.with_suffix(f".{os.urandom(8).hex()}.partial")
    try:
        with open(partial, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
            file.write(content + _digest(path.name, content))
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
