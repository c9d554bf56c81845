"""`tp.random`'s distributions against SciPy's laws, and its generators' state."""

import copy
import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats
from support.common import counted

import towpath as tp

COUNT = 20_000
LEVEL = 1e-4  # of each test of fit


@pytest.fixture
def rng():
    tp.init("cpu")
    return tp.random.default_rng(11)


def assert_fits(values, cdf):
    """A chi-square test, with cells that end at the quantiles of one half of the values, of the other half."""
    first, second = np.split(np.asarray(values).ravel(), 2)
    edges = np.unique(np.quantile(first, [0.002, *np.linspace(0.04, 0.96, 24), 0.998], method="lower"))
    expected = len(second) * np.diff([0, *cdf(edges), 1])
    observed = np.bincount(np.searchsorted(edges, second), minlength=len(expected))
    possible = expected > 1e-9
    assert not observed[~possible].any()
    statistic = ((observed - expected)[possible] ** 2 / expected[possible]).sum()
    assert stats.chi2.sf(statistic, possible.sum() - 1) > LEVEL


def normal(mean, variance):
    return stats.norm(mean, math.sqrt(variance)).cdf


def zipf_in_int64(a):
    return lambda k: (special.zeta(a, 1) - special.zeta(a, k + 1.0)) / (special.zeta(a, 1) - special.zeta(a, 2.0**63))


LAWS = [
    ("beta", (2, 3), stats.beta(2, 3).cdf),
    ("beta", (0.02, 4), stats.beta(0.02, 4).cdf),
    ("beta", (1e-310, 3e-310), stats.bernoulli(0.25).cdf),
    ("beta", (1e12, 3e12), normal(0.25, 3 / 16 / 4e12)),
    ("binomial", (1, 0.5), stats.binom(1, 0.5).cdf),
    ("binomial", (20, 0.3), stats.binom(20, 0.3).cdf),
    ("binomial", (21, 0.5), stats.binom(21, 0.5).cdf),
    ("binomial", (500, 0.9), stats.binom(500, 0.9).cdf),
    ("binomial", (10**18, 3e-18), stats.poisson(3).cdf),
    ("binomial", (10**18, 3e-17), stats.poisson(30).cdf),
    ("binomial", (9 * 10**18, 0.75), normal(6.75e18, 9e18 * 3 / 16)),
    ("chisquare", (1,), stats.chi2(1).cdf),
    ("f", (3, 9), stats.f(3, 9).cdf),
    ("gamma", (0.01,), stats.gamma(0.01).cdf),
    ("gamma", (1, 3), stats.expon(scale=3).cdf),
    ("gamma", (7.5,), stats.gamma(7.5).cdf),
    ("gamma", (1e24,), normal(1e24, 1e24)),
    ("geometric", (0.3,), stats.geom(0.3).cdf),
    ("geometric", (1e-17,), stats.expon(scale=1e17).cdf),
    ("gumbel", (1, 2), stats.gumbel_r(1, 2).cdf),
    ("hypergeometric", (5, 7, 4), stats.hypergeom(12, 5, 4).cdf),
    ("hypergeometric", (1000, 3, 900), stats.hypergeom(1003, 1000, 900).cdf),
    ("hypergeometric", (500, 800, 300), stats.hypergeom(1300, 500, 300).cdf),
    ("hypergeometric", (4 * 10**14, 10**14, 30), stats.binom(30, 0.8).cdf),
    ("laplace", (1, 2), stats.laplace(1, 2).cdf),
    ("logistic", (1, 2), stats.logistic(1, 2).cdf),
    ("logseries", (0.99,), stats.logser(0.99).cdf),
    ("negative_binomial", (3.5, 0.2), stats.nbinom(3.5, 0.2).cdf),
    ("noncentral_chisquare", (0.5, 3), stats.ncx2(0.5, 3).cdf),
    ("noncentral_f", (3, 5, 2), stats.ncf(3, 5, 2).cdf),
    ("pareto", (3,), stats.lomax(3).cdf),
    ("poisson", (0.01,), stats.poisson(0.01).cdf),
    ("poisson", (9.99,), stats.poisson(9.99).cdf),
    ("poisson", (10,), stats.poisson(10).cdf),
    ("poisson", (1234.5,), stats.poisson(1234.5).cdf),
    ("poisson", (9e18,), normal(9e18, 9e18)),
    ("power", (0.3,), stats.powerlaw(0.3).cdf),
    ("rayleigh", (2,), stats.rayleigh(scale=2).cdf),
    ("standard_cauchy", (), stats.cauchy.cdf),
    ("standard_exponential", (), stats.expon.cdf),
    ("standard_gamma", (0.5,), stats.gamma(0.5).cdf),
    ("standard_t", (0.5,), stats.t(0.5).cdf),
    ("triangular", (1, 2, 5), stats.triang(0.25, 1, 4).cdf),
    ("vonmises", (9, 0), stats.uniform(-np.pi, 2 * np.pi).cdf),
    ("vonmises", (2 * np.pi, 1.5), stats.vonmises(1.5).cdf),
    ("vonmises", (0, 1e40), normal(0, 1e-40)),
    ("wald", (3, 0.01), stats.invgauss(300, scale=0.01).cdf),
    ("weibull", (1.7,), stats.weibull_min(1.7).cdf),
    ("zipf", (2,), zipf_in_int64(2)),
    ("zipf", (1.01,), zipf_in_int64(1.01)),
]


@pytest.mark.parametrize(("name", "parameters", "cdf"), LAWS, ids=[f"{name}{given}" for name, given, _ in LAWS])
def test_goodness_of_fit(rng, name, parameters, cdf):
    one = getattr(copy.copy(rng), name)(*parameters)
    values = tp.to_numpy(getattr(rng, name)(*parameters, size=(2, COUNT)))
    assert_fits(values, cdf)
    assert abs(stats.spearmanr(values[0, 1:], values[0, :-1]).statistic) < 0.03
    theirs = getattr(np.random.default_rng(0), name)(*(np.minimum(value, 10**8).item() for value in parameters))
    assert type(one) is type(theirs) and values.dtype == type(theirs)
    assert one == pytest.approx(values[0, 0], rel=1e-10)


def test_huge_counts_keep_their_last_digits(rng):
    assert_fits(tp.to_numpy(rng.poisson(9e18, COUNT)) % 10, stats.randint(0, 10).cdf)
    assert rng.binomial(2**62 + 1, 1.0) == 2**62 + 1


def test_certain_outcomes(rng):
    for name, parameters, outcome in [
        ("binomial", (0, 0.3), 0), ("binomial", (7, 0), 0), ("binomial", (7, 1), 7), ("poisson", (0,), 0),
        ("gamma", (0,), 0), ("gamma", (-0.0,), 0), ("gamma", (np.inf,), np.inf), ("gamma", (np.nan,), np.nan),
        ("geometric", (1,), 1), ("geometric", (1e-300,), 2**63 - 1), ("logseries", (0,), 1), ("weibull", (0,), 0),
        ("hypergeometric", (0, 0, 0), 0), ("hypergeometric", (4, 5, 9), 4), ("negative_binomial", (3, 1), 0),
        ("zipf", (np.inf,), 1), ("vonmises", (1, np.inf), 1), ("vonmises", (1, np.nan), np.nan),
    ]:  # fmt: skip
        draw = getattr(rng, name)
        np.testing.assert_array_equal([draw(*parameters), *draw(*parameters, size=50).tolist()], outcome, name)


def each_sampler(rng, **where):
    means = tp.asarray([[0.5], [40.0]], **where)
    return [
        rng.poisson(means, (2, 60)),
        rng.binomial([3, 900], 0.7, (60, 2), **where),
        rng.hypergeometric(50, 40, 30, 60, **where),
        rng.zipf(1.5, 60, **where),
        rng.gamma(0.5, means, (2, 60)),
        rng.vonmises(0, 2, 60, **where),
    ]


def test_every_device_draws_the_same_with_no_wait(gpu):
    with counted() as grown:
        drawn = each_sampler(tp.random.default_rng(3))
    assert grown.host_waits == 0
    for ours, on_cpu in zip(drawn, each_sampler(tp.random.default_rng(3), device="cpu"), strict=True):
        assert ours.device == gpu
        np.testing.assert_allclose(tp.to_numpy(ours), tp.to_numpy(on_cpu), rtol=1e-11)


def test_array_parameters_broadcast(rng):
    values = tp.to_numpy(rng.binomial([[10], [1000]], tp.asarray([0.1, 0.8]), (COUNT, 2, 2)))
    for (row, n), (column, p) in zip(enumerate([10, 1000]), enumerate([0.1, 0.8]), strict=True):
        assert_fits(values[:, row, column], stats.binom(n, p).cdf)
    assert rng.poisson(np.ones((2, 0))).shape == rng.poisson(size=(2, 0)).shape == (2, 0)
    assert rng.beta(a=1, b=2, size=(), dtype=np.float32).dtype == np.float32
    out = tp.zeros((3, 2))
    assert rng.standard_gamma(2, out=out) is out and out.all()


def test_counts_of_outcomes(rng):
    chances = [0.1, 0, 0.45, 0.05, 0.4]
    counts = tp.to_numpy(rng.multinomial(50, chances, COUNT))
    assert (counts.sum(axis=1) == 50).all() and not counts[:, 1].any()
    for columns in ([0], [2], [4], [0, 3], [2, 4]):
        assert_fits(counts[:, columns].sum(axis=1), stats.binom(50, np.take(chances, columns).sum()).cdf)
    assert rng.multinomial([[3], [5]], [[1, 0], [0, 0]]).tolist() == [[[3, 0], [0, 3]], [[5, 0], [0, 5]]]
    picked = tp.to_numpy(rng.multivariate_hypergeometric([8, 0, 20, 5, 30], 25, COUNT))
    assert (picked.sum(axis=1) == 25).all() and not picked[:, 1].any()
    assert_fits(picked[:, 0] + picked[:, 4], stats.hypergeom(63, 38, 25).cdf)


def test_dirichlet(rng):
    shares = tp.to_numpy(rng.dirichlet([0.2, 0, 3, 1], COUNT))
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert not shares[:, 1].any()
    assert_fits(shares[:, 0] + shares[:, 3], stats.beta(1.2, 3).cdf)
    assert_fits(tp.to_numpy(rng.dirichlet([1e-310, 3e-310], COUNT))[:, 0], stats.bernoulli(0.25).cdf)


@pytest.mark.parametrize(("method", "convert"), [("svd", np.array), ("eigh", tp.asarray), ("cholesky", np.array)])
def test_multivariate_normal(device, method, convert):
    mean, cov = np.array([1, -2, 0]), np.array([[4, 1.5, -1], [1.5, 1, 0], [-1, 0, 2]])
    drawn = tp.random.default_rng(5).multivariate_normal(mean, convert(cov), (2, 2000), method=method)
    assert drawn.shape == (2, 2000, 3)
    for direction in np.array([[1, 0, 0], [1, -2, 1], [0, 1, 1]]):
        assert_fits(tp.to_numpy(drawn) @ direction, normal(mean @ direction, direction @ cov @ direction))


def test_a_covariance_may_be_singular_but_not_indefinite(rng):
    x, y = rng.multivariate_normal([0, 5], [[1, 1], [1, 1]]).tolist()
    assert y - x == pytest.approx(5, abs=1e-7)
    with pytest.warns(RuntimeWarning, match="positive-semidefinite"):
        rng.multivariate_normal([0, 0], [[1, 2], [2, 1]])


def test_permuted_and_bytes(rng):
    rows = tp.to_numpy(rng.permuted(tp.tile(tp.arange(5), (2000, 1)), axis=1))
    assert (np.sort(rows) == np.arange(5)).all()
    assert_fits(rows[:, 0], stats.randint(0, 5).cdf)
    x = tp.arange(12).reshape(3, 4)
    assert rng.permuted(x, out=x) is x and x.ravel().tolist() != sorted(x.ravel().tolist()) == list(range(12))
    assert_fits(list(rng.bytes(4002)), stats.randint(0, 256).cdf)
    assert [len(rng.bytes(length)) for length in (0, 1, 17)] == [0, 1, 17]


def test_a_replay_draws_what_the_loop_would(device):
    def step(rng, counts):
        counts += rng.poisson(rng.gamma(2.0, 8.0, 5))

    recorded, looped = tp.random.RandomState(1), tp.random.default_rng(2)
    counts, expected = tp.zeros(5, int), tp.zeros(5, int)
    with tp.record() as recording:
        step(recorded, counts)
    recorded.seed(2)
    recording.replay(3)
    for _ in range(3):
        step(looped, expected)
    assert counts.tolist() == expected.tolist() and recorded.get_state() == looped.bit_generator.state
    with pytest.raises(RuntimeError, match="plain random number"), tp.record():
        recorded.poisson(3)


def test_the_state_can_be_saved_and_restored(rng):
    rng.random(3)
    saved, expected = json.dumps(rng.bit_generator.state), rng.poisson(50, 4).tolist()
    other = tp.random.default_rng()
    other.bit_generator.state = json.loads(saved)
    assert other.poisson(50, 4).tolist() == expected
    state, expected = tp.random.get_state(), tp.random.gamma(2)
    tp.random.set_state(state)
    assert tp.random.gamma(2) == expected


def test_children_are_those_of_the_seed_sequence(rng):
    expected = [tp.random.default_rng(child).random() for child in np.random.SeedSequence(11).spawn(3)]
    children = rng.spawn(2) + pickle.loads(pickle.dumps(rng)).spawn(1)
    assert [child.random() for child in children] == expected and len({*expected, rng.random()}) == 4
    old = (Path(__file__).parents[1] / "release_1_pickles/generator.pickle").read_bytes()
    assert pickle.loads(old).spawn(1)[0].random() == pickle.loads(old).spawn(1)[0].random()


def test_the_older_functions(rng):
    tp.random.seed(11)
    assert tp.random.binomial(9, 0.5, 8).tolist() == rng.binomial(9, 0.5, 8).tolist()
    assert [tp.random.random_sample(), tp.random.ranf()] == [rng.random(), rng.random()]
    assert set(tp.random.RandomState(0).random_integers(3, size=50).tolist()) == {1, 2, 3}


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda rng: rng.poisson(np.nan), ValueError, "poisson: lam must be from 0"),
        (lambda rng: rng.poisson(tp.asarray([1, 1e19])), ValueError, "poisson: lam"),
        (lambda rng: rng.binomial([3, -1], 0.5), ValueError, "binomial: n"),
        (lambda rng: rng.binomial(3, 1.1), ValueError, "binomial: p"),
        (lambda rng: rng.beta(0, 1), ValueError, "beta: a must be above 0"),
        (lambda rng: rng.gamma(1j), TypeError, "real"),
        (lambda rng: rng.gamma(), TypeError, "gamma: missing"),
        (lambda rng: rng.gamma([1, 2], size=3), ValueError, "broadcast"),
        (lambda rng: rng.hypergeometric(2, 2, 5), ValueError, "nsample"),
        (lambda rng: rng.negative_binomial(10, 1e-18), ValueError, "int64"),
        (lambda rng: rng.triangular(0, 2, 1), ValueError, "mode"),
        (lambda rng: rng.multinomial(3, [0.7, 0.7, 0]), ValueError, "add up"),
        (lambda rng: rng.dirichlet([[1, 2]]), ValueError, "1-dimensional"),
        (lambda rng: rng.multivariate_hypergeometric([1, 2], 4), ValueError, "nsample"),
        (lambda rng: rng.multivariate_normal([0], np.eye(2)), ValueError, "cov needs"),
        (lambda rng: rng.multivariate_normal([0], [[-1]], check_valid="raise"), ValueError, "semidefinite"),
        (lambda rng: tp.random.set_state(np.random.default_rng().bit_generator.state), ValueError, "not the state"),
    ],
)
def test_bad_parameters(rng, call, error, words):
    with pytest.raises(error, match=words):
        call(rng)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1.0])
def test_a_gpu_reports_bad_parameters_at_the_next_wait(gpu, bad):
    with pytest.raises(ValueError, match="poisson: lam"):
        tp.random.default_rng(0).poisson(tp.asarray([1.0, bad])).tolist()
