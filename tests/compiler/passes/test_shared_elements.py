"""Updates of shared elements are atomic, those of an iteration's own are not, and certain dependences are refused."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import towpath as tp
from towpath.compiler.codegen import sources
from towpath.compiler.ir import nodes as ir
from towpath.compiler.passes.races import sharing, witnesses
from towpath.parallel import versions

DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128".split()


@pytest.fixture
def kernel_of(load):
    def kernel_of(parameters, *lines):
        body = "".join(f"    {line}\n" for text in lines for line in text.split("\n"))
        helpers = (
            "def plus(a, b):\n    return a + b\n\ndef larger(a, b):\n    if a > b:\n        return a\n    return b"
        )
        return load(
            f"import numpy as np\nimport towpath as tp\n\n{helpers}\n\ndef kernel({parameters}):\n{body}"
        ).kernel

    return kernel_of


@pytest.fixture
def launched(monkeypatch):
    """The IR of each version that is loaded."""
    kernels, program = [], versions.Program
    monkeypatch.setattr(versions, "Program", lambda engine, kernel: kernels.append(kernel) or program(engine, kernel))
    return kernels


def has_atomics(kernel):
    return any(isinstance(statement, ir.Atomic) for statement in ir.walk(kernel.body))


def indexes_of(policy):
    ranges = policy if isinstance(policy, tuple) else (policy,)
    return itertools.product(*(part if isinstance(part, range) else range(part) for part in ranges))


def assert_like_the_loop(policy, kernel, *args):
    ours = [tp.array(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    theirs = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]
    tp.parallel_for(policy, kernel, *ours)
    with np.errstate(all="ignore"):
        for indexes in indexes_of(policy):
            kernel(*indexes, *theirs)
    for got, expected in zip(ours, theirs, strict=True):
        if isinstance(expected, np.ndarray):
            np.testing.assert_array_equal(tp.to_numpy(got), expected)


def every_kind(i, a, key, v, unit):
    k = key[i]
    a[0, k] += v[i]
    a[1, k] *= unit[i]
    a[2, k] = np.maximum(a[2, k], v[i])
    a[3, k] = np.minimum(v[i], a[3, k])


def on_bits(i, a, key, v, unit):
    every_kind(i, a, key, v, unit)
    a[4, key[i]] ^= v[i]
    a[5, key[i]] |= v[i]
    a[6, key[i]] &= ~v[i]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_has_every_kind(device, dtype):
    n, random, kind = 3000, np.random.default_rng(0), np.dtype(dtype).kind
    v = (random.integers(0, 100, n) * (1 + 2j if kind == "c" else 1)).astype(dtype)
    unit = random.choice({"c": [1j, -1], "f": [1, -1]}.get(kind, [1, 3, 5]), n).astype(dtype)
    start = np.full((7, 5), 3, dtype)
    assert_like_the_loop(n, every_kind if kind in "fc" else on_bits, start, random.integers(-5, 5, n), v, unit)


def crowd(i, sums, bytes_, narrow, products, extremes, turns):
    sums[i % 3] += 1
    bytes_[i % 3 * 5000] += 1
    narrow[i % 3 * 5000] -= np.float64(1)
    products[i % 3] *= np.uint16(3)
    extremes[i % 3] = max(extremes[i % 3], float(i))
    turns[i % 3] *= 1j


def test_no_update_is_lost_in_a_crowd(device):
    count = 1001 if device.kind == "sim" else 200_001
    sums, bytes_, narrow = tp.zeros(3, np.int64), tp.zeros(10_001, np.uint8), tp.zeros(10_001, np.float32)
    products, extremes, turns = tp.ones(3, np.uint16), tp.zeros(3), tp.ones(3, np.complex128)
    tp.parallel_for(3 * count, crowd, sums, bytes_, narrow, products, extremes, turns)
    assert sums.tolist() == [count] * 3 and bytes_[::5000].tolist() == [count % 256] * 3
    assert narrow[::5000].tolist() == [-count] * 3 and products.tolist() == [pow(3, count, 2**16)] * 3
    assert extremes.tolist() == [3 * count - 3, 3 * count - 2, 3 * count - 1] and turns.tolist() == [1j] * 3


def count(i, h, key):
    h[key[i]] += 1


def test_without_atomics_the_simulator_reports_the_race():
    tp.init("sim")
    tp.parallel_for(100, tp.kernel(count, independent=True), tp.zeros(4), tp.arange(100) % 4)
    with pytest.raises(tp.DeviceError, match="A race"):
        tp.wait()


def test_a_promise_of_independence_drops_the_atomics(device, launched):
    h = tp.zeros(100)
    tp.parallel_for(100, tp.kernel(count, independent=True), h, tp.arange(100)[::-1])
    tp.parallel_for(100, tp.kernel(count, check=False), h, tp.arange(100) // 2)
    assert h.tolist() == [3] * 50 + [1] * 50 and list(map(has_atomics, launched)) == [False, True]


def tally(i, j, h, small, z, total, key):
    h[key[i], j] += 1
    small[key[i]] -= 3
    z[key[i]] += 1 + 2j
    total[()] += j


@pytest.mark.parametrize("bins", [1, 7, 64])
def test_small_arrays_are_summed_locally(device, launched, bins):
    n = 2000 if device.kind == "sim" else 100_000
    key = np.random.default_rng(0).integers(0, bins, n)
    whole, small, z, total = tp.ones((bins, 4), np.float32), tp.ones(bins, np.int8), tp.ones(bins, complex), tp.ones(())
    tp.parallel_for((n, 2), tally, whole[:, ::2], small, z, total, tp.asarray(key))
    counts = np.bincount(key)
    np.testing.assert_array_equal(tp.to_numpy(whole), 1 + np.outer(counts, [1, 0, 1, 0]))
    np.testing.assert_array_equal(tp.to_numpy(small), (1 - 6 * counts).astype(np.int8))
    np.testing.assert_array_equal(tp.to_numpy(z), 1 + counts * (2 + 4j))
    assert float(total) == 1 + n
    assert [statement.is_local for statement in ir.walk(launched[0].body) if isinstance(statement, ir.Atomic)] == [
        True
    ] * 4
    tp.parallel_for(n, count, (backwards := tp.zeros(bins, np.int64))[::-1], tp.asarray(key))
    assert backwards.tolist() == counts[::-1].tolist()


FORMS = [
    "a[key[i], 0] = a[key[i], 0] + v[i]",
    "a[key[i], 0] = v[i] + a[key[i], 0] - 2",
    "t = a[key[i], 1]\nt += v[i]\na[key[i], 1] = t\nt = v[i]\nv[i] = t + 1",
    "a[key[i], 2] = plus(a[key[i], 2], v[i])",
    "t = a[key[i], 0]\nfor j in range(i % 4):\n    if j != 1:\n        t -= v[i] * j\na[key[i], 0] = t",
    "t = a[key[i], 0]\nif v[i] > 0:\n    a[key[i], 0] = t + 1\nelse:\n    a[key[i], 0] = t - 2",
    "d = np.array([1.0, v[i], 3.0])\na[key[i]] -= d\na[i % 4] += d",
    "row = a[key[i]] + v[i]\na[key[i]] = row",
    "row = a[key[i]]\nrow[1] += v[i]",
    "a[key[i], 0] /= 2.0 if i % 50 == 0 else -1.0",
    "a[key[i], 0] = min(a[key[i], 0], v[i], 1 - v[i])",
    "a[key[i], 0] = max(a[key[i], 0], i, 3)",
    "a[key[i], 0] = min(7.3, a[key[i], 0], np.float32(v[i]) if i % 2 else -i, 0.1)",
    "if i % 2 and v[i] > a[key[i], 0]:\n    a[key[i], 0] = v[i]",
    "a[key[i], 0] = v[i] if v[i] < a[key[i], 0] else a[key[i], 0]",
    "a[key[i], 0] = larger(a[key[i], 0], v[i])",
    "a[0, 0] += v[i]\na[0, 1] = max(a[0, 1], v[i])",
    "j, k = key[i], (key[i] + 1) % 4\na[j, 0], a[k, 0] = a[j, 0] + v[i], a[k, 0] - 1",
    "tp.atomic_add(a, (key[i], 0), 1)\na[0, 0] += v[i]",
]


@pytest.mark.parametrize("lines", FORMS)
def test_an_update_may_be_written_in_many_ways(gpu, kernel_of, lines):
    random = np.random.default_rng(0)
    key, v = random.integers(0, 4, 500), random.integers(-99, 99, 500) * 1.0
    assert_like_the_loop(500, kernel_of("i, a, key, v", lines), np.ones((4, 3)), key, v)


def flags(i, found, every, key, v):
    found[key[i]] = found[key[i]] or v[i] > 0
    every[key[i]] = v[i] > 0 and every[key[i]]


def test_flags_take_or_and_and(device):
    key, v = np.arange(300) % 3, np.arange(300) % 3 - (np.arange(300) != 100)
    assert_like_the_loop(300, flags, np.zeros(3, bool), np.ones(3, bool), key, v)


def extremes(i, m, x):
    m[0] = max(m[0], x[i])
    m[1] = np.maximum(m[1], x[i])
    m[2] = np.fmin(m[2], x[i])
    m[3] = min(m[3], x[i])
    if x[i] < m[4]:
        m[4] = x[i]


def test_nan_is_treated_as_by_python_and_numpy(device):
    x = np.random.default_rng(0).standard_normal(1000)
    x[::7] = np.nan
    assert_like_the_loop(1000, extremes, np.array([0, 0, np.nan, np.nan, 0], np.float32), x)


def scatter(i, a, b, c, d, place, x, y):
    a[place[i]] += x[i]
    b[place[i]] = b[place[i]] + x[i] + y[i]
    c[place[i]] += np.float32(1e-42)
    j, k = place[i], place[-1 - i] * 0 + place[i]
    d[j], d[k] = d[j] + 1, d[k] + 2


def test_elements_that_turn_out_unshared_get_pythons_bits(device):
    random = np.random.default_rng(0)
    a, b, x, y = random.standard_normal((4, 500))
    tiny = np.full(500, 3e-43, np.float32)
    assert_like_the_loop(500, scatter, a.astype(np.float32), b, tiny, b, random.permutation(500), x, y)


def team_histogram(team, h, total, top, key):
    bins = team.scratch(4, np.int16)
    for k in team.range(4):
        bins[k] = 0
    for k in team.range(key.shape[1]):
        bins[key[team.index, k]] += 1
    for k in team.range(4):
        h[k] += bins[k]
    total[0] = total[0] + 1 + bins[0]
    if bins[1] > top[0]:
        top[0] = bins[1]
    return 1


@pytest.mark.parametrize("size", [8, 96])
def test_teams_update_scratch_and_arguments(device, size):
    key = np.random.default_rng(0).integers(0, 4, (50, 300))
    h, total, top = tp.zeros(4, np.int64), tp.zeros(1), tp.zeros(1, np.int16)
    assert int(tp.parallel_reduce(tp.Teams(50, size), team_histogram, h, total, top, tp.asarray(key))) == 50
    assert h.tolist() == np.bincount(key.ravel()).tolist()
    assert total.tolist() == [50 + (key == 0).sum()] and top.tolist() == [(key == 1).sum(axis=1).max()]


def count_and_sum(i, h, key):
    h[key[i]] += 1
    return key[i]


def test_a_reduction_may_update(device):
    h, key = tp.zeros(4, np.int32), tp.arange(1000) % 4
    assert int(tp.parallel_reduce(1000, count_and_sum, h, key)) == 1500
    assert int(tp.parallel_reduce(1000, count_and_sum, h, key, op=tp.Reducer(lambda a, b: a + b, 0))) == 1500
    assert h.tolist() == [500] * 4


# The policy, and a body in which n is 6. `a` has 100 elements, and `b` has 10 by 10.
OWN = [
    (10, "a[i] += 1"),
    (range(3, 30, 4), "a[i] += 1\na[i + 3] *= 2"),
    (range(30, 3, -2), "a[i] += 1"),
    (range(-5, 5), "a[i] += 1"),
    (10, "a[i - 1] -= 1"),
    (10, "a[-1 - i] -= 1"),
    (10, "a[2 * i + 1] += 1\na[2 * i] *= 3"),
    (10, "a[i] += 1\na[i + 2 * n] += 1"),
    (10, "a[(i + 3) % 10] += 1"),
    (10, "if a[i] > 3:\n    a[i] += 1"),
    (10, "if i == n:\n    a[0] += 1"),
    (10, "for j in range(n):\n    a[i * n + j] += j"),
    (10, "for j in range(n):\n    a[i * np.int32(n) + j] += j"),
    (6, "for j in range(10):\n    a[j * n + i] += j"),
    (6, "for j in range(i + 1, n):\n    a[i * n + j] += j"),
    (6, "for j in range(i, 100, n):\n    a[j] += j"),
    (17, "for j in range(i * n, min((i + 1) * n, len(a))):\n    a[j] += j"),
    (6, "for j in range(i * len(a) // n, (i + 1) * len(a) // n):\n    a[j] += j"),
    (6, "j = i\nwhile j < len(a):\n    a[j] += j\n    j += n"),
    (10, "for j in (0, 1, 2):\n    a[3 * i + j] += j"),
    (10, "for k in range(n):\n    b[i, int(a[k]) % 3] += 1"),
    (10, "row = b[:, i]\nrow[2:5] += 1"),
    (60, "b[i // n, i % n] += 1"),
    ((10, 10), "b[j, i] += 1"),
    ((10, 6), "a[i * n + j] += 1"),
    ((range(7, 10), range(7, 10)), "b[i, j] -= b[i, n] * b[n, j]"),
    ((10, 10), "if i != n:\n    b[i, j] -= a[i] * b[n, j]"),
    (range(1, 6), "b[i, n - i] += b[i - 1, n - i] + b[i, n - i - 1]"),
    (6, "a[i] += a[i + n]"),
    (10, "j = int(b[0, i]) * 2\nif a[j] < a[j + 1]:\n    a[j], a[j + 1] = a[j + 1], a[j]"),
    (10, "j = int(b[0, i]) * 2\na[j], a[j + 1] = max(a[j], a[j + 1]), min(a[j], a[j + 1])"),
]
SHARED = [
    (range(-100, 100), "a[i] += 1"),
    (10, "a[i // 2] += 1"),
    (10, "a[i] += 1\na[i + n] += 1"),
    (100, "a[i] += 1\na[-1] += 1"),
    (10, "a[i * (n - 6)] += 1"),
    (10, "for j in range(n + 1):\n    a[i * n + j] += j"),
    (5, "for j in range(i * len(a) // n, (i + 2) * len(a) // n):\n    a[j] += j"),
    (range(-6, 6), "for j in range(i * len(a) // n, (i + 1) * len(a) // n):\n    a[j] += j"),
    (7, "j = i\nwhile j < len(a):\n    a[j] += j\n    j += n"),
    (6, "j = i\nwhile j < len(a):\n    a[j] += j\n    j += n + i"),
    (12, "a[(i + 3) % 10] += 1"),
    (60, "b[i // n, i % 5] += 1"),
    ((10, 7), "a[i * n + j] += 1"),
    ((10, 10), "a[i + j] += 1"),
    ((10, 10), "b[i, j] += 1\nb[j, i] += 1"),
    (range(3, 30, 3), "a[i] += 1\na[i + 3] -= 2"),
    (300, "a[np.int8(i % 128) * np.int8(4) // 2] += 1"),
]


@pytest.mark.parametrize(("policy", "lines"), OWN + SHARED)
def test_only_updates_that_may_be_shared_are_atomic(kernel_of, launched, monkeypatch, policy, lines):
    tp.init("sim")
    monkeypatch.setattr(sources, "gpu_source", lambda kernel, target: "")  # Nothing here is new to NVRTC.
    kernel = kernel_of(f"{'i, j' if isinstance(policy, tuple) else 'i'}, a, b, n", lines)
    assert_like_the_loop(policy, kernel, np.arange(100.0), np.arange(100.0).reshape(10, 10), 6)
    assert has_atomics(launched[0]) == ((policy, lines) in SHARED)


def own_rows(team, a, b, n):
    tile = team.scratch((4, 5))
    for p, q in team.range((4, 5)):
        tile[p, q] = 1
        tile[p, q] += q
    for k in team.range(n):
        a[team.index, k] += tile[0, 1]
        b[team.index * n + k] += k
    a[team.index, 0] *= 3


def test_a_teams_own_rows_need_no_atomics(device, launched):
    a, b = tp.zeros((3, 4)), tp.zeros(12)
    tp.parallel_for(tp.Teams(3), own_rows, a, b, 4)
    assert a.tolist() == [[6, 2, 2, 2]] * 3 and b.tolist() == [0, 1, 2, 3] * 3 and not has_atomics(launched[0])


def add_both(i, a, b):
    a[i] += 1
    b[i] += 2


def test_updates_of_overlapping_arguments_are_atomic(device, launched):
    x, columns = tp.zeros(1001), tp.zeros((1000, 2))
    tp.parallel_for(1000, add_both, x[1:], x[:-1])
    tp.parallel_for(1000, add_both, x, x)
    tp.parallel_for(1000, add_both, columns[:, 0], columns[:, 1])
    assert x.tolist() == [5] + [6] * 999 + [1] and columns.tolist() == [[1, 2]] * 1000
    assert list(map(has_atomics, launched)) == [True, False, False]


def add_to_each(i, j, a):
    a[i, j] += 1


def number(i, j, a):
    a[i, j] = i


@pytest.mark.parametrize("strides", [(8, 8), (8, 16)])
def test_elements_that_coincide_are_shared(cpu, launched, strides):
    memory = np.zeros(900)
    view = as_strided(memory, (300, 300), strides)
    tp.parallel_for((300, 300), add_to_each, view)
    assert memory.sum() == 90_000 and has_atomics(launched[0])
    with pytest.raises(tp.DeviceError, match="A race"):
        tp.parallel_for((300, 300), number, view)


MIXED = [
    "a[key[i]] += 1\na[key[i]] *= 2",
    "a[0] += 1\na[key[i]] = max(a[key[i]], i)",
    "a[i] += 1\na[i + 1] *= 2",
    "a[key[i]] += 1\ntp.atomic_max(a, 0, i)",
]


@pytest.mark.parametrize("lines", MIXED)
def test_mixed_kinds_are_refused(either_way, kernel_of, lines):
    with pytest.raises(tp.CompileError, match=r"(?s)line 13.*line 14.*independent=True"):
        tp.parallel_for(8, kernel_of("i, a, key", lines), tp.zeros(9), tp.arange(8))


def shift_and_scale(i, start, a):
    for k in range(start[i], start[i + 1]):
        a[k] -= i
    for k in range(start[i], start[i + 1]):
        a[k] *= 3


def test_segments_may_have_several_kinds(device, launched):
    assert_like_the_loop(4, shift_and_scale, np.array([0, 3, 3, 10, 20]), np.arange(20.0))
    assert not has_atomics(launched[0])


def test_the_simulator_reports_segments_that_overlap():
    tp.init("sim")
    with pytest.raises(tp.DeviceError, match="A race"):
        tp.parallel_for(3, shift_and_scale, tp.asarray([0, 9, 3, 10]), tp.zeros(10))
        tp.wait()


def add_wider(i, h, key, v):
    h[key[i]] += v[i]


@pytest.mark.parametrize("dtype", [np.int16, np.int32])
def test_a_shared_sum_faults_when_it_no_longer_fits(device, dtype):
    n, key = 4096, np.zeros(4096, np.int64)
    step = (np.iinfo(dtype).max + 1) // n
    terms = np.full(n, step)
    assert_like_the_loop(n - 1, add_wider, np.zeros(2, dtype), key, terms)
    with pytest.raises(OverflowError, match=f"{n * step} does not fit"):
        tp.parallel_for(n, add_wider, tp.zeros(2, dtype), tp.asarray(key), tp.asarray(terms))
        tp.wait()


def relax(i, j, d, k):
    d[i, j] = min(d[i, j], d[i, k] + d[k, j])


def test_floyd_and_warshall_may_store_row_and_column_k_unchanged(cpu):
    lengths = np.random.default_rng(0).random((30, 30)) * (1 - np.eye(30))
    for k in (0, 7, 29):
        assert_like_the_loop((30, 30), relax, lengths, k)


DEPENDENT = [
    (range(1, 10_000), "a[i] = a[i - 1] + 1"),
    (range(1, 10_000), "a[i] = max(a[i], a[i - 1])"),
    (5000, "a[i] = a[i + 2345]"),
    (7, "a[i] = a[i + n]"),
    (10_000, "a[i] = a[len(a) - 1 - i]"),
    (10_000, "a[i], a[-1 - i] = a[-1 - i], a[i]"),
    (10_000, "a[i] = a[(i + 1) % len(a)]"),
    (range(-10_000, 1), "a[i] = i"),
    (5000, "a[2 * i] = a[i]"),
    (100, "a[0] = i"),
    (100, "a[0] = b[i, 0]"),
    (100, "a[i // 2] = i"),
    (100, "a[0] = 2 * a[0] + 1"),
    (100, "a[0] += 1\nb[i, 0] = a[0]"),
    (100, "a[i] = 1\na[i + 1] = 2"),
    (10_000, "if i == 777:\n    a[0] = 1\nelse:\n    a[i] = a[0]"),
    (10_000, "if i == 0:\n    return\na[i] = a[i - 1]"),
    (range(1, 100), "for j in range(100):\n    b[i, j] += b[i - 1, j]"),
    ((range(1, 99), range(1, 99)), "b[i, j] = (b[i - 1, j] + b[i + 1, j] + b[i, j - 1] + b[i, j + 1]) / 4"),
    ((range(1, 99), range(1, 99)), "if (i + j) % 2:\n    b[i, j] = b[i - 1, j - 1]"),
    ((100, 100), "b[i, j] = b[j, i]"),
    ((100, 100), "a[i] = b[i, j]"),
    ((range(7, 100), range(6, 100)), "b[i, j] -= b[i, n] * b[n, j]"),
    (tp.Teams(3), "for k in i.range(4):\n    a[k + 3 * i.index] = k"),
    (tp.Teams(1), "for k in i.range(4):\n    a[k] = a[k + 1]"),
    (tp.Teams(2), "t = i.scratch(9)\nfor k in i.range(8):\n    t[k] = 1\n    b[i.index, k] = t[k + 1]"),
]


@pytest.mark.parametrize(("policy", "lines"), DEPENDENT)
def test_a_certain_dependence_is_refused(either_way, kernel_of, policy, lines):
    kernel = kernel_of(f"{'i, j' if isinstance(policy, tuple) else 'i'}, a, b, n", lines)
    a, b = tp.zeros(10_000), tp.zeros((100, 100))
    for _ in range(2):
        with pytest.raises(tp.DeviceError, match=r"(?s)not launched.*line 1\d.*and another.*line 1\d"):
            tp.parallel_for(policy, kernel, a, b, 6)
    assert not (np.any(tp.to_numpy(a)) or np.any(tp.to_numpy(b)))


INDEPENDENT = [
    (range(1, 99), "if i % 2:\n    a[i] = a[i - 1] + a[i + 1]"),
    (range(1, 99), "if i & 1 == n % 2:\n    return\na[i] += a[i - 1] + a[i + 1]"),
    (range(1, 99, 2), "a[i] = a[i - 1] + a[i + 1]"),
    (range(1, 9), "for j in range(1 + i % 2, 9, 2):\n    b[i, j] = b[i - 1, j] + b[i, j + 1]"),
    ((range(1, 9), range(1, 9)), "if (i + j) % 2 == 0:\n    b[i, j] += b[i - 1, j] + b[i, j + 1]"),
    (range(5, 6), "a[i] = a[i - 1] + 1"),
    (6, "a[i] = a[i + n]"),
    (50, "a[i], a[-1 - i] = a[-1 - i], a[i]"),
    ((10, 10), "if j > i:\n    b[i, j], b[j, i] = b[j, i], b[i, j]"),
    (64, "j = i ^ 4\nif j > i:\n    a[i], a[j] = a[j], a[i]"),
    (100, "a[0] = 1"),
    (100, "b[0, 0] = n * a[3]"),
    (100, "if a[i] > 98:\n    b[0, 0] = i"),
    (20, "b[0, i // 2] = a[i // 2]"),
    (100, "a[i] = a[0]"),
    (100, "if n > 6:\n    a[0] = i"),
]


@pytest.mark.parametrize(("policy", "lines"), INDEPENDENT)
def test_what_is_not_certain_runs(cpu, kernel_of, policy, lines):
    kernel = kernel_of(f"{'i, j' if isinstance(policy, tuple) else 'i'}, a, b, n", lines)
    assert_like_the_loop(policy, kernel, np.arange(100.0), np.arange(100.0).reshape(10, 10), 6)


def copy_on(i, a, b):
    a[i] = b[i] + 1


def test_overlap_is_judged_by_address(device):
    x, square = tp.zeros(100), tp.zeros((10, 10))
    for a, b in ((x, x), (x[::2], x[1::2]), (x[:50], x[50:]), (square[:, 0], square[:, 1]), (square[0], square[:, 0])):
        tp.parallel_for(len(a), copy_on, a, b)
    tp.parallel_for(10, copy_on, x[10:], x)
    for a, b in ((x[1:], x[:-1]), (x[:-1], x[1:]), (x, x[::-1]), (x[::2], x[:50]), (square[1], square[:, 0])):
        with pytest.raises(tp.DeviceError, match=r"(?s)of 'a'.*as part of 'b'"):
            tp.parallel_for(len(a), copy_on, a, b)


def eliminate(i, j, a, k):
    a[i, j] -= a[i, k] * a[k, j]


def sweep(i, u, step, weight):
    if (i + step) % 2:
        u[i] = weight * (u[i - 1] + u[i + 1])


def test_launches_in_a_loop_are_not_analysed_again(cpu, monkeypatch):
    calls = []
    for owner, name in ((sharing.Sharing, "atomics"), (witnesses.Search, "__init__")):
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, method=method: calls.append(method.__name__) or method(*args))
    a, u = tp.eye(20), tp.ones(20)
    for k in range(19):
        tp.parallel_for((range(k + 1, 20),) * 2, eliminate, a, k)
        tp.parallel_for(k + 1, copy_on, u, a[0])
    assert not calls
    for step in range(20):
        tp.parallel_for(range(1, 19), sweep, u, step, 1 / (step + 1))
    assert calls == ["atomics", "__init__"] * 2
