"""Seeded cases against dense NumPy. Each check takes a communicator or None, so ranks run them too."""

import contextlib
import itertools
import re
from pathlib import Path

import numpy as np
import pytest

import towpath as tp
from support.common import DATA, WatchedPool
from towpath.blocks import BlockMatrix, multiply
from towpath.compressed import product_batches

WATER = DATA / "water" / "water32.npz"
WATER_EXAMPLE = Path(__file__).parents[2] / "examples" / "water_density.py"
SIZES = (1, 2, 3, 5, 8)


def sizes(rng, count, choices=SIZES):
    """With every choice among them, so that all cases share their compiled arithmetic."""
    return rng.permutation([*choices, *rng.choice(choices, count - len(choices))])


def expanded(per_block, rows, columns):
    return np.repeat(np.repeat(per_block, rows, 0), columns, 1)


def norms_of(dense, rows, columns):
    squares = np.add.reduceat(abs(dense) ** 2, np.cumsum(rows) - rows, 0)
    return np.sqrt(np.add.reduceat(squares, np.cumsum(columns) - columns, 1))


def random_dense(rng, rows, columns, dtype=np.float64, density=0.4, decades=0):
    """One block row and one block column are empty. The blocks' sizes vary over so many powers of ten."""
    weights = (rng.random((len(rows), len(columns))) < density) * 10 ** -(
        decades * rng.random((len(rows), len(columns)))
    )
    weights[rng.integers(len(rows))] = weights[:, rng.integers(len(columns))] = 0
    real, imag = rng.standard_normal((2, sum(rows), sum(columns))) * expanded(weights, rows, columns)
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def with_symmetry(dense, symmetry):
    return dense + (dense.conj() if symmetry == "hermitian" else dense).T if symmetry else dense


def assert_same(found, expected, dtype=None):
    found = tp.to_numpy(found.to_dense() if isinstance(found, BlockMatrix) else found)
    assert (found.shape, found.dtype) == (expected.shape, dtype or expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=0, atol=100 * np.finfo(found.dtype).eps * abs(expected).max())


@contextlib.contextmanager
def small_batches(limit):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(product_batches, "batch_limit", lambda engine: limit)
        yield


def check_every_option_of_multiply(comm, dtype=np.float64, seeds=range(12)):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        m, k, n = (sizes(rng, rng.integers(5, 12)) for _ in range(3))
        a, b, c = (random_dense(rng, *sizes, dtype) for sizes in ((m, k), (k, n), (m, n)))
        turn = 1j if a.dtype.kind == "c" else 0
        alpha, beta, retain = [1, -0.5 + turn, 2, 0][seed % 4], [0, 1, 0.25 - turn][seed % 3], seed % 5 < 2
        A = BlockMatrix.from_dense(a.T, k, m, comm=comm).T if seed % 2 else BlockMatrix.from_dense(a, m, k, comm=comm)
        B = BlockMatrix.from_dense(b.conj().T, n, k, comm=comm).H
        C = BlockMatrix.from_dense(c, m, n, comm=comm)
        limits = {"rows": range(1, 4), "columns": slice(2, None), "inner": slice(-3)} if seed // 2 % 2 else {}
        changes, summed = np.zeros((len(m), len(n)), bool), np.zeros(len(k), bool)
        changes[(slice(1, 4), slice(2, None)) if limits else ...] = summed[limits.get("inner", ...)] = True
        changes &= (norms_of(c, m, n) > 0) | (not retain)
        expected = np.where(expanded(changes, m, n), alpha * (a * summed.repeat(k)) @ b + beta * c, c)
        before = C.block_count
        with small_batches(60 if seed % 3 == 1 else 1 << 20):
            assert multiply(A, B, C, alpha, beta, retain_sparsity=retain, **limits) is C
        assert_same(C, expected)
        assert C.block_count == (before if retain else np.count_nonzero(norms_of(expected, m, n)))
    assert_same(A @ B, a @ b)


def check_the_result_may_be_an_operand(comm):
    rng = np.random.default_rng(1)
    n = sizes(rng, 9)
    a = random_dense(rng, n, n)
    A = BlockMatrix.from_dense(a, n, comm=comm)
    earlier = A.copy()
    multiply(A, A, A, -1, 2)
    assert_same(A, 2 * a - a @ a)
    assert_same(earlier, a)


def check_symmetric_products(comm, dtype=np.float64, symmetry="symmetric"):
    rng = np.random.default_rng(2)
    n = sizes(rng, 9)
    a, c = (with_symmetry(random_dense(rng, n, n, dtype, 0.25), symmetry) for _ in range(2))
    A, C = (BlockMatrix.from_dense(matrix, n, comm=comm, symmetry=symmetry) for matrix in (a, c))
    assert A.block_count == np.count_nonzero(np.triu(norms_of(a, n, n)))
    assert_same(A @ C, a @ c)
    multiply(A, A, C, 0.3, 2)
    assert_same(C, 0.3 * a @ a + 2 * c)
    assert C.symmetry == symmetry and all(i <= j for i, j, _ in C.blocks())


def check_the_filter_follows_its_rule(comm):
    rng, eps, alpha = np.random.default_rng(3), 1e-3, -3
    m, k, n = (sizes(rng, count) for count in (14, 16, 15))
    a, b, c = (random_dense(rng, *sizes, density=0.6, decades=7) for sizes in ((m, k), (k, n), (m, n)))
    A, B, C = (BlockMatrix.from_dense(x, *operand, comm=comm) for x, *operand in ((a, m, k), (b, k, n), (c, m, n)))
    a_norms, b_norms, expected = norms_of(a, m, k), norms_of(b, k, n), c / 2
    floors = eps / np.maximum(np.count_nonzero(a_norms, 1), 1)[:, None]
    for at, inner in enumerate(np.split(np.arange(sum(k)), np.cumsum(k)[:-1])):
        counted = abs(alpha) * np.outer(a_norms[:, at], b_norms[at]) >= floors
        expected += alpha * a[:, inner] @ b[inner] * expanded(counted, m, n)
    keep, exact = norms_of(expected, m, n) >= eps, alpha * a @ b + c / 2
    multiply(A, B, C, alpha, 0.5, eps)
    assert_same(C, expected * expanded(keep, m, n))
    assert C.block_count == keep.sum() < np.count_nonzero(norms_of(exact, m, n))
    assert eps / 100 < norms_of(tp.to_numpy(C.to_dense()) - exact, m, n).max() <= 2 * eps


def check_results_repeat_bit_for_bit(comm):
    rng = np.random.default_rng(4)
    n = sizes(rng, 200 if tp.device().kind == "cuda" else 24)
    A = BlockMatrix.from_dense(random_dense(rng, n, n, decades=6), n, comm=comm)
    first = tp.to_numpy((A @ A).to_dense())
    assert np.array_equal(tp.to_numpy((A @ A).to_dense()), first)
    tp.trim()  # or the same lists would be used again
    with small_batches(2000):
        assert np.array_equal(tp.to_numpy((A @ A).to_dense()), first)


def check_every_form_gives_the_same_matrix(comm, dtype=np.float64):
    import scipy.sparse  # Most ranks can do without, and it is slow to import.

    rng = np.random.default_rng(5)
    m, n = sizes(rng, 7), sizes(rng, 9)
    a = random_dense(rng, m, n, dtype)
    tops, lefts = np.cumsum([0, *m]), np.cumsum([0, *n])
    listed = [(i, j, a[tops[i] : tops[i + 1], lefts[j] : lefts[j + 1]]) for i, j in np.argwhere(norms_of(a, m, n))]
    share = listed[comm.rank :: comm.size] if comm else listed
    filled = BlockMatrix(m, n, dtype, comm=comm)
    for i, j, values in listed:
        filled[i, j] += values
    for A in (
        BlockMatrix.from_dense(tp.asarray(a), m, n, comm=comm),
        BlockMatrix.from_scipy(scipy.sparse.csc_array(a), m, n, comm=comm),
        BlockMatrix.from_blocks(listed[::-1], m, n, comm=comm),
        BlockMatrix.from_blocks({(i, j): values for i, j, values in share}, m, n, comm=comm, local=True),
        filled,
    ):
        assert (A.shape, A.dtype, A.block_count) == (a.shape, a.dtype, len(listed))
        assert np.array_equal(tp.to_numpy(A.to_dense()), a) and np.array_equal(A.to_scipy().toarray(), a)
    own = list(A.blocks())
    everyone = sorted(itertools.chain(*comm.allgather(own)), key=lambda block: block[:2]) if comm else own
    assert all(x[:2] == y[:2] and np.array_equal(x[2], y[2]) for x, y in zip(everyone, listed, strict=True))
    assert not comm or comm.size == 1 or len(own) < len(listed)
    (i, j, values), (p, q, other) = listed[:2]
    del A[i, j]
    A[p, q] = 2 * A[p, q]
    assert (i, j) not in A and (p, q) in A and not A[i, j].any() and A.block_count == len(listed) - 1
    values[...], other[...] = 0, 2 * other
    assert_same(A, a)


def check_operations(comm, dtype=np.float64, symmetries=(None, "symmetric")):
    rng = np.random.default_rng(6)
    n = sizes(rng, 8)
    z, x = 2 - 1j if np.dtype(dtype).kind == "c" else 2, rng.standard_normal((sum(n), 3))
    for first, second in itertools.product(symmetries, repeat=2):
        a, b = (with_symmetry(random_dense(rng, n, n, dtype, 0.3, 2), matrix) for matrix in (first, second))
        A, B = (BlockMatrix.from_dense(d, n, comm=comm, symmetry=pair) for d, pair in ((a, first), (b, second)))
        assert_same(A - B, a - b)
        assert_same(A * B, a * b)
        assert (A + B).symmetry == (first if first == second else None)
        assert A.dot(B) == pytest.approx(np.vdot(a, b))
        if first != second:
            continue
        for found, expected in [
            (A.T, a.T),
            (A.H, a.conj().T),
            (z * -A / 4, z * -a / 4),
            (A.plus_diagonal(z), a + z * np.eye(len(a))),
            (A.plus_diagonal(x[:, 0]), a + np.diag(x[:, 0])),
            (A.filtered(0.5), a * expanded(norms_of(a, n, n) >= 0.5, n, n)),
            (A.with_symmetry(None), a),
            (A.diagonal(), a.diagonal()),
            (A @ x, a @ x),
            (x[:, 1] @ A, x[:, 1] @ a),
        ]:
            assert_same(found, expected)
        radii = abs(a).sum(1) - abs(a.diagonal())
        bounds = (a.diagonal().real - radii).min(), (a.diagonal().real + radii).max()
        found = A.trace(), *(A.norm(order) for order in ("fro", 1, np.inf, "max")), *A.gershgorin_bounds()
        expected = a.trace(), *(np.linalg.norm(a, order) for order in ("fro", 1, np.inf)), abs(a).max(), *bounds
        assert found == pytest.approx(expected)


def check_errors_leave_the_result_alone(comm):
    rng = np.random.default_rng(7)
    n = sizes(rng, 6)
    a = random_dense(rng, n, n)
    A, C = (BlockMatrix.from_dense(a, n, comm=comm) for _ in range(2))
    other, spoiled = BlockMatrix.from_dense(a, n[::-1], comm=comm), A.copy()
    spoiled[4, 2] = np.full((n[4], n[2]), np.nan)
    for error, message, arguments in [
        (ValueError, "A's block columns and B's block rows must have the same sizes, but number", (A, other, C)),
        (ValueError, r"block \(4, 2\) of B holds NaN", (A, spoiled, C)),
        (ValueError, r"block \(4, 2\) of A holds NaN", (spoiled.filtered(1), A, C, 1, 0, 1e-3)),
        (ValueError, "alpha is nan", (A, A, C, np.nan)),
        (ValueError, "filter_eps is -1", (A, A, C, 1, 0, -1)),
        (ValueError, "beta applies to C", (A, A, None, 1, 1)),
        (TypeError, "C is float64, and would lose the imaginary part", (A, A, C, 1j)),
        (TypeError, "B is a ndarray", (A, a, C)),
    ]:
        with pytest.raises(error, match=message):
            multiply(*arguments)
    assert np.array_equal(tp.to_numpy(C.to_dense()), a)
    assert_same(multiply(A, A, spoiled), a @ a)  # With a beta of 0, C is not read.
    with pytest.raises(ValueError, match=r"Block \(0, 1\) is given twice"):
        BlockMatrix.from_blocks([(0, 1, [[1.0]]), (1, 0, [[1.0]])], [1, 1], comm=comm, symmetry="symmetric")


def check_any_allocation_may_fail(comm, operation=lambda C: multiply(C, C, C, 2, 1, 1e-3, inner=slice(4)), step=1):
    """Each one in turn, on the last rank. All ranks must raise, with C as it was."""
    rng = np.random.default_rng(9)
    a = with_symmetry(random_dense(rng, SIZES, SIZES, density=0.7), "symmetric")
    A, is_last = (
        BlockMatrix.from_dense(a, SIZES, comm=comm, symmetry="symmetric"),
        not comm or comm.rank == comm.size - 1,
    )
    engine, a[0, 0] = A._store.values._view.engine, 7
    for granted in itertools.count(0, step):
        C, asked = A * 1, itertools.count()  # Its values are still to be computed, and a change is waiting.
        C[0, 0] = [[7]]

        def fail_if_due(granted=granted, asked=asked):
            if is_last and next(asked) == granted:
                raise MemoryError("no room")

        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(MemoryError):
            patch.setattr(engine, "pools", [WatchedPool(engine.pools[0], fail_if_due), *engine.pools[1:]])
            operation(C)
            break
        assert np.array_equal(C.to_scipy().toarray(), a)
    assert granted > 20 and (not comm or comm.allgather(granted) == [granted] * comm.size)


def assert_water_report(text):
    (states,), (energy,) = (re.findall(rf"{label}: (\S+)", text) for label in (r"trace\(P S\)", "band energy"))
    assert (float(states), float(energy)) == pytest.approx((160, float(np.load(WATER)["band_energy"])), rel=0, abs=1e-6)
