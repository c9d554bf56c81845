"""Pickles are stored data: release 1's must open, and new ones may name only modules that never move.

Release 1 wrote the files in release_1_pickles/. Never write them again.
"""

import io
import math
import pickle
import statistics
from pathlib import Path

import numpy as np
import pytest
from support.common import run_script

import towpath as tp
from towpath import blocks, sparse
from towpath.backends.contract import NoGpu

FOLDER = Path(__file__).with_name("release_1_pickles")
PUBLIC_MODULES = {"towpath", "towpath.blocks", "towpath.linalg", "towpath.random", "towpath.sparse"}
MATRIX = np.array([[4.0, 1.0], [1.0, 3.0]])  # what the matrices hold, and what was factorised


def close(actual, expected):
    return np.shape(actual) == np.shape(expected) and np.allclose(np.asarray(actual), expected, rtol=1e-14)


def listed(result):
    return {name: array.tolist() for name, array in result._asdict().items()}


# For each file, the class of what it holds and a check of its values. The `unique` results are of [3, 1, 3].
CASES = {
    "array": (tp.Array, lambda x: (x.tolist(), x.dtype, str(x.device)) == ([[0, 1, 2], [3, 4, 5]], np.int16, "cpu")),
    "array_0d": (tp.Array, lambda x: close(x, 9.0)),
    "array_on_sim": (tp.Array, lambda x: (x.tolist(), str(x.device)) == ([1 + 2j], "sim:0")),
    "block_matrix": (blocks.BlockMatrix, lambda a: close(a.to_dense(), MATRIX) and a.block_count == 4),
    "compile_error": (tp.CompileError, lambda error: error.args == ("bad",)),
    "counters": (tp.Counters, lambda counts: (counts.launches, counts.compiles, counts.bytes_in_use) == (83, 4, 760)),
    "csr": (sparse.CsrMatrix, lambda a: close(a @ tp.asarray([1.0, 10.0], device="cpu"), [14, 31])),
    "device": (tp.Device, lambda device: device == tp.device("sim:0")),
    "device_error": (tp.DeviceError, lambda error: error.args == ("lost",)),
    "eigh": (tp.linalg.EigResult, lambda r: close(r.eigenvectors * r.eigenvalues @ r.eigenvectors.T, MATRIX)),
    "finfo": (tp.FloatLimits, lambda limits: (limits.dtype, limits.eps) == (np.float32, 2**-23)),
    # What release 1 drew next.
    "generator": (tp.random.Generator, lambda rng: rng.random(2).tolist() == [0.9542624396216959, 0.11037972822035358]),
    "location": (tp.Location, lambda place: (place.kind, place.device) == ("host", tp.device("cpu"))),
    "memory_usage": (tp.MemoryUsage, lambda usage: (usage.in_use, usage.cached, usage.limit) == (744, 3072, None)),
    "namespace_info": (tp.NamespaceInfo, lambda info: info.capabilities()["boolean indexing"]),
    "no_gpu_error": (tp.DeviceError, lambda error: str(error).startswith("CUDA is not available")),
    "qr": (tp.linalg.QRResult, lambda r: close(r.Q @ r.R, MATRIX)),
    "reducer": (tp.Reducer, lambda reducer: (reducer.combine, reducer.identity) == (statistics.fmean, 0)),
    "slogdet": (tp.linalg.SlogdetResult, lambda r: close(r.sign, 1.0) and close(r.logabsdet, math.log(11))),
    "solve_info": (
        sparse.SolveInfo,
        lambda info: (
            (info.iterations, info.converged, info.message) == (2, True, "Converged in 2 iterations.")
            and info.relative_residual == 1.3871016503284579e-16
            and close(info.history, [1, 0.0175403808, 0])
            and "iterations=2" in repr(info)  # which reads the fields that came after release 1 too
        ),
    ),
    "svd": (tp.linalg.SVDResult, lambda r: close(r.U * r.S @ r.Vh, MATRIX)),
    "teams": (tp.Teams, lambda teams: teams == tp.Teams((2, 3), 64)),
    "unique_all": (
        tp.UniqueAllResult,
        lambda r: listed(r) == {"values": [1, 3], "indices": [1, 0], "inverse_indices": [1, 0, 1], "counts": [1, 2]},
    ),
    "unique_counts": (tp.UniqueCountsResult, lambda r: listed(r) == {"values": [1, 3], "counts": [1, 2]}),
    "unique_inverse": (tp.UniqueInverseResult, lambda r: listed(r) == {"values": [1, 3], "inverse_indices": [1, 0, 1]}),
    "warning": (tp.HostFallbackWarning, lambda warning: warning.args == ("slow",)),
}


def stored(name):
    return (FOLDER / f"{name}.pickle").read_bytes()


def modules_named(data):
    """Those of Towpath's that loading this pickle looks in."""
    modules = set()

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    Watching(io.BytesIO(data)).load()
    return {module for module in modules if module.startswith("towpath")}


def test_every_file_has_a_case():
    assert {path.stem for path in FOLDER.iterdir()} == set(CASES)


@pytest.mark.parametrize("name", CASES)
def test_a_pickle_of_release_1_opens(name):
    expected_class, is_right = CASES[name]
    loaded = pickle.loads(stored(name))
    assert type(loaded) is expected_class
    assert is_right(loaded)


@pytest.mark.parametrize("name", CASES)
def test_a_new_pickle_names_only_public_modules(name):
    expected_class, is_right = CASES[name]
    data = pickle.dumps(pickle.loads(stored(name)))
    assert set() < modules_named(data) <= PUBLIC_MODULES
    assert type(pickle.loads(data)) is expected_class
    assert is_right(pickle.loads(data))


def test_the_error_for_a_missing_gpu_is_pickled_as_a_device_error():
    assert modules_named(pickle.dumps(NoGpu("no driver"))) == {"towpath"}


@pytest.mark.parametrize("name", ["counters", "device", "no_gpu_error", "solve_info", "unique_all"])
def test_a_pickle_that_names_a_moved_module_opens_before_towpath_is_imported(name, tmp_path):
    assert modules_named(stored(name)) - PUBLIC_MODULES
    result = run_script(tmp_path, f"import pickle; print(type(pickle.loads({stored(name)!r})).__name__)")
    assert result.stdout.strip() == CASES[name][0].__name__, result.stderr
