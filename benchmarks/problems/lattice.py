"""Block-sparse problems for both the CPU and the GPU: a periodic lattice, and a chain of water molecules."""

import os
import runpy
from pathlib import Path

import numpy as np
from harness.measure import Row, medians

import towpath as tp
from towpath import blocks
from towpath.blocks._product import plans
from towpath.blocks._storage.listed import Listed
from towpath.blocks._storage.pattern import Pattern
from towpath.blocks._storage.store import Store, block_norms
from towpath.blocks._tensors.building import from_listed

REACH = 10  # a squared distance, which gives 147 blocks in a row
ROOT = Path(__file__).parents[2]
WATER = Path(os.environ.get("TOWPATH_TEST_DATA", ROOT.parent / "shared" / "data"), "water", "water32.npz")


def squared_distances(side):
    sites = np.indices((side,) * 3).reshape(3, -1)
    apart = abs(sites[:, :, None] - sites[:, None, :])
    return (np.minimum(apart, side - apart) ** 2).sum(0)


def lattice(side, cycle):
    """A random matrix with a block for each pair of near sites of a periodic cube, and its square's useful flops."""
    near = squared_distances(side) <= REACH
    sizes = np.resize(cycle, side**3)
    # Far quicker than handing over a quarter of a million blocks from the host.
    blank = blocks.BlockMatrix(sizes)
    pattern = Pattern.from_host(blank._rows, blank._columns, *np.nonzero(near))
    A = blank._like(Store(pattern, tp.random.default_rng(0).standard_normal(pattern.elements)), None)
    return A, 2 * int(((near @ sizes) ** 2 * sizes).sum())


def square(A, filter_eps=0, from_nothing=True):
    """Computes A @ A and waits. From nothing, the time includes finding the pattern and listing the products."""
    if from_nothing:
        plans.forget()
    C = blocks.multiply(A, A, filter_eps=filter_eps)
    tp.wait()
    return C


def decaying(A, side):
    """The lattice's matrix with blocks that shrink with distance, and a `filter_eps` that skips 9 products in 10."""
    pattern, near = A._store.pattern, A._store.pattern.on_host
    scales = tp.asarray(np.exp(-2 * np.sqrt(squared_distances(side)[near.row, near.column])))
    store = Store(pattern, (A._store.values.reshape(pattern.count, -1) * scales[:, None]).ravel())
    norms = tp.to_numpy(block_norms(store)).reshape(side**3, -1)
    some = slice(0, pattern.count, 23)
    products = norms.ravel()[some, None] * norms[near.column[some]]
    return A._like(store, None), float(np.quantile(products, 0.9)) * norms.shape[1]


def check_square(A):
    x = np.random.default_rng(1).standard_normal(A.shape[1])
    expected = A @ (A @ x)
    assert float(abs(square(A) @ x - expected).max()) < 1e-10 * float(abs(expected).max())


def tensor_beside(M, size):
    """T[a, b, P] with b and P near a, so many that its product with the lattice's matrix is as much work as M @ M."""
    near = M._store.pattern.on_host.column.reshape(len(M.row_sizes), -1)
    pairs = [(a, b) for a in range(len(near)) for b in near[a]][: len(near) // size]
    places, sizes = np.array([(a, b, P) for a, b in pairs for P in near[a]], np.int64), (M.row_sizes,) * 3
    values = tp.random.default_rng(1).standard_normal(len(places) * size**3)
    return blocks.BlockTensor._of(from_listed(Listed.packed(places, sizes, values), sizes, (0,), M._grid, False))


def contractions(side, rounds, size=13):
    """A tensor times the lattice's matrix, beside that matrix's square. Both start from nothing."""
    M, flops = lattice(side, [size])
    T, near = tensor_beside(M, size), M._store.pattern.on_host.column.reshape(side**3, -1)
    own_flops = 2 * size**4 * T.block_count * near.shape[1]
    # The tensor is stored with P along its matrix's columns, so only the sum over b reorders its elements.
    for subscripts, summed in ("abP,Pc->abc", 2), ("abP,bc->acP", 1):

        def contract(subscripts=subscripts):
            plans.forget()
            result = blocks.contract(subscripts, T, M)
            tp.wait()
            return result

        terms = (np.einsum(subscripts, T[tuple(np.eye(3, dtype=int)[summed] * k)], M[k, 0]) for k in near[0])
        np.testing.assert_allclose(contract()[0, 0, 0], sum(terms), atol=1e-9)
        seconds = medians({"ours": contract, "theirs": lambda: square(M)}, rounds=rounds)
        ours, peer = own_flops / seconds["ours"] / 1e9, flops / seconds["theirs"] / 1e9
        yield Row(f"Block contraction {subscripts}, blocks of {size}", "GFLOP/s", ours, "Block multiply", peer, 0.8)


def water_chain():
    if not WATER.exists():
        print(f"Leaving out the water chain, as there is no {WATER}.")
        return
    load, seconds, memory = runpy.run_path(str(ROOT / "examples" / "water_density.py"))["load"], {}, {}
    for molecules in 320, 3200:
        F, S, occupied = load(WATER, molecules, 1e-7)
        pool = F._store.values._view.engine.pools[0]
        pool.peak = 0

        def solve(F=F, S=S, occupied=occupied):
            S = S.copy()  # which has no inverse root yet
            assert abs(blocks.density_matrix(F, S, occupied).dot(S) / occupied - 1) < 1e-6

        seconds[molecules], memory[molecules] = medians({"ours": solve}, rounds=1)["ours"], pool.peak
        yield Row(f"Density matrix, {molecules:,} waters", "s", seconds[molecules])
        yield Row("Its peak memory", "MB", memory[molecules] / 1e6)
    yield Row("Growth of its time", "times", seconds[3200] / seconds[320], target=12)
    yield Row("Growth of its memory", "times", memory[3200] / memory[320], target=12)
