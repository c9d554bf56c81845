"""Runs `gpu_mpi.py` as an MPI job of two ranks, and collects its results."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.jobs import environment, mpiexec
from harness.report import from_json

import towpath as tp


def messages():
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as results:
        command = [*mpiexec(2), sys.executable, Path(__file__).parents[1] / "gpu_mpi.py", results.name]
        subprocess.run(command, env=environment(TOWPATH_DEVICE=str(tp.device())), check=True)
        return [*map(from_json, json.load(results)["rows"])]


BENCHMARKS = [messages]
