"""Block products, against dense NumPy."""

import gc
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
from support import block_cases as cases
from support.block_cases import assert_same, random_dense, sizes
from support.common import HAS_GPU, counted

import towpath as tp
from towpath.blocks import BlockMatrix, multiply
from towpath.blocks._distributed.distribution import share_of
from towpath.blocks._product import multiply as steps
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


@pytest.mark.parametrize("dtype", ["float64", *(["float32", "complex128"] if HAS_GPU else [])])
@pytest.mark.parametrize("depth", [5, *([1, 2, 3, 4, 6] if HAS_GPU else [])])
def test_shallow_blocks(device, depth, dtype):
    """On tensor cores, several of these share an instruction. The lists end on both sides of a warp's 32 products."""
    rng, m, k, n = np.random.default_rng(depth), [3, 11] * 4, [depth] * 70, [7, 2, 9]
    a, b = random_dense(rng, m, k, dtype, density=1), random_dense(rng, k, n, dtype, density=1)
    a *= np.arange(sum(k)) < depth * np.repeat([0, 1, 2, 3, 31, 32, 33, 70], m)[:, None]
    assert_same(BlockMatrix.from_dense(a, m, k) @ BlockMatrix.from_dense(b, k, n), a @ b)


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


@pytest.mark.parametrize(("columns", "in_a_row"), [(300, 40), (1900, 600), (3000, 500), (3000, 5), (70_000, 20)])
def test_rows_of_every_kind_sum_in_order(device, columns, in_a_row):
    """They are dense or scattered, fit in scratch or not, and A's have more blocks than a team takes at once."""
    rng, inner = np.random.default_rng(0), 70
    a = rng.standard_normal((4, inner)).astype(np.float32) * (rng.random((4, inner)) < [[1], [0], [0.5], [0.03]])
    b = scipy.sparse.random_array((inner, columns), density=in_a_row / columns, dtype=np.float32, rng=rng).toarray()
    a, b = a.astype(float), b * 2.0 ** rng.integers(-20, 20, (inner, 1))  # Products are exact, and sums are not.
    expected = sum(a[:, [k]] * b[k] for k in range(inner))
    A, B = (BlockMatrix.from_scipy(scipy.sparse.csr_array(x), [1] * len(x), [1] * x.shape[1]) for x in (a, b))
    C = A @ B
    assert C.block_count == np.count_nonzero(expected) and np.array_equal(C.to_scipy().toarray(), expected)
    mask = rng.random(expected.shape) < in_a_row / columns
    C = BlockMatrix.from_scipy(scipy.sparse.csr_array(mask * 1.0), A.row_sizes, B.column_sizes)
    assert np.array_equal(multiply(A, B, C, retain_sparsity=True).to_scipy().toarray(), expected * mask)


def test_known_patterns_are_not_listed_again(device):
    rng, n = np.random.default_rng(0), cases.SIZES
    a, c = random_dense(rng, n, n, density=0.3), random_dense(rng, n, n, density=0.3)
    A, C = BlockMatrix.from_dense(a, n), BlockMatrix.from_dense(c, n)
    with mock.patch.object(steps, "list_products", wraps=steps.list_products) as listing:
        for x in 1, 2:
            assert_same((x * A) @ A, x * a @ a)
            assert_same(multiply(A, x * A, x * C, 3, 1), 3 * x * a @ a + x * c)
            assert_same(multiply(A, x * A, x * C, retain_sparsity=True), x * a @ a * (c != 0))
            assert_same((1j * x * A) @ A, 1j * x * a @ a)
            assert listing.call_count == 4
    assert multiply(A, A, filter_eps=1e9).block_count == 0
    A[0, 1], a[: n[0], n[0] : n[0] + n[1]] = np.ones(n[:2]), 1
    assert_same(A @ A, a @ a)


def test_an_iteration_stops_listing_once_its_pattern_is_settled(device):
    x = np.kron([[1, 1, 0], [0, 1, 1], [0, 0, 1]], np.full((2, 2), 0.5))
    X, swap = BlockMatrix.from_dense(x, [2] * 3), np.kron(np.eye(3)[::-1], np.ones((2, 2)))
    with mock.patch.object(steps, "list_products", wraps=steps.list_products) as listing:
        for _ in range(4):
            assert_same(X := X @ X, x := x @ x)
    assert listing.call_count == 2
    swapping = BlockMatrix.from_dense(swap, [2] * 3)
    assert_same(swapping @ swapping, swap @ swap)  # as many blocks, in other places


def test_kept_lists_are_few_and_go_with_their_patterns(device):
    def in_use():
        tp.wait()
        return tp.memory_usage().in_use

    A = BlockMatrix.from_dense(np.ones((8, 8)), [2] * 4)
    multiply(A @ A, A, A, beta=1)
    del A
    gc.collect()  # Compiling a kernel leaves garbage that holds its arguments.
    tp.trim()
    at_first, matrices = in_use(), [BlockMatrix.from_dense(np.ones((8, 8)), [2] * 4) for _ in range(10)]
    without, grown = in_use(), []
    for A in matrices:
        A @ A
        grown.append(in_use() - without)
    assert 0 < grown[0] < grown[7] == grown[9]
    tp.trim()
    assert in_use() == without
    multiply(A, A, A, beta=1)
    del A, matrices
    assert in_use() == at_first


def test_kept_lists_give_way(memory_limit):
    memory_limit("sim:0", 32 << 20)
    A = BlockMatrix.from_dense(np.ones((38, 38)), [1] * 38)
    without = tp.memory_usage().in_use
    A @ A
    gc.collect()
    assert tp.memory_usage().in_use > without + 500_000
    assert tp.empty((32 << 20) - 400_000, np.uint8).size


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
