"""Array operations equal NumPy's, in each form of kernel."""

import numpy as np
import pytest
from support.common import needs_gpu

import towpath as tp

RANDOM = np.random.default_rng(0)
CUBE = RANDOM.integers(-9, 10, (6, 5, 40)).astype(np.int32)


def same(found, expected):
    np.testing.assert_array_equal(tp.to_numpy(found), expected, strict=True)


EXPRESSIONS = {
    "broadcast": lambda xp, x: (x[:, :1] * 0.5 - x[0, :, ::-1].T.T) / (x[1, 2, 3] + 20),
    "weak scalars": lambda xp, x: 2 ** x.astype(xp.float32) * 0 + x.astype(xp.int8) // 3 + (x > 2**40),
    "choices": lambda xp, x: xp.where(x % 2, xp.clip(x, -3, 4), -x) ** 2 + xp.round(x / 7, 1),
    "a mask squared": lambda xp, x: (x > 0) ** 2,
    "complex": lambda xp, x: (x * 1j + 2).imag - xp.conj(x + 0j).real,
    "no fused multiply-add": lambda xp, x: (x / 7) * (x / 3) - (x / 7) * (x / 3 + 0),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_expressions(every_way, name):
    same(EXPRESSIONS[name](tp, tp.asarray(CUBE)), EXPRESSIONS[name](np, CUBE))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        *(((6, 5, 200), axis) for axis in (None, 0, 2, (0, 2), (0, 1))),
        ((3, 70_001), 1),
        ((70_001, 3), 0),
        ((70_001, 3), 1),
        ((2000, 35), 1),
        ((40, 1500), 0),
        ((1, 5), 0),
        ((0, 5), 0),
    ],
)
def test_sums_over_any_axes(every_way, shape, axis):
    values = RANDOM.integers(-9, 10, shape).astype(np.int8)
    same(tp.sum(tp.asarray(values) * 3, axis), np.sum(values * 3, axis))


def test_a_reduction_keeps_the_most_dimensions(every_way):
    values = CUBE[(None,) * 61]
    same(tp.asarray(values).sum(axis=-1, keepdims=True), values.sum(axis=-1, keepdims=True))


@needs_gpu
@pytest.mark.parametrize(("shape", "axis"), [((3, 70_001), 1), ((70_001, 3), 0), ((300, 301), 1), ((5, 4100, 5), 1)])
@pytest.mark.parametrize("case", ["any ?", "sum c8", "cumsum c16", "min u8", "max f4", "argmin f8", "cumsum i1"])
def test_each_kind_of_term_in_a_gpus_forms_of_reduction(shape, axis, case):
    tp.init("cuda")
    name, dtype = case.split()
    sparse = RANDOM.integers(-9, 10, shape) * (RANDOM.random(shape) < 1 / shape[axis])
    values = (sparse * (1 + 2j) if "c" in dtype else sparse).astype(dtype)
    if "f" in dtype:
        values.flat[[7, 60_000]] = np.nan
    same(getattr(tp, name)(tp.asarray(values), axis), getattr(np, name)(values, axis))


def test_the_other_reductions(every_way):
    values = CUBE.astype(np.float32)
    values[2, 3, 7] = values[2, 3, 30] = np.nan
    x = tp.asarray(values)
    same(x.T.argmax(), values.T.argmax())
    same(x.argmin(axis=2), values.argmin(axis=2))
    same(tp.all(x, axis=0, keepdims=True), np.all(values, axis=0, keepdims=True))
    np.testing.assert_allclose(tp.to_numpy(x.std(1, ddof=1)), values.std(1, ddof=1), rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("shape", "axis"), [((7, 300), None), ((7, 300), 1), ((300, 7), 0), ((3, 5000), 0), ((5, 1), 1)]
)
def test_cumulative_sums(every_way, shape, axis):
    values = RANDOM.integers(-9, 10, shape).astype(np.int8)
    same(tp.cumsum(tp.asarray(values) + 1, axis), np.cumsum(values + 1, axis))


ROWS, COLUMNS = np.array([[5], [0], [-1]]), np.array([3, 3, -5, 1])
KEYS = [
    lambda a: a(ROWS),
    lambda a: (a(ROWS), a(COLUMNS)),
    lambda a: (slice(None, None, -2), a(COLUMNS), None, slice(3, 9)),
    lambda a: (2, slice(1, 3), a(COLUMNS)),
    lambda a: (..., [1, 2, 1]),
    lambda a: a(CUBE > 3),
    lambda a: (a(CUBE[:, :, 0] > 3), 4),
    lambda a: (slice(None), a(np.zeros(5, bool))),
    lambda a: (True, 1),
]


@pytest.mark.parametrize("key", KEYS)
def test_indexing_with_arrays_and_masks(every_way, key):
    expected, x = CUBE.copy(), tp.asarray(CUBE)
    same(x[key(tp.asarray)], picked := expected[key(np.asarray)])
    x[key(tp.asarray)] = expected[key(np.asarray)] = np.arange(picked.size).reshape(picked.shape)  # The last one wins.
    same(x, expected)


@pytest.mark.parametrize("size", [1, 129, 1000])
def test_heavy_work_in_place_reaches_each_element_once(gpu, size):
    def step(xp, x):
        y = xp.ones_like(x)
        x += xp.exp(xp.sin(y)) + xp.sqrt(xp.cos(y) + 2) * xp.tanh(y)
        return x

    values = RANDOM.random(size)
    np.testing.assert_allclose(tp.to_numpy(step(tp, tp.asarray(values))), step(np, values), rtol=1e-14)


def test_a_mask_is_given_a_number_with_no_wait(gpu):
    x = tp.asarray(CUBE)
    before = tp.counters()
    x[x < 0] = 0
    assert tp.counters().host_waits == before.host_waits
    same(x, np.maximum(CUBE, 0))


def test_a_bad_entry_in_an_index_array_raises_at_the_next_wait(every_way):
    x, indexes = tp.zeros(4), tp.asarray([0, 4])
    for use in (lambda: x[indexes], lambda: x.__setitem__(indexes, 1.0)):
        with pytest.raises(IndexError, match=r"index 4 is out of bounds for axis 0 with size 4\n.*test_operations"):
            use()
            tp.wait()
    with pytest.raises(ValueError, match="negative integer powers"):
        indexes**-indexes
        tp.wait()


MISTAKES = [
    (lambda x: x + tp.ones(4), ValueError, "broadcast"),
    (lambda x: x & x, TypeError, "bitwise_and"),
    (lambda x: x.astype(tp.uint8) + 300, OverflowError, "300 out of bounds for uint8"),
    (lambda x: x.astype(int).__iadd__(x), TypeError, "cannot be cast"),
    (lambda x: x[0].__iadd__(x), ValueError, "shape"),
    (lambda x: x.sum(axis=2), IndexError, "axis 2"),
    (lambda x: x[:0].max(), ValueError, "no elements"),
    (lambda x: x[[0, 2]], IndexError, "index 2 is out of bounds"),
    (lambda x: x[x], IndexError, "integer or boolean"),
    (lambda x: x[tp.ones(3, bool)], IndexError, "mask of shape"),
    (lambda x: x[[0, 1], [0, 1, 2]], IndexError, "broadcast"),
    (lambda x: x + "1", TypeError, "unsupported operand"),
    (lambda x: x + tp.ones(3, device="cpu"), tp.DeviceError, "to_device"),
]


@pytest.mark.parametrize(("mistake", "error", "message"), MISTAKES)
def test_a_mistake_raises_on_its_line(mistake, error, message):
    tp.init("sim")
    with pytest.raises(error, match=message):
        mistake(tp.ones((2, 3)))


def test_numpy_operands_and_ufuncs(every_way):
    x, other = tp.asarray(CUBE), CUBE.copy()
    total = other + x
    other += 1  # NumPy memory has been read by now.
    same(total, 2 * CUBE)
    assert np.multiply(x, 2, out=x, where=x > 0) is x
    same(np.add.reduce(x), np.where(CUBE > 0, 2 * CUBE, CUBE).sum(axis=0))
    assert tp.sqrt(4.0) == 2 and isinstance(tp.sqrt(4.0), np.float64)


CORNERS = """
    s = m.sum().copy(); s /= 2; r = s
    s = m[0, 1].astype("i1").T; s /= 2; r = s
    r = (m * 1j).sum(); s = r.imag; s += 1
    r = s = xp.array(m[0, 1]); s += 1
    r = s = xp.where(z, z, z); s += 1
    r = m.imag
    m.imag[0] = 1
    r = m.astype("u1") ** -1
    r = xp.add(m, 0.5, dtype=int, casting="unsafe")
    r = xp.add(m, 0.5, casting="no")
    r = np.add(m, 1, order="C", subok=True)
    r = xp.add(m, 1, out=m, where=m)
    r = xp.sum(m[0], where=m > 2)
    r = xp.sum(z, axis=0) + xp.argmax(z, axis=-1)
    r = xp.var(m[:, :1], dtype="f4")
    r = m[[5], []]
    r = m[xp.asarray([5]), :0]
    m[xp.asarray([5]), :0] = 1
    m[m > 1] = [[7]]
    r = xp.take(m, xp.asarray([7], "u8"), mode="wrap")
    r = m.T; xp.put_along_axis(m, xp.asarray([1]), 9, None)
""".strip().split("\n    ")


@pytest.mark.parametrize("line", CORNERS)
def test_corners_are_as_in_numpy(line):
    tp.init("cpu")
    theirs, ours = ({"np": np, "xp": xp, "m": xp.arange(6).reshape(2, 3), "z": xp.asarray(2)} for xp in (np, tp))
    try:
        exec(line, theirs)
    except (IndexError, OverflowError, TypeError, ValueError) as error:
        with pytest.raises(type(error)):
            exec(line, ours)
    else:
        exec(line, ours)
        np.testing.assert_array_equal(tp.to_numpy(ours["r"]), theirs["r"], strict=True)
