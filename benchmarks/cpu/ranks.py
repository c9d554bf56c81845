"""CG on one-thread MPI ranks, beside one process with as many threads. The target is for 8 of each, on 16 cores.

Both jobs run one long solve, and pause in its callback so that they take turns, a batch of iterations each.
"""

import os
import statistics
import subprocess
import sys
import time

import numpy as np
from harness.jobs import environment, mpiexec
from harness.measure import Row

import towpath as tp
from towpath import sparse
from towpath.cli.poisson import poisson
from towpath.sparse._solvers.methods.base import BATCH

SIDE, TURNS = 200, 7


def start_job(launcher, threads):
    command = [*launcher, sys.executable, "-m", __name__, *(["ranks"] if launcher else [])]
    variables = environment(TOWPATH_DEVICE="cpu", TOWPATH_THREADS=str(threads))
    return subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def next_report(job):
    """The seconds of an iteration in the job's latest batch, and its residual."""
    if not (line := job.stdout.readline()):
        raise RuntimeError(f"{job.args[0]} ended early, with status {job.wait()}.")
    return [float(word) for word in line.split()]


def take_turn(job):
    os.write(job.stdin.fileno(), b"\n")
    return next_report(job)


def cg_on_ranks():
    count = min(8, len(os.sched_getaffinity(0)))
    with start_job(mpiexec(count), 1) as on_ranks, start_job([], count) as on_threads:
        for job in (on_ranks, on_threads):
            next_report(job)  # The first batch includes setting up.
        turns = np.array([(take_turn(on_ranks), take_turn(on_threads)) for _ in range(TURNS)])
    (ours, residuals), (theirs, expected) = turns.transpose(1, 2, 0)
    np.testing.assert_allclose(residuals, expected, rtol=1e-6)
    work, peer = f"CG iteration, Poisson {SIDE}³, {count} one-thread ranks", f"one rank, {count} threads"
    yield Row(work, "ms", statistics.median(ours) * 1e3, peer, statistics.median(theirs) * 1e3, 0.8)


def solve_in_turns(on_ranks):
    comm, rank, ranks = None, 0, 1
    if on_ranks:
        from towpath import mpi

        comm = mpi.Comm()
        rank, ranks = comm.rank, comm.size
    rows = slice(SIDE**3 * rank // ranks, SIDE**3 * (rank + 1) // ranks)
    A = sparse.csr(poisson(SIDE, rows), comm=comm, local=True)
    b = tp.asarray(np.random.default_rng(0).standard_normal(SIDE**3)[rows])
    start = time.perf_counter()

    def report_and_pause(iterations, residual):
        nonlocal start
        if rank == 0:
            print((time.perf_counter() - start) / BATCH, residual, flush=True)
            if iterations <= TURNS * BATCH:
                sys.stdin.readline()
        if on_ranks:
            resumed = comm.Ibarrier()
            while not resumed.Test():  # Ranks that waited inside MPI would spin, and slow the other job.
                time.sleep(0.001)
        start = time.perf_counter()

    sparse.cg(A, b, rtol=0, maxiter=(TURNS + 1) * BATCH, preconditioner=None, callback=report_and_pause)


BENCHMARKS = [cg_on_ranks]

if __name__ == "__main__":
    solve_in_turns(on_ranks=sys.argv[1:] == ["ranks"])
