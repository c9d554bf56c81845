"""Antisymmetric storage, scaling, functions of the elements, and distributions in one process."""

import numpy as np
import pytest
from support import tensor_cases as cases

import towpath as tp
from towpath.blocks import BlockMatrix, Distribution, multiply


def test_antisymmetry_scaling_and_functions(device):
    cases.check_antisymmetry_scaling_and_functions(None)


@pytest.mark.parametrize("symmetry", ["antisymmetric", "antihermitian"])
def test_complex_antisymmetry(fast_device, symmetry):
    cases.check_antisymmetry_scaling_and_functions(None, np.complex128, symmetry)


def test_one_process_takes_the_calls_for_ranks(cpu):
    cases.check_distributions(None, [0])
    cases.check_dense_slabs(None)


def test_a_block_below_the_diagonal_is_negated(cpu):
    A = BlockMatrix([1, 1], symmetry="antihermitian")
    A[1, 0] = np.array([[3]], np.uint8)
    assert (A.to_dense().tolist(), (A * 1j).symmetry) == ([[0, -3], [3, 0]], "antisymmetric")


def test_a_function_cannot_change_the_matrix(cpu):
    A, held = BlockMatrix.from_dense(np.eye(1), [1]), tp.ones(1)
    doubled, same = A.map(lambda x: tp.multiply(x, 2, out=x)), A.map(lambda x: held)
    held += 1
    assert (A.trace(), doubled.trace(), same.trace(), A.map(lambda x: x > 0).dtype) == (1, 2, 1, np.float64)


@pytest.mark.parametrize(
    ("error", "message", "make"),
    [
        (ValueError, r"use \(A - A.T\) / 2", lambda A: A.with_symmetry("antisymmetric")),
        (ValueError, "not antisymmetric", lambda A: BlockMatrix.from_blocks(A, [1, 1], symmetry="antisymmetric")),
        (ValueError, "beta must be real", lambda A: multiply(A, A, (0j * A).with_symmetry("antihermitian"), 1, 1j)),
        (ValueError, "a number for each of 2 columns", lambda A: A.scaled(columns=[1])),
        (ValueError, "one number for each", lambda A: A.map(tp.sum)),
        (ValueError, r"rows\[1\] is 2, but the grid's rows are 0 to 1", lambda A: Distribution([0, 2], [0], (2, 1))),
        (TypeError, "height and width", lambda A: Distribution([0], [0], 1)),
        (ValueError, "for 2 x 1 ranks", lambda A: A.redistributed(Distribution([0, 1], [0, 0], (2, 1)))),
        (ValueError, "for 1 x 2 blocks", lambda A: A.redistributed(Distribution([0], [0, 0], (1, 1)))),
        (IndexError, "no block", lambda A: A.owner(2, 0)),
    ],
)
def test_mistakes(cpu, error, message, make):
    with pytest.raises(error, match=message):
        make(BlockMatrix.from_dense(np.eye(2), [1, 1]))
