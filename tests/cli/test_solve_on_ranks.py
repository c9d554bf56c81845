"""`towpath solve` under mpiexec."""

import json
import os
import signal

import numpy as np
import pytest
import scipy.io
from support import ranks
from support.common import needs_gpu, run_script

from towpath.cli.poisson import poisson

# The command, after something has been done to it.
PROGRAM = """
import os, signal, sys
import towpath.cli, towpath.cli.poisson
from towpath.support.mpi_launcher import launched_rank
{}
sys.argv[1:] = {!r}.split()
towpath.cli.main()
"""


def solve(folder, count, arguments, before="", device="cpu"):
    program = PROGRAM.format(before, f"solve {arguments} --device {device}")
    return ranks.run_script(folder, count, program, cwd=folder, seconds=60)


def assert_one_message(result, status, cause):
    assert result.returncode == status, result.stderr
    assert (result.stderr.count("towpath: "), result.stderr.count(cause)) == (1, 1), result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(("device", "count"), [("cpu", 3), pytest.param("cuda", 2, marks=needs_gpu)])
def test_poisson_is_built_in_shares_and_reported_once(tmp_path, device, count):
    before = f"""
def share_only(*arguments, build=towpath.cli.poisson.poisson):
    matrix = build(*arguments)
    assert matrix.shape == (216 // {count}, 216)
    return matrix
towpath.cli.poisson.poisson = share_only
"""
    result = solve(tmp_path, count, "poisson:6 --json --output x.npy", before, device)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert (report["n"], report["nnz"], report["converged"]) == (216, poisson(6).nnz, True)
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), np.ones(216), rtol=1e-6)
    assert sorted(os.listdir(tmp_path)) == ["script.py", "x.npy"]


def test_several_columns_and_a_guess(tmp_path):
    matrix, x = 3 * np.eye(3) + np.eye(3, k=1), np.arange(6.0).reshape(3, 2)
    scipy.io.mmwrite(tmp_path / "a.mtx", matrix)
    np.save(tmp_path / "b.npy", np.asfortranarray(matrix @ x))
    np.save(tmp_path / "guess.npy", x * [1, 0])
    result = solve(tmp_path, 2, "a.mtx --rhs b.npy --x0 guess.npy --method gmres --output x.npy")
    assert result.returncode == 0, result.stderr
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), x, atol=1e-12)


def test_files_with_more_ranks_than_rows_and_no_convergence(tmp_path):
    scipy.io.mmwrite(tmp_path / "a.mtx", np.array([[2.0, 1.0], [1.0, 2.0]]))
    np.save(tmp_path / "b.npy", [3.0, 1.0])
    result = solve(tmp_path, 3, "a.mtx --rhs b.npy --output x.npy --maxiter 1")
    assert_one_message(result, 1, "limit of 1 iterations")
    assert result.stdout.count("did not converge") == 1 and "ranks              3\n" in result.stdout
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), np.array([3, 1]) * 10 / 26)


def test_each_kind_of_bad_start_is_one_message(tmp_path):
    (tmp_path / "a.mtx").write_text("%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 nan\n")
    before = """
def status_of(arguments):
    sys.argv[1:] = arguments.split()
    try:
        towpath.cli.main()
    except SystemExit as ending:
        return ending.code
assert status_of("solve poisson:2 --tolerance 1") == (None if launched_rank() else 2)
sys.modules["mpi4py"] = None
assert status_of("solve poisson:2") == (0 if launched_rank() else 2)
del sys.modules["mpi4py"]
os.environ["TOWPATH_MPI_PATH"] = "fast"
assert status_of("solve poisson:2") == 2
del os.environ["TOWPATH_MPI_PATH"]
"""
    result = solve(tmp_path, 2, "a.mtx", before)
    assert (result.returncode, result.stdout) == (2, "") and "Traceback" not in result.stderr, result.stderr
    causes = ("No such option", "pip install mpi4py", "towpath: TOWPATH_MPI_PATH is 'fast'", "towpath: a.mtx, line 3")
    assert [result.stderr.count(cause) for cause in causes] == [1, 1, 1, 1], result.stderr


@pytest.mark.parametrize(
    ("accident", "cause"),
    [("raise MemoryError", "towpath: rank 1: out of memory"), ("os.kill(os.getpid(), signal.SIGKILL)", "signal")],
    ids=["raises", "killed"],
)
def test_an_accident_on_one_rank_ends_them_all(tmp_path, accident, cause):
    before = f"""
import towpath.cli.mpi_job
from towpath.sparse._distributed.operator import RankOperator
towpath.cli.mpi_job._PATIENCE_SECONDS = 0.1
def fail(*arguments, **keywords):
    {accident}
if launched_rank() == 1:
    RankOperator.multiply_and_sum = fail
"""
    result = solve(tmp_path, 2, "poisson:6 --output x.npy", before)
    assert result.returncode not in (0, 1) and cause in result.stdout + result.stderr
    assert os.listdir(tmp_path) == ["script.py"]


def test_ctrl_c_with_a_halo_on_its_way_ends_every_rank(tmp_path):
    before = """
from towpath.sparse._distributed.operator import RankOperator
def interrupted(self, *arguments, **keywords):
    if launched_rank() == 0:
        self._exchange._comm.Isend(bytearray(1 << 20), 1)
    raise KeyboardInterrupt
RankOperator.multiply_and_sum = interrupted
"""
    assert_one_message(solve(tmp_path, 2, "poisson:6", before), 130, "interrupted")


def test_without_a_launcher_it_needs_no_mpi4py(tmp_path):
    result = run_script(tmp_path, PROGRAM.format("sys.modules['mpi4py'] = None", "solve poisson:2 --device cpu"))
    assert (result.returncode, result.stderr) == (0, "")


def test_a_rank_that_the_launcher_ends_leaves_no_partial_file(tmp_path):
    program = f"""
        import signal
        from towpath.support.outputs import atomic_file

        with atomic_file({str(tmp_path / "x.npy")!r}):
            signal.raise_signal(signal.SIGTERM)
    """
    assert run_script(tmp_path, program).returncode == -signal.SIGTERM
    assert os.listdir(tmp_path) == ["script.py"]


@pytest.mark.parametrize("side", [1, 2, 4])
def test_any_rows_of_poisson(side):
    whole, n = poisson(side).toarray(), side**3
    for first in range(n + 1):
        for last in range(first, n + 1, 3):
            np.testing.assert_array_equal(poisson(side, slice(first, last)).toarray(), whole[first:last])
