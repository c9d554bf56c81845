"""Iterators, containers, classes and views in kernels mean what they do in plain Python, or are refused."""

import dataclasses
import enum
import itertools
import math
import sys
import types
from typing import NamedTuple

import numpy as np
import pytest
from support.common import assert_as_in_python

import towpath as tp


class Vector(NamedTuple):
    x: float
    y: float = 2.0

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __neg__(self):
        return Vector(-self.x, -self.y)

    def dot(self, other):
        return self.x * other.x + self.y * other.y

    @property
    def length(self):
        return math.sqrt(self.dot(self))

    @classmethod
    def diagonal(cls, side):
        return cls(side, side)


@dataclasses.dataclass
class Body:
    place: object
    mass: float = 1.0

    def grow(self, by):
        self.mass += by
        return self.mass


@dataclasses.dataclass(frozen=True)
class Line:
    slope: float
    offset: int = 3

    def __call__(self, t):
        return self.slope * t + self.offset


class Edge(enum.Enum):
    OPEN, SHUT = 1, 2


SIZES, NAMED, SCHEME = {0: 1.0, 1: 2.5, 2: -1}, {"a": 1.5, "b": 2}, "upwind"
UP, ACROSS, LINE, STEPS = Vector(0.0, 1.0), Vector(1, 0), Line(2.0), [(0, 1), (1, 0), (-1, 0)]


def bump(items):
    items[0] += 1
    return items[0]


def scaler(factor):
    return lambda t: t * factor


def iterators(i, x, keys, m):
    total = 0
    for at, (a, b) in enumerate(zip(x, reversed(keys), strict=True), 2):
        total += at * a * b
    for k in reversed(range(1, i + 5, 2)):
        total = total * 3 + k
    for p, q in np.ndindex(3, 3):
        if 3 * p + q == 2 * i:
            break
    else:
        p = -1
    for row, (down, right) in itertools.product(range(i), STEPS):
        total += m[row, 1 + down, 1 + right]
    return total, at, k, p, q


def generators(i, x, keys, m):
    totals = sum(x[k] * keys[k] for k in range(i) if keys[k]), sum(a * b for a in range(i) for b in range(a) if b % 2)
    extremes = min((v for v in x[:i]), default=-1), max(range(10), key=lambda k: x[k] * (i - 2)), max(x)
    tests = any(v > 1 for v in x[:i]), all(keys[i : i + 2]), math.prod(k + 1 for k in range(i))
    return *totals, *extremes, *tests, *(np.zeros(3) + sum(x[k] * m[k, 0] for k in range(i)))


def lists(i, x, keys, m):
    counts, grid, grown = [0.0] * 3, [[0] * 2 for _ in range(3)], []
    counts[keys[i]] += x[i]
    counts[0], counts[-1] = counts[-1], counts[0]
    grid[keys[i]][i % 2] = i + 1
    for k in range(2):
        grown.append(x[k] * i)
    first, *rest = [a * b for a, b in zip(m[i, 0], (1, 2, 3), strict=False)] + [k for k in range(4) if k % 2]
    return *counts, *grid[1], grown[0] + bump(grown), *grown[::-1], first, *rest, keys[i] in [0, 2]


def inner_functions(i, x, keys, m):
    factor, v = 1, np.zeros(3)

    def scaled(t, shift=factor):
        return t * factor + shift

    def count(k):
        v[k] += 1

    factor = i
    count(1)
    count(keys[i])
    scalers = [scaler(x[k]) for k in range(2)]
    return scaled(2), scalers[0](i), scalers[1](3), *v


def classes(i, x, keys, m):
    total = UP
    for side in (UP, ACROSS):
        total += side + Vector.diagonal(1.0)
    for k in range(i):
        total += -Vector(x[k], keys[k]) + UP
    body = Body(Body(np.zeros(2)))
    body.place.place[0] = i
    body.place.grow(2)
    masses = body.mass + body.grow(i) + body.mass, body.place.mass, *body.place.place
    lines = LINE(i), dataclasses.replace(LINE, offset=i)(1), (LINE if i % 2 else Line(1.0)).slope
    return *total, total.length, total._replace(y=1).dot(UP), *masses, *lines


def constants(i, x, keys, m):
    own = {"x": x[i], 3: i}
    found = SIZES[keys[i]], SIZES.get(i, 0), i in SIZES, NAMED["a"], own["x"], own[3], len(NAMED)
    return *found, sum(k * v for k, v in SIZES.items()), 1 if SCHEME == "upwind" else 2, Edge.OPEN is Edge.SHUT


def digits_and_bits(i, x, keys, m):
    rounded = round(x[i], 2), round(float(x[i]), 1), round(i * 125, -1), round(np.float32(x[i]), 2), round(2.675, 2)
    bits = np.float32(x[i]).view(np.int32), x[i].view(np.uint64) >> 52, np.float16(x[i]).view(np.uint16)
    return *rounded, *bits, np.int32(0x3F800000 + i).view(np.float32), np.uint16(0x3C00 + i).view(np.float16)


def shapes_and_axes(i, x, keys, m):
    outer = m[i, 0][:, None] * x[None, i : i + 2]
    rearranged = *m[i].reshape(9)[::4], *np.stack([m[i, 1], m[i].T[0]]).ravel()[2:4], *np.diag(m[i])
    return *outer.sum(axis=0), *m[i].max(axis=1), *m[i].argmin(0), *rearranged, x[i:][-1], len(x[i : 3 * i])


def long_views(i, x, keys, m):
    m[i, 0, :i] = 7
    whole = keys[:i].sum(), np.mean(keys[i:]), keys[:i] @ keys[:i], np.linalg.norm(keys[i:])
    return *whole, x[max(i - 1, 0) : i + 2].sum(), x[i:].max(), np.argmin(x[i:]), m[i, : 1 + i % 3].min()


FUNCTIONS = [iterators, generators, lists, inner_functions, classes, constants, digits_and_bits]
FUNCTIONS += [shapes_and_axes, long_views]


def storing(i, function, out, *args):
    results = np.array(function(i, *args), np.float64)
    out[i, : len(results)] = results


def check(function):
    rng = np.random.default_rng(0)
    args = rng.normal(size=10) * 3, rng.integers(0, 3, 10, np.int32), rng.normal(size=(6, 3, 3))
    assert_as_in_python(storing, 6, function, np.zeros((6, 20)), *args)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_compiled(device, function):
    check(function)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_interpreted(cpu, interpreted, function):
    check(function)


def test_reductions_of_long_rows(either_way):
    def kernel(i, a, out):
        out[i] = a[i].sum(), a[i].mean(), np.dot(a[i], a[0]), a[i].max(), a[i].argmin()

    a = np.random.default_rng(0).integers(-9, 9, (3, 256)).astype(np.float32)
    a[1, 100] = np.nan
    assert_as_in_python(kernel, 3, a, np.zeros((3, 5)))


def test_totals_of_float16_are_rounded_once(either_way):
    def kernel(i, a, out):
        row = a[i].astype("f2")
        out[i] = row.sum(), row.mean(), row @ np.ones(5, np.float16)

    assert_as_in_python(kernel, 2, np.array([[2048, 1, 1, 1, 1], [30000] * 5]), np.zeros((2, 3)))


def test_towpaths_functions_are_numpys(either_way):
    def kernel(i, xp, x, out):
        v = xp.zeros(2, dtype=xp.float32)
        v[0] = xp.sqrt(x[i])
        out[i] = v[0], xp.sum(x), xp.linalg.norm(v), xp.maximum(i, 1), xp.asarray([1, i]) @ v

    x, expected, found = np.array([2.0, 3, 4]), np.zeros((3, 5)), tp.zeros((3, 5))
    for i in range(3):
        kernel(i, np, x, expected)
    tp.parallel_for(3, kernel, tp, tp.asarray(x), found)
    np.testing.assert_allclose(tp.to_numpy(found), expected, rtol=2e-7)


def test_helpers_decorated_by_numba(either_way):
    numba = pytest.importorskip("numba")

    @numba.njit(fastmath=True)
    def total(x):
        s = numba.float32(0)
        for k in numba.prange(len(x)):
            s += x[k]
        return s

    @numba.vectorize
    def doubled(v):
        return 2 * v

    assert tp.parallel_reduce(2, lambda i, x: doubled(total(x)), tp.arange(4.0)).item() == 24


def test_a_dispatcher_like_numbas_is_inlined(either_way):
    """For where Numba is not installed."""
    dispatcher = type("CPUDispatcher", (), {"__module__": "numba.core.registry"})()
    dispatcher.py_func = lambda v: v + 1
    assert tp.parallel_reduce(3, lambda i: dispatcher(i)).item() == 6


def test_an_equal_key_of_another_type_is_seen(cpu):
    @tp.kernel
    def kernel(i, table):
        return sum(math.copysign(1, key) * (np.float32(0.1) + key) for key in table)

    for key in (0.0, -0.0, np.float64(1), 1):
        assert tp.parallel_reduce(1, kernel, {key: 0}).item() == kernel.kernel_function(0, {key: 0})


def test_a_sums_start_is_evaluated_after_its_terms(either_way):
    def raised(x, i):
        x[i] += 1
        return x[i]

    def kernel(i, x, out):
        out[i, 0] = sum([x[i], raised(x, i)], x[i])
        out[i, 1] = sum(np.ascontiguousarray(out[i, ::2]), start=raised(x, i))

    assert_as_in_python(kernel, 2, np.arange(2.0), np.ones((2, 3)))


def test_a_changed_constant_is_seen(either_way):
    options = types.SimpleNamespace(scheme="a", sizes={"a": 1, "b": 2}, line=Line(1.0))

    @tp.kernel
    def kernel(i):
        return options.sizes[options.scheme] + len(options.sizes) * 10 + options.line(100)

    assert tp.parallel_reduce(1, kernel).item() == 124
    options.scheme = "b"
    assert tp.parallel_reduce(1, kernel).item() == 125
    options.sizes["b"], options.line = 3, Line(2.0)
    assert tp.parallel_reduce(1, kernel).item() == 226
    options.sizes["c"] = 0
    assert tp.parallel_reduce(1, kernel).item() == 236


class Diverged(ArithmeticError):
    pass


def faulting(i, x):
    if i == 1:
        raise Diverged(f"at {{step}} {i}")
    for k in range(i - 2, 0):  # noqa: B007
        pass
    if i == 3:
        return SIZES[i]
    if i == 4:
        return max(v for v in x[i:])
    if i == 5:
        return sum(a for a, _ in zip(x, range(i), strict=True))
    return k


def test_faults_are_pythons(device):
    x, kernel = tp.ones(3), tp.kernel(faulting)
    assert tp.parallel_reduce(range(1), kernel, x).item() == -1
    errors = {1: Diverged, 2: UnboundLocalError, 3: KeyError, 4: ValueError, 5: ValueError}
    for i, error in errors.items():
        with pytest.raises(error):
            faulting(i, np.ones(3))
        with pytest.raises(error, match=r"at \{step\} 1\n.*\n +raise Diverged" if i == 1 else "in faulting"):
            tp.parallel_reduce(range(i, i + 1), kernel, x).item()


def test_a_whole_slice_that_is_cut_short_is_a_fault(cpu):
    with pytest.raises(IndexError, match="must lie inside the array, but this one has 1 elements"):
        tp.parallel_reduce(3, lambda i, x: (2 * x[i : i + 2]).sum(), tp.ones(3))


@pytest.fixture
def kernel_of(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "everyday", sys.modules[__name__])
    return lambda code: load("from everyday import *\ndef kernel(i, x, m):\n    " + code.replace("\n", "\n    ")).kernel


@pytest.mark.parametrize(
    "code",
    [
        "a = [1, 2]; b = a; b[0] = 5; x[i] = a[0]",
        "a = [[0] * 2] * 3; a[0][0] = 1; x[i] = a[1][0]",
        "a = [[1], [2]]\nfor row in a: row[0] = 9\nx[i] = a[0][0]",
        "a = Body(1); b = a; b.grow(1); x[i] = a.mass",
        "v = np.zeros(2); a = Body(v); v[0] = 1; x[i] = a.place[0]",
        "v = m[i].reshape(4); m[i, 0, 0] = 5; x[i] = v[0]",
        "v = m[i].reshape(4); v[0] = 5",
        "STEPS[0] = 1",
    ],
)
def test_what_could_tell_a_copy_from_pythons_sharing_is_refused(cpu, kernel_of, code):
    with pytest.raises(tp.CompileError, match="copy"):
        tp.parallel_for(2, kernel_of(code), tp.zeros(2), tp.zeros((2, 2, 2)))


@pytest.mark.parametrize(
    "code",
    [
        "x[i + 1] = sum(x[k] for k in range(i, i + 1)) + 1",
        "x[i + 1] = [x[i + k] for k in range(2)][0] * 2",
        "x[i + 1] = (2 * x[i : i + 2])[0]",
        "x[i : i + 2] = i",
        "x[i + 1] = Vector(x[i]).length",
        "def put(k): x[k] = i\nput(i); put(i + 1)",
        "for k, v in enumerate((1, 2)): x[i + k] = v",
        "for k in reversed(range(2)): x[i + k] = k",
        "for p, q in np.ndindex(2, 2): m[i + p, q] = i",
        "m[i + 1] = np.linalg.det(m[i].reshape(1, 2).T * m[i])",
    ],
)
def test_a_dependence_is_seen_through_each_construct(cpu, kernel_of, code):
    with pytest.raises(tp.DeviceError, match="iteration"):
        tp.parallel_for(8, kernel_of(code), tp.zeros(9), tp.zeros((9, 2)))


def sharing(i, x, m):
    def add(k, v):
        x[k] += v

    add(i % 3, 1)
    x[i % 5 : i % 5 + 2] += np.array([1, 2])
    m[i % 2] += [1, i]
    for p, q in np.ndindex(2, 2):
        m[2 + p, q] = Vector(m[2 + p, q]).x + i
    for k, row in enumerate(m[4:]):
        row[k] += 1


def test_shared_updates_are_atomic_through_each_construct(device):
    assert_as_in_python(sharing, 2000, np.zeros(6), np.zeros((6, 2)))
