"""Each test is one job of real ranks. A failure's output names the check that was running."""

import importlib.util
from pathlib import Path

import pytest
import ranks
from support import needs_gpu, run_script

HERE = Path(__file__).parent
SMALL_MAILBOX = {"TOWPATH_MPI_MAILBOX": "1"}
pytestmark = ranks.needs_mpi


@pytest.mark.parametrize(("device", "path"), [("cpu", "auto"), ("sim", "ipc"), ("sim", "staged"), ("sim", "direct")])
def test_one_to_four_ranks(device, path):
    # Collectives are made of messages, so on the other paths one of them will do.
    names = ("(messages)", "same_bits") if path in ("staged", "direct") else ()
    assert ranks.passed(4, HERE / "checks.py", *names, TOWPATH_DEVICE=device, TOWPATH_MPI_PATH=path, **SMALL_MAILBOX)


@needs_gpu
@pytest.mark.parametrize("path", ["ipc", "staged", "direct"], ids="cuda-{}".format)
def test_two_ranks(path):
    query = "from towpath.mpi import _library; print(_library.is_cuda_aware())"
    if path == "direct" and "True" not in ranks.run(1, "-c", query).stdout:
        pytest.skip("the MPI library is not CUDA-aware")
    assert ranks.passed(2, HERE / "checks.py", TOWPATH_DEVICE="cuda", TOWPATH_MPI_PATH=path, TOWPATH_MPI_MAILBOX="2")


@needs_gpu
def test_cupy_and_pytorch_arrays_on_cuda():
    if not all(map(importlib.util.find_spec, ("cupy", "torch"))):
        pytest.skip("no CuPy, or no PyTorch")
    result = ranks.run(2, HERE / "whole_job.py", "libraries", TOWPATH_DEVICE="cuda:0")
    assert result.returncode == 0, result.stderr


def test_contexts_mailboxes_and_bad_input():
    assert ranks.passed(4, HERE / "whole_job.py", TOWPATH_DEVICE="sim", TOWPATH_MPI_PATH="", **SMALL_MAILBOX)


def test_more_than_two_to_the_31_elements_and_a_send_that_nobody_waits_for(tmp_path):
    program = """
        import numpy as np
        from towpath import mpi

        comm, array, marks = mpi.Comm(), np.zeros(2**31 + 5, np.uint8), [0, 2**30, 2**31 - 1, 2**31 + 4]
        if comm.rank == 0:
            array[marks] = 1, 2, 3, 4
            comm.Send(array, 1)
            never_waited_for = comm.Isend(np.ones(2**25, np.uint8), 1)
        else:
            comm.Recv(array, status=(status := mpi.Status()))
            print(array[marks], status.Get_elements(mpi._library.BYTE))
            comm.Recv(array)
            print(array[: 2**25].all())
    """
    result = ranks.run_script(tmp_path, 2, program)
    assert (result.returncode, result.stdout) == (0, f"[1 2 3 4] {2**31 + 5}\nTrue\n"), result.stderr


def test_eight_ranks_share_a_cold_cache(tmp_path):
    program = """
        import towpath as tp
        from mpi4py import MPI
        from towpath import mpi

        @tp.kernel
        def fill(i, x, value):
            x[i] = value + i

        comm, x = mpi.Comm(), tp.empty(2, tp.int64)
        tp.parallel_for(2, fill, x, comm.rank)
        comm.Reduce(x if comm.rank else mpi.IN_PLACE, x)
        if comm.rank == 0:
            print(x.tolist())
        MPI.Finalize()
    """
    result = ranks.run_script(tmp_path, 8, program, TOWPATH_DEVICE="cpu", TOWPATH_CACHE=str(tmp_path / "cache"))
    assert (result.returncode, result.stdout) == (0, "[28, 36]\n"), result.stderr


@pytest.mark.parametrize("ending", ["raise KeyError('lost')", "os.kill(os.getpid(), 9)"], ids=["raises", "is-killed"])
def test_one_rank_ends_them_all(tmp_path, ending):
    program = f"""
        import os
        import numpy as np
        from towpath import mpi

        comm = mpi.Comm()
        if comm.rank == 1:
            {ending}
        comm.Recv(np.zeros(1), 1)
    """
    result = ranks.run_script(tmp_path, 2, program, seconds=60)
    assert result.returncode != 0
    assert "kill" in ending or ("KeyError: 'lost'" in result.stderr and "line 8" in result.stderr)


def test_info_shows_the_path():
    assert "staged within a node" in ranks.run(1, "-m", "towpath", "info", TOWPATH_MPI_PATH="staged").stdout


def test_only_towpath_mpi_needs_mpi4py(tmp_path):
    program = """
        import sys
        sys.modules["mpi4py"] = None
        from towpath import *
        print("imported")
        from towpath import mpi
    """
    result = run_script(tmp_path, program)
    assert result.stdout == "imported\n" and 'pip install ".[mpi]"' in result.stderr
