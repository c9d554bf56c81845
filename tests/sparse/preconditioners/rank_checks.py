"""Checks of preconditioners on ranks. Every rank runs those that the command line names."""

import numpy as np
import pytest
import scipy.sparse
from support import ranks
from support.elliptic import grid, insulated, line, poisson, truss

import towpath as tp
from towpath import sparse
from towpath.sparse._preconditioners import factorised


def whole(comm, x):
    return np.concatenate(comm.allgather(tp.to_numpy(x)))


def iterations(comm, A, host, M, method=sparse.cg):
    b = host @ np.random.default_rng(0).random(host.shape[0])
    x, info = method(A, b, preconditioner=M)
    assert np.linalg.norm(b - host @ (whole(comm, x) if comm else tp.to_numpy(x))) <= 1e-8 * np.linalg.norm(b)
    return info.iterations


def assert_like_one_process(comm, host, modes=None, method=sparse.cg):
    A = sparse.csr(host, comm=comm)
    alone = comm.bcast(iterations(None, host, host, sparse.amg(host, modes), method) if comm.rank == 0 else None)
    M = sparse.amg(A, modes)
    assert iterations(comm, A, host, M, method) <= 1.3 * alone
    return M


def check_multigrid_spans_the_ranks(comm):
    M = assert_like_one_process(comm, poisson(70))
    assert len(M._levels) == 3 and all(0 < len(level.layout.rows) < level.layout.size for level in M._levels)
    x, y = np.random.default_rng(1).random((2, 4900))
    assert x @ whole(comm, M(y)) == pytest.approx(y @ whole(comm, M(x)), rel=1e-12)


def check_other_problems_take_as_few_iterations(comm):
    assert_like_one_process(comm, poisson(24, 3))
    assert_like_one_process(comm, grid(1e-3 * line(90), line(90)))
    assert_like_one_process(comm, insulated(60))
    shuffled = np.random.default_rng(0).permutation(3600)
    assert_like_one_process(comm, poisson(60)[shuffled][:, shuffled])
    signs = np.sign(np.cos(np.arange(3600)))
    assert_like_one_process(comm, scipy.sparse.csr_array(poisson(60) * signs * signs[:, None]), signs)
    assert_like_one_process(comm, *truss(45))  # The ranks' borders cut through nodes.
    assert_like_one_process(comm, grid(line(50, 1), line(50, 0.3)), method=sparse.gmres)


def check_update_and_ranks_without_rows(comm):
    host = poisson(40)
    own = slice(0, 0) if comm.rank == 0 else slice(*(1600 * np.array([comm.rank - 1, comm.rank]) // (comm.size - 1)))
    changed = scipy.sparse.csr_array(2 * host + 0.01 * scipy.sparse.eye_array(1600))
    first, second = (sparse.csr(matrix[own], comm=comm, local=True) for matrix in (host, changed))
    M, r = sparse.amg(first), np.cos(np.arange(1600))
    M.update(second)
    np.testing.assert_array_equal(whole(comm, M(r)), whole(comm, sparse.amg(second)(r)))
    assert iterations(comm, second, changed, M) <= 18
    assert iterations(comm, second, changed, sparse.ilu(second)) <= 30


def check_factors(comm):
    host, x = grid(line(20, 1), line(20)), np.cos(np.arange(400))
    A = sparse.csr(host, comm=comm)
    np.testing.assert_allclose(whole(comm, factorised(A)(host @ x)), x, atol=1e-12)
    own = A.local_rows
    np.testing.assert_allclose(tp.to_numpy(sparse.ilu(A, drop_tol=0)(host[own, own] @ x[own])), x[own], atol=1e-12)


def check_errors_reach_every_rank(comm):
    host = poisson(20).tolil()
    host[399, 399] = 0
    with pytest.raises(ValueError, match="zero on its diagonal, in row 400"):
        sparse.amg(sparse.csr(host, comm=comm))
    with pytest.raises(ValueError, match="differ in near_nullspace"):
        sparse.amg(sparse.csr(poisson(20), comm=comm), np.ones(400) if comm.rank else None)
    host[399, :] = 0
    for make in (factorised, sparse.ilu):
        with pytest.raises(ValueError, match="singular"):
            make(sparse.csr(host, comm=comm))


if __name__ == "__main__":
    ranks.main(globals())
