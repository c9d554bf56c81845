"""`tp.random`."""

import copy
import pickle

import numpy as np
import pytest
from scipy import stats
from support.common import counted

import towpath as tp
from towpath.parallel.philox import philox


@pytest.fixture
def rng():
    tp.init("cpu")
    return tp.random.default_rng(7)


def draws(size, **where):
    rng = tp.random.default_rng(1)
    return [rng.random(size, **where), rng.integers(-(2**62), 5, size, **where), rng.standard_normal(size, **where)]


def test_the_stream_is_the_same_compiled_and_on_every_device(device):
    with counted() as grown:
        small = [tp.to_numpy(drawn) for drawn in draws(101, device="cpu")]
    assert grown.compiles == 0
    with counted() as grown:
        large = draws(tp.empty(0)._engine.small + 1001)
    assert grown.host_waits == 0 and all(drawn.device == device for drawn in large)
    uniform, whole, normal = (tp.to_numpy(drawn[:101]) for drawn in large)
    assert uniform.tolist() == small[0].tolist() and whole.tolist() == small[1].tolist()
    np.testing.assert_allclose(normal, small[2], rtol=1e-12)
    assert draws(None) == [drawn[0] for drawn in small]


def test_a_seed_keeps_its_numbers(rng):
    key = int(np.random.SeedSequence(7).generate_state(1, np.uint64)[0])
    assert rng.random(40)[::2].tolist() == [tp.random_uniform(key, block) for block in range(20)]
    for draw, span in enumerate([1, 6, 3 << 62, 1 << 64], 1):
        words = [philox(key, block, draw) for block in range(50)]
        exact = [(b << 96 | a << 64 | d << 32 | c) * span >> 128 for a, b, c, d in words]
        assert rng.integers(span, size=50, dtype=np.uint64).tolist() == exact


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "parameters", "law"),
    [
        ("random", (), stats.uniform()),
        ("uniform", (-1, 3), stats.uniform(-1, 4)),
        ("standard_normal", (), stats.norm()),
        ("normal", (2, 3), stats.norm(2, 3)),
        ("lognormal", (1, 0.5), stats.lognorm(0.5, scale=np.e)),
        ("exponential", (4,), stats.expon(scale=4)),
    ],
)
def test_distributions(rng, name, parameters, law, dtype):
    x = getattr(rng, name)(*parameters, size=(51, 79), dtype=dtype)
    assert (x.shape, x.dtype) == ((51, 79), dtype)
    values = tp.to_numpy(x).ravel()
    assert stats.kstest(values, law.cdf).pvalue > 0.01
    assert abs(stats.spearmanr(values[1:], values[:-1]).statistic) < 0.05
    assert type(getattr(rng, name)(*parameters)) is float


def test_array_parameters_broadcast(rng):
    x = rng.normal([0, 100], tp.asarray([[0.0], [1.0]]))
    assert x[0].tolist() == [0, 100] and 0 < abs(float(x[1, 1]) - 100) < 5
    whole = tp.to_numpy(rng.integers([-3, 10], [0, 12], (200, 2), np.int8, endpoint=True))
    assert whole.dtype == np.int8 and [set(column) for column in whole.T] == [{-3, -2, -1, 0}, {10, 11, 12}]
    same = copy.deepcopy(rng)
    assert rng.integers(-4, tp.full(9, 50)).tolist() == same.integers(-4, 50, 9).tolist()
    assert set(rng.integers(2, size=50, dtype=bool).tolist()) == {False, True}
    out = tp.zeros((3, 2))
    assert rng.random(out=out) is out and out.all()


def test_choices_and_orders(rng):
    p = [0.5, 0, 0.2, 0.3]
    np.testing.assert_allclose(np.bincount(tp.to_numpy(rng.choice(4, 4000, p=p))) / 4000, p, atol=0.03)
    assert sorted(rng.choice([5, 6, 7, 8], 3, replace=False, p=p).tolist()) == [5, 7, 8]
    firsts = [int(rng.choice(4, 2, replace=False, p=p)[0]) for _ in range(300)]
    np.testing.assert_allclose(np.bincount(firsts) / 300, p, atol=0.08)
    assert len(set(rng.choice(30, 30, replace=False).tolist())) == 30 and type(rng.choice(3)) is int
    assert rng.choice(tp.ones((4, 3)), (2, 5), axis=1).shape == (4, 2, 5)
    x, items, twin = tp.arange(20), list(range(20)), pickle.loads(pickle.dumps(rng))
    order = copy.copy(rng).permutation(20).tolist()
    rng.shuffle(x)
    twin.shuffle(items)
    assert x.tolist() == items == order != sorted(order) == list(range(20))


def test_listed_bounds_are_exact(rng):
    found = rng.integers([2**64 - 1, 3, 2**63 + 1], [2**64, 4, 2**63 + 2], dtype=np.uint64)
    assert found.tolist() == [2**64 - 1, 3, 2**63 + 1]
    assert rng.integers([2**63 - 1, -5], [2**63, -4]).tolist() == [2**63 - 1, -5]
    for low, high in [([0], [2**64]), ([0], [2**65]), ([0, -(2**64)], 1), ([0], [0])]:
        with pytest.raises(ValueError, match=r"out of bounds|empty"):
            rng.integers(low, high)


def test_no_integers_need_no_range(rng):
    assert rng.integers(0, size=(0, 2)).shape == (0, 2)


def test_the_older_functions_share_a_generator(rng):
    tp.random.seed(7)
    assert tp.random.rand(2, 3).tolist() == rng.random((2, 3)).tolist()
    assert tp.random.randn() == rng.standard_normal()
    assert tp.random.randint(3, 9, 4).tolist() == rng.integers(3, 9, 4).tolist()
    assert tp.random.normal(1, 2) == rng.normal(1, 2) and type(tp.random.randint(5)) is int


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda rng: rng.normal(0, -1), ValueError, "negative"),
        (lambda rng: rng.exponential(tp.asarray([1, -1])), ValueError, "negative"),
        (lambda rng: rng.normal([1, 2], size=(2, 1)), ValueError, "broadcast"),
        (lambda rng: rng.normal([0, 1j]), TypeError, "are real"),
        (lambda rng: rng.uniform([0, 0], [1, np.inf]), OverflowError, "not finite"),
        (lambda rng: rng.random(-1), ValueError, "negative"),
        (lambda rng: rng.random(3, int), TypeError, "float32"),
        (lambda rng: rng.integers(3, 3), ValueError, "empty"),
        (lambda rng: rng.integers(257, dtype=np.uint8), ValueError, "out of bounds"),
        (lambda rng: rng.choice(3, 4, replace=False), ValueError, "4 of 3"),
        (lambda rng: rng.choice(2, p=[0.5, 0.6]), ValueError, "add up"),
        (lambda rng: rng.shuffle(np.arange(3)), TypeError, "permutation"),
        (lambda rng: rng.normal(tp.ones(2), device="sim:0"), tp.DeviceError, "cpu and sim:0"),
        (lambda rng: tp.random.PCG64, AttributeError, "default_rng"),
    ],
)
def test_bad_draws(rng, call, error, words):
    with pytest.raises(error, match=words):
        call(rng)


@pytest.mark.parametrize("convert", [np.asarray, tp.asarray])
@pytest.mark.parametrize(("high", "dtype"), [(0, np.uint8), (-128, np.int8)])
def test_high_may_be_the_lowest_value_of_its_dtype(convert, high, dtype):
    tp.init("cpu")
    drawn = tp.random.default_rng(0).integers(high - 2, convert([high] * 50, dtype), dtype=np.int16)
    assert set(drawn.tolist()) == {high - 2, high - 1}
