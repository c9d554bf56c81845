"""Checks of matrices that are spread over ranks. Every rank runs those that the command line names."""

import csv
import functools
import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from mpi4py import MPI
from support import ranks
from support.common import DATA

import towpath as tp
from towpath import mpi, sparse
from towpath.cli.poisson import poisson


@functools.cache
def groups(world):
    """With four ranks, these are groups of 4, of 1 and 3, and of 2 and 2."""
    return [world, world.Split(int(world.rank == 0)), world.Split(world.rank % 2)][: 3 if world.size > 2 else 2]


def whole(comm, x):
    return np.concatenate(comm.allgather(tp.to_numpy(x)))


def scattered(n, density=0.1):
    """Positive definite, with entries all over, so that every rank needs something from every other."""
    part = scipy.sparse.random_array((n, n), density=density, random_state=np.random.default_rng(n))
    return scipy.sparse.csr_array(part + part.T + scipy.sparse.diags(n * density + 2 + np.arange(n) % 5))


def assert_solves(comm, A, host, **options):
    expected = np.cos(np.arange(host.shape[0]))
    b = A @ expected[A.local_rows]
    np.testing.assert_allclose(whole(comm, b), host @ expected, atol=1e-12)
    x, info = sparse.cg(A, b, **options)
    np.testing.assert_allclose(whole(comm, x), expected, atol=1e-6)
    assert info.converged and len(info.history) == info.iterations + 1
    assert len(set(comm.allgather((info.iterations, info.relative_residual, info.history.tobytes())))) == 1
    return info


def check_rows_are_dealt_evenly(world):
    for comm in groups(world):
        for n in (0, 2, 30):
            host = scattered(n) if n else scipy.sparse.csr_array((0, 0))
            A = sparse.csr(host if comm.rank == 0 else None, comm=comm)
            assert (A.shape, A.nnz, A.device) == ((n, n), host.nnz, tp.device())
            assert list(range(n)[A.local_rows]) == np.array_split(range(n), comm.size)[comm.rank].tolist()
            np.testing.assert_array_equal(A.diagonal(), host.diagonal()[A.local_rows])
            np.testing.assert_allclose(A @ np.arange(n * 1.0), (host @ np.arange(n))[A.local_rows])
            assert_solves(comm, A, host)


def check_scaling_works_and_other_operations_are_refused(world):
    host, x = scattered(20), np.arange(20.0)
    entries = host.tocoo()
    A = sparse.csr((entries.data, entries.coords), comm=world, shape=(20, 20))
    doubled = 2 * A
    A /= -4
    np.testing.assert_allclose(whole(world, doubled @ x), 2 * host @ x)
    np.testing.assert_allclose(whole(world, A.sum(axis=1)), host.sum(axis=1) / -4)
    for statement in ("A.T", "A.data", "A.toarray()", "A.to_scipy()", "A + A", "x @ A", "A.matvec(x)", "host @ A"):
        with pytest.raises(TypeError, match="not offered for a matrix that is spread over ranks"):
            eval(statement, {"A": A, "x": x, "host": host})
    for operand in (A, np.ones((20, 2))):
        with pytest.raises(TypeError, match="multiplies only vectors"):
            A @ operand


def check_ranks_give_their_own_rows(world):
    host, cuts = scattered(40), [0, *[0, 31, 33][: world.size - 1], 40]
    rows = slice(*cuts[world.rank : world.rank + 2])
    block = host[rows] if world.rank else np.empty((0, 40), np.float32)
    A = sparse.csr(block, comm=MPI.COMM_WORLD, local=True)
    assert (A.local_rows, A.dtype) == (rows, np.float64)
    # The solver's messages must pass a receive of the program's own.
    note = np.zeros(1)
    request = world.Irecv(note, MPI.ANY_SOURCE, MPI.ANY_TAG)
    assert_solves(world, A, host)
    world.Send(np.ones(1), (world.rank + 1) % world.size)
    request.Wait()
    assert note == 1


def check_a_share_of_poisson_fits_the_memory_that_the_command_asks_for(world):
    rows = 32**3 // world.size
    tracemalloc.start()
    sparse.csr(poisson(32, slice(world.rank * rows, (world.rank + 1) * rows)), comm=world, local=True)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 88 * rows < peak < 240 * rows, peak / rows


def check_it_stops_where_one_process_does(world):
    host, seen = poisson(9), []
    A, b = sparse.csr(host, comm=world), np.cos(np.arange(9.0**3))
    for options in ({"rtol": 1e-3}, {"rtol": 1e-10}, {"maxiter": 0}, {"maxiter": 16}, {"maxiter": 21}):
        expected, alone = sparse.cg(host, b, **options)
        x, info = sparse.cg(A, b, callback=(lambda done, _: seen.append(done)) if world.rank == 1 else None, **options)
        assert (info.iterations, info.message) == (alone.iterations, alone.message)
        np.testing.assert_allclose(info.history, alone.history, rtol=1e-4)
        np.testing.assert_allclose(whole(world, x), expected, atol=1e-10)
    assert seen[-3:] == ([16, 16, 21] if world.rank == 1 else [])


def check_every_method(world):
    host = scattered(40) + scipy.sparse.eye_array(40, k=13) * 1j
    hermitian, b = host + host.conj().T, np.cos(np.arange(80.0)).reshape(40, 2)
    for matrix, method in [(hermitian, "minres"), (host, "gmres"), (host, "bicgstab"), (host, "auto")]:
        expected, alone = sparse.solve(matrix, b, method, x0=b)
        x, info = sparse.solve(sparse.csr(matrix, comm=world), b, method, x0=b)
        assert info.converged and (info.method, info.iterations) == (alone.method, alone.iterations)
        assert len(set(world.allgather((info.setup_seconds, info.history.tobytes())))) == 1
        np.testing.assert_allclose(whole(world, x), expected, atol=1e-10)


def check_long_rows(world):
    host = scattered(150 * world.size, density=0.9)
    A = sparse.csr(host, comm=world)
    assert A._own._long_rows and A._halo.matrix._long_rows
    assert_solves(world, A, host)


def check_only_the_halo_travels_and_the_product_does_not_wait_for_it(world):
    A, log = sparse.csr(poisson(8), comm=world), []
    comm = A._group.comm

    class Watched:
        def __getattr__(self, name):
            return getattr(comm, name)

        def Isend(self, part, rank):
            log.append((rank, part.size, tp.counters().launches))
            return WatchedRequest(comm.Isend(part, rank))

        def Irecv(self, part, rank):
            return WatchedRequest(comm.Irecv(part, rank))

    class WatchedRequest:
        def __init__(self, request):
            self.request = request

        def Wait(self):
            waits.append(tp.counters().launches)
            self.request.Wait()

    A._group.comm, waits = Watched(), []
    A @ np.ones(512)
    sparse.cg(A, np.ones(512), maxiter=2)  # two products, and one for the true residual
    neighbours = [rank for rank in (world.rank - 1, world.rank + 1) if 0 <= rank < world.size]
    assert [message[:2] for message in log] == 4 * [(rank, 64) for rank in neighbours]
    for (_, _, at_send), at_wait in zip(log[:: len(neighbours)], waits[:: 2 * len(neighbours)], strict=True):
        assert at_wait > at_send, "the local product is submitted between the sends and the first wait"


def check_errors_are_those_of_one_process(world):
    def changed(*entries):
        matrix = 4 * np.eye(8) + np.eye(8, k=5) + np.eye(8, k=-5)
        for i, j, value in entries:
            matrix[i, j] = value
        return matrix

    ones = np.ones(8)
    for matrix, b in [
        (changed((7, 6, 1)), ones),
        (changed((7, 0, 1)), ones),
        (changed((1, 6, 2), (7, 6, 1)), ones),
        (changed((0, 1, 1), (7, 1, np.nan)), ones),
        (changed((6, 6, np.inf)), ones),
        (changed((6, 6, 0)), ones),
        (changed(), np.where(np.arange(8) == 5, np.nan, 1)),
        (np.diag([1.0, -1.0] * 4), ones),
        (np.eye(8) * 1e-200, ones * 1e200),
    ]:
        with pytest.raises(ValueError) as alone:
            sparse.cg(matrix, b)
        with pytest.raises(ValueError) as spread:
            sparse.cg(sparse.csr(matrix, comm=world), b)
        assert str(spread.value) == str(alone.value)
    assert sparse.cg(sparse.csr(changed((1, 6, 1 + 1e-14), (7, 0, 1e-14)), comm=world), ones)[1].converged


def check_a_mistake_on_one_rank_is_raised_on_all(world):
    host, last = scattered(20), world.rank == world.size - 1
    A, ones = sparse.csr(host, comm=world), np.ones(20)
    orphan = sparse.csr(host, comm=(freed := world.Dup()))
    freed.Free()
    counted_from_one = host[A.local_rows]
    counted_from_one.indices += 1
    for kind, cause, call in [
        (ValueError, "has been freed", lambda: sparse.cg(orphan, ones)),
        (FileNotFoundError, "absent.mtx", lambda: sparse.csr("absent.mtx", comm=world)),
        (ValueError, "add local=True", lambda: sparse.csr(host[A.local_rows], comm=world)),
        (ValueError, "its own rows", lambda: sparse.csr(host, comm=world, local=True)),
        (ValueError, "some ranks give local", lambda: sparse.csr(host, comm=world, local=last)),
        (ValueError, "index arrays do not fit", lambda: sparse.csr(counted_from_one, comm=world, local=True)),
        (tp.DeviceError, "abacus", lambda: sparse.csr(host, "abacus" if last else None, world)),
        (TypeError, "cannot copy", lambda: sparse.csr(A)),
        (TypeError, "cannot copy", lambda: sparse.csr(None if world.rank else A, comm=world)),
        (ValueError, f"on rank {world.size - 1}", lambda: A @ ones[last:]),
        (ValueError, "right-hand side has shape", lambda: sparse.cg(A, ones[last:])),
        (ValueError, "rtol is -1", lambda: sparse.cg(A, ones, rtol=-1 if last else 1)),
        (ValueError, "ranks differ", lambda: sparse.cg(A, ones, maxiter=5 + last)),
        (ZeroDivisionError, "zero", lambda: sparse.cg(A, ones, callback=lambda *_: 1 / (not last))),
    ]:
        with pytest.raises(kind, match=cause):
            call()
    assert_solves(world, A, host)


def check_public_matrices(world):
    with open(DATA / "matrices" / "reference.csv") as file:
        references = [row for row in csv.DictReader(file) if row["positive_definite"] == "True"]
    # Ranks that share cores are slow to take turns, so the longer solves run on all ranks only, or not at all.
    references = [row for row in references if int(row["cg_iterations"]) < 200]
    for reference in references:
        path, expected = DATA / "matrices" / f"{reference['name']}.mtx.gz", int(reference["cg_iterations"])
        host = scipy.sparse.csr_array(scipy.io.mmread(path))
        b = host @ np.ones(host.shape[0])
        for comm in groups(world)[: 3 if expected < 50 else 1]:
            x, info = sparse.cg(sparse.csr(path, comm=comm), b)
            assert info.converged and abs(info.iterations - expected) <= max(2, 0.05 * expected), (path, info)
            residual = np.linalg.norm(b - host @ whole(comm, x)) / np.linalg.norm(b)
            assert residual == pytest.approx(info.relative_residual, rel=1e-3, abs=1e-14)


def check_heat_flow_equals_the_serial_run(world):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "heat_mpi.py"))
    for size in (3, 21):
        plates = []
        for comm in (mpi.Comm(MPI.COMM_SELF), *groups(world)[:2]):
            block = example["Block"](comm, size)
            for _ in range(12):
                block.step()
            plates.append(comm.bcast(block.whole_plate()))
        u = np.pad(example["starting_heat"](range(size), range(size), size), 1)
        for _ in range(12):
            u[1:-1, 1:-1] += 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])
        assert u.max() > 0
        np.testing.assert_allclose(plates[0], u[1:-1, 1:-1], rtol=1e-12)
        for plate in plates[1:]:
            np.testing.assert_array_equal(plate, plates[0])

    # Rank 1 sends nothing until rank 0's interior kernel has ended, so this hangs unless the two overlap.
    block, wait_all = example["Block"](world, 21), mpi.Request.Waitall

    def finish_the_kernel_then_wait(requests):
        assert tp.to_numpy(block.new).max() > 0
        world.send("go", 1)
        wait_all(requests)

    with pytest.MonkeyPatch.context() as patch:
        if world.rank == 0:
            patch.setattr(mpi.Request, "Waitall", finish_the_kernel_then_wait)
        elif world.rank == 1:
            world.recv(source=0)
        block.step()


if __name__ == "__main__":
    ranks.main(globals())
