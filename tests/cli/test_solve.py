"""`towpath solve` as a user runs it: in a process of its own."""

import gzip
import json
import os
import pty
import select
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import towpath
from towpath.cli.poisson import poisson
from towpath.sparse._files import read_vector, write_vector

COMMAND = [sys.executable, "-m", "towpath"]
KEYS = [
    "n",
    "nnz",
    "device",
    "iterations",
    "converged",
    "relative_residual",
    "seconds",
    "method",
    "preconditioner",
    "setup_seconds",
]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A relative PYTHONPATH would not survive the change of folder.
    monkeypatch.setenv("PYTHONPATH", str(Path(towpath.__file__).resolve().parents[1]), prepend=os.pathsep)
    monkeypatch.delenv("TOWPATH_DEBUG", raising=False)


def run(*arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, check=False)


def solve(*arguments, device="cpu"):
    return run("solve", *arguments, "--device", device)


def save(name, kind, *lines):
    Path(name).write_text("\n".join([f"%%MatrixMarket matrix coordinate {kind}", *lines, ""]))


def assert_refused(result, cause):
    assert (result.returncode, result.stdout) == (2, ""), result.stderr
    assert result.stderr.startswith("towpath: ")
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("device", ["cpu", "sim:0", "opencl:0"])
def test_json_reports_the_true_residual_of_the_written_solution(device, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    result = solve("poisson:8", "--json", "--output", "x.npy", device=device)
    assert (result.returncode, result.stderr) == (0, "")
    report = json.loads(result.stdout)
    assert list(report) == KEYS
    assert (report["n"], report["nnz"], report["device"], report["converged"]) == (512, 3200, device, True)
    matrix, x = poisson(8), np.load("x.npy")
    b = matrix @ np.ones(512)
    residual = np.linalg.norm(b - matrix @ x) / np.linalg.norm(b)
    assert report["relative_residual"] == pytest.approx(residual, rel=1e-3)
    assert residual <= 1e-8
    assert os.listdir() == ["x.npy"]


def test_files_in_and_out_with_markup_in_their_names():
    pytest.importorskip("matplotlib")
    save("[red]a.mtx", "complex hermitian", "2 2 3", "1 1 2 0", "2 1 0 1", "2 2 2 0")
    with gzip.open("b.mtx.gz", "wb") as file:
        write_vector(file, [3.0, 0.0])
    result = solve("[red]a.mtx", "--rhs", "b.mtx.gz", "--output", "[b]x.mtx", "--plot", ":smile:.png")
    assert result.returncode == 0, result.stderr
    for text in ("[red]a.mtx", "[b]x.mtx", ":smile:.png", "converged in 2 iterations"):
        assert text in result.stdout
    np.testing.assert_allclose(read_vector("[b]x.mtx"), [2, -1j], atol=1e-12)
    assert Path(":smile:.png").read_bytes().startswith(b"\x89PNG")


def test_not_converged_is_status_1_and_still_writes_the_last_iterate():
    result = solve("poisson:8", "--maxiter", "3", "--preconditioner", "none", "--json", "--output", "x.mtx")
    report = json.loads(result.stdout)
    assert (result.returncode, report["converged"], report["iterations"]) == (1, False, 3)
    assert result.stderr.startswith("towpath: ")
    assert read_vector("x.mtx").shape == (512,)


def test_it_chooses_a_method_and_takes_several_columns_and_a_guess():
    save("a.mtx", "real general", "2 2 3", "1 2 2", "2 1 1", "2 2 1")
    np.save("b.npy", [[2.0, 4.0], [2.0, 5.0]])
    result = solve("a.mtx", "--rhs", "b.npy", "--output", "x.npy")
    assert result.returncode == 0 and "direct" in result.stdout, result.stderr
    np.testing.assert_allclose(np.load("x.npy"), [[1, 3], [1, 2]])
    options = ["--x0", "x.npy", "--method", "bicgstab", "--preconditioner", "none", "--json"]
    report = json.loads(solve("a.mtx", "--rhs", "b.npy", *options).stdout)
    assert (report["iterations"], report["method"], report["preconditioner"]) == (0, "bicgstab", "none")
    assert_refused(solve("a.mtx", "--x0", "x.npy", "--output", "x.npy"), "overwrite an input")


@pytest.mark.parametrize(
    ("kind", "lines", "options", "cause"),
    [
        ("real general", ["2 2 3", "1 1 2", "2 1 1", "2 2 2"], ["--method", "cg"], "symmetric"),
        ("real symmetric", ["2 2 2", "1 1 2", "2 1 1"], ["--preconditioner", "jacobi"], "diagonal"),
        ("real symmetric", ["2 2 2", "1 1 1", "2 2 -1"], ["--method", "cg"], "positive definite"),
        ("real symmetric", ["1 1 1", "1 1 nan"], [], "a.mtx, line 3: the value 'nan' is NaN"),
    ],
    ids=["not symmetric", "zero diagonal", "breakdown", "NaN"],
)
def test_bad_matrix_is_one_message_and_no_file(kind, lines, options, cause):
    save("a.mtx", kind, *lines)
    assert_refused(solve("a.mtx", "--json", "--output", "x.npy", *options), cause)
    assert os.listdir() == ["a.mtx"]


def test_missing_file():
    assert_refused(solve("[/absent].mtx"), "[/absent].mtx: no such file")


def test_closed_standard_output_is_not_taken_for_no_convergence():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        command = [*COMMAND, "solve", "poisson:2", "--device", "cpu"]
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True, check=False)
    assert result.returncode == 2
    assert result.stderr == "towpath: the result cannot be printed (Broken pipe). Send it somewhere else.\n"


def test_unknown_device():
    assert_refused(solve("poisson:2", device="abacus"), "abacus")


@pytest.mark.parametrize(
    ("option", "value"),
    [("--output", "x.txt"), ("--plot", "absent/r.png"), ("--rtol", "nan"), ("--maxiter", "-1")],
)
def test_options_are_checked_before_the_matrix_is_read(option, value):
    assert_refused(solve("absent.mtx", option, value), option)


def test_version_and_help_load_neither_scipy_nor_matplotlib(monkeypatch):
    assert run("--version").stdout == f"towpath {towpath.__version__}\n"
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    result = run("solve", "--help")
    assert (result.returncode, "poisson:N" in result.stdout) == (0, True)
    assert "typer" in result.stderr
    assert "scipy" not in result.stderr
    assert "matplotlib" not in result.stderr


def read_terminal(terminal, until=None):
    screen = b""
    while (until is None or until not in screen) and select.select([terminal], [], [], 120)[0]:
        try:
            screen += os.read(terminal, 65536)
        except OSError:  # Linux's end of file, on a terminal
            break
    return screen


@pytest.mark.parametrize("device", ["cpu", "sim:0"])
def test_terminal_shows_progress_and_ctrl_c_stops_cleanly(device):
    # A chain needs as many iterations as it has links, so this is still running when the signal comes.
    n = 200_000
    diagonal, below = (f"{i} {i} 2" for i in range(1, n + 1)), (f"{i + 1} {i} -1" for i in range(1, n))
    save("a.mtx", "real symmetric", f"{n} {n} {2 * n - 1}", *diagonal, *below)
    Path("x.npy").write_text("old")
    terminal, child_end = pty.openpty()
    process = subprocess.Popen(
        [*COMMAND, "solve", "a.mtx", "--json", "--output", "x.npy", "--preconditioner", "jacobi", "--device", device],
        stdout=subprocess.PIPE,
        stderr=child_end,
        env={**os.environ, "TERM": "xterm", "COLUMNS": "100"},
        # A test run in the background of a shell would hand down an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(child_end)
    try:
        assert b"Solving" in read_terminal(terminal, until=b"residual")
        process.send_signal(signal.SIGINT)
        screen = read_terminal(terminal)
        stdout, _ = process.communicate(timeout=60)
    finally:
        process.kill()
        os.close(terminal)
    assert (process.returncode, stdout) == (130, b"")
    assert b"interrupted" in screen
    assert b"Traceback" not in screen
    assert b"\x1b[?25h" in screen, "the cursor is shown again"
    assert sorted(os.listdir()) == ["a.mtx", "x.npy"]
    assert Path("x.npy").read_text() == "old"
