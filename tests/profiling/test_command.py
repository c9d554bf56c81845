"""`towpath profile`, alone and on ranks."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from support import ranks
from support.traces import Trace, rows
from typer.testing import CliRunner

import towpath as tp
from towpath.cli.app import app
from towpath.profiling import trace_file


def write(folder, text):
    (folder / "script.py").write_text(textwrap.dedent(text))


def run(folder, text, *arguments):
    write(folder, text)
    environment = {**os.environ, "PYTHONPATH": str(Path(tp.__file__).parents[1]), "TOWPATH_DEVICE": "cpu"}
    command = [sys.executable, "-m", "towpath", "profile", "script.py", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=60)


def on_ranks(folder, text, device="cpu"):
    write(folder, text)
    command = ("-m", "towpath", "profile", "-o", "run.json", "script.py")
    return ranks.run(2, *command, cwd=folder, seconds=60, TOWPATH_DEVICE=device)


def test_a_script_runs_as_under_python(tmp_path):
    (tmp_path / "beside.py").touch()
    script = """
        import pickle, sys, threading
        import beside, towpath as tp

        class Mine: pass

        def after_the_last_line():
            threading.main_thread().join()
            tp.ones(4)

        pickle.dumps(Mine()), __builtins__.len, __loader__.get_source(__name__)
        print(__name__, sys.argv, "mpi4py" in sys.modules)
        threading.Thread(target=after_the_last_line).start()
    """
    result = run(tmp_path, script, "-o", "--help")
    assert (result.returncode, result.stdout) == (0, "__main__ ['script.py', '-o', '--help'] False\n")
    assert [row["Source"] for row in rows(result.stderr, "Operation")] == ["script.py:9"]
    assert Trace(tmp_path / "towpath-profile.json").named("fill")


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("1 / 0", 1),
        ("sys.stderr.close(); sys.exit(3)", 3),
        ("os.kill(os.getpid(), 15); time.sleep(60)", 128 + signal.SIGTERM),
    ],
)
def test_the_file_is_written_however_the_script_ends(tmp_path, ending, status):
    result = run(tmp_path, f"import os, sys, time, towpath as tp\ntp.ones(4)\n{ending}")
    assert result.returncode == status
    assert Trace(tmp_path / "towpath-profile.json").named("fill")
    assert ("ZeroDivisionError" in result.stderr) == (status == 1) and "profile.py" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "reason"), [(["missing.py"], "cannot be read"), (["-o", "no/run.json", "script.py"], "not exist")]
)
def test_bad_paths_are_refused_before_the_script_runs(tmp_path, monkeypatch, arguments, reason):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, "open('ran', 'w').close()")
    result = CliRunner().invoke(app, ["profile", *arguments])
    assert result.exit_code == 2 and reason in result.output
    assert os.listdir(tmp_path) == ["script.py"]


def test_the_script_is_not_overwritten(path):
    path.write_text("pass")
    result = CliRunner().invoke(app, ["profile", "-o", str(path), str(path)])
    assert result.exit_code == 2 and path.read_text() == "pass"


def test_ranks_share_one_timeline_with_their_mpi_calls(tmp_path):
    script = """
        import numpy as np, towpath as tp
        from towpath import mpi

        comm = mpi.Comm()
        x, y = tp.asarray(np.ones(9000)), tp.empty(9000)
        mpi.Request.Waitall([comm.Irecv(y, 1 - comm.rank), comm.Isend(x, 1 - comm.rank)])
        comm.Barrier()
        assert tp.to_numpy(y).all()
    """
    result = on_ranks(tmp_path, script, "sim")
    assert result.returncode == 0, result.stderr
    trace = Trace(tmp_path / "run.json")
    for rank in range(2):
        own = [event for event in trace.slices if event.process == f"rank {rank}"]
        calls = [event for event in own if event.cat == "mpi"]
        assert [call.name for call in calls] == ["MPI Irecv", "MPI Isend", "MPI Waitall", "MPI Barrier"]
        assert f"72000 bytes to rank {1 - rank}" in calls[1].args["detail"]
        assert f"sim:{rank} queue 0" in {event.lane for event in own}
    first, second = trace.named("MPI Barrier")
    assert second.start < first.end, "no rank leaves a barrier before all have come, so their clocks agree"
    waits = {(row["Host waited at"], row["For"]) for row in rows(result.stderr, "Host waited at")}
    assert ("script.py:8", "MPI Barrier") in waits and ("script.py:7", "MPI Isend") not in waits


def test_a_rank_that_fails_ends_the_job(tmp_path):
    script = """
        import towpath as tp
        from mpi4py import MPI

        tp.ones(4)
        if MPI.COMM_WORLD.rank == 1:
            raise KeyError("on one rank")
        MPI.COMM_WORLD.Barrier()
    """
    result = on_ranks(tmp_path, script)
    assert result.returncode != 0 and "on one rank" in result.stderr
    assert "rank 1" in {event.process for event in Trace(tmp_path / "run.json").named("fill")}


def test_parts_are_merged_without_mpi_and_not_with_another_jobs(path, monkeypatch):
    def profile_as(job, rank, fills):
        for name, value in {"PMIX_NAMESPACE": job, "OMPI_COMM_WORLD_SIZE": 3, "OMPI_COMM_WORLD_RANK": rank}.items():
            monkeypatch.setenv(name, str(value))
        with tp.profile(path):
            for _ in range(fills):
                tp.ones(4, device="cpu")
        return sorted(event.process[-1] for event in Trace(path).named("fill"))

    path.write_bytes(b'\xff{"otherData": 1')
    had_mpi = "mpi4py.MPI" in sys.modules
    assert profile_as("old", 1, 1) == ["1"]
    assert profile_as("new", 2, 1) == ["2"]
    assert profile_as("new", 0, 1) == ["0", "2"]
    assert profile_as("new", 2, 2) == ["0", "2", "2"]
    monkeypatch.setattr(trace_file, "_LOADED", time.time())  # a rerun, by a launcher that gives it the same name
    assert profile_as("new", 0, 1) == ["0"]
    assert profile_as("new", 2, 1) == ["0", "2"]
    assert ("mpi4py.MPI" in sys.modules) == had_mpi


def test_importing_towpath_does_not_load_the_profiler():
    program = "import sys, towpath as tp; assert 'towpath.profiling' not in sys.modules; assert tp.Timer"
    subprocess.run([sys.executable, "-c", program], cwd=Path(tp.__file__).parents[1], check=True)
