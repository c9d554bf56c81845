"""MATLAB's .mat files of versions 5 to 7, including SuiteSparse's, which hold a struct named Problem.

`scipy.io.loadmat` allocates whatever a file declares, and a wrong type code crashes the interpreter. So this module
walks the file's tagged elements, checks the one array that is wanted, and lets SciPy decode only that.
"""

import inspect
import io
import re
import struct
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import scipy.io
import scipy.sparse

from towpath.sparse._files import limits
from towpath.sparse._files.containers import Part, choose_array, seekable
from towpath.sparse._files.errors import BadFile
from towpath.sparse._matrix.host import check_indexes

_HEADER_BYTES = 128
# The types of elements, and the classes of arrays.
_INTEGERS, _FLOATS, _ARRAY, _COMPRESSED = (1, 2, 3, 4, 5, 6, 12, 13), (7, 9), 14, 15
_STRUCT, _SPARSE, _DENSE = 2, 5, range(6, 16)
_COMPLEX_FLAG = 0x800

# Newer SciPy warns unless the result's type is chosen, and older SciPy offers no choice.
_OPTIONS: dict[str, Any] = {"spmatrix": False} if "spmatrix" in inspect.signature(scipy.io.loadmat).parameters else {}


class _Element(NamedTuple):
    type: int
    data: memoryview


def is_version_4(start: bytes) -> bool:
    """That version has no signature. It begins with a type code, a shape, a flag for complex values and a name."""
    for order, codes in (("<", range(53)), (">", range(1000, 1053))):
        code, _, _, is_complex, name_length = struct.unpack_from(f"{order}5I", start.ljust(20))
        if code in codes and is_complex < 2 and re.fullmatch(rb"\w+\0", start[20 : 20 + name_length]):
            return True
    return False


def read_mat(stream: IO[bytes], part: Part) -> Any:
    """Return the variable or the struct's field named for this part, or else the only array of numbers."""
    header = stream.read(_HEADER_BYTES)
    if header[124:] in (b"\0\2IM", b"\2\0MI"):
        raise BadFile("the file is in MATLAB's version 7.3, which is HDF5. Save it again with save(..., '-v7').")
    order = "<" if header.endswith(b"IM") else ">"
    try:
        if len(header) < _HEADER_BYTES:
            raise ValueError("its header is not whole")
        arrays: dict[str, list[_Element]] = {}
        for name, parts in _variables(memoryview(seekable(stream, can_seek=False).read()), order):
            if name == part and part in arrays:
                raise BadFile(f"the file has several arrays named {part}. Save the one to read by itself.")
            arrays[name if name not in arrays else f"{name} ({len(arrays)})"] = parts
        return _decode(header, arrays[choose_array(arrays, part)], order)
    except BadFile:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, OSError, struct.error) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise BadFile(f"the MATLAB file is cut short or damaged ({cause}). Download or save it again.") from None


def _variables(body: memoryview, order: str) -> Iterator[tuple[str, list[_Element]]]:
    """Yield the name and the elements of every array of numbers that is a variable, or a field of a single struct."""
    unpacked = len(body)
    for element in _elements(body, order):
        if element.type == _COMPRESSED:
            inflater = zlib.decompressobj()
            _, length = struct.unpack(f"{order}II", inflater.decompress(element.data, 8))
            limits.check_bytes(unpacked := unpacked + length)
            data = inflater.decompress(inflater.unconsumed_tail, length + 1)
            if not inflater.eof:
                raise ValueError("a variable's length is wrong")
            element = _Element(_ARRAY, memoryview(data))
        parts = list(_elements(element.data, order))
        named = [(bytes(parts[2].data), parts)]
        if _class_of(parts, order) == _STRUCT and _integers(parts[1], order) == (1, 1):
            (width,), names = _integers(parts[3], order), bytes(parts[4].data)
            named = [
                (names[k * width : (k + 1) * width].partition(b"\0")[0], list(_elements(field.data, order)))
                for k, field in enumerate(parts[5:])
            ]
        for name, array in named:
            if name and array and _class_of(array, order) in (_SPARSE, *_DENSE):
                yield name.decode("ascii", "replace"), array


def _elements(data: memoryview, order: str) -> Iterator[_Element]:
    at = 0
    for _ in range(limits.MAX_ARCHIVE_MEMBERS):
        if at >= len(data):
            return
        kind, length = struct.unpack_from(f"{order}II", data, at)
        if kind >> 16:  # Up to four bytes share eight with their tag.
            kind, length, first, at = kind & 0xFFFF, kind >> 16, at + 4, at + 8
        else:
            first, at = at + 8, at + 8 + length + (0 if kind == _COMPRESSED else -length % 8)
        if first + length > min(at, len(data)):
            raise ValueError("an element ends early")
        yield _Element(kind, data[first : first + length])
    raise ValueError(f"it is beyond the limit of {limits.MAX_ARCHIVE_MEMBERS:,} variables or fields")


def _integers(element: _Element, order: str) -> tuple[int, ...]:
    return struct.unpack(f"{order}{min(len(element.data) // 4, 64)}I", element.data)


def _class_of(parts: list[_Element], order: str) -> int:
    return _integers(parts[0], order)[0] & 0xFF


def _decode(header: bytes, parts: list[_Element], order: str) -> Any:
    flags, dimensions, _, *numbers = parts
    shape, is_complex = _integers(dimensions, order), bool(_integers(flags, order)[0] & _COMPLEX_FLAG)
    indexes = 2 if _class_of(parts, order) == _SPARSE else 0
    allowed = [_INTEGERS] * indexes + [_INTEGERS + _FLOATS] * (1 + is_complex)
    types_fit = all(element.type in types for element, types in zip(numbers, allowed, strict=False))
    if len(flags.data) != 8 or len(numbers) != len(allowed) or not types_fit:
        raise ValueError("an array has the wrong elements")
    if indexes:
        rows, columns = shape
        limits.check_size(rows, columns, len(numbers[0].data) // 4, is_complex)
    else:
        limits.check_dense(shape, is_complex)

    pieces: list[bytes | memoryview] = []
    for kind, data in (flags, dimensions, _Element(1, memoryview(b"A")), *numbers):
        pieces += [struct.pack(f"{order}II", kind, len(data)), data, bytes(-len(data) % 8)]
    tag = struct.pack(f"{order}II", _ARRAY, sum(map(len, pieces)))
    file: Any = io.BytesIO(b"".join([b"MATLAB".ljust(124), header[124:], tag, *pieces]))
    array = scipy.io.loadmat(file, **_OPTIONS)["A"]
    if scipy.sparse.issparse(array):
        check_indexes(array)
    return array
