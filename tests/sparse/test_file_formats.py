"""Every format gives the matrix or the vectors that were saved, or a message that names the cause."""

import gzip
import io
import lzma
import os
import pickle
import struct
import tarfile
import threading
import zipfile
import zlib

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from towpath import sparse
from towpath.sparse._files import limits, read_matrix, read_vector, text

DENSE = np.array([[12.5, -0.25, 0], [3, 7, 0], [0, -1, 2]])
MATRIX = scipy.sparse.csc_array(DENSE)
B = np.array([1.5, -2, 3])


def saved(write, *arguments, **options):
    write(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def tar(files, mode="w:gz"):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def zipped(name, content):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return file.getvalue()


def mat(compress=True, **variables):
    return saved(scipy.io.savemat, variables, do_compression=compress)


def npz(**changes):
    parts = {"format": b"csc", "shape": (3, 3), "data": MATRIX.data, "indices": MATRIX.indices, "indptr": MATRIX.indptr}
    return saved(np.savez, **parts | changes)


def boeing(kind, sizes, formats, *lines, counts="4 1 1 2"):
    return "\n".join(["A title".ljust(72) + "KEY", counts, f"{kind} {sizes} 0", formats, *lines, ""])


def written_by_scipy():
    scipy.io.hb_write(file := io.StringIO(), scipy.sparse.csc_matrix(DENSE))
    return file.getvalue()


MTX = saved(scipy.io.mmwrite, MATRIX)
B_MTX = saved(scipy.io.mmwrite, B[:, None])
# Its fields touch.
RB = boeing(
    "rua", "3 3 6", "(4I1) (6I1) (4E10.3)", "1367", "121233", " 1.250E+01 3.000E+00-2.500E-01 7.000E+00",
    "-1.000E+00 2.000E+00",
)  # fmt: skip
HB = (
    RB.replace("4 1 1 2", "5 1 1 2 1").replace("E10.3)", "E10.3) (3F5.1)\nFNN 1 0").replace("rua", "RUA")
    + "  1.5 -2.0  3.0\n"
)
PROBLEM = {
    "title": "a test",
    "id": 7,
    "b": B[:, None],
    "A": MATRIX,
    "aux": {"A": np.eye(2)},
    "notes": np.array([1, "a"], object),
}
COLLECTION = {"m/m_coord.mtx": B_MTX, "m/._m.mtx": b"\0", "m/m.mtx": MTX, "m/m_b.mtx": B_MTX}

MATRICES = {
    **{f"npz of {form}": saved(scipy.sparse.save_npz, MATRIX.asformat(form)) for form in "csr csc coo bsr dia".split()},
    "npz of float32": saved(scipy.sparse.save_npz, MATRIX.astype("f4"), compressed=False),
    "dense npz": saved(np.savez, DENSE),
    "npz of a problem": saved(np.savez_compressed, b=B, A=DENSE),
    "npy": saved(np.save, DENSE),
    "npy in another order": saved(np.save, np.asfortranarray(DENSE, ">f2")),
    "npy.gz": gzip.compress(saved(np.save, DENSE)),
    "mat": mat(stiffness=MATRIX),
    "dense mat": mat(False, A=DENSE, b=B),
    "SuiteSparse mat": mat(Problem=PROBLEM),
    "xz": lzma.compress(MTX),
    "SuiteSparse tar.gz": tar(COLLECTION),
    "SuiteSparse tar.gz of Rutherford-Boeing": tar({"./m/m_b.mtx": B_MTX, "./m/m.rb": RB.encode()}),
    "tar of one compressed file": tar({"any name": gzip.compress(MTX)}, "w"),
    "tar.xz of an npz": tar({"a.npz": npz()}, "w:xz"),
    "Rutherford-Boeing": RB,
    "Rutherford-Boeing from Windows": RB.replace("\n", "\r\n").rstrip().encode("utf-16"),
    "Rutherford-Boeing with old exponents": RB.replace("E+", "D ").replace("(4E", "(1P,4D"),
    "Harwell-Boeing": HB,
    "Harwell-Boeing from SciPy": written_by_scipy(),
}


@pytest.fixture
def save(tmp_path):
    def save(content):
        (path := tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize("name", MATRICES)
def test_matrix_reads_from_a_file_and_from_a_pipe(name, save, tmp_path, monkeypatch):
    path = save(MATRICES[name])
    np.testing.assert_array_equal(sparse.csr(path, "cpu").to_scipy().toarray(), DENSE, strict=True)
    monkeypatch.setattr(text, "BLOCK_LENGTH", 1)
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=(path.read_bytes(),), daemon=True)
    writer.start()
    np.testing.assert_array_equal(read_matrix(pipe).toarray(), DENSE)
    writer.join()
    assert sorted(os.listdir(tmp_path)) == ["file", "pipe"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (boeing("rsa", "2 2 2", "(3I2) (2I2) (2F4.1)", " 1 3 3", " 1 2", " 1.0 2.0"), [[1.0, 2], [2, 0]]),
        (boeing("iza", "2 2 1", "(3I2) (2I2) (2I3)", " 1 2 2", " 2", " 50"), [[0.0, -50], [50, 0]]),
        (boeing("cha", "2 2 1", "(3I2) (2I2) (2F4.1)", " 1 2 2", " 2", " 1.0 2.0"), [[0, 1 - 2j], [1 + 2j, 0]]),
        (boeing("pra", "1 2 1", "(3I2) (2I2)", " 1 1 2", " 1"), [[0.0, 1]]),
        (mat(A=1j * MATRIX), 1j * DENSE),
        (mat(A=MATRIX != 0), 1.0 * (DENSE != 0)),
        (mat(A=scipy.sparse.csc_array((2, 2))), np.zeros((2, 2))),
        (npz(data=np.int8([100] * 6), indices=[0] * 6), [[200.0, 300, 100], [0, 0, 0], [0, 0, 0]]),
    ],
    ids=range(8),
)
def test_fields_and_symmetries(content, expected, save):
    np.testing.assert_array_equal(read_matrix(save(content)).toarray(), np.array(expected), strict=True)


TWO = np.column_stack([B, 2 * B])
VECTORS = {
    "savetxt": (saved(np.savetxt, B, header="the load"), B),
    "one row": (saved(np.savetxt, B[None], "%g"), B),
    "two columns": (saved(np.savetxt, TWO), TWO),
    "commas": (saved(np.savetxt, TWO, "%g", ","), TWO),
    "commas that look like thousands": ("1,234.5\n0.5,2\n", [[1, 234.5], [0.5, 2]]),
    "whole numbers and commas": ("1,2,3\n4,5,6\n", [[1.0, 2, 3], [4, 5, 6]]),
    "complex": (saved(np.savetxt, TWO * (1 - 1j), delimiter=","), TWO * (1 - 1j)),
    "decimal commas": ("1,5;3\r\n-2;-4\r\n3;6\r\n;\r\n", TWO),
    "one column of decimal commas": ("1,5\n-2\n3\n", B),
    "Fortran": (" 1.5D+00\n-2.0D+00\n +3.0D+00", B),
    "compressed": (gzip.compress(saved(np.savetxt, B)), B),
    "sparse npz": (saved(scipy.sparse.save_npz, scipy.sparse.csr_array(TWO)), TWO),
    **{name: (MATRICES[name], B) for name in ("npz of a problem", "SuiteSparse mat", "SuiteSparse tar.gz")},
    "Harwell-Boeing": (HB, B),
}


@pytest.mark.parametrize("name", VECTORS)
def test_vectors(name, save):
    content, expected = VECTORS[name]
    np.testing.assert_array_equal(read_vector(save(content)), np.array(expected), strict=True)


class Explosive:
    def __reduce__(self):
        return pytest.fail, ("It was unpickled.",)


PLAIN_MAT = mat(False, A=np.eye(2))
HUGE_VARIABLE = zlib.compress(struct.pack("<II", 14, 2**32 - 8))
BAD_MATRICES = {
    "objects in an npy": (saved(np.save, np.array([Explosive()])), "pickled"),
    "objects in an npz": (npz(data=np.array([Explosive()])), "pickled"),
    "pickle": (pickle.dumps(Explosive(), 4), "a pickle"),
    "vector": (saved(np.save, B), "not a matrix's"),
    "NaN in an npy": (saved(np.save, np.where(DENSE == 3, np.nan, DENSE)), "NaN or infinite at index 1, 0"),
    "infinity in a mat": (mat(A=MATRIX * np.inf), "NaN or infinite at index 0, 0"),
    "index beyond an npz": (npz(indices=MATRIX.indices + 1), "do not fit its shape"),
    "fractional indexes": (npz(indices=MATRIX.indices + 0.5), "not integers"),
    "huge and empty npz": (npz(shape=(10**9, 3)), "nearly all empty"),
    "huge and empty mat": (mat(A=scipy.sparse.csc_array((10**9, 3))), "nearly all empty"),
    "huge and empty Rutherford-Boeing": (RB.replace("3 3 6", "3 1000000000 6"), "line 3: .*nearly all empty"),
    "huge variable": (PLAIN_MAT[:128] + struct.pack("<II", 15, len(HUGE_VARIABLE)) + HUGE_VARIABLE, "GiB of memory"),
    "type code that crashes SciPy": (PLAIN_MAT[:176] + b"\x0e" + PLAIN_MAT[177:], "damaged"),
    "version 7.3": (b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM", "-v7"),
    "version 4": (saved(scipy.io.savemat, {"A": MATRIX}, format="4"), "version 4.*-v7"),
    "two matrices": (mat(K=MATRIX, M=MATRIX), "no array named A among: 'K', 'M'"),
    "two problems": (mat(one=PROBLEM, two=PROBLEM), "several arrays named A"),
    "two files": (tar({"a.mtx": MTX, "b.mtx": MTX}), "no NAME/NAME.mtx .* 'a.mtx', 'b.mtx'"),
    "bad member": (tar({"m/m.mtx": MTX.replace(b"3 3 6", b"3 3 7")}), "'m/m.mtx', line 3: .*cut short"),
    "wrong checksum after the member": (tar(COLLECTION)[:-8] + bytes(8), "damaged"),
    "zip": (zipped("a.mtx", MTX), "zip archive"),
    "elemental": (RB.replace("rua", "rue"), "line 3: .*elemental"),
    "unknown format": (RB.replace("4E10.3", "4A10"), "line 4: .*'.4A10.' is unknown"),
    "falling pointers": (RB.replace("1367", "1637"), "line 5: .*never fall"),
    "row 0": (RB.replace("121233", "021233"), "line 6: the row index 0"),
    "both triangles": (RB.replace("rua", "rsa"), "both triangles"),
    "implied decimals": (RB.replace(" 2.000E+00", "      2000"), "line 8: '2000' is ambiguous"),
    "scale factor": (RB.replace(" 2.000E+00", "     2.000").replace("(4E", "(1P4E"), "line 8: '2.000' is ambiguous"),
    "overflowed field": (RB.replace(" 2.000E+00", "*" * 10), "line 8: .*not a number"),
}
BAD_VECTORS = {
    "heading": ("load\n1\n2\n", "line 1: 'load' is not a number.*put # before it"),
    "ragged": ("1 2\n\n3\n", "line 3: '3' has 1 column"),
    "NaN": ("1\nnan\n", "line 2: .*NaN"),
    "overflow": ("1\n1e999\n", "infinite at index 1"),
    "date": ("2024-01\n", "not a number"),
    "one number or two": ("1,5\n2,5\n", "line 1: '1,5' is ambiguous"),
    "thousands": ("1,234.5\n2,345.5\n", "line 1: .*thousands"),
    "thousands points": ("1,500\t2,250\n1.234,500\t0,125\n", "line 2: .*thousands"),
    "spreadsheet error": ("1\t#N/A\n2\t#N/A\n", "line 1: #N/A is a spreadsheet's error"),
    "only comments": ("# b\n", "is empty"),
    "cut in the last number": (saved(np.savetxt, np.arange(9.0))[:-5], "cut short"),
    "archive with no b": (tar({"m/m.mtx": MTX}), "no NAME/NAME_b.mtx"),
    "mat with no b": (mat(A=MATRIX), "no array named b"),
    "Rutherford-Boeing": (RB, "no dense b"),
    "huge when dense": (saved(scipy.sparse.save_npz, scipy.sparse.coo_array((10**6, 10**3))), "GiB of memory"),
}


@pytest.mark.parametrize(
    ("read", "content", "cause"),
    [
        pytest.param(read, *case, id=f"{read.__name__}: {name}")
        for read, cases in ((read_matrix, BAD_MATRICES), (read_vector, BAD_VECTORS))
        for name, case in cases.items()
    ],
)
def test_bad_file_is_refused(read, content, cause, save, monkeypatch):
    monkeypatch.setattr(limits, "memory_bytes", lambda: 2**30)
    with pytest.raises(ValueError, match=cause) as caught:
        read(path := save(content))
    assert str(caught.value).startswith(str(path)) and "\n" not in str(caught.value)


@pytest.mark.parametrize("name", MATRICES)
def test_memory_limit_holds_for_every_format(name, save, monkeypatch):
    monkeypatch.setattr(limits, "memory_bytes", lambda: 300)
    with pytest.raises(ValueError, match="GiB of memory"):
        read_matrix(save(MATRICES[name]))


@pytest.mark.parametrize("name", MATRICES)
def test_cut_file_is_never_another_matrix_and_damage_gets_a_message(name, save):
    whole, random = save(MATRICES[name]).read_bytes(), np.random.default_rng(0)
    places = [*random.integers(0, min(len(whole), 1200), 25), *range(len(whole) - 8, len(whole))]
    for at in places:
        for content in (whole[:at], whole[:at] + random.bytes(1) + whole[at + 1 :]):
            path = save(content)
            try:
                matrix = read_matrix(path)
            except ValueError as error:
                assert str(error).startswith(str(path))
            else:
                assert len(content) == len(whole) or np.array_equal(matrix.toarray(), DENSE)
