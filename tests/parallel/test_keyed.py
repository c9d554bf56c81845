"""Reductions, scans and sorts by key, `top_k` and `reduceat`."""

import dataclasses
import functools
import itertools

import numpy as np
import pytest
from support.common import counted

import towpath as tp
from towpath.backends.sim import contexts
from towpath.parallel.keyed.runs import CHUNK, TILE
from towpath.runtime.core.devices import target_of

RNG = np.random.default_rng(0)
# Runs that end at, just before and just after the ends of chunks and tiles, and that cross several.
LENGTHS = [1, CHUNK - 2, 1, 1, 2 * CHUNK, TILE - 3 * CHUNK - 1, 1, 3 * TILE, TILE - 2, *[1] * (TILE + 5)]
LENGTHS += RNG.geometric(0.03, 60).tolist()


def keys_of(lengths):
    """Keys come back, so equal ones that are not neighbours must stay apart."""
    return np.repeat(np.arange(len(lengths), dtype=np.int32) % 3, lengths), np.cumsum([0, *lengths[:-1]])


def affine(earlier, later):
    """Composes x -> a x + b modulo 251, with a and b in the bytes of one number. It does not commute."""
    a, b, c, d = earlier >> 8, earlier & 255, later >> 8, later & 255
    return (a * c % 251) << 8 | (b * c + d) % 251


def assert_same(ours, expected):
    np.testing.assert_array_equal(tp.to_numpy(ours), expected, strict=True)


def test_reductions_and_scans_keep_the_order_of_their_terms(device):
    (keys, starts), op = keys_of(LENGTHS), tp.Reducer(affine, 256)
    values = RNG.integers(1, 251, len(keys)) << 8 | RNG.integers(0, 251, len(keys))
    runs = [list(itertools.accumulate(run, affine, initial=256)) for run in np.split(values, starts[1:])]
    found_keys, totals = tp.reduce_by_key(keys, values, op)
    assert_same(found_keys, keys[starts])
    assert_same(totals, np.array([run[-1] for run in runs]))
    assert_same(tp.reduce_by_key(keys, values[None], op, axis=1)[1][0], tp.to_numpy(totals))
    assert_same(tp.scan_by_key(keys, values, op, exclusive=True), np.concatenate([run[:-1] for run in runs]))


def test_wide_sums_by_key_fit_the_least_shared_memory(monkeypatch):
    monkeypatch.setattr(contexts, "_TARGET", dataclasses.replace(contexts._TARGET, shared_memory=32 << 10))
    tp.init("sim")
    assert target_of(tp.device()).shared_memory == 32 << 10
    keys, starts = keys_of(LENGTHS[:7] + LENGTHS[-20:])
    values = RNG.integers(9, size=len(keys)) * (1 + 2j)
    assert_same(tp.reduce_by_key(keys, values)[1], np.add.reduceat(values, starts))


def test_sums_by_key_are_accurate_and_repeat(device):
    keys, starts = keys_of(LENGTHS * (200 if device.kind == "cuda" else 1))
    values = RNG.random(len(keys))
    given = tp.asarray(keys), tp.asarray(values)
    with counted() as grown:
        totals, so_far = tp.reduce_by_key(*given)[1], tp.scan_by_key(*given)
    assert grown.host_waits <= 1
    np.testing.assert_allclose(tp.to_numpy(totals), np.add.reduceat(values, starts), rtol=1e-13)
    expected = np.concatenate([run.cumsum() for run in np.split(values, starts[1:])])
    np.testing.assert_allclose(tp.to_numpy(so_far), expected, rtol=1e-13)
    assert_same(tp.reduce_by_key(*given)[1], tp.to_numpy(totals))
    assert_same(tp.scan_by_key(*given), tp.to_numpy(so_far))
    for length in (0, 1, CHUNK, CHUNK + 1, TILE - 1, TILE, TILE + 1, 2 * TILE):
        found_keys, totals = tp.reduce_by_key(given[0][:length], given[1][:length])
        assert_same(found_keys, keys[starts[starts < length]])
        np.testing.assert_allclose(tp.to_numpy(totals), np.add.reduceat(values[:length], starts[starts < length]))


@pytest.mark.parametrize(
    ("op", "ufunc", "values"),
    [
        ("sum", np.add, np.array([100, 100, 100, -7, 1, 2], np.int8)),
        ("max", np.maximum, np.array([1, np.nan, 2, -np.inf, -3, -4], np.float32)),
        ("min", np.minimum, np.array([2**64 - 1, 2**63, 2**64 - 2, 2**64 - 1, 0, 5], np.uint64)),
        ("all", np.logical_and, np.array([0.5, 2, 1, 0, 3, 0])),
    ],
)
def test_ops_and_dtypes(op, ufunc, values):
    tp.init("cpu")
    found_keys, totals = tp.reduce_by_key([0.5, 0.5, 0.5, np.nan, 7, 7], values, op)
    assert_same(found_keys, np.array([0.5, np.nan, 7]))
    assert_same(totals, ufunc.reduceat(values, [0, 3, 4]))


def test_values_with_several_axes():
    tp.init("cpu")
    (keys, starts), values = keys_of([2, 1, 4]), RNG.integers(9, size=(2, 7, 3))
    assert_same(tp.reduce_by_key(keys, values, axis=1)[1], np.add.reduceat(values, starts, axis=1))
    expected = np.concatenate([run.cumsum(axis=1) for run in np.split(values, starts[1:], axis=1)], axis=1)
    assert_same(tp.scan_by_key(keys, values, axis=-2), expected)
    assert tp.reduce_by_key(keys, values[:0], axis=1)[1].shape == (0, 3, 3)
    assert tp.scan_by_key(keys[:0], values[:, :0], axis=1).shape == (2, 0, 3)


def test_reduceat_takes_any_ranges_and_does_not_wait(device):
    values = RNG.integers(-99, 99, 5000)
    starts = np.concatenate([[0, 4096, 256, 512, 512, 15, 17, 16, 32], RNG.integers(5000, size=200), [0]])
    given = tp.asarray(values), tp.asarray(starts)
    with counted() as grown:
        sums = np.add.reduceat(*given)
    assert grown.host_waits == 0
    assert_same(sums, np.add.reduceat(values, starts))
    with pytest.raises(IndexError, match="beyond the end"):
        tp.add.reduceat(given[0], given[1] + 904).tolist()


@pytest.mark.parametrize(
    ("name", "dtype"), [("multiply", np.complex128), ("fmin", np.float32), ("bitwise_and", np.uint8), ("add", bool)]
)
def test_reduceat_along_an_axis(name, dtype):
    tp.init("cpu")
    values = RNG.choice([3, 1, 2, 0 if dtype is bool else 7], (2, 9, 3)).astype(dtype)
    ours, theirs = getattr(tp, name).reduceat, getattr(np, name).reduceat
    expected = theirs(values, [0, 4, 4, 2], axis=1)
    out = tp.empty(expected.shape, expected.dtype)
    assert ours(tp.asarray(values), [0, 4, 4, 2], axis=1, out=out) is out
    assert_same(out, expected)
    assert_same(ours(values, [], axis=-1), theirs(values, np.array([], int), axis=-1))


def ranked(line, largest):
    """The indexes from best to worst, by Python's stable sort."""
    return sorted(
        range(len(line)), key=lambda at: (1, 0) if line[at] != line[at] else (0, line[at] * (1 - 2 * largest))
    )


@pytest.mark.parametrize("largest", [True, False])
def test_top_k_breaks_ties_by_index_and_leaves_nan_for_last(device, largest):
    x = RNG.integers(200, size=(3, 1003)).astype(float)
    x[0, -1], x[1, ::3], x[2] = 999 if largest else -999, np.nan, np.nan
    x[2, [500, 900, 1002]] = -np.inf, np.inf, 0
    for k in (0, 1, 7, 1003):
        expected = np.array([ranked(line, largest)[:k] for line in x.tolist()], int)
        values, indexes = tp.top_k(x.T, k, axis=0, largest=largest)
        assert_same(indexes, expected.T)
        assert_same(values, np.take_along_axis(x, expected, 1).T)


def test_top_k_of_all_the_elements():
    tp.init("cpu")
    x = RNG.integers(256, size=(70, 71), dtype=np.uint8)
    assert tp.top_k(x, 30, axis=None)[1].tolist() == ranked(x.ravel().tolist(), True)[:30]


@pytest.mark.parametrize("descending", [False, True])
def test_sort_by_key_is_stable(device, descending):
    keys, rows = RNG.choice([0.0, 1, 2, np.nan], 40), RNG.random((40, 3))
    order = ranked(keys.tolist(), descending)
    results = tp.sort_by_key(keys, rows, np.arange(40), descending=descending)
    for ours, given in zip(results, (keys, rows, np.arange(40)), strict=True):
        assert_same(ours, given[order])
    table = keys.reshape(4, 10)
    places = tp.sort_by_key(table, np.tile(np.arange(10), (4, 1)), axis=1, descending=descending)[1]
    assert places.tolist() == [ranked(line, descending) for line in table.tolist()]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (functools.partial(tp.reduce_by_key, [1, 2], [1, 2, 3]), ValueError, "one key for each of the 3"),
        (functools.partial(tp.scan_by_key, [1], [1], "mean"), ValueError, "'sum', 'prod'"),
        (functools.partial(tp.scan_by_key, [1], [1], tp.Reducer(affine, (0, 1))), ValueError, "tuples"),
        (functools.partial(tp.sort_by_key, [[1, 2]], [1, 2]), ValueError, "needs that too"),
        (functools.partial(tp.top_k, [1, 2], 3), ValueError, "from 0 to"),
        (functools.partial(tp.top_k, [1j], 1), TypeError, "no order"),
        (functools.partial(tp.add.reduceat, [1, 2], [-1]), IndexError, "negative"),
        (functools.partial(tp.add.reduceat, [1, 2], [0.5]), TypeError, "integers"),
        (functools.partial(tp.subtract.reduceat, [1, 2], [0]), TypeError, "not available"),
    ],
)
def test_bad_arguments(call, error, words):
    tp.init("cpu")
    with pytest.raises(error, match=words):
        call()
