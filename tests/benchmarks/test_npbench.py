"""The NPBench harness, on a checkout of tiny programs."""

import json
import os
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "npbench.py"
ON_TOWPATH = "np.__name__ == 'towpath'"
BODIES = {
    "right": "x[1:] += x[:-1] * 2\n    return np.sum(x), 3",
    "wrong_result": f"return x * (1 + ({ON_TOWPATH}))",
    "wrong_argument": f"x[-1] *= 1 + ({ON_TOWPATH})",
    "wrong_at_s": f"return x + ({ON_TOWPATH} and len(x) == 5)",
    "raises": f"return x * (1 / (not {ON_TOWPATH}))",
    "endless": f"while {ON_TOWPATH}: pass",
}
NAMES = [name for name in BODIES if name != "wrong_at_s"]
CUPY_ON_THE_HOST = """
from unittest.mock import Mock
import numpy
from numpy import asarray as asnumpy, sum
cuda = get_default_memory_pool = Mock()
class Uploaded(numpy.ndarray):
    def set(self, values):
        self[...] = values
def empty(shape, dtype, order):
    return Uploaded(shape, dtype, order=order)
"""


def run(folder, *options):
    (folder / "bench_info").mkdir()
    (programs := folder / "npbench" / "benchmarks" / "tiny").mkdir(parents=True)
    for name, body in BODIES.items():
        (programs / f"{name}.py").write_text("import numpy as np\ndef make(n):\n    return np.arange(n) / 2\n")
        (programs / f"{name}_numpy.py").write_text(f"import numpy as np\ndef kernel(x):\n    {body}\n")
        info = {
            "relative_path": "tiny",
            "module_name": name,
            "func_name": "kernel",
            "parameters": {"S": {"n": 5}, "L": {"n": 1_100_000}},
            "init": {"func_name": "make", "input_args": ["n"], "output_args": ["x"]},
            "input_args": ["x"],
            "array_args": ["x"],
        }
        (folder / "bench_info" / f"{name}.json").write_text(json.dumps({"benchmark": info}))
    command = [sys.executable, SCRIPT, folder, "--device", "cpu", "--json", folder / "out.json", *options]
    (folder / "cupy.py").write_text(CUPY_ON_THE_HOST)
    (programs / "wrong_argument_cupy.py").write_text("import cupy as np\ndef kernel(x):\n    np.absent(x)\n")
    path = os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": path})
    assert not done.stderr
    results = json.loads((folder / "out.json").read_text())
    return done, results, {row["name"]: row for row in results["rows"]}


def test_every_program_is_counted_as_right_wrong_or_failed(tmp_path):
    done, results, rows = run(tmp_path, "--peers", "numpy", "--limit", "3", "--kernels", "2", *NAMES)
    assert done.returncode == 1 and "1 of 5 programs ran and are right" in done.stdout and "INCOMPLETE" in done.stdout
    assert "WRONG beside numpy at size L: result 0" in rows["wrong_result"]["problem"]
    assert "WRONG beside numpy at size L: x" in rows["wrong_argument"]["problem"]
    assert "ZeroDivisionError" in rows["raises"]["problem"] and "out of time" in rows["endless"]["problem"]
    right, summary = rows["right"], results["peers"]["numpy"]
    assert right["problem"] is None and right["towpath"]["launches"] > 0
    slowest, second = right["kernels"]  # The sum, which the final wait submits, may be either.
    assert slowest["seconds"] >= second["seconds"]
    assert any(kernel["line"].startswith("right_numpy.py:") for kernel in (slowest, second))
    assert summary["worst"] == {"name": "right", "ratio": right["numpy"]["warm"] / right["towpath"]["warm"]}
    assert sorted(summary["without_ratio"]) == ["endless", "raises", "wrong_argument", "wrong_result"]


def test_beside_cupy_answers_are_checked_against_numpy_at_a_small_size(tmp_path):
    done, _, rows = run(tmp_path, "--peers", "cupy", "right", "wrong_argument", "wrong_at_s")
    assert done.returncode == 1 and "checked against NumPy at size S, not at the timed size" in done.stdout
    right = rows["right"]
    assert (right["preset"], right["checked_at"], right["agrees_with"]) == ("L", "S", ["cupy", "numpy"])
    assert right["cupy"]["note"] == "ran the NumPy program with its import changed, as it has no port"
    assert "as its port failed with AttributeError" in rows["wrong_argument"]["cupy"]["note"]
    assert "WRONG beside cupy at size L" in rows["wrong_argument"]["problem"]
    assert "WRONG beside numpy at size S" in rows["wrong_at_s"]["problem"]
