"""The files that the compiled core is made from, and whether a build in the source tree still matches them.

setup.py runs this file by its path, so it imports nothing of Towpath's.
"""

from __future__ import annotations

import os
import zlib
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder
from pathlib import Path

HERE = Path(__file__).parent
PACKAGE = HERE.parent
# The checksums at the last build for this Python. Only a build in the source tree writes it.
RECORD = HERE / f"core{EXTENSION_SUFFIXES[0]}.sums"


def checksums() -> dict[str, str]:
    """Of setup.py, and of each .pxd file, its module and the headers that it uses, by path in the project."""
    project = PACKAGE.parents[1]
    paths = [os.path.join(project, "setup.py"), str(PACKAGE / "compiler/codegen/templates/common/half.h")]
    for folder, subfolders, files in os.walk(PACKAGE):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        if stems := [name.removesuffix(".pxd") for name in files if name.endswith(".pxd")]:
            modules = {f"{stem}.py" for stem in stems}
            paths += [os.path.join(folder, name) for name in files if name in modules or name.endswith((".pxd", ".h"))]
    return {path.removeprefix(os.path.join(project, "")): _checksum(path) for path in paths}


def _checksum(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return str(zlib.crc32(file.readall()))
    except FileNotFoundError:
        return "absent"


def write_record(sums: dict[str, str]) -> None:
    RECORD.write_text("".join(f"{checksum} {path}\n" for path, checksum in sums.items()), "utf-8")


def changed_files() -> list[str]:
    """Since the last build in the source tree, if there was one."""
    if not RECORD.exists():
        return []
    built = {
        path: checksum for checksum, path in (line.split(" ", 1) for line in RECORD.read_text("utf-8").splitlines())
    }
    return sorted({path for path, _ in built.items() ^ checksums().items()})


def check_build() -> None:
    """Python would load a stale module in place of its source, and one with old declarations can crash."""
    command = "`make core`, or `python setup.py build_ext --inplace`,"
    found = PathFinder.find_spec("reentrant", [str(HERE)])
    if found and str(found.origin).endswith(".py"):
        raise ImportError(
            "Towpath's core has not been compiled for this Python.\n"
            f"Install Towpath with pip, or run {command} in {PACKAGE.parents[1]}."
        )
    if changed := changed_files():
        others = f" and {len(changed) - 1} more" if changed[1:] else ""
        raise ImportError(
            f"Towpath's compiled core is out of date: {changed[0]}{others} changed after it was built.\n"
            f"Run {command} in {PACKAGE.parents[1]}."
        )
