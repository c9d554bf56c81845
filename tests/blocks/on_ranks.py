"""Run by test_on_ranks.py in each rank. One job tries grids of several sizes, as starting ranks is slow."""

import contextlib
import io
import itertools
import runpy
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support import block_cases as cases
from support import ranks, tensor_cases
from support.common import EXHAUSTIVE, out_of_memory

from towpath.blocks import BlockMatrix, BlockTensor, Distribution, density_matrix, load, multiply
from towpath.blocks._distributed import summa
from towpath.mpi._data import buffers
from towpath.mpi._messages.sending import Sender

ON_EACH_GRID = [
    lambda comm: cases.check_every_option_of_multiply(comm, seeds=range(comm.size, comm.size + 4)),
    cases.check_the_result_may_be_an_operand,
    cases.check_symmetric_products,
    cases.check_the_filter_follows_its_rule,
    cases.check_errors_leave_the_result_alone,
    lambda comm: tensor_cases.check_distributions(comm, [comm.size]),
    tensor_cases.check_dense_slabs,
]


def parts(comm, *colourings):
    """For each colouring, a communicator of the ranks that have this rank's letter."""
    for colours in colourings:
        yield (part := comm.Split(ord(colours[comm.rank])))
        part.Free()


def check_grids(comm):
    """Six ranks make a grid of 6, then grids of 3, 2 and 1."""
    for part in parts(comm, *{6: ["aaaaaa", "aaabbc"]}.get(comm.size, ["a" * comm.size])):
        for check in ON_EACH_GRID:
            check(part)


def check_contractions(comm):
    for part in parts(comm, *{6: ["aaaaaa", "aaaaab", "aaabbc"]}.get(comm.size, ["a" * comm.size])):
        some = tensor_cases.CONTRACTIONS[part.size % 3 :: 1 if EXHAUSTIVE else 3]
        tensor_cases.check_contractions(part, contractions=some, seed=part.size)


def check_tensors_and_antisymmetry(comm):
    tensor_cases.check_filtered_contractions(comm)
    tensor_cases.check_tensor_operations(comm)
    tensor_cases.check_large_operands_stay(comm)
    tensor_cases.check_antisymmetry_scaling_and_functions(comm)


def check_files(comm):
    """What all the ranks save is loaded by one of them, and by the rest together."""
    with tempfile.TemporaryDirectory() as own:
        folder = Path(comm.bcast(own))
        tensor_cases.save_samples(comm, folder)
        for part in parts(comm, "b" + "a" * (comm.size - 1)):
            tensor_cases.assert_samples_load(part, folder)
        before, T = sorted(folder.iterdir()), load(folder / "tensor.npz", comm=comm)
        for rank, failing in (0, "os.fsync"), (1, "towpath.blocks._distributed.files.to_numpy"):
            patch = mock.patch(failing, side_effect=MemoryError) if comm.rank == rank else contextlib.nullcontext()
            with patch, pytest.raises(MemoryError):
                (2 * T).save(folder / "tensor.npz")
        comm.Barrier()  # Rank 0 removes its unfinished file after the others have raised.
        assert sorted(folder.iterdir()) == before and (load(folder / "tensor.npz", comm=comm) - T).norm() == 0
        with pytest.raises(ValueError, match="Ranks 0 and 1 gave different files"):
            load(folder / ("matrix.npz" if comm.rank else "tensor.npz"), comm=comm)


def check_operations(comm):
    cases.check_operations(comm)


def check_forms_and_repetition(comm):
    cases.check_every_form_gives_the_same_matrix(comm)
    cases.check_results_repeat_bit_for_bit(comm)


def check_more_ranks_than_blocks(comm):
    A = BlockMatrix.from_dense([[3.0]], [1], comm=comm)
    assert ((A @ A.T).trace(), A.block_count, A.norm(), A.picture()) == (9, 1, 3, "██")


def check_a_failure_on_one_rank_is_raised_on_all(comm):
    rng = np.random.default_rng(0)
    n = cases.sizes(rng, 9)
    a = cases.random_dense(rng, n, n)
    A, C = (BlockMatrix.from_dense(a, n, comm=comm) for _ in range(2))

    def without_memory(self, stage):
        raise MemoryError("no room")

    for method in "take", "allocate":
        with pytest.MonkeyPatch.context() as patch, pytest.raises(MemoryError, match="no room"):
            if comm.rank == 1:
                patch.setattr(summa._Operand, method, without_memory)
            multiply(A, A, C)
    cases.assert_same(multiply(A, A, C, beta=1), a @ a + a)
    with pytest.raises(ValueError, match=r"Block \(0, 0\) is given by two ranks"):
        BlockMatrix.from_blocks([(0, 0, [[1.0]])], [1], comm=comm, local=True)
    with pytest.raises(ValueError, match="Ranks 0 and 1 gave different block sizes"):
        BlockMatrix([1 + comm.rank], comm=comm)
    with pytest.raises(ValueError, match="Ranks 0 and 1 gave different distributions"):
        BlockMatrix([1], comm=comm, distribution=Distribution([comm.rank], [0], (comm.size, 1)))
    with pytest.raises(ValueError, match="given by two ranks"):
        BlockTensor.from_blocks([(0, 0, [[1.0]])], [[1], [1]], comm=comm, local=True)
    with pytest.raises(ValueError, match="alpha is nan"):
        multiply(A, A, C, np.nan if comm.rank == 1 else 1)
    with pytest.raises(ValueError, match="Ranks 0 and 1 gave different options"):
        multiply(A, A, C, filter_eps=comm.rank)
    with pytest.raises(ValueError, match="Ranks 0 and 1 gave different blocks to change"):
        del C[comm.rank, 0]
    with pytest.raises(ValueError, match="so x needs"):
        A @ np.ones(len(a) + (comm.rank == 1))
    with pytest.raises(ValueError, match="not on the same ranks"):
        A @ BlockMatrix.from_dense(a, n)


def check_progress_that_raises_on_one_rank(comm):
    identity = BlockMatrix.from_dense(np.eye(sum(cases.SIZES)), cases.SIZES, comm=comm)
    with pytest.raises(ZeroDivisionError):
        density_matrix(identity, identity, 1, progress=comm.rank == 1 and (lambda *step: 1 / 0))


def check_an_overlap_that_changes_on_one_rank(comm):
    F = BlockMatrix.from_dense(np.diag([-1.0, 1, -1, 1]), [1] * 4, comm=comm)
    S = BlockMatrix.from_dense(np.eye(4), [1] * 4, comm=comm)
    changed = S.copy()
    changed[0, 0] = [[0.5]]
    for overlap, first in (S, 1), (changed, 2), (S, 1), (changed, 2):
        np.testing.assert_allclose(np.asarray(density_matrix(F, overlap, 2).diagonal()), [first, 0, 1, 0], atol=1e-6)
    S[0, 0] = [[0.25]]
    np.testing.assert_allclose(np.asarray(density_matrix(F, S, 2).diagonal()), [4, 0, 1, 0], atol=1e-6)


def check_allocations(comm):
    cases.check_any_allocation_may_fail(comm, step=5)
    cases.check_any_allocation_may_fail(comm, lambda C: (C.to_dense(), C.norm(), C.dot(C)), step=11)


def check_an_error_in_any_message_is_raised_on_all(comm):
    n, last = [32] * 12, comm.size - 1
    a = np.random.default_rng(0).random((sum(n), sum(n)))
    first_rank, last_rank = (Distribution([rank] * len(n), [0] * len(n), (comm.size, 1)) for rank in (0, last))
    A, far = BlockMatrix.from_dense(a, n, comm=comm), BlockMatrix.from_dense(a, n, comm=comm, distribution=last_rank)
    slab = np.array_split(a, comm.size)[comm.rank]
    products = [
        (lambda: A @ A, a @ a),
        (lambda: (2 * far).redistributed(first_rank), 2 * a),
        (lambda: A.redistributed(last_rank), a),
        (lambda: A.times_local(slab), slab @ a),
    ]
    for owner, name in (buffers, "buffer"), (Sender, "_take"), (buffers.Buffer, "store"):
        failures = 0
        for (product, expected), (room, culprit) in itertools.product(products, [(1 << 27, last), (0, 0)]):
            for granted in itertools.count(0, 2):
                with (
                    mock.patch.object(summa, "_BYTES_IN_A_ROUND", room),
                    out_of_memory(owner, name, comm.rank == culprit, granted),
                    contextlib.suppress(MemoryError),
                ):
                    result = product()
                    break
                failures += 1
            dense = result.to_dense() if isinstance(result, BlockMatrix) else result
            np.testing.assert_allclose(np.asarray(dense), expected, rtol=1e-12)
        assert failures and comm.allgather(failures) == [failures] * comm.size


def check_rounds_of_large_panels(comm):
    """They are too large to go with their headers, and come in one round or in one for each stage."""
    rng, n = np.random.default_rng(0), [13, 5, 5] * 16
    a, c = (cases.random_dense(rng, n, n, density=density, decades=2) for density in (0.7, 0.1))
    A, alone = BlockMatrix.from_dense(a, n, comm=comm), BlockMatrix.from_dense(a, n)
    filtered = np.asarray(multiply(alone, alone, filter_eps=5).to_dense())
    assert np.count_nonzero(filtered) and not np.allclose(filtered, (a @ a) * (filtered != 0))
    for room in summa._BYTES_IN_A_ROUND, 0:
        with mock.patch.object(summa, "_BYTES_IN_A_ROUND", room):
            C = BlockMatrix.from_dense(c, n, comm=comm)
            cases.assert_same(multiply(A, A, C.copy(), beta=1, retain_sparsity=True), (a @ a + c) * (c != 0))
            cases.assert_same(multiply(A, A, C, 2, -1), 2 * a @ a - c)
            cases.assert_same(multiply(A, A, filter_eps=5), filtered)
    cases.assert_same(A, a)


def check_panels_travel_during_a_product(comm):
    """Each product lasts until the next panels, which are too large to go with their headers, have arrived."""
    A, posted = BlockMatrix.from_dense(np.ones((768, 768)), [8] * 96, comm=comm), []

    def slow_product(left, right):
        deadline = time.monotonic() + 60
        while any(posted):
            assert time.monotonic() < deadline, "the panels did not move"
            time.sleep(0.002)

    def start(*arguments, start=summa.start):
        posted.extend(requests := start(*arguments))
        return requests

    with mock.patch.object(summa, "start", start), mock.patch.object(summa, "_BYTES_IN_A_ROUND", 0):
        summa.for_each_panel(A._store, A._store, A._grid, slow_product)
    assert posted


def check_the_water_example(comm):
    with (
        mock.patch.object(sys, "argv", ["", str(cases.WATER), "--mpi"]),
        contextlib.redirect_stdout(io.StringIO()) as out,
    ):
        runpy.run_path(str(cases.WATER_EXAMPLE), run_name="__main__")
    if comm.rank == 0:
        cases.assert_water_report(out.getvalue())


if __name__ == "__main__":
    ranks.main(globals())
