import numpy as np
import pytest
import scipy.sparse
from support.common import counted, slow_fill

import towpath as tp
from towpath.runtime.core.devices import target_of

TILE = 16


@pytest.fixture(params=["compiled", "interpreted"])
def kernel(request, monkeypatch):
    monkeypatch.setenv("TOWPATH_INTERPRET", "1" if request.param == "interpreted" else "")
    return tp.kernel


def row_product(team, start, column, value, x, y):
    i = team.index
    y[i] = team.sum(value[k] * x[column[k]] for k in team.range(start[i], start[i + 1]))


@pytest.mark.parametrize("size", [None, 1, 6, 70, 330, 1024])
def test_a_row_product_with_long_and_empty_rows(device, kernel, size):
    dense = np.random.default_rng(0).integers(-3, 4, (5, 2500)) * np.array([[1], [0], [1], [1j], [1]])
    matrix, x, y = scipy.sparse.csr_array(dense), np.arange(2500.0), tp.empty(5, complex)
    parts = map(tp.asarray, (matrix.indptr, matrix.indices, matrix.data, x))
    tp.parallel_for(tp.Teams(5, size), kernel(row_product), *parts, y)
    np.testing.assert_array_equal(y, dense @ x)


def extremes(team, x):
    row = x[team.index]
    low = team.min(row[k] for k in team.range(len(row)))
    high = team.max(row[k] for k in team.range(len(row) - 1, -1, -2) if row[k] != 7)
    return low, high, team.sum(1 for _ in team.range((team.index, 3))) + team.size


def test_min_max_and_reductions_over_teams(device, kernel):
    values = np.random.default_rng(0).integers(-9, 8, (300, 41)).astype(np.int8)
    found = tp.parallel_reduce(tp.Teams(300, 64), kernel(extremes), tp.asarray(values), op=("sum", "argmin", "sum"))
    highs = np.where(values == 7, -128, values)[:, ::2].max(axis=1)
    assert [int(result) for result in found] == [
        values.min(axis=1).sum(),
        highs.argmin(),
        3 * sum(range(300)) + 64 * 300,
    ]
    assert int(tp.parallel_reduce(tp.Teams(0), kernel(extremes), tp.asarray(values))[2]) == 0


def transpose(team, out, x):
    row, column = team.index
    tile = team.scratch((TILE, TILE + 1), x.dtype)
    for i, j in team.range((TILE, TILE)):
        if row * TILE + i >= x.shape[0]:
            continue
        tile[i, j] = x[row * TILE + i, column * TILE + j]
    for j, i in team.range((TILE, TILE)):
        if row * TILE + i < x.shape[0]:
            out[column * TILE + j, row * TILE + i] = tile[i, j]


@pytest.mark.parametrize(("tile", "interpret"), [(2, "1"), (16, ""), (120, "")])  # the last needs more than 48 KiB
def test_scratch_is_shared_across_a_barrier_and_follows_a_global(device, tile, interpret, monkeypatch):
    if 0 < target_of(device).shared_memory < 9 * tile**2:
        pytest.skip("the device has too little shared memory")
    monkeypatch.setenv("TOWPATH_INTERPRET", interpret)
    monkeypatch.setitem(globals(), "TILE", tile)
    values = np.arange(130.0 * 2 * tile).reshape(130, -1)
    x, out = tp.asarray(values), tp.zeros(values.shape[::-1])
    with tp.record() as step:
        tp.parallel_for(tp.Teams((-(-130 // tile), 2)), transpose, out, x)
    step.replay()
    np.testing.assert_array_equal(out, values.T)
    tp.parallel_for(tp.Teams((-(-130 // tile), 2)), transpose, out, tp.asarray(-values))
    np.testing.assert_array_equal(out, -values.T)


def once(team, counts, tickets, rows):
    for _ in range(3):
        counts[team.index] += 1
    ticket = tp.atomic_add(tickets, (), 1)
    for k in team.range(rows.shape[1]):
        rows[ticket, k] = counts[team.index] + k
    counts[team.index] = rows[ticket, -1]


@pytest.mark.parametrize("size", [8, 256])
def test_all_else_happens_once_a_team_in_order_on_the_queue(device, kernel, size):
    counts, tickets, rows = tp.zeros(50, np.int64), tp.zeros((), np.int64), tp.zeros((50, 300), np.int64)
    with tp.Queue(), pytest.MonkeyPatch.context() as patch:
        patch.delenv("TOWPATH_INTERPRET")  # In Python the slow kernel would take hours.
        slow_fill(counts, 10)
    tp.parallel_for(tp.Teams(50, size), kernel(once), counts, tickets, rows)
    assert (counts.tolist(), int(tickets)) == ([13 + 299] * 50, 50)
    np.testing.assert_array_equal(rows, np.tile(13 + np.arange(300), (50, 1)))


def beyond(team, x):
    for k in team.range(100):
        x[k] = 1
    x[0] = team.sum(x[k] for k in team.range(3))


def test_a_fault_in_a_shared_loop_reaches_the_barrier(device):
    with pytest.raises(IndexError, match="index 99 "):
        tp.parallel_for(tp.Teams(1), beyond, tp.zeros(99))
        tp.wait()
    with counted() as count:
        tp.parallel_for(tp.Teams(1), beyond, x := tp.zeros(100))
    assert (count.host_waits, float(x[0])) == (0, 3)


def drain(team, x, step):
    while team.sum(x[k] for k in team.range(4)) > 0:
        for k in team.range(4):
            x[k] = max(x[k] - step[k], 0)


def test_a_fault_ends_a_loop_that_waits_for_the_skipped_work(device):
    with pytest.raises(IndexError, match="'step'"):
        tp.parallel_for(tp.Teams(1, 16), drain, tp.full(4, 5), tp.ones(3, np.int64))
        tp.wait()


def test_lambdas_on_one_line_are_told_apart_and_long_sums_are_accurate(device):
    both = (lambda t, x: t.sum(x[k] for k in t.range(len(x)))), (lambda t, x: t.sum(-x[k] for k in t.range(len(x))))
    x = tp.full(4_000_000, np.float32(0.1))
    totals = [tp.parallel_reduce(tp.Teams(1), result, x) for result in both]
    assert [float(total) for total in totals] == [400_000, -400_000] and totals[0].dtype == np.float32


def compact(team, x, kept, highest):
    row = team.index
    for k, place in team.scan((1 for k in team.range(x.shape[1]) if x[row, k] > 0), exclusive=True):
        kept[row, place] = x[row, k]
    for (i, j), high in team.scan((x[row, 3 * i + j] for i, j in team.range((100, 3))), op="max"):
        highest[row, i, j] = high


@pytest.mark.parametrize("size", [1, 6, 32, 70])
def test_team_scans(device, kernel, size):
    values = np.random.default_rng(0).integers(-99, 99, (3, 300)) + np.arange(300) // 9
    kept, highest = tp.zeros((3, 300), np.int64), tp.zeros((3, 100, 3), np.int64)
    tp.parallel_for(tp.Teams(3, size), kernel(compact), tp.asarray(values), kept, highest)
    for row, found in zip(values, tp.to_numpy(kept), strict=True):
        np.testing.assert_array_equal(np.trim_zeros(found), row[row > 0])
    np.testing.assert_array_equal(highest.reshape(3, 300), np.maximum.accumulate(values, axis=1))


def test_a_fault_in_a_team_scan_is_raised(device):
    with pytest.raises(IndexError, match="'x'"):
        tp.parallel_for(tp.Teams(1), compact, tp.ones((1, 200)), tp.zeros((1, 300)), tp.zeros((1, 100, 3)))
        tp.wait()


def by_thread(team, x, out):
    k = 2  # A generator's variable is its own.
    sums = team.private(2, x.dtype)
    for _ in range(k):
        for at in team.range(5, len(x)):
            sums += x[at]
    for thread in team.range(team.size):
        out[team.index, thread] = sums
    out[team.index, -1] = team.sum(sums * k for k in team.range(team.size)) + k


@pytest.mark.parametrize("size", [5, 64])
def test_private_arrays_last_across_barriers(device, kernel, size):
    values, out = np.arange(2.0 * (5 + 3 * size)).reshape(-1, 2), tp.zeros((2, size + 1, 2))
    tp.parallel_for(tp.Teams(2, size), kernel(by_thread), tp.asarray(values), out)
    sums = 2 * values[5:].reshape(3, size, 2).sum(axis=0)
    np.testing.assert_array_equal(out, [[*sums, np.arange(size) @ sums + 2]] * 2)


def row_total(team, x):
    return team.sum(x[team.index[0], team.index[1], k] for k in team.range(x.shape[2]))


def test_scans_and_reducers_over_teams_keep_their_order(device, kernel):
    values = np.random.default_rng(0).integers(0, 3, (90, 61, 2))
    teams, x, terms = tp.Teams(values.shape[:2], 32), tp.asarray(values), values.sum(axis=2).ravel()
    np.testing.assert_array_equal(tp.parallel_scan(teams, kernel(row_total), x), terms.cumsum())
    latest = tp.Reducer(lambda earlier, later: later or earlier, 0)
    expected = terms[np.maximum.accumulate(np.where(terms, np.arange(terms.size), 0))]
    np.testing.assert_array_equal(
        tp.parallel_scan(teams, kernel(row_total), x, op=latest, exclusive=True)[1:], expected[:-1]
    )
    assert int(tp.parallel_reduce(teams, kernel(row_total), x, op=latest)) == expected[-1]
    assert tp.parallel_scan(tp.Teams((0, 3), 32), kernel(row_total), x).shape == (0,)


def test_too_much_scratch_names_the_devices_limit(gpu):
    if target_of(gpu).shared_memory > 800_000:
        pytest.skip("PoCL has as much as this CPU's cache, so the general limit comes first")
    with pytest.raises(tp.CompileError, match=r"800,000 bytes, and the limit on this GPU"):
        tp.parallel_for(tp.Teams(1), lambda team, n: team.scratch(n), 100_000)


def assigns_outer(team):
    total = 0
    for k in team.range(4):
        total += k


def breaks(team):
    for _ in team.range(4):
        break


def nests(team):
    for _ in team.range(4):
        team.sum(k for k in team.range(4))


def grows(team):
    n = 1
    while n < 9:
        team.scratch(n)
        n += 1


def changes_the_teams_array(team):
    totals = np.zeros(3)
    for k in team.range(3):
        totals[k] = 1


MISTAKES = {
    "local array belongs to the whole team": changes_the_teams_array,
    "inside a loop over team.range": lambda team: team.private(3)[0],
    "team.scan is for a for loop": lambda team: team.scan(k for k in team.range(3)),
    "'total' belongs to the whole team": assigns_outer,
    "no break": breaks,
    "cannot be nested": nests,
    "known at the launch": grows,
    "shape of scratch": lambda team: team.scratch(team.index),
    "the limit is 1,048,576": lambda team: team.scratch((1000, 1000)),
    "needs a dtype": lambda team: team.scratch(4, 4),
    r"team.sum\(term for": lambda team: team.sum(k for k in range(4)),
    "has no 'rank'": lambda team: team.rank,
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    tp.init("cpu")
    with pytest.raises(tp.CompileError, match=message):
        tp.parallel_for(tp.Teams(1), MISTAKES[message])


def test_bad_policies_are_named():
    tp.init("cpu")
    with pytest.raises(ValueError, match="1 to 1024"):
        tp.Teams(1, 2000)
    with pytest.raises(TypeError, match="count"):
        tp.Teams(range(3))
