"""Each test is one job of real ranks. A failure's output names the check that was running."""

import importlib.util
import os
import re
from pathlib import Path

import pytest
from support import ranks
from support.common import needs_gpu, run_script

HERE = Path(__file__).parent
SMALL_OUTBOX = {"TOWPATH_MPI_MAILBOX": "1"}
pytestmark = ranks.needs_mpi


@pytest.mark.parametrize(("device", "path"), [("cpu", "auto"), ("sim", "ipc"), ("sim", "staged"), ("sim", "direct")])
def test_one_to_four_ranks(device, path):
    # Collectives are made of messages, so on the other paths one of them will do.
    names = ("(messages)", "same_bits", "another_dtype") if path in ("staged", "direct") else ()
    assert ranks.passed(4, HERE / "checks.py", *names, TOWPATH_DEVICE=device, TOWPATH_MPI_PATH=path, **SMALL_OUTBOX)


@pytest.mark.parametrize("device", ["cpu", "sim", pytest.param("cuda", marks=needs_gpu)])
def test_probes_datatypes_nonblocking_collectives_and_files(device, tmp_path):
    options = {"TOWPATH_DEVICE": device, "TOWPATH_MPI_PATH": "", "cwd": tmp_path, **SMALL_OUTBOX}
    assert ranks.passed(3 if device == "sim" else 2, HERE / "interface.py", **options)


def test_opencl_memory_is_staged():
    names = () if os.environ.get("TOWPATH_TEST_OPENCL") == "all" else ("the_path_is", "kernel_to_kernel")
    assert ranks.passed(2, HERE / "checks.py", *names, TOWPATH_DEVICE="opencl:0", TOWPATH_MPI_PATH="")


def test_a_failure_inside_a_call_leaves_nobody_waiting():
    result = ranks.run(4, HERE / "failures.py", TOWPATH_DEVICE="sim", TOWPATH_MPI_PATH="staged")
    assert "started check_a_message_that_breaks_off" in result.stdout, result.stderr
    assert result.returncode == 1 and "so the job ends" in result.stderr, result.stderr


def test_the_fft_example_equals_the_serial_transform():
    result = ranks.run(3, HERE.parents[1] / "examples" / "fft_mpi.py", "--shape", 8, 7, 6, TOWPATH_DEVICE="sim")
    assert result.returncode == 0, result.stderr
    errors = re.findall(r"error (\S+)", result.stdout)
    assert len(errors) == 2 and max(map(float, errors)) < 1e-13


@needs_gpu
@pytest.mark.parametrize("path", ["ipc", "staged", "direct"], ids="cuda-{}".format)
def test_two_ranks(path):
    query = "from towpath.mpi._core import library; print(library.is_cuda_aware())"
    if path == "direct" and "True" not in ranks.run(1, "-c", query).stdout:
        pytest.skip("the MPI library is not CUDA-aware")
    assert ranks.passed(2, HERE / "checks.py", TOWPATH_DEVICE="cuda", TOWPATH_MPI_PATH=path, TOWPATH_MPI_MAILBOX="2")


@needs_gpu
def test_cupy_and_pytorch_arrays_on_cuda():
    if not all(map(importlib.util.find_spec, ("cupy", "torch"))):
        pytest.skip("no CuPy, or no PyTorch")
    result = ranks.run(2, HERE / "whole_job.py", "libraries", TOWPATH_DEVICE="cuda:0")
    assert result.returncode == 0, result.stderr


def test_contexts_outboxes_and_bad_input():
    assert ranks.passed(4, HERE / "whole_job.py", TOWPATH_DEVICE="sim", TOWPATH_MPI_PATH="", **SMALL_OUTBOX)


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
            print(array[marks], status.Get_elements(mpi._core.library.BYTE))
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


FAILURES = {
    "sys.exit(3)": 3,
    "raise SystemExit(4)": 4,
    "exit_imported_first('no input')": 1,
    "sys.excepthook = sys.__excepthook__; raise KeyError": 1,
}


def run_with_ending(folder, ending, rest):
    program = f"""
        import sys, time
        from sys import exit as exit_imported_first
        import numpy as np
        from towpath import mpi

        mpi._core.job.EXIT_GRACE_SECONDS = 0.1
        comm, log = mpi.Comm(), open({str(folder / "log")!r}, "a")
        try:
            sys.exit(7)
        except SystemExit as caught:
            assert caught.code == 7
        if comm.rank == 1:
            log.write("never flushed")
            {ending}
        {rest}
    """
    return ranks.run_script(folder, 2, program, seconds=60)


@pytest.mark.parametrize("ending", FAILURES)
def test_one_rank_that_exits_with_a_failure_ends_them_all(tmp_path, ending):
    result = run_with_ending(tmp_path, ending, "comm.Allreduce(mpi.IN_PLACE, np.zeros(1))")
    assert (result.returncode, (tmp_path / "log").read_text()) == (FAILURES[ending], "never flushed")
    assert ("no input" in result.stderr) == ("no input" in ending)


@pytest.mark.parametrize("ending", ["sys.exit(0)", "raise SystemExit"])
def test_one_rank_that_exits_well_lets_the_others_finish(tmp_path, ending):
    result = run_with_ending(tmp_path, ending, "time.sleep(0.5); print('finished')")
    assert (result.returncode, result.stdout) == (0, "finished\n"), result.stderr


def test_ranks_that_all_exit_with_a_failure_are_not_cut_short(tmp_path):
    ending = "mpi._core.job.EXIT_GRACE_SECONDS = 50; sys.exit(2)"
    result = run_with_ending(tmp_path, ending, "time.sleep(0.5); print('finished'); sys.exit(2)")
    assert (result.returncode, result.stdout) == (2, "finished\n") and "MPI_ABORT" not in result.stderr


def test_the_query_that_aborts_in_mpich_3_4_is_the_last_resort(tmp_path):
    program = """
        import ctypes, os, types
        from towpath.mpi._core import library

        def is_aware(**functions):
            ctypes.CDLL = lambda path: types.SimpleNamespace(**functions)
            return library.is_cuda_aware.__wrapped__()

        for answer in (1, 0):
            @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_int))
            def query(kind, is_supported):
                is_supported[0] = kind == 0 and answer
                return 0

            print(is_aware(MPIX_GPU_query_support=query, MPIX_Query_cuda_support=os.abort))
            print(is_aware(MPIX_Query_cuda_support=lambda: answer))
        print(is_aware())
    """
    assert ranks.run_script(tmp_path, 1, program).stdout.split() == ["True", "True", "False", "False", "False"]


def test_every_call_has_the_context_while_a_direct_message_is_in_flight():
    assert ranks.passed(2, HERE / "contexts.py", TOWPATH_DEVICE="sim", TOWPATH_MPI_PATH="direct")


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
