"""Block products, against dense NumPy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from support import block_cases as cases
from support.block_cases import assert_same, random_dense, sizes
from support.common import HAS_GPU, counted

import towpath as tp
from towpath.blocks import BlockMatrix, multiply
from towpath.blocks._distributed.distribution import share_of
from towpath.compressed.hashing import home_slot


@pytest.mark.parametrize("dtype", ["float64", "complex64", "float32", "complex128"])
def test_every_option(device, dtype):
    cases.check_every_option_of_multiply(None, dtype, range(12 if dtype == "float64" or HAS_GPU else 4))


@pytest.mark.parametrize(
    "check",
    [
        cases.check_the_result_may_be_an_operand,
        cases.check_symmetric_products,
        cases.check_the_filter_follows_its_rule,
        cases.check_results_repeat_bit_for_bit,
        cases.check_errors_leave_the_result_alone,
    ],
)
def test_case(device, check):
    check(None)


@pytest.mark.parametrize("symmetry", ["symmetric", "hermitian"])
def test_complex_symmetries(device, symmetry):
    cases.check_symmetric_products(None, np.complex128, symmetry)


@pytest.mark.parametrize("size", [13, 23, *([1, 5, 8, 32, 33, 128] if HAS_GPU else [])])
def test_blocks_of_one_size(device, size):
    rng, n = (
        np.random.default_rng(size),
        [size] * (4 if device.kind == "sim" else 8 if size >= 32 else 80 if HAS_GPU else 40),
    )
    a = random_dense(rng, n, n, density=0.8)
    A = BlockMatrix.from_dense(a, n)
    assert_same(A @ A, a @ a)


@pytest.mark.parametrize("dtype", ["float64", *(["float32", "complex64", "complex128"] if HAS_GPU else [])])
def test_many_sizes_need_one_kernel(device, dtype):
    rng = np.random.default_rng(0)

    def check(every):
        m, k, n = (rng.permutation(every) for _ in range(3))
        a, b = random_dense(rng, m, k, dtype), random_dense(rng, k, n, dtype)
        assert_same(BlockMatrix.from_dense(a, m, k) @ BlockMatrix.from_dense(b, k, n), a @ b)

    is_slow = device.kind == "sim"
    check([1, 2, 9, 17, 31, 45] if is_slow else [*range(1, 42), 64, 128, 150])
    with counted() as grown:
        check([3, 7, 12, 20, 26, 34] if is_slow else [*range(3, 50), 129])
    assert grown.compiles == 0


def test_long_rows(device):
    rng, n = np.random.default_rng(0), sizes(np.random.default_rng(0), 400)
    a, b = random_dense(rng, cases.SIZES, cases.SIZES, density=1), random_dense(rng, cases.SIZES, n, density=0.7)
    A, B = BlockMatrix.from_dense(a, cases.SIZES), BlockMatrix.from_dense(b, cases.SIZES, n)
    assert_same(A @ B, a @ b)
    assert_same(B @ B.T, b @ b.T)


def test_mixed_dtypes_promote(device):
    a = random_dense(np.random.default_rng(0), cases.SIZES, cases.SIZES, np.float32, 0.8)
    A = BlockMatrix.from_dense(a, cases.SIZES)
    assert_same(multiply(A, A, alpha=np.float64(2)), 2 * a @ a)
    assert_same(A @ A.astype(np.float64), a @ a.astype(np.float64))
    assert_same(multiply(A, A.astype(np.float64), A), a @ a)


@pytest.mark.parametrize("shape", [(0, 0, 0), (2, 0, 3), (0, 2, 3), (2, 3, 0), (2, 3, 2)])
def test_nothing_to_multiply(device, shape):
    m, k, n = ([2] * extent for extent in shape)
    C = multiply(BlockMatrix(m, k), BlockMatrix(k, n), filter_eps=1)
    assert (C.shape, C.block_count, C.norm(), C.to_scipy().nnz) == ((sum(m), sum(n)), 0, 0, 0)
    assert not tp.to_numpy(C.to_dense()).any()


def test_the_filter_judges_huge_and_tiny_blocks_rightly(device):
    n = cases.SIZES
    A, B = (BlockMatrix.from_dense(np.eye(sum(n)) * scale, n) for scale in (1e200, 1e-200))
    assert (A.norm(), B.norm()) == pytest.approx(np.sqrt(sum(n)) * np.array([1e200, 1e-200]), rel=1e-12, abs=0)
    assert_same(multiply(A, B, filter_eps=0.5), np.eye(sum(n)))


@pytest.mark.parametrize("name", ["cpu", "sim:0"])
def test_memory_follows_the_blocks(name, memory_limit):
    """Each row reaches a far column, so a table over the columns between would take 80 GB in all."""
    memory_limit(name, 64 << 20)
    count = 100_000 if name == "cpu" else 20_000
    shuffle = scipy.sparse.eye_array(count, format="csr")[np.random.default_rng(0).permutation(count)]
    a = shuffle + 2 * scipy.sparse.eye_array(count)
    A = BlockMatrix.from_scipy(a, [1] * count, device=name)
    assert abs((A @ A).to_scipy() - a @ a).max() == 0


def test_too_little_memory(memory_limit):
    memory_limit("sim:0", 8 << 20)
    tall, ones = [8] * 200, np.ones((1600, 1))
    A, C = BlockMatrix.from_dense(ones, tall, [1]), BlockMatrix.from_blocks([(3, 4, np.eye(8))], tall)
    with pytest.raises(MemoryError, match="sim:0"):
        multiply(A, A.T, C, beta=1)
    assert C.block_count == 1 and np.array_equal(C[3, 4], np.eye(8))


def test_any_allocation_may_fail(cpu):
    cases.check_any_allocation_may_fail(None)


def test_threads_lose_none_of_their_changes(fast_device):
    a = random_dense(np.random.default_rng(0), cases.SIZES, cases.SIZES, density=0.8)
    A, C = BlockMatrix.from_dense(a, cases.SIZES), BlockMatrix(cases.SIZES)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: multiply(A, A, C, beta=1), range(16)))
    assert_same(C, 16 * a @ a)


@pytest.mark.parametrize("ranks", [2, 3, 8])
def test_one_rank_s_columns_spread_over_a_hash_table(ranks):
    """In one part of it, the time for a row would grow as the square of its length."""
    own = np.flatnonzero(share_of(np.arange(4000), ranks) == 1)
    in_each_tenth = np.bincount([home_slot(index, 10) for index in own], minlength=10)
    assert in_each_tenth.max() < 1.3 * len(own) / 10


def test_a_product_on_another_queue(device):
    a = random_dense(np.random.default_rng(0), cases.SIZES, cases.SIZES, density=0.8)
    with tp.Queue():
        A = 2 * BlockMatrix.from_dense(a, cases.SIZES)
    with tp.Queue():
        C = A @ A
    assert_same(C, 4 * a @ a)
