"""Any file gives the matrix that a slow and simple reader finds in it, or a message, within a cap on memory."""

import bz2
import gzip
import re
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from towpath.sparse._files import limits, read_matrix, read_vector, text

MEMORY = 32 << 20
fuzzed = settings(max_examples=2 * settings.default.max_examples)

MIRRORS = {"general": None, "symmetric": lambda z: z, "skew-symmetric": lambda z: -z, "hermitian": complex.conjugate}
VALUES = {"pattern": 0, "integer": 1, "real": 1, "complex": 2}
NUMBERS = ["0", "1", "2", "-3", "2.", "1e0", "+1", "-0", ".5", "-2.5E-3", "1e308", "4e-324", "7" * 25, "1.5-100"]
DAMAGE = ["", *"012 \n.e-+", " 1", "\n1 1 1", "1e999", "9" * 7, str(2**31 - 1), str(2**32 + 1), "0" * 400]
JUNK = [*"%#,;\"'\0\r\t\f\x1a\x1c\x85\xa0\u2028\u2212\ufeff٣dD", "nan", ",000", "%%MatrixMarket ", "\n% "]
SAVED = [
    str.encode,
    lambda content: content.replace("\n", "\r\n").replace(" ", "\t").encode("utf-16"),
    lambda content: gzip.compress(content.encode("utf-8-sig"), mtime=0),
    lambda content: bz2.compress(content.encode(), 1),
]


def places_of(rows, columns, symmetry):
    below = symmetry == "skew-symmetric"
    return [(i, j) for j in range(columns) for i in range(0 if symmetry == "general" else j + below, rows)]


@st.composite
def files(draw):
    """A banner, and the rest of a file that is valid or nearly so."""
    layout, field, symmetry = (draw(st.sampled_from(list(kind))) for kind in (("coordinate", "array"), VALUES, MIRRORS))
    rows = draw(st.integers(0, 4))
    columns = draw(st.integers(0, 4)) if symmetry == "general" else rows
    places = places_of(rows, columns, symmetry)
    if layout == "coordinate":
        chosen = draw(st.lists(st.sampled_from(places), max_size=6)) if places else []
        lines = [[rows, columns, len(chosen)], *([i + 1, j + 1] for i, j in chosen)]
    else:
        lines = [[rows, columns], *([] for _ in places)]
    for line in lines[1:]:
        line += [draw(st.sampled_from(NUMBERS[: 8 if field == "integer" else None])) for _ in range(VALUES[field])]
    body = "".join(" ".join(map(str, line)) + "\n" for line in lines)
    return f"%%MatrixMarket matrix {layout} {field} {symmetry}\n", body


def edits(pieces):
    return st.lists(st.tuples(st.integers(0, 255), st.integers(0, 2), pieces), max_size=3)


def edited(content, changes):
    for position, removed, added in changes:
        position = len(content) - position % (len(content) + 1)
        content = content[:position] + added + content[position + removed :]
    return content


def simply_read(banner, body):
    """The shape and the terms of each element. Raises AssertionError or ValueError for a bad file."""
    layout, field, symmetry = banner.split()[2:]
    words = [line.split() for line in body.split("\n") if line.strip()]
    sizes, *lines = [[float(re.sub(r"(\.\d+)([-+]\d{3})$", r"\1e\2", word)) for word in line] for line in words]
    assert not any(re.fullmatch(r"\+?\d{1,3}\.\d{3}", word) for word in words[0])  # which may be thousands
    assert len(sizes) == 2 + (layout == "coordinate") and all(size >= 0 and size.is_integer() for size in sizes)
    rows, columns = map(int, sizes[:2])
    assert symmetry == "general" or rows == columns
    if layout == "array":
        assert field != "pattern" and rows * columns < 1000
        places = places_of(rows, columns, symmetry) if rows else []
        lines = [[i + 1, j + 1, *line] for (i, j), line in zip(places, lines, strict=True)]
    assert layout == "array" or len(lines) == sizes[2]
    terms, given_places = {}, {tuple(line[:2]) for line in lines}
    for i, j, *parts in lines:
        value = complex(*parts[:2] or [1])
        assert len(parts) == VALUES[field] and 1 <= i <= rows and 1 <= j <= columns and i % 1 == j % 1 == 0
        assert np.isfinite(value) and (field != "integer" or value.real.is_integer())
        if symmetry != "general" and i != j:
            assert (j, i) not in given_places
            terms.setdefault((j - 1, i - 1), []).append(MIRRORS[symmetry](value))
        elif symmetry == "hermitian":
            assert abs(value.imag) <= 1e-14 * abs(value.real)
            value = complex(value.real)
        else:
            assert symmetry != "skew-symmetric" or not value
        terms.setdefault((i - 1, j - 1), []).append(value)
    return (rows, columns), terms


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Gives the reader's result, or its message."""
    path = tmp_path_factory.mktemp("fuzz") / "a.mtx"

    def read(content, block_length, reader=read_matrix):
        path.write_bytes(content)
        tracemalloc.start()
        try:
            with mock.patch.object(text, "BLOCK_LENGTH", block_length):
                return reader(path)
        except ValueError as error:
            assert re.fullmatch(rf"{re.escape(str(path))}(, line \d+)?: .{{10,600}}\.", str(error))
            assert str(error).isprintable()
            return str(error)
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert peak < MEMORY

    with mock.patch.object(limits, "memory_bytes", lambda: MEMORY):
        yield read


block_lengths = st.sampled_from([1 << 16, 1, 20])


@fuzzed
@given(files(), edits(st.sampled_from(DAMAGE)), st.sampled_from(SAVED), block_lengths)
def test_the_reader_agrees_with_a_simple_one(read, file, changes, saved, block_length):
    banner, body = file[0], edited(file[1], changes)
    found = read(saved(banner + body), block_length)
    try:
        shape, terms = simply_read(banner, body)
    except (AssertionError, ValueError):
        assert isinstance(found, str)
        return
    if isinstance(found, str):
        largest = max((sum(abs(z.real) + abs(z.imag) for z in repeats) for repeats in terms.values()), default=0)
        assert ("limit" in found and max(shape) > 10**5) or ("a sum overflows" in found and largest > 1e308)
        return
    elements = dict(found.todok().items())
    assert found.shape == shape and set(elements) <= set(terms)
    for place, repeats in terms.items():
        # Repeated entries may be added in any order.
        slack = 1e-14 * (len(repeats) - 1) * max(max(abs(z.real), abs(z.imag)) for z in repeats)
        assert abs(complex(elements.get(place, 0)) - sum(repeats)) <= slack


@fuzzed
@given(files(), edits(st.sampled_from(JUNK + DAMAGE)), st.sampled_from(SAVED), edits(st.binary(max_size=3)))
def test_junk_gives_one_answer_however_it_is_split_and_read(read, file, changes, saved, byte_changes):
    content = edited(saved(edited("".join(file), changes)), byte_changes)
    whole, by_lines, vector = read(content, 1 << 16), read(content, 1), read(content, 20, read_vector)
    assert isinstance(whole, str) == isinstance(by_lines, str)
    if isinstance(whole, str):
        assert isinstance(vector, str) or "in place of a Matrix Market banner" in whole  # A table needs no banner.
    else:
        whole.check_format()
        assert np.isfinite(whole.data).all() and whole.shape == by_lines.shape and (whole != by_lines).nnz == 0
        expected = whole.toarray().ravel() if 1 in whole.shape else whole.toarray()
        assert vector.shape == expected.shape and np.allclose(vector, expected, rtol=1e-14, atol=0)
