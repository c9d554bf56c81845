"""Seeded cases for tensors, distributions and files, against NumPy. Each check takes a communicator or None."""

import contextlib
import functools
import itertools
from unittest import mock

import numpy as np
import pytest

import towpath as tp
from support.block_cases import assert_same, expanded, norms_of, random_dense, sizes
from towpath.blocks import BlockMatrix, BlockTensor, Distribution, contract, load, multiply
from towpath.blocks._distributed import files

CONTRACTIONS = [
    "abP,Pc->abc",
    "abP,baQ->QP",
    "abP,ac->Pbc",
    "cb,abP->acP",
    "abP,cdP->acbd",
    "abcd,db->ca",
    "ab,cd->cadb",
    "ab,cb->ac",
    "abcd,adcP->bP",
]


def block_norms(dense, cuts):
    squares = abs(dense) ** 2
    for axis, along in enumerate(cuts):
        squares = np.add.reduceat(squares, np.cumsum(along) - along, axis)
    return np.sqrt(squares)


def random_tensor(rng, cuts, dtype=np.float64, decades=0):
    """Half the blocks are missing, and all of those at one index of each axis."""
    counts = [len(along) for along in cuts]
    weights = (rng.random(counts) < 0.5) * 10 ** -(decades * rng.random(counts))
    for axis, along in enumerate(cuts):
        np.moveaxis(weights, axis, 0)[rng.integers(len(along))] = 0
        weights = weights.repeat(along, axis)
    real, imag = rng.standard_normal((2, *weights.shape)) * weights
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def blocks_of(dense, cuts):
    edges = [np.cumsum([0, *along]) for along in cuts]
    for place in np.argwhere(block_norms(dense, cuts)).tolist():
        yield *place, dense[tuple(slice(edge[i], edge[i + 1]) for edge, i in zip(edges, place, strict=True))]


def assert_tensor(found, expected, comm):
    assert_same(found.to_dense(), expected)
    assert {found.owner(*place) for *place, _ in found} <= {comm.rank if comm else 0}
    assert found.block_count == np.count_nonzero(block_norms(expected, found.sizes))


def check_contractions(comm, dtype=np.float64, contractions=CONTRACTIONS, seed=0):
    rng = np.random.default_rng(seed)
    for subscripts in contractions:
        cuts = {letter: sizes(rng, rng.integers(3, 6), (1, 2)) for letter in "abcdPQ"}
        dense, tensors = [], []
        for letters in subscripts.partition("->")[0].split(","):
            own = [cuts[letter] for letter in letters]
            split = rng.permutation(len(own))[: rng.integers(1, 3)] if rng.random() < 0.7 else None
            dense.append(t := random_tensor(rng, own, dtype))
            make, given = (
                (BlockTensor.from_dense, t) if rng.random() < 0.5 else (BlockTensor.from_blocks, blocks_of(t, own))
            )
            options = {"dtype": dtype} if make == BlockTensor.from_blocks else {}
            tensors.append(make(given, own, comm=comm, split=split, **options))
        assert_tensor(contract(subscripts, *tensors), np.einsum(subscripts, *dense), comm)


def check_filtered_contractions(comm):
    rng, eps = np.random.default_rng(1), 1e-3
    cuts = [sizes(rng, count, (1, 2)) for count in (6, 5, 7)]
    t, m = random_tensor(rng, cuts, decades=6), random_tensor(rng, cuts[2:] * 2, decades=3)
    T, M = BlockTensor.from_dense(t, cuts, comm=comm), BlockMatrix.from_dense(m, cuts[2], comm=comm)
    for subscripts, other, dense in ("abP,Pc->abc", M, m), ("abP,abQ->PQ", T, t):
        found, exact = contract(subscripts, T, other, filter_eps=eps), np.einsum(subscripts, t, dense)
        left = block_norms(tp.to_numpy(found.to_dense()), found.sizes)
        assert 0 < block_norms(tp.to_numpy(found.to_dense()) - exact, found.sizes).max() <= 2 * eps
        assert left[left > 0].min() >= eps and found.block_count < np.count_nonzero(block_norms(exact, found.sizes))


def check_tensor_operations(comm):
    rng = np.random.default_rng(2)
    cuts = [sizes(rng, count, (1, 2)) for count in (4, 3, 5)]
    t, u = random_tensor(rng, cuts), random_tensor(rng, cuts)
    listed = list(blocks_of(t, cuts))
    T = BlockTensor.from_blocks(listed[comm.rank :: comm.size] if comm else listed, cuts, comm=comm, local=True)
    U = BlockTensor.from_dense(u.transpose(1, 2, 0), [*cuts[1:], cuts[0]], comm=comm).transpose(2, 0, 1)
    for found, expected in [
        (T - 2 * U, t - 2 * u),
        (U * T / -4, u * t / -4),
        (T.redistributed((2, 0)).map(tp.tanh), np.tanh(t)),
        (U.transpose(), u.T),
    ]:
        assert_tensor(found, expected, comm)
    assert (T.dot(U), U.norm()) == pytest.approx((np.vdot(t, u), np.linalg.norm(u)))
    *place, values = next(blocks_of(u, cuts))
    missing = tuple(np.argwhere(block_norms(u, cuts) == 0)[0])
    assert np.array_equal(U[place], values) and tuple(place) in U and missing not in U and not U[missing].any()
    assert all(np.array_equal(block[-1], next(b[-1] for b in listed if b[:-1] == block[:-1])) for block in T)
    assert_same(contract("abP,abQ->QP", T, U).to_matrix(), np.einsum("abP,abQ->QP", t, u))
    spoiled = BlockTensor.from_blocks({tuple(place): values * np.nan}, cuts, comm=comm)
    with pytest.raises(ValueError, match=rf"contract: block \({', '.join(map(str, place))}\) of B holds NaN"):
        contract("abP,aQP->bQ", T, spoiled)


@contextlib.contextmanager
def elements_sent(comm):
    """Gives a function for the elements of blocks that all ranks have sent so far."""
    wrapper = type(comm)
    with mock.patch.object(
        wrapper, "_start_without_copies", autospec=True, side_effect=wrapper._start_without_copies
    ) as spy:
        yield lambda: comm.allreduce(
            sum(array.size for call in spy.call_args_list for _, array in call.args[1] if array.dtype.kind != "i")
        )


def check_large_operands_stay(comm):
    rng = np.random.default_rng(3)
    long, short, few = np.tile([1, 2], 40), np.tile([1, 2], 5), np.array([1, 2])
    t, m, a = (rng.standard_normal(shape) for shape in ((120, 15, 3), (3, 3), (120, 120)))
    T, M = BlockTensor.from_dense(t, [long, short, few], comm=comm), BlockTensor.from_dense(m, [few, few], comm=comm)
    A, X = BlockMatrix.from_dense(a, long, comm=comm), BlockMatrix.from_dense(x := t[:, 0], long, few, comm=comm)
    small, wide = BlockMatrix.from_dense(m, few, comm=comm), X.T
    for work, expected, most in [
        (lambda: contract("abP,Pc->abc", T, M), t @ m, m.size),
        (lambda: contract("Pc,abP->cab", M, T), np.einsum("Pc,abP->cab", m, t), m.size),
        (lambda: contract("abP,abQ->PQ", T, T), np.einsum("abP,abQ->PQ", t, t), m.size),
        (lambda: X @ small, x @ m, m.size),
        (lambda: X.T @ X, x.T @ x, m.size),
        (lambda: A @ X, a @ x, 2 * x.size),
        (lambda: wide @ A, x.T @ a, 2 * x.size),
    ]:
        with elements_sent(comm) as sent:
            assert_same(work().to_dense(), expected)
            assert 0 < sent() <= most * comm.size


def random_distribution(rng, rows, columns, comm):
    ranks = comm.size if comm else 1
    height = rng.choice([height for height in range(1, ranks + 1) if ranks % height == 0])
    shape = height, ranks // height
    return Distribution(rng.integers(shape[0], size=len(rows)), rng.integers(shape[1], size=len(columns)), shape)


def check_distributions(comm, seeds=range(3)):
    rank = comm.rank if comm else 0
    for seed in seeds:
        rng = np.random.default_rng(seed)
        m, k, n = (sizes(rng, count) for count in np.roll([30, 30, 5], seed))
        a, b, c = (random_dense(rng, *pair) for pair in ((m, k), (k, n), (m, n)))
        chosen = [random_distribution(rng, *pair, comm) for pair in ((m, k), (k, n), (m, n))]
        A = BlockMatrix.from_dense(a, m, k, comm=comm, distribution=chosen[0])
        B = BlockMatrix.from_dense(b, k, n, comm=comm).redistributed(chosen[1])
        C = BlockMatrix.from_blocks(blocks_of(c, (m, n)), m, n, comm=comm, distribution=chosen[2])
        product, retain = A @ B, seed % 2 == 1
        assert_same(C - product.T.T, c - a @ b)
        multiply(A, B, C, 2, -1, retain_sparsity=retain)
        assert_same(C, (2 * a @ b - c) * expanded((norms_of(c, m, n) > 0) | (not retain), m, n))
        for matrix, given in zip((A, B, C), chosen, strict=True):
            owners = np.add.outer(np.array(given.rows) * given.shape[1], given.columns)
            assert matrix.distribution == given and matrix.owner(-1, 2) == owners[-1, 2]
            assert all(owners[i, j] == rank for i, j, _ in matrix)
        assert all(product.owner(i, j) == rank for i, j, _ in product)


def check_dense_slabs(comm):
    rng = np.random.default_rng(4)
    m, n, (rank, ranks) = sizes(rng, 7), sizes(rng, 9), (comm.rank, comm.size) if comm else (0, 1)
    a, s, x = random_dense(rng, m, n), random_dense(rng, n, n), rng.standard_normal((sum(n), 3))
    own = np.split(np.arange(len(x)), [0, *np.sort(rng.integers(len(x), size=ranks))][: ranks - 1])[rank]
    A, S = (
        BlockMatrix.from_dense(a, m, n, comm=comm),
        BlockMatrix.from_dense(s + s.T, n, comm=comm, symmetry="symmetric"),
    )
    for found, expected in [
        (A.times_local(np.asfortranarray(x[own])), np.array_split(a @ x, ranks)[rank]),
        (A.times_local(x[own], rows=len(a) if rank == 0 else 0), (a @ x)[: len(a) if rank == 0 else 0]),
        (S.times_local(x[own, 0]), ((s + s.T) @ x[:, 0])[own]),
    ]:
        np.testing.assert_allclose(tp.to_numpy(found), expected, atol=1e-13, strict=True)
    with pytest.raises(ValueError, match=f"must add up to {len(x)} and {len(a)}"):
        A.times_local(x[:0])


def check_antisymmetry_scaling_and_functions(comm, dtype=np.float64, symmetry="antisymmetric"):
    rng = np.random.default_rng(5)
    n = sizes(rng, 8)
    (p, q), (v, w) = (random_dense(rng, n, n, dtype) for _ in range(2)), rng.standard_normal((2, sum(n)))
    flipped = (lambda x: x.T) if symmetry == "antisymmetric" else (lambda x: x.conj().T)
    a, s, even = p - flipped(p), q + flipped(q), symmetry.removeprefix("anti")
    A, S = (BlockMatrix.from_dense(x, n, comm=comm, symmetry=kind) for x, kind in ((a, symmetry), (s, even)))
    commutator = multiply(S, A @ S, BlockMatrix(n, dtype=dtype, comm=comm, symmetry=symmetry))
    for found, expected, kind in [
        (A.T + A.H * 3, a.T + a.conj().T * 3, symmetry),
        (A * A, a * a, even),
        (A - S, a - s, None),
        (A.plus_diagonal(2), a + 2 * np.eye(len(a)), None),
        (commutator, s @ a @ s, symmetry),
        (A.scaled(v, v), v[:, None] * a * v, symmetry),
        (A.scaled(columns=w), a * w, None),
        (S.scaled(v, w), v[:, None] * s * w, None),
        (A.map(tp.cos), np.cos(a) * expanded(norms_of(a, n, n) > 0, n, n), None),
        (S.map(lambda x: x * x), s * s, "symmetric" if even == "symmetric" else None),
    ]:
        assert_same(found, expected)
        assert found.symmetry == kind
    assert all(np.array_equal(A[i, j], values) for i, j, values in itertools.islice(blocks_of(a, (n, n)), 0, None, 5))
    assert A.block_count == np.count_nonzero(np.triu(norms_of(a, n, n)))
    assert (A.norm(), A.dot(A)) == pytest.approx((np.linalg.norm(a), np.vdot(a, a)))


@functools.cache
def _saved():
    rng = np.random.default_rng(6)
    n, cuts = sizes(rng, 9), [sizes(rng, count, (1, 2)) for count in (4, 3, 5)]
    a = random_dense(rng, n, n, np.complex64)
    return n, a - a.T, cuts, random_tensor(rng, cuts)


def save_samples(comm, folder):
    n, a, cuts, t = _saved()
    with mock.patch.object(files, "_PART_ELEMENTS", 50):
        BlockMatrix.from_dense(a, n, comm=comm, symmetry="antisymmetric").save(folder / "matrix.npz")
        BlockTensor.from_dense(t.T, cuts[::-1], comm=comm).transpose().save(folder / "tensor.npz")


def assert_samples_load(comm, folder):
    n, a, _, t = _saved()
    chosen = random_distribution(np.random.default_rng(7), n, n, comm)
    A, T = load(folder / "matrix.npz", comm=comm, distribution=chosen), load(folder / "tensor.npz", comm=comm, split=1)
    assert (A.symmetry, A.dtype, A.distribution, T.split) == ("antisymmetric", a.dtype, chosen, (1,))
    assert np.array_equal(A.to_scipy().toarray(), a) and np.array_equal(tp.to_numpy(T.to_dense()), t)
    assert all(found.owner(*place) == (comm.rank if comm else 0) for found in (A, T) for *place, _ in found)
