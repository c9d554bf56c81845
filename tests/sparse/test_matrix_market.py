"""The Matrix Market reader gives the right matrix for every spelling, or a message that names the cause."""

import bz2
import gzip
import io
import itertools
import os
import re
import threading
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from towpath.sparse._files import limits, read_matrix, read_vector, text, write_vector
from towpath.sparse._files.matrix_market import parse, plain

DATA = Path(os.environ.get("TOWPATH_TEST_DATA", Path(__file__).parents[2] / "../shared/data"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason=f"no test data in {DATA}; set TOWPATH_TEST_DATA")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

CLEAN = """\
%%MatrixMarket matrix coordinate real symmetric
% a comment
3 3 4
1 1 12.5
2 1 -0.25
2 2 7
3 3 12.5
"""
EXPECTED = np.array([[12.5, -0.25, 0], [-0.25, 7, 0], [0, 0, 12.5]])


def mtx(kind, *lines):
    return "\n".join([f"%%MatrixMarket matrix {kind}", *lines, ""])


def column(*values):
    return mtx("array real general", f"{len(values)} 1", *values)


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    path = tmp_path_factory.mktemp("matrix_market") / "a.mtx"

    def save(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture(params=["one block", "a block a line"])
def any_blocks(request, monkeypatch):
    if request.param == "a block a line":
        monkeypatch.setattr(text, "BLOCK_LENGTH", 1)


SAME = {
    "clean": CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CRCRLF": CLEAN.replace("\n", "\r\r\n"),
    "tabs": CLEAN.replace(" ", "\t"),
    "padded": CLEAN.replace(" ", "   ").replace("\n", " \n  "),
    "no-break spaces": CLEAN.replace(" ", "\xa0"),
    "Latin-1 no-break spaces": CLEAN.replace(" ", "\xa0").encode("latin-1"),
    "semicolons": CLEAN.replace(" ", ";").replace(".", ","),
    "commas": CLEAN.replace(" ", ",").replace("\n", ",,\n"),
    "commas and spaces": CLEAN.replace(" ", ", "),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "Latin-1 comment": CLEAN.replace("a comment", "Jürgen\x85s café").encode("latin-1"),
    "line separator in a comment": CLEAN.replace("a comment", "a\u2028b\x0cc"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \n") + "\n\n",
    "no final newline": CLEAN.rstrip(),
    "DOS end mark": CLEAN + "\x1a",
    "comment first": "% Matrix Market file of a beam\n" + CLEAN,
    "comments everywhere": CLEAN.replace("\n", " % why, 1,500\n# é\n"),
    "one percent sign": CLEAN[1:],
    "remark in the banner": CLEAN.replace("symmetric", "symmetric positive definite"),
    "upper case": CLEAN.upper(),
    "double": CLEAN.replace("real", "double"),
    "real Hermitian": CLEAN.replace("symmetric", "hermitian"),
    **{
        word: CLEAN.replace("12.5", word)
        for word in ("1.25D+01", "1.25d1", ".125Q2", "1.25+001", "125.0-001", "+12.5", "012.50", "1,25E1")
    },
    "Unicode minus": CLEAN.replace("-", "−"),
    "Windows-1252 dash": CLEAN.replace("-", "–").encode("cp1252"),
    "decimal comma": CLEAN.replace(".", ","),
    "decimal comma settled by another line": CLEAN.replace("12.5", "12,500").replace("0.25", "0,250"),
    "one decimal comma": CLEAN.replace("0.25", "0,25"),
    "real indexes and sizes": CLEAN.replace("3 3", "3.0 3.000000e+00"),
    "upper triangle": CLEAN.replace("2 1", "1 2"),
    "repeated entry": CLEAN.replace("3 3 4", "3 3 5").replace("2 2 7", "2 2 3\n2 2 4"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip twice": gzip.compress(gzip.compress(CLEAN.encode())),
    "bzip2 of UTF-16": bz2.compress(CLEAN.encode("utf-16")),
}


@pytest.mark.parametrize("name", SAME)
def test_spelling_reads_as_the_clean_file(name, save, any_blocks):
    matrix = read_matrix(save(SAME[name]))
    assert isinstance(matrix, scipy.sparse.csr_array)
    assert matrix.has_canonical_format
    assert (matrix.dtype, matrix.indices.dtype, matrix.indptr.dtype) == (np.float64, np.int32, np.int32)
    np.testing.assert_array_equal(matrix.toarray(), EXPECTED)


KINDS = [
    (mtx("coordinate pattern symmetric", "2 2 2", "1 1", "2 1"), [[1.0, 1], [1, 0]]),
    (mtx("coordinate pattern general", "1 2 1", "1.0 2.0"), [[0.0, 1]]),
    (mtx("coordinate integer general", "1 2 2", "1 1 4.0", f"1 2 {10**30}"), [[4.0, 1e30]]),
    (mtx("coordinate real general", "2 2 0"), [[0.0, 0], [0, 0]]),
    (mtx("coordinate real general", "1 1 1", "1 1 1e-999"), [[0.0]]),
    (mtx("coordinate real symmetric", "3 3 2", "2 1 5", "2 3 6"), [[0.0, 5, 0], [5, 0, 6], [0, 6, 0]]),
    (mtx("coordinate real skew-symmetric", "2 2 2", "1 1 0", "2 1 5"), [[0.0, -5], [5, 0]]),
    (mtx("coordinate complex symmetric", "2 2 1", "2 1 1 2"), [[0, 1 + 2j], [1 + 2j, 0]]),
    (mtx("coordinate complex hermitian", "2 2 2", "1 1 3 1e-17", "1.0 2 1 2"), [[3, 1 + 2j], [1 - 2j, 0]]),
    (mtx("array real general", "2 3", *"123406"), [[1.0, 3, 0], [2, 4, 6]]),
    (mtx("array integer symmetric", "3 3", *"123456"), [[1.0, 2, 3], [2, 4, 5], [3, 5, 6]]),
    (mtx("array real skew-symmetric", "3 3", *"123"), [[0.0, -1, -2], [1, 0, -3], [2, 3, 0]]),
    (mtx("array complex hermitian", "2 2", "1 0", "2 3", "4 0"), [[1, 2 - 3j], [2 + 3j, 4]]),
]


@pytest.mark.parametrize(("content", "expected"), KINDS, ids=range(len(KINDS)))
def test_formats_fields_and_symmetries(content, expected, save, any_blocks):
    np.testing.assert_array_equal(read_matrix(save(content)).toarray(), np.array(expected), strict=True)


GZIP = gzip.compress(CLEAN.encode())
REFUSED = {  # content, line, cause
    "empty": ("", None, "is empty"),
    "only blank": (" \n\n", None, "is empty"),
    "empty gzip": (gzip.compress(b""), None, "is empty"),
    "cut gzip": (GZIP[:-12], None, "compressed data is cut short"),
    "cut bzip2": (bz2.compress(CLEAN.encode())[:-9], None, "compressed data is cut short"),
    "wrong checksum": (GZIP[:-8] + bytes(8), None, "damaged"),
    "not deflate": (GZIP[:10] + b"\xff" * 40, None, "damaged"),
    "not bzip2": (b"BZh9" + b"x" * 40, None, "damaged"),
    "junk": (bytes(range(256)), 1, "in place of a Matrix Market banner"),
    "zeros": (b"ELF" + bytes(256), 1, "binary data"),
    "cut UTF-16": (CLEAN.encode("utf-16")[:-1], None, "cut short"),
    "zeros for a tail": (CLEAN[:-5] + "\0" * 5, 7, "binary data"),
    "web page": ("<!DOCTYPE html>\n", 1, "DOCTYPE.*banner"),
    "no banner": (CLEAN.split("\n", 2)[2], 1, "banner"),
    "misspelled banner": (CLEAN.replace("Market", "Markt"), 1, "MatrixMarkt.*banner"),
    "short banner": (CLEAN.replace(" symmetric", ""), 1, "3 words"),
    "two symmetries": (CLEAN.replace("symmetric", "general symmetric"), 1, "two symmetries"),
    "unknown field": (CLEAN.replace("real", "quaternion"), 1, "field 'quaternion'"),
    "dense pattern": (mtx("array pattern general", "1 1"), 1, "coordinate format"),
    "no size line": (mtx("array real general"), None, "before its size line"),
    "short size line": (CLEAN.replace("3 3 4", "3 3"), 3, "3 whole numbers"),
    "negative size": (CLEAN.replace("3 3 4", "-3 -3 4"), 3, "3 whole numbers"),
    "grouped size": (CLEAN.replace("3 3 4", "3,000 3,000 4"), 3, "3 whole numbers"),
    "symmetric rectangle": (CLEAN.replace("3 3 4", "3 4 4"), 3, "not square"),
    "too many rows": (CLEAN.replace("3 3 4", f"{2**31} {2**31} 4"), 3, "limit of 2,147,483,647 rows"),
    "endless size": (CLEAN.replace("3 3 4", "3 3 " + "9" * 5000), 3, "limit of 10,000,000,000 entries"),
    "huge dense": (mtx("array real general", "1000000 1000000", "1"), 2, "limit"),
    "huge and empty": (CLEAN.replace("3 3 4", "20000000 20000000 4"), 3, "nearly all empty"),
    "huge with no columns": (mtx("array real general", "20000000 0"), 2, "nearly all empty"),
    "too few entries": (CLEAN.replace("3 3 4", "3 3 5"), 3, "promises 5 entries.*after 4"),
    "too many entries": (CLEAN + "\n3 1 1\n", 9, "more entries than the 4"),
    "whole dense symmetric": (mtx("array real symmetric", "2 2", *"1221"), 6, "one triangle"),
    "extra column": (CLEAN.replace("2 2 7", "2 2 7 1"), 6, "4 columns"),
    "missing column": (CLEAN.replace("2 2 7", "2 2"), 6, "2 columns"),
    "column on the wrong line": (CLEAN.replace("7\n3", "7 3\n"), 6, "4 columns"),
    "values in a pattern": (CLEAN.replace("real", "pattern"), 4, "3 columns"),
    "no imaginary part": (CLEAN.replace("real", "complex"), 4, "imaginary part"),
    "zero index": (CLEAN.replace("2 1", "2 0"), 5, "column index.*start at 1"),
    "large index": (CLEAN.replace("2 1", "4 1"), 5, "row index.*range 1 to 3"),
    "index that wraps": (CLEAN.replace("2 1", f"{2**32 + 2} 1"), 5, "range 1 to 3"),
    "index that wraps twice": (CLEAN.replace("2 1", f"{2**64 + 2} 1"), 5, "range 1 to 3"),
    "negative index": (CLEAN.replace("2 1", "-2 1"), 5, "range 1 to 3"),
    "fractional index": (CLEAN.replace("2 1", "2 1.5"), 5, "not a whole number"),
    **{word: (CLEAN.replace("-0.25", word), 5, "NaN") for word in ("nan", "-NaN", "1.#QNAN")},
    **{word: (CLEAN.replace("-0.25", word), 5, "infinite") for word in ("inf", "-Infinity", "1e999", "1D999")},
    **{
        word: (CLEAN.replace("-0.25", word), 5, "is not a number")
        for word in (
            "1e",
            "1.2.3",
            "0x10",
            "1/2",
            "1-2",
            "--1",
            "5%",
            "1+2j",
            "****",
            ".",
            "1_0",
            "١",
            "1\x1c",
        )
    },
    **{word: (CLEAN.replace("-0.25", word), 5, "thousands") for word in ("1,234.5", "1.234,5", "1,234,567")},
    "ambiguous comma": (column("2", "1,500"), 4, "'1,500' is ambiguous"),
    "ambiguous comma among points": (column("2,5", "1,500", "2.5"), 4, "'1,500' is ambiguous"),
    "ambiguous point": (column("1.500", "2,5"), 3, "point is ambiguous"),
    "fraction": (CLEAN.replace("real", "integer"), 4, "fraction.*'real'"),
    "both triangles": (CLEAN.replace("3 3 12.5", "\n1 2 -0.25"), 8, "line 5.*both triangles"),
    "complex diagonal": (mtx("coordinate complex hermitian", "1 1 1", "%", "1 1 1 1"), 4, "diagonal.*real"),
    "skew diagonal": (CLEAN.replace("symmetric", "skew-symmetric"), 4, "diagonal.*zero"),
    "overflowing sum": (mtx("coordinate real general", "1 1 2", *["1 1 1e308"] * 2), None, "overflows"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_bad_file_is_refused_with_its_name_line_and_cause(name, save, any_blocks):
    content, line, cause = REFUSED[name]
    path = save(content)
    place = f"{path}, line {line}" if line else str(path)
    with pytest.raises(ValueError, match=f"^{re.escape(place)}: .*{cause}") as caught:
        read_matrix(path)
    assert "\n" not in str(caught.value)


def test_missing_file_and_directory(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.mtx: no such file"):
        read_matrix(tmp_path / "absent.mtx")
    with pytest.raises(IsADirectoryError, match="is a directory"):
        read_matrix(tmp_path)


def test_size_beyond_memory(save, monkeypatch):
    monkeypatch.setattr(limits, "memory_bytes", lambda: 2**30)
    with pytest.raises(ValueError, match=r"line 3: .* GiB of memory, and the limit here is 1\.0 GiB"):
        read_matrix(save(CLEAN.replace("3 3 4", "3 3 100000000")))


def test_endless_line(save):
    with pytest.raises(ValueError, match=r"line 8: .*limit of 1,048,576 characters"):
        read_matrix(save(CLEAN + "1" * (text.BLOCK_LENGTH + limits.MAX_LINE_LENGTH)))


def test_compression_is_known_by_content_and_a_pipe_will_do(tmp_path):
    path = tmp_path / "a.mtx.bz2"
    os.mkfifo(path)
    writer = threading.Thread(target=path.write_bytes, args=(GZIP,), daemon=True)
    writer.start()
    np.testing.assert_array_equal(read_matrix(path).toarray(), EXPECTED)
    writer.join()


@pytest.mark.parametrize("name", ["clean", "CRLF", "tabs", "no final newline", "gzip"])
def test_clean_file_takes_the_fast_path(name, save, monkeypatch):
    monkeypatch.delattr(parse, "_parse_leniently")
    np.testing.assert_array_equal(read_matrix(save(SAME[name])).toarray(), EXPECTED)


def test_plain_check_equals_its_grammar_on_every_short_line():
    grammar = re.compile(r" *-?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)? *")
    words = ("".join(letters) for n in range(6) for letters in itertools.product("1.e-+ ", repeat=n))
    for word in [*words, "-1.e+1", "1e-1e1", "1e-1.1", "1.1.e1", "-.e-1"]:
        assert plain.count_plain_lines(f"{word}\n".encode(), 0, 1) == bool(grammar.fullmatch(word)), word


@seeded
@given(st.lists(st.lists(st.sampled_from(["1", "23", "4.", "-5", "6e1"]), min_size=1, max_size=4), min_size=1))
def test_plain_check_counts_columns_line_by_line(lines):
    body = "".join(" ".join(words) + "\n" for words in lines).encode()
    expected = all(len(words) == 2 and words[0].isdigit() for words in lines)
    assert plain.count_plain_lines(body, 1, 1) == len(lines) * expected


@seeded
@given(st.lists(st.tuples(st.integers(0, len(CLEAN) - 1), st.binary(max_size=2)), min_size=1, max_size=3))
def test_damage_gives_a_finite_matrix_or_a_message(save, edits):
    content = bytearray(CLEAN.encode())
    for position, replacement in edits:
        content[position : position + 1] = replacement
    path = save(bytes(content))
    try:
        assert np.isfinite(read_matrix(path).data).all()
    except ValueError as error:
        assert str(error).startswith(str(path))


@pytest.mark.parametrize(
    "content",
    [
        column("1", "0", "2.5"),
        mtx("array real general", "1 3", "1", "0", "2,5"),
        mtx("coordinate real general", "3 1 3", "3 1 2", "1 1 1", "3 1 .5"),
        mtx("coordinate real general", "1 3 2", "1 3 2.5", "1 1 1"),
    ],
    ids=["column", "row", "sparse column", "sparse row"],
)
def test_vector_forms(content, save):
    np.testing.assert_array_equal(read_vector(save(content)), np.array([1, 0, 2.5]), strict=True)


def test_vector_of_one_may_be_symmetric(save):
    assert read_vector(save(mtx("array real symmetric", "1 1", "4"))).tolist() == [4]


def test_several_vectors_are_columns(save):
    np.testing.assert_array_equal(read_vector(save(CLEAN)), EXPECTED, strict=True)
    write_vector(file := io.BytesIO(), EXPECTED[:, :2])
    np.testing.assert_array_equal(scipy.io.mmread(save(file.getvalue())), EXPECTED[:, :2])
    np.testing.assert_array_equal(read_vector(save(file.getvalue())), EXPECTED[:, :2])
    with pytest.raises(ValueError, match="1-d or 2-d"):
        write_vector(io.BytesIO(), np.ones((1, 1, 1)))


@seeded
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False)), st.sampled_from([float, complex]))
def test_written_vector_reads_back_bit_for_bit(save, values, dtype):
    x = np.array([*values, -0.0, 5e-324] * 2).view(dtype)
    file = io.BytesIO()
    write_vector(file, x)
    back = read_vector(save(file.getvalue()))
    assert (back.dtype, back.tobytes()) == (x.dtype, x.tobytes())


def test_long_float32_vector_written_to_a_file(tmp_path):
    x = np.random.default_rng(0).normal(size=300_000).astype(np.float32)
    with open(tmp_path / "x.mtx", "wb") as file:
        write_vector(file, x)
    np.testing.assert_array_equal(read_vector(tmp_path / "x.mtx"), x)


@needs_data
def test_public_matrices_read_as_scipy_reads_them():
    paths = sorted(DATA.glob("matrices/*.mtx.gz"))
    assert paths
    for path in paths:
        ours, theirs = (
            read_matrix(path),
            scipy.sparse.csr_array(scipy.io.mmread(path, **plain._MMREAD_OPTIONS)),
        )
        assert (ours.shape, ours.nnz, (ours != theirs).nnz) == (theirs.shape, theirs.nnz, 0), path.name


@needs_data
def test_shared_spellings_of_the_same_matrix():
    clean = read_matrix(DATA / "spellings/clean.mtx").toarray()
    assert clean.tolist() == [[40.5, -1.5, 0], [-1.5, 40.5, -1.5], [0, -1.5, 40.5]]
    paths = sorted(DATA.glob("spellings/same_*"))
    assert paths
    for path in paths:
        np.testing.assert_array_equal(read_matrix(path).toarray(), clean, err_msg=path.name)


@needs_data
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absurd_size", "line 3: .*limit"),
        ("both_triangles", "line 9: .*both triangles"),
        ("cut_short", "line 3: .*cut short"),
        ("fractions_in_integer_file", "line 4: .*fraction"),
        ("zero_based", "line 4: .*zero-based"),
    ],
)
def test_shared_spellings_to_refuse(name, message):
    with pytest.raises(ValueError, match=message):
        read_matrix(DATA / f"spellings/refuse_{name}.mtx")


@needs_data
def test_public_rutherford_boeing_files():
    west = read_matrix(DATA / "general/west0479.rb.gz")
    assert (west != read_matrix(DATA / "matrices/west0479.mtx.gz")).nnz == 0
    stiffness = read_matrix(DATA / "general/bcsstk01.rsa.gz")
    assert (stiffness.shape, stiffness.nnz, (stiffness != stiffness.T).nnz) == ((48, 48), 400, 0)
    assert stiffness[0, 0] == 2832268.51852
