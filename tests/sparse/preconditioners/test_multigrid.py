"""Algebraic multigrid on one device. SciPy's solvers count its iterations, and its matrices give the residuals."""

import gc
import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from support.common import needs_gpu
from support.elliptic import grid, insulated, line, poisson, truss

import towpath as tp
from towpath import sparse


@pytest.fixture
def cpu():
    tp.init("cpu")


def vector(n, seed=0):
    return np.random.default_rng(seed).standard_normal(n)


def iterations(host, M, method="cg", rtol=1e-8):
    b, steps = host @ vector(host.shape[0]), []
    options = {"restart": 100, "maxiter": 3, "callback_type": "pr_norm"} if method == "gmres" else {"maxiter": 300}
    x, _ = getattr(scipy.sparse.linalg, method)(host, b, M=M, rtol=rtol, callback=steps.append, **options)
    assert np.linalg.norm(b - host @ x) <= 2 * rtol * np.linalg.norm(b)
    return len(steps)


def rows_of_levels(M):
    return [int(text.split()[1].replace(",", "")) for text in str(M).splitlines()[2:-1]]


def test_it_solves_poisson_and_prints_its_levels(device):
    host = poisson(60)
    M = sparse.amg(host)
    assert iterations(host, M) <= 18
    rows = rows_of_levels(M)
    assert rows[0] == 3600 and len(rows) == 3 and rows[1] < 700 and f"{host.nnz:,}" in str(M)
    assert (M.name, M.shape, M.dtype, M.device) == ("amg", host.shape, np.float64, device)


def test_the_cycle_is_symmetric_and_reduces_every_error(cpu):
    host = poisson(24) + scipy.sparse.diags_array(vector(576) ** 2 / 100)
    M = sparse.amg(host)
    dense = np.array([tp.to_numpy(M(unit)) for unit in np.eye(576)])
    np.testing.assert_allclose(dense, dense.T, atol=1e-13)
    factor = np.linalg.cholesky(host.toarray())
    spectrum = np.linalg.eigvalsh(factor.T @ dense @ factor)
    assert spectrum[0] > 0.25 and spectrum[-1] < 1 + 1e-12


@pytest.mark.parametrize(("axes", "small", "large"), [(2, 100, 400), (3, 22, 50)])
def test_iterations_hardly_grow_with_the_grid(cpu, axes, small, large):
    few, more = (iterations(host, sparse.amg(host)) for host in (poisson(small, axes), poisson(large, axes)))
    assert more <= 1.25 * few


@needs_gpu
@pytest.mark.parametrize(("axes", "small", "large"), [(2, 100, 3163), (3, 22, 216)])
def test_iterations_grow_by_at_most_half_up_to_ten_million_unknowns(axes, small, large):
    tp.init("cuda")
    poisson_on_device = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/problems/elliptic.py"))["poisson"]
    matrices = (poisson_on_device(side, axes)[0] for side in (small, large))
    few, more = (sparse.cg(A, vector(A.shape[0]) + 1, preconditioner="amg")[1] for A in matrices)
    assert few.converged and more.converged and more.iterations <= 1.5 * few.iterations


def bilinear(side, weak):
    mass = abs(line(side)) + 2 * scipy.sparse.eye_array(side)
    return scipy.sparse.csr_array(scipy.sparse.kron(line(side), mass) + weak * scipy.sparse.kron(mass, line(side)))


def with_jumps(side):
    links = scipy.sparse.triu(poisson(side), 1, format="coo")
    k = np.kron(10 ** np.random.default_rng(0).uniform(-3, 3, (side // 8,) * 2), np.ones((8, 8))).ravel()
    links.data *= 2 / (1 / k[links.row] + 1 / k[links.col])
    links = links + links.T
    return scipy.sparse.csr_array(links + scipy.sparse.diags_array((np.arange(side**2) < side) * k - links.sum(axis=1)))


def with_boundary_rows(side):
    on_edge = np.asarray(poisson(side).sum(axis=1) > 0, float)
    return scipy.sparse.diags_array(1 - on_edge) @ poisson(side) + scipy.sparse.diags_array(on_edge)


def with_hub(side):
    """One more unknown, which is tied to all the others."""
    ties = np.full((1, side**2), -1e-3)
    inner = poisson(side) + 1e-3 * scipy.sparse.eye_array(side**2)
    return scipy.sparse.block_array([[inner, ties.T], [ties, -ties.sum(keepdims=True)]], format="csr")


def random_graph(n):
    ends = np.random.default_rng(0).integers(n, size=(2, 6 * n))
    links = scipy.sparse.csr_array((np.ones(6 * n), ends), shape=(n, n))
    return scipy.sparse.diags_array((links + links.T).sum(axis=1) + 1e-3) - links - links.T


PROBLEMS = {  # the matrix, SciPy's method, and the most iterations
    "a line": (lambda: grid(line(100_000)), "cg", 25),
    "a cube": (lambda: poisson(30, 3), "cg", 16),
    "anisotropy": (lambda: grid(line(150), 1e-3 * line(150)), "cg", 25),
    "anisotropic elements": (lambda: bilinear(150, 1e-3), "cg", 30),
    "jumps": (lambda: with_jumps(128), "cg", 30),
    "negative definite": (lambda: -poisson(100), "cg", 18),
    "singular": (lambda: insulated(100), "cg", 20),
    "many singular parts": (lambda: scipy.sparse.block_diag([insulated(3)] * 900 + [insulated(60)]), "cg", 20),
    "tiny entries": (lambda: 1e-100 * poisson(100), "cg", 18),
    "a hub": (lambda: with_hub(100), "cg", 22),
    "a random graph": (lambda: random_graph(20_000), "cg", 20),
    "boundary rows": (lambda: with_boundary_rows(100), "gmres", 22),
    "slow flow": (lambda: grid(*[line(24, 0.2)] * 3), "gmres", 20),
    "fast flow": (lambda: grid(*[line(24, 10)] * 3), "gmres", 30),
    "complex": (lambda: poisson(100) + 0.01j * scipy.sparse.eye_array(10_000), "gmres", 20),
    "a complex factor": (lambda: (1 + 2j) * poisson(100), "gmres", 18),
    "mass matrix": (lambda: grid(abs(line(100)), 2 * scipy.sparse.eye_array(100)), "cg", 12),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_few_iterations_and_little_memory(cpu, name):
    make, method, most = PROBLEMS[name]
    host = scipy.sparse.csr_array(make())
    gc.collect()
    before = tp.counters().bytes_in_use
    A = sparse.csr(host)
    matrix_bytes = tp.counters().bytes_in_use - before
    M = sparse.amg(A)
    tp.wait()
    gc.collect()  # Compiling leaves cycles that hold a kernel's first arguments.
    assert tp.counters().bytes_in_use - before - matrix_bytes <= 4 * matrix_bytes
    assert iterations(host, M, method) <= most


def test_single_precision(cpu):
    host = poisson(100)
    M = sparse.amg(host.astype(np.float32))
    assert M(vector(10_000)).dtype == np.float32 and iterations(host, M, rtol=1e-5) <= 12


def test_rigid_motions_make_elasticity_quick(device):
    host, modes = truss(40)
    with_modes = iterations(host, sparse.amg(host, modes))
    assert with_modes <= 30 and iterations(host, sparse.amg(host)) > 2 * with_modes


def test_modes_may_be_mixed_repeated_and_in_any_order_of_unknowns(cpu):
    host, modes = truss(40)
    order = np.argsort(np.arange(3200) % 2, kind="stable")
    mixed = modes @ np.random.default_rng(0).standard_normal((3, 4))
    assert iterations(host[order][:, order], sparse.amg(host[order][:, order], mixed[order])) <= 35


def test_one_near_null_vector_undoes_a_scaling(cpu):
    scale = np.exp(vector(10_000) / 2) * np.sign(vector(10_000, seed=1))
    host = scipy.sparse.diags_array(scale) @ poisson(100) @ scipy.sparse.diags_array(scale)
    assert iterations(host, sparse.amg(host, 1 / scale)) <= 30 < iterations(host, sparse.amg(host))


@pytest.mark.parametrize("n", [0, 1, 40])
def test_a_small_matrix_is_inverted(device, n):
    host = np.eye(n) * 3 + np.random.default_rng(0).random((n, n))
    np.testing.assert_allclose(tp.to_numpy(sparse.amg(host)(host @ vector(n))), vector(n), atol=1e-12)


def test_it_repeats_bit_for_bit_whatever_the_order_of_threads(monkeypatch):
    host, modes = truss(24)
    results = set()
    for seed in "12":
        monkeypatch.setenv("TOWPATH_SIM_SEED", seed)
        tp.init("sim:0")
        results.add(b"".join(tp.to_numpy(sparse.amg(host, given)(vector(1152))).tobytes() for given in (None, modes)))
        tp.finalize()
    assert len(results) == 1


@needs_gpu
def test_it_repeats_bit_for_bit_on_a_gpu():
    tp.init("cuda")
    for host, modes in [(poisson(60, 3), None), truss(300)]:
        assert len({tp.to_numpy(sparse.amg(host, modes)(vector(host.shape[0]))).tobytes() for _ in range(3)}) == 1


@pytest.mark.parametrize("is_elastic", [False, True])
def test_update_gives_what_a_new_set_up_would_and_recordings_follow_it(device, is_elastic):
    host, modes = truss(24) if is_elastic else (poisson(40), None)
    A, r = sparse.csr(host), tp.asarray(vector(host.shape[0]))
    M, out = sparse.amg(A, modes), tp.empty_like(r)
    with tp.record() as cycle:
        M.apply(r, out)
    before = tp.to_numpy(M(r))
    changed = 2 * host + 0.01 * scipy.sparse.eye_array(host.shape[0])  # The same connections are strong.
    A.data = sparse.csr(changed).data
    np.testing.assert_array_equal(tp.to_numpy(M(r)), before)
    M.update(A)
    cycle.replay()
    np.testing.assert_array_equal(tp.to_numpy(out), tp.to_numpy(sparse.amg(changed, modes)(r)))
    M.update(host)
    np.testing.assert_array_equal(tp.to_numpy(M(r)), before)


def test_a_refused_update_changes_nothing(cpu):
    host = poisson(30)
    M = sparse.amg(host)
    before, moved = tp.to_numpy(M(vector(900))), host.copy()
    moved.indices[2] += 1
    for bad, message in [
        (moved, "another pattern"),
        (host @ host, "another pattern"),
        (host * np.nan, "NaN"),
        (poisson(31), "Build a new one"),
        (host.astype(np.float32), "Build a new one"),
    ]:
        with pytest.raises(ValueError, match=message):
            M.update(bad)
    np.testing.assert_array_equal(tp.to_numpy(M(vector(900))), before)


def test_bad_input(cpu):
    host = poisson(5)
    for arguments, message in [
        ((np.ones((2, 3)),), "square"),
        ((np.array([[1.0, 2], [2, 0]]),), "zero on its diagonal, in row 2"),
        ((np.array([[1.0, np.inf], [2, 1]]),), "NaN or infinity"),
        ((host, np.ones((3, 25))), "shape"),
        ((host, np.ones((25, 0))), "shape"),
        ((host, np.full(25, np.nan)), "near_nullspace holds NaN"),
        ((host, np.full(25, 1j)), "complex"),
    ]:
        with pytest.raises(ValueError, match=message):
            sparse.amg(*arguments)
    with pytest.raises(ValueError, match="needs 25 values"):
        sparse.amg(host)(np.ones(24))


def test_the_finite_element_example_matches_a_dense_calculation(device):
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples/implicit_heat.py"))
    points, triangles = example["mesh"](20)
    corners = np.concatenate([np.ones((len(triangles), 3, 1)), points[triangles]], axis=2)
    areas, slopes = abs(np.linalg.det(corners)) / 2, np.linalg.inv(corners)[:, 1:]

    def assembled(blocks):
        matrix = np.zeros((400, 400))
        np.add.at(matrix, (triangles[:, :, None], triangles[:, None, :]), blocks)
        return matrix

    mass, expected = assembled(areas[:, None, None] * (1 + np.eye(3)) / 12), 3 * np.exp(-30 * (points**2).sum(axis=1))
    for u, _, info in example["simulate"](20, steps=3):
        conductivity = 1 + expected[triangles].mean(axis=1) ** 2
        stiffness = assembled(np.einsum("e,eki,ekj->eij", areas * conductivity, slopes, slopes))
        expected = np.linalg.solve(mass + 1e-3 * stiffness, mass @ expected)
        np.testing.assert_allclose(tp.to_numpy(u), expected, atol=1e-6)
        assert info.iterations <= 15
