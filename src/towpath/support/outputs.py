"""Output files: checked before the work starts, and either written whole or left as they were."""

import os
import shutil
import signal
import stat
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


def suffix_of(name: str) -> str:
    return Path(name).suffix.lower()


def _is_among(name: str, others: Iterable[str]) -> bool:
    return any(os.path.exists(other) and os.path.samefile(name, other) for other in others)


def check_output(option: str, name: str, suffixes: tuple[str, ...], inputs: Iterable[str]) -> None:
    """Raise ValueError unless `name` can be written, so that a typing mistake never costs the work."""
    if suffix_of(name) not in suffixes:
        raise ValueError(f"{option} {name}: the format is unknown. End the name in {' or '.join(suffixes)}.")
    with explained(f"{option} {name}"):
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(os.stat(name).st_mode):
                raise ValueError(f"{option} {name}: this is a directory or a special file. Name a plain file.")
            if _is_among(name, inputs):
                raise ValueError(f"{option} {name}: this would overwrite an input file. Use another name.")
            if not os.access(name, os.W_OK):
                raise ValueError(f"{option} {name}: the file is read-only. Use another name.")
        with _temporary_beside(Path(os.path.realpath(name))) as probe:
            probe.touch(exist_ok=False)


@contextmanager
def atomic_file(name: str) -> Iterator[IO[bytes]]:
    """Yield a file that takes the place of `name` only once it is complete and on the disk."""
    target = Path(os.path.realpath(name))  # A link stays a link.
    with explained(name), _temporary_beside(target) as temporary:
        with open(temporary, "xb") as file:
            with suppress(OSError):  # There is no old file, or the file system has no modes.
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)


@contextmanager
def _temporary_beside(target: Path) -> Iterator[Path]:
    temporary = target.with_name(f".towpath-{os.urandom(8).hex()}.tmp")

    def remove() -> None:
        with suppress(OSError):
            temporary.unlink()

    def remove_and_end(*_: object) -> None:
        remove()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)

    # SIGTERM runs no `finally`. It is how Open MPI ends the ranks after Ctrl-C, or after one of them has died.
    traps = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if traps:
        signal.signal(signal.SIGTERM, remove_and_end)
    try:
        yield temporary
    finally:
        remove()
        if traps:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def explained(place: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ValueError(f"{place}: the folder does not exist. Create it, or use another.") from None
    except OSError as error:
        cause = error.strerror or error
        raise ValueError(f"{place}: the file cannot be written ({cause}). Use another place.") from None
