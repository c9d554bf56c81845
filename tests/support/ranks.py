"""Starts real MPI ranks, under a time limit.

Starting them is slow, so one job runs many checks. A file of checks ends with `ranks.main(globals())`, and each of its
functions named `check_...` gets a communicator. `passed` runs it, and gives the names of those that passed.
"""

import faulthandler
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import towpath as tp

_BESIDE_PYTHON = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
_INHERITED_PATH = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
MPIEXEC = shutil.which("mpiexec", path=_BESIDE_PYTHON)
HAS_MPI = bool(MPIEXEC and importlib.util.find_spec("mpi4py"))
needs_mpi = pytest.mark.skipif(not HAS_MPI, reason="no mpi4py, or no mpiexec")

# As variables, which other MPI libraries ignore: run as root, on few cores, unbound, and without a network.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "^tcp,openib,ofi,uct,usnic",
}


def run(count, *arguments, seconds=100, cwd=None, launcher=None, **variables):
    """Runs `python *arguments` on each of `count` ranks. Past the limit, ends them and fails with their output.

    `launcher` is a command to use in place of plain mpiexec.
    """
    if not HAS_MPI:
        pytest.skip("no mpi4py, or no mpiexec")
    path = os.pathsep.join(map(str, [Path(tp.__file__).parents[1], Path(__file__).parents[1], *_INHERITED_PATH]))
    environment = {**OPEN_MPI, "OPENBLAS_NUM_THREADS": "1", **os.environ, "PYTHONPATH": path, **variables}
    # mpiexec keeps to this even if pytest is killed, and a stuck file of checks says where it is just before.
    environment |= {"MPIEXEC_TIMEOUT": str(seconds + 20), "TOWPATH_TEST_SECONDS": str(seconds)}
    command = [*(launcher or [MPIEXEC]), "-n", str(count), sys.executable, *map(str, arguments)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, cwd=cwd, text=True, start_new_session=True, **streams) as job:
        try:
            out, err = job.communicate(timeout=seconds)
        except BaseException as error:
            job.terminate()  # mpiexec passes this on to the ranks.
            try:
                out, err = job.communicate(timeout=10)
            except subprocess.TimeoutExpired:
                os.killpg(job.pid, signal.SIGKILL)
                out = err = ""
            if not isinstance(error, subprocess.TimeoutExpired):
                raise
            pytest.fail(f"{count} ranks were still running after {seconds} s.\n{out}\n{err}", pytrace=False)
    return subprocess.CompletedProcess(command, job.returncode, out, err)


def run_script(folder, count, text, **options):
    script = folder / "script.py"
    script.write_text(textwrap.dedent(text))
    return run(count, script, **options)


def passed(count, script, *arguments, **options):
    """Runs a file of checks, and fails with the name and the traceback of the first that does."""
    result = run(count, script, *arguments, **options)
    assert result.returncode == 0, f"{result.stdout}\n{result.stderr}"
    return [line.removeprefix("passed ") for line in result.stdout.splitlines() if line.startswith("passed ")]


def main(*namespaces):
    """In each rank: runs the checks whose names contain one of the program's arguments, or all of them."""
    from towpath import mpi

    faulthandler.dump_traceback_later(0.7 * float(os.environ.get("TOWPATH_TEST_SECONDS", 3600)))
    comm = mpi.Comm()
    for name, check in [item for namespace in namespaces for item in namespace.items()]:
        if name.startswith("check_") and any(word in name for word in sys.argv[1:] or [""]):
            if comm.rank == 0:
                print("started", name, flush=True)
            check(comm)
            tp.wait()
            comm.Barrier()
            if comm.rank == 0:
                print("passed", name, flush=True)
