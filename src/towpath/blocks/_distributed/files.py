"""The file of a block matrix or tensor: a ZIP archive of a JSON header and NumPy arrays. docs/blocks.md defines it."""

from __future__ import annotations

import io
import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.creation import Place, asarray
from towpath.arrays.interop.host import to_numpy
from towpath.blocks._storage import checks
from towpath.blocks._storage.checks import Symmetry
from towpath.blocks._storage.listed import MOST_AXES, Listed, Sizes, shapes_at
from towpath.blocks._storage.pattern import edges
from towpath.compiler.ir.types import DType
from towpath.runtime.submission.transfers import Host
from towpath.support.outputs import atomic_file, explained

from .grid import Grid

_FORMAT, _VERSION = "towpath.blocks", 1
_PART_ELEMENTS = 1 << 22  # A part is what the writer holds at once, and what readers share out.


class Header(NamedTuple):
    kind: str  # "matrix" or "tensor"
    sizes: Sizes
    dtype: DType
    symmetry: Symmetry


def save(path: Any, header: Header, listed: Listed, grid: Grid) -> None:
    """Rank 0 writes. The others send it their blocks, one part at a time."""
    with grid.group.together():
        name, parts = os.fsdecode(path), _parts(listed)
    senders = [rank for rank, count in enumerate(grid.group.gather(len(parts))) for _ in range(count)]
    described = {"format": _FORMAT, "version": _VERSION, "kind": header.kind, "dtype": header.dtype.name}
    described |= {"symmetry": header.symmetry, "sizes": [along.tolist() for along in header.sizes]}
    described |= {"blocks": grid.total(len(listed.places)), "parts": len(senders)}
    archive = None
    with ExitStack() as opened:
        with grid.group.together(), explained(name):
            if grid.rank == 0:
                if os.path.exists(name) and not os.path.isfile(name):
                    raise ValueError(f"{name} is a directory or a special file.\nName a plain file.")
                archive = opened.enter_context(zipfile.ZipFile(opened.enter_context(atomic_file(name)), "w"))
                # A ZipInfo has a fixed date, so the same blocks give the same bytes.
                archive.writestr(zipfile.ZipInfo("header.json"), json.dumps(described))
        for number, sender in enumerate(senders):
            with grid.group.together():
                part = listed.chosen(parts.pop(0)) if sender == grid.rank else None
                arrays = part and (part.places, to_numpy(part.gathered()))
            if sender:
                arrays = (grid.channel.gather(arrays) or [None] * grid.size)[sender]
            with grid.group.together(), explained(name):
                if archive and arrays:
                    for member, array in zip(_members(number), arrays, strict=True):
                        with archive.open(member, "w", force_zip64=True) as file:
                            np.lib.format.write_array(file, np.ascontiguousarray(array), allow_pickle=False)
        grid.locally(opened.close)


def _parts(listed: Listed) -> list[Host]:
    part = edges(listed.shapes.prod(1))[:-1] // _PART_ELEMENTS
    return np.split(np.arange(len(part)), np.flatnonzero(np.diff(part)) + 1) if len(part) else []


def _members(part: int) -> tuple[str, str]:
    return f"places-{part}.npy", f"values-{part}.npy"


def read(path: Any, device: Place, grid: Grid) -> tuple[Header, Listed]:
    """Every rank opens the file, and reads some of its parts."""
    with grid.group.together(), open(name := os.fsdecode(path), "rb") as file:
        archive, described = _opened(name, file)
        with damage_explained(name):
            header, blocks = _header(described), described["blocks"]
            parts = [_part(archive, part, header) for part in range(grid.rank, described["parts"], grid.size)]
        places = np.concatenate([np.empty((0, len(header.sizes)), np.int64), *(places for places, _ in parts)])
        values = np.concatenate([np.empty(0, header.dtype), *(values for _, values in parts)])
        listed = Listed.packed(places, header.sizes, asarray(values, device=device))
    checksums = [member.CRC for member in archive.infolist()]
    grid.check_agreement(checksums, "files to load", "Every rank opens the same file, or a copy of it.")
    with damage_explained(name):
        if (found := grid.total(len(places))) != blocks:
            raise ValueError(f"it should have {blocks!r} blocks, but has {found}")
    return header, listed


@contextmanager
def damage_explained(name: str, caught: type[Exception] = Exception) -> Iterator[None]:
    """By default it catches anything, as ZIP, JSON and NumPy's readers raise a dozen kinds between them."""
    try:
        yield
    except MemoryError:
        raise
    except caught as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__
        raise ValueError(
            f"{name} is damaged: {cause.splitlines()[0].rstrip('.')}.\nCopy it again, as binary, or save it again."
        ) from None


def _opened(name: str, file: Any) -> tuple[zipfile.ZipFile, dict[str, Any]]:
    described = None
    if file.read(2) == b"PK":
        with damage_explained(name):
            if not zipfile.is_zipfile(file):
                raise ValueError("its end is missing")
            archive = zipfile.ZipFile(file)
            described = json.loads(archive.read("header.json")) if "header.json" in archive.namelist() else None
    if not isinstance(described, dict) or described.get("format") != _FORMAT:
        raise ValueError(
            f"{name} is not a file of blocks.\nblocks.load opens what BlockMatrix.save and BlockTensor.save write. "
            "Unpack a compressed copy first. For other formats, use from_scipy or from_dense."
        )
    with damage_explained(name):
        if not isinstance(version := described["version"], int) or version < 1:
            raise ValueError(f"its version is {version!r}, which is no whole number from 1 up")
    if version > _VERSION:
        raise ValueError(
            f"{name} has format version {version}, and this Towpath reads version {_VERSION}.\nUpgrade Towpath."
        )
    return archive, described


def _header(described: dict[str, Any]) -> Header:
    kind, symmetry, listed = described["kind"], described["symmetry"], described["sizes"]
    sizes = tuple(checks.block_sizes(f"sizes[{axis}]", along).astype(np.int64) for axis, along in enumerate(listed))
    if not 2 <= len(sizes) <= {"matrix": 2, "tensor": MOST_AXES}.get(kind, 0) or (symmetry and kind != "matrix"):
        raise ValueError(f"there is no {kind!r} with {len(sizes)} axes and symmetry {symmetry!r}")
    symmetry = checks.known_symmetry(symmetry, sizes[0], sizes[1])
    return Header(kind, sizes, checks.element_type(str(described["dtype"])), symmetry)


def _part(archive: zipfile.ZipFile, part: int, header: Header) -> tuple[Host, Host]:
    # Reading a member whole checks its CRC before NumPy trusts the shape in it.
    places, values = (np.lib.format.read_array(io.BytesIO(archive.read(name)), False) for name in _members(part))
    if places.dtype.kind not in "iu" or places.shape[1:] != (len(header.sizes),):
        raise ValueError(f"part {part} does not have {len(header.sizes)} integers for each block's place")
    places = places.astype(np.int64)
    if ((places < 0) | (places >= [len(along) for along in header.sizes])).any():
        raise ValueError(f"part {part} has a block outside the {header.kind}")
    if header.symmetry and (places[:, 0] > places[:, 1]).any():
        raise ValueError(f"part {part} has a block below the diagonal of a matrix with a symmetry")
    count = int(shapes_at(places, header.sizes).prod(1).sum())
    if values.shape != (count,) or values.dtype.name != header.dtype.name:
        raise ValueError(f"part {part} should have {count} of {header.dtype}, but has {values.shape} of {values.dtype}")
    return places, values
