"""An iteration of GMRES and of BiCGStab, beside CuPy's."""

from functools import partial

import cupy
import cupyx.scipy.sparse
import cupyx.scipy.sparse.linalg as peers
import numpy as np
from harness.measure import Row, per_iteration
from problems.general import convection_diffusion

import towpath as tp
from towpath import sparse


def _ours(method, A, b, iterations):
    x, info = method(A, b, rtol=0, maxiter=iterations, preconditioner=None)
    tp.wait()
    assert info.iterations == iterations
    return x


def _theirs(method, A, b, iterations):
    x, stopped_at = method(A, b, rtol=0, maxiter=iterations)
    cupy.cuda.runtime.deviceSynchronize()
    assert stopped_at == iterations
    return x


def unsymmetric_iterations(side=200):
    host, b = convection_diffusion(side), np.random.default_rng(0).standard_normal(side**3)
    ours, theirs = (sparse.csr(host), tp.asarray(b)), (cupyx.scipy.sparse.csr_matrix(host), cupy.asarray(b))
    # Where CuPy has no BiCGStab, CGS is its nearest method: two products an iteration, and two dot products fewer.
    nearest = "bicgstab" if hasattr(peers, "bicgstab") else "cgs"
    for title, method, name, peer, few, many in (
        ("GMRES(30)", sparse.gmres, "gmres", partial(peers.gmres, restart=30), 30, 180),
        ("BiCGStab", sparse.bicgstab, nearest, getattr(peers, nearest), 4, 52),
    ):
        solvers = {"ours": partial(_ours, method, *ours), "theirs": partial(_theirs, peer, *theirs)}
        if name != "cgs":
            x, expected = tp.to_numpy(solvers["ours"](few)), solvers["theirs"](few).get()
            assert np.linalg.norm(x - expected) <= 1e-6 * np.linalg.norm(expected)
        micros = {who: seconds * 1e6 for who, seconds in per_iteration(solvers, few, many, rounds=3).items()}
        work = f"{title} iteration, convection-diffusion {side}³"
        yield Row(work, "µs", micros["ours"], f"cupyx.scipy's {name}", micros["theirs"], 1.5)


BENCHMARKS = [unsymmetric_iterations]
