import numpy as np
import pytest

import towpath as tp
from towpath import atomic_add

N, BINS = 100_003, 7


@tp.kernel
def contend(i, values, bins, olds):
    slot = i % BINS
    olds[0, i] = atomic_add(bins, (0, slot), 1)
    tp.atomic_min(bins[1], slot, values[i])
    tp.atomic_max(bins, (2, slot - BINS), values[i])
    olds[1, i] = tp.atomic_exchange(bins, (3, slot), i + 1)
    olds[2, i] = tp.atomic_cas(bins, (4, slot), 0, i + 1)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64, np.float32, np.float64])
def test_no_update_is_lost_and_each_gives_the_old_value(device, dtype):
    values = np.random.default_rng(0).integers(-1000, 1000, N).astype(dtype)
    bins, olds = tp.zeros((5, BINS), dtype), tp.empty((3, N), dtype)
    bins[1:3] = values[:BINS]
    tp.parallel_for(N, contend, tp.asarray(values), bins, olds)
    bins, olds = tp.to_numpy(bins), tp.to_numpy(olds)
    for slot in range(BINS):
        mine, (tickets, exchanged, compared) = np.arange(slot, N, BINS), olds[:, slot::BINS]
        assert sorted([*tickets, bins[0, slot]]) == [*range(len(mine) + 1)]
        assert (bins[1, slot], bins[2, slot]) == (values[mine].min(), values[mine].max())
        assert sorted([*exchanged, bins[3, slot]]) == [0, *(mine + 1)]
        assert (mine[compared == 0] + 1).tolist() == [bins[4, slot]]


def bitwise(i, masks, total, peak):
    tp.atomic_or(masks, 0, 1 << i % 60)
    tp.atomic_and(masks, 1, ~(1 << i % 60))
    tp.atomic_xor(masks, 2, i)
    tp.atomic_add(total, (), 0.5)
    tp.atomic_max(peak, (), np.nan if i == 5 else i)


@pytest.mark.parametrize("interpret", ["", "1"])
def test_bits_0d_arrays_and_nan(device, monkeypatch, interpret):
    monkeypatch.setenv("TOWPATH_INTERPRET", interpret)
    masks, total, peak = tp.asarray([0, -1, 0]), tp.zeros(()), tp.zeros(())
    tp.parallel_for(1001, bitwise, masks, total, peak)
    assert (masks.tolist(), float(total)) == ([2**60 - 1, -(2**60), 1000], 500.5) and np.isnan(float(peak))


def test_an_atomic_is_bounds_checked(device):
    with pytest.raises(IndexError, match=r"index 4 .*'x'"):
        tp.parallel_for(5, lambda i, x: tp.atomic_add(x, i, 1), tp.zeros(4))
        tp.wait()


@pytest.mark.parametrize(
    ("kernel", "dtype", "message"),
    [
        (lambda i, x: tp.atomic_add(x, i, 1), np.int8, "32-bit and 64-bit integers and floats, and this holds int8"),
        (lambda i, x: tp.atomic_or(x, i, 1), float, "integers, and this holds float64"),
        (lambda i, x: tp.atomic_add(x[i], 1), float, r"atomic_add\(array, index, value\)"),
        (lambda i, x: tp.atomic_add(x, (), (1, 2)), float, r"shape \(2,\) cannot be assigned"),
    ],
)
def test_mistakes_are_named(kernel, dtype, message):
    with pytest.raises(tp.CompileError, match=message):
        tp.parallel_for(1, kernel, tp.zeros(1, dtype, device="cpu"))


def scatter_vectors(i, v, sums, others, olds):
    olds[i] = tp.atomic_add(sums, i % BINS, np.ones(3))
    tp.atomic_max(others, (0, i % BINS), v[i])
    tp.atomic_add(others[1], i % BINS, [1, 2, i])
    others[2, i % BINS] += 2 * v[i]


@pytest.mark.parametrize("interpret", ["", "1"])
def test_each_element_of_a_vector_is_updated_atomically(device, monkeypatch, interpret):
    monkeypatch.setenv("TOWPATH_INTERPRET", interpret)
    rounds = 5 if interpret else 3000
    v = np.random.default_rng(0).integers(1, 99, (rounds, BINS, 3)).astype(float)
    sums, others, olds = tp.zeros((BINS, 3)), tp.zeros((3, BINS, 3)), tp.empty((rounds * BINS, 3))
    tp.parallel_for(rounds * BINS, scatter_vectors, tp.asarray(v.reshape(-1, 3)), sums, others, olds)
    counted = [[rounds, 2 * rounds, sum(range(at, rounds * BINS, BINS))] for at in range(BINS)]
    np.testing.assert_array_equal(tp.to_numpy(others), [v.max(0), counted, 2 * v.sum(0)])
    assert (np.sort(tp.to_numpy(olds).reshape(v.shape), 0) == np.arange(rounds)[:, None, None]).all()
