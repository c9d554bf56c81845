"""What several test files share."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import towpath as tp

HAS_GPU = any(each.kind == "cuda" for each in tp.devices())
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="no GPU")

SLOW_ROUNDS = int(os.environ.get("TOWPATH_TEST_SLOW_ROUNDS", "3000000"))
DATA = Path(os.environ.get("TOWPATH_TEST_DATA", Path(__file__).parents[3] / "shared" / "data"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason=f"the public test matrices are not in {DATA}")


@contextmanager
def counted():
    """After the block, holds how much each counter grew."""
    grown, before = SimpleNamespace(), vars(tp.counters())
    yield grown
    vars(grown).update({name: value - before[name] for name, value in vars(tp.counters()).items()})


def assert_as_in_python(function, count, *args):
    """The kernel leaves its arrays as a plain loop over the function leaves NumPy's."""
    expected = [each.copy() if isinstance(each, np.ndarray) else each for each in args]
    found = [tp.asarray(each, copy=True) if isinstance(each, np.ndarray) else each for each in args]
    with np.errstate(all="ignore"):
        for i in range(count):
            function(i, *expected)
    tp.parallel_for(count, function, *found)
    for one, other in zip(found, expected, strict=True):
        if isinstance(other, np.ndarray):
            np.testing.assert_array_equal(tp.to_numpy(one), other, strict=True)


def in_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def run_script(folder, text, **variables):
    """Runs a program in a fresh interpreter, with these environment variables added."""
    script = folder / "script.py"
    script.write_text(textwrap.dedent(text))
    path = os.pathsep.join([str(Path(tp.__file__).parents[1]), str(Path(__file__).parents[1])])
    environment = {**os.environ, "PYTHONPATH": path, **variables}
    return subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, timeout=120)


@tp.kernel
def _slow_fill(i, x, value, rounds):
    state = i
    for _ in range(rounds):
        state = state * 6364136223846793005 + 1442695040888963407 ^ (state >> 17)
    x[i] = value if state != 12345 else 0


def slow_fill(x, value):
    """Takes tens of milliseconds on a real GPU. The simulator holds work back by itself."""
    tp.parallel_for(len(x), _slow_fill, x, value, SLOW_ROUNDS if x.device.kind == "cuda" else 1)
