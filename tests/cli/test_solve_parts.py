"""The parts of `towpath solve` that need no device: its inputs, its outputs and its progress."""

import errno
import io
import math
import os
import sys

import numpy as np
import pytest
import scipy.sparse

from towpath.cli.inputs import load_matrix, load_rhs
from towpath.cli.outputs import SOLUTION_SUFFIXES, write_solution
from towpath.cli.plot import require_matplotlib, write_plot
from towpath.cli.poisson import MAX_SIDE
from towpath.cli.progress import fraction_done
from towpath.sparse._files import limits
from towpath.support.outputs import atomic_file, check_output


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize("side", [1, 2, 3, 6])
def test_poisson_is_the_sum_of_three_second_differences(side):
    line, one = 2 * np.eye(side) - np.eye(side, k=1) - np.eye(side, k=-1), np.eye(side)
    terms = ((line, one, one), (one, line, one), (one, one, line))
    expected = scipy.sparse.csr_array(sum(np.kron(np.kron(a, b), c) for a, b, c in terms))
    matrix = load_matrix(f"poisson:{side}")
    assert matrix.indptr.dtype == matrix.indices.dtype == np.int32
    for part in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(matrix, part), getattr(expected, part))


def test_poisson_limit_is_the_last_that_fits_int32():
    assert 7 * MAX_SIDE**3 - 6 * MAX_SIDE**2 < 2**31 <= 7 * (MAX_SIDE + 1) ** 3 - 6 * (MAX_SIDE + 1) ** 2


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        *[(f"poisson{rest}", "whole number") for rest in ("", ":", ":0", ":-3", ":2.5", ":ten", ":²")],
        ("poisson:675", "limit is N = 674"),
        pytest.param("poisson:" + "9" * 5000, "limit is N = 674", id="endless"),
        ("poisson:600", "GiB of memory"),
    ],
)
def test_bad_poisson_size(source, cause, monkeypatch):
    monkeypatch.setattr(limits, "memory_bytes", lambda: 2**30)
    with pytest.raises(ValueError, match=cause):
        load_matrix(source)


@pytest.mark.parametrize(("size", "cause"), [("2 3", "not square"), ("2 1", "--rhs"), ("0 0", "is empty")])
def test_matrix_of_the_wrong_shape(size, cause, tmp_path):
    (tmp_path / "a.mtx").write_text(f"%%MatrixMarket matrix coordinate real general\n{size} 0\n")
    with pytest.raises(ValueError, match=rf"^a\.mtx: .*{cause}"):
        load_matrix("a.mtx")


@pytest.mark.parametrize("dtype", ["i1", "u8", "f4", ">f8", "c8"])
@pytest.mark.parametrize("shape", [(3,), (3, 1), (1, 3)])
def test_npy_right_hand_side(dtype, shape):
    np.save("b.npy", np.array([1, 2, 3], dtype).reshape(shape))
    expected = np.array([1, 2, 3], np.complex128 if dtype == "c8" else np.float64)
    np.testing.assert_array_equal(load_rhs("b.npy", 3), expected, strict=True)


@pytest.mark.parametrize("shape", [(3, 2), (3, 3), (1, 2)])
def test_several_right_hand_sides(shape):
    np.savetxt("b.txt", b := np.random.default_rng(0).random(shape))
    np.testing.assert_array_equal(load_rhs("b.txt", len(b)), b, strict=True)


def test_starting_guess_is_the_x_of_a_problem():
    np.savez("problem.npz", A=np.eye(2), b=[1, 2], x=[3, 4])
    assert load_rhs("problem.npz", 2).tolist() == [1, 2]
    assert load_rhs("problem.npz", 2, "starting guess").tolist() == [3, 4]


BAD_NPY = {
    "wrong size": (npy(np.ones(4)), "has 4 values, but the matrix has 3 rows"),
    "no values": (npy(np.ones(0)), "has 0 values"),
    "vectors in rows": (npy(np.ones((2, 3))), "is 2 x 3, but the matrix has 3 rows. Transpose"),
    "three axes": (npy(np.ones((3, 1, 1))), r"shape \(3, 1, 1\)"),
    "scalar": (npy(1.0), r"shape \(\)"),
    "NaN": (npy([1, np.nan, 1]), "NaN or infinite at index 1"),
    "strings": (npy(["1", "2", "3"]), "not numbers"),
    "objects": (npy([1, None, 3]), "pickled"),
    "empty": (b"", "empty"),
    "cut short": (npy(np.ones(3))[:-1], "cut short"),
    "damaged header": (npy(np.ones(3)).replace(b"}", b" "), "not a whole"),
    "huge claim": (npy(np.ones(3)).replace(b"(3,), }" + b" " * 12, b"(3000000000000,), }"), "beyond the limit"),
}


@pytest.mark.parametrize("name", BAD_NPY)
def test_bad_npy_right_hand_side(name, tmp_path):
    content, cause = BAD_NPY[name]
    (tmp_path / "b.npy").write_bytes(content)
    with pytest.raises(ValueError, match=rf"^b\.npy: .*{cause}"):
        load_rhs("b.npy", 3)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("x.txt", r"\.mtx or \.npy"),
        ("", r"\.mtx or \.npy"),
        ("absent/x.npy", "folder does not exist"),
        ("a.mtx/x.npy", "cannot be written"),
        pytest.param("x" * 300 + ".npy", "cannot be written", id="long name"),
        ("folder.npy", "directory"),
        ("./a.mtx", "overwrite an input"),
        ("soft.mtx", "overwrite an input"),
        ("hard.mtx", "overwrite an input"),
    ],
)
def test_bad_output_name(name, cause, tmp_path):
    (tmp_path / "a.mtx").touch()
    os.mkdir("folder.npy")
    os.symlink("a.mtx", "soft.mtx")
    os.link("a.mtx", "hard.mtx")
    with pytest.raises(ValueError, match=cause):
        check_output("--output", name, SOLUTION_SUFFIXES, ["poisson:3", "a.mtx"])


def test_checking_an_output_leaves_nothing():
    check_output("--output", "x.NPY", SOLUTION_SUFFIXES, [])
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left"), ValueError)],
)
def test_failed_write_keeps_the_old_file(failure, raised, tmp_path):
    (tmp_path / "x.mtx").write_text("old")
    with pytest.raises(raised), atomic_file("x.mtx") as file:
        file.write(b"new")
        raise failure
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"x.mtx": "old"}


def test_output_keeps_a_link_and_its_mode(tmp_path):
    (tmp_path / "real.npy").touch(mode=0o600)
    os.symlink("real.npy", "x.npy")
    write_solution("x.npy", np.arange(3.0))
    assert os.path.islink("x.npy")
    assert os.stat("real.npy").st_mode & 0o777 == 0o600
    assert np.load("real.npy").tolist() == [0, 1, 2]


def test_missing_matplotlib_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(ValueError, match="pip install"):
        require_matplotlib()


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize(("history", "rtol"), [([1.0, 0.1, 0.0], 1e-8), ([0.0], 0.0)])
def test_plot_of_zeros_with_an_awkward_title(history, rtol, tmp_path):
    pytest.importorskip("matplotlib")
    write_plot("r.svg", "$\\oops_$ 行列.mtx", np.array(history), 0.0, rtol)
    assert b"<svg" in (tmp_path / "r.svg").read_bytes()


@pytest.mark.parametrize(
    ("iterations", "residual", "rtol", "expected"),
    [
        (10, 1e-4, 1e-8, 0.5),
        (90, 1e-4, 1e-8, 0.9),
        (10, 1e-9, 1e-8, 1),
        (10, math.nan, 1e-8, 0.1),
        (10, 0.5, 0, 0.1),
    ],
)
def test_progress_follows_whichever_end_is_nearer(iterations, residual, rtol, expected):
    assert fraction_done(iterations, residual, rtol, 100) == pytest.approx(expected)
