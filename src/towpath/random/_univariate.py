"""The distributions of single numbers, each as its parameters' ranges and a formula on simpler variates."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.requirements import refuse

from . import _samplers
from ._arguments import as_operand, broadcast_parameters, finished, float_type
from ._bit_generator import Philox
from ._variates import LARGEST_COUNT, LARGEST_URN, Variates, away_from_underflow


class Range(NamedTuple):
    """What a parameter may be. As in NumPy, NaN gives NaN where the result is a float."""

    words: str
    excludes: Callable[[Any], Any]
    dtype: Any = np.float64

    def checked(self, label: str, value: Any) -> Any:
        value = as_operand(value)
        if np.iscomplexobj(value):
            raise TypeError(f"{label} must be real.")
        refuse(self.excludes(value), f"{label} must be {self.words}.")
        return value


def _between(low: float, high: float) -> Callable[[Any], Any]:
    return lambda x: (x != x) | (x < low) | (x > high)


_ANY = Range("real", lambda x: False)
_POSITIVE = Range("above 0", lambda x: x <= 0)
_NOT_NEGATIVE = Range("0 or more", lambda x: x < 0)
_CHANCE = Range("from 0 to 1", _between(0, 1))
_SOME_CHANCE = Range("above 0, and at most 1", _between(math.ulp(0), 1))
_MEAN_COUNT = Range(f"from 0 to {LARGEST_COUNT}", _between(0, LARGEST_COUNT))
COUNT = _MEAN_COUNT._replace(dtype=np.int64)
URN = Range(f"from 0 to {LARGEST_URN:g}", _between(0, LARGEST_URN), np.int64)


def _distribution(result: type, **ranges: Range) -> Callable[[Callable[..., Any]], Any]:
    """Makes a formula a method, which takes its parameters, then `size`, `device=` and, for floats, `dtype=`."""

    def decorate(formula: Callable[..., Any]) -> Any:
        first, *given = inspect.signature(formula).parameters.values()
        extras = [inspect.Parameter("size", first.kind, default=None)]
        extras += [inspect.Parameter("dtype", first.KEYWORD_ONLY, default=np.float64)] * (result is float)
        extras += [inspect.Parameter("device", first.KEYWORD_ONLY, default=None)]
        signature, title = (
            inspect.Signature([first.replace(name="self", annotation=first.empty), *given, *extras]),
            formula.__name__,
        )

        @functools.wraps(formula)
        def method(*args: Any, **keywords: Any) -> Any:
            try:
                bound = signature.bind(*args, **keywords)
            except TypeError as error:
                raise TypeError(f"{title}: {error}.") from None
            bound.apply_defaults()
            named = bound.arguments
            dtype = float_type(named["dtype"]) if result is float else np.int64
            values = [allowed.checked(f"{title}: {name}", named[name]) for name, allowed in ranges.items()]
            dtypes = [allowed.dtype for allowed in ranges.values()]
            shape, device, values = broadcast_parameters(named["size"], named["device"], dtypes, *values)
            numbers = [np.float64(value) if type(value) is float else value for value in values]
            with np.errstate(all="ignore"):
                drawn = formula(Variates(named["self"].bit_generator, shape, device), *numbers)
            return (
                finished(drawn.astype(dtype, copy=False), named["size"]) if isinstance(drawn, Array) else result(drawn)
            )

        vars(method)["__signature__"] = signature
        return method

    return decorate


def _trials(draw: Variates, log_of_failure: Any) -> Any:
    """How many trials it takes to succeed, up to the most that an int64 holds."""
    count = np.maximum(np.ceil(draw.exponential() / abs(log_of_failure)), 1)
    return np.where(count < 2.0**63, count.astype(np.int64), np.iinfo(np.int64).max)


def _noncentral_gamma(draw: Variates, df: Any, nonc: Any) -> Any:
    return draw.gamma(df / 2 + draw.poisson(nonc / 2))


@_distribution(float, a=_POSITIVE, b=_POSITIVE)
def beta(draw: Variates, a: Any, b: Any) -> Any:
    factor = away_from_underflow(np.maximum(a, b))
    log_odds = draw.log_gamma(a * factor) - draw.log_gamma(b * factor)
    odds_of_lesser = np.exp(-abs(log_odds))
    return np.where(log_odds > 0, 1, odds_of_lesser) / (1 + odds_of_lesser)


@_distribution(int, n=COUNT, p=_CHANCE)
def binomial(draw: Variates, n: Any, p: Any) -> Any:
    return draw.binomial(n, p)


@_distribution(float, df=_POSITIVE)
def chisquare(draw: Variates, df: Any) -> Any:
    return 2 * draw.gamma(df / 2)


@_distribution(float, dfnum=_POSITIVE, dfden=_POSITIVE)
def f(draw: Variates, dfnum: Any, dfden: Any) -> Any:
    return np.exp(draw.log_gamma(dfnum / 2) - draw.log_gamma(dfden / 2)) * (dfden / dfnum)


@_distribution(float, shape=_NOT_NEGATIVE, scale=_NOT_NEGATIVE)
def gamma(draw: Variates, shape: Any, scale: Any = 1.0) -> Any:
    return scale * draw.gamma(shape)


@_distribution(int, p=_SOME_CHANCE)
def geometric(draw: Variates, p: Any) -> Any:
    return _trials(draw, np.log1p(-p))


@_distribution(float, loc=_ANY, scale=_NOT_NEGATIVE)
def gumbel(draw: Variates, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return loc - scale * np.log(draw.exponential())


@_distribution(int, ngood=URN, nbad=URN, nsample=URN)
def hypergeometric(draw: Variates, ngood: Any, nbad: Any, nsample: Any) -> Any:
    refuse(nsample > ngood + nbad, "hypergeometric: nsample cannot be more than ngood + nbad.")
    return draw.hypergeometric(ngood, nbad, nsample)


@_distribution(float, loc=_ANY, scale=_NOT_NEGATIVE)
def laplace(draw: Variates, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    offset = draw.uniform() - 0.5
    return loc + scale * np.copysign(np.log1p(-2 * abs(offset)), offset)


@_distribution(float, loc=_ANY, scale=_NOT_NEGATIVE)
def logistic(draw: Variates, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return loc + 2 * scale * np.arctanh(2 * draw.uniform() - 1)


@_distribution(int, p=Range("0 or more, and below 1", _between(0, math.nextafter(1, 0))))
def logseries(draw: Variates, p: Any) -> Any:
    # It is geometric, with (1 - p) ** u as the chance of success.
    return _trials(draw, np.log1p(-np.exp(draw.uniform() * np.log1p(-p))))


@_distribution(int, n=Range("above 0", _between(math.ulp(0), math.inf)), p=_SOME_CHANCE)
def negative_binomial(draw: Variates, n: Any, p: Any) -> Any:
    odds = (1 - p) / p
    is_huge = ~(odds * (n + 10 * np.sqrt(n)) <= LARGEST_COUNT)
    refuse(is_huge, "negative_binomial: the counts would not fit an int64, as n is too large or p too small.")
    return draw.poisson(np.minimum(odds * draw.gamma(n), LARGEST_COUNT))


@_distribution(float, df=_POSITIVE, nonc=_MEAN_COUNT)
def noncentral_chisquare(draw: Variates, df: Any, nonc: Any) -> Any:
    return 2 * _noncentral_gamma(draw, df, nonc)


@_distribution(float, dfnum=_POSITIVE, dfden=_POSITIVE, nonc=_MEAN_COUNT)
def noncentral_f(draw: Variates, dfnum: Any, dfden: Any, nonc: Any) -> Any:
    return _noncentral_gamma(draw, dfnum, nonc) / draw.gamma(dfden / 2) * (dfden / dfnum)


@_distribution(float, a=_POSITIVE)
def pareto(draw: Variates, a: Any) -> Any:
    return np.expm1(draw.exponential() / a)


@_distribution(int, lam=_MEAN_COUNT)
def poisson(draw: Variates, lam: Any = 1.0) -> Any:
    return draw.poisson(lam)


@_distribution(float, a=_POSITIVE)
def power(draw: Variates, a: Any) -> Any:
    return np.exp(-draw.exponential() / a)


@_distribution(float, scale=_NOT_NEGATIVE)
def rayleigh(draw: Variates, scale: Any = 1.0) -> Any:
    return scale * np.sqrt(2 * draw.exponential())


@_distribution(float)
def standard_cauchy(draw: Variates) -> Any:
    return np.tan(math.pi * (draw.uniform() - 0.5))


@_distribution(float, df=_POSITIVE)
def standard_t(draw: Variates, df: Any) -> Any:
    return draw.normal() * np.exp((np.log(df / 2) - draw.log_gamma(df / 2)) / 2)


@_distribution(float, left=_ANY, mode=_ANY, right=_ANY)
def triangular(draw: Variates, left: Any, mode: Any, right: Any) -> Any:
    is_disordered = (left > mode) | (mode > right) | (left == right)
    refuse(is_disordered, "triangular: left must be below right, and mode must lie from one to the other.")
    u, width = draw.uniform(), right - left
    rising, falling = (mode - left) / width, (right - mode) / width
    return np.where(u <= rising, left + width * np.sqrt(u * rising), right - width * np.sqrt((1 - u) * falling))


@_distribution(float, mu=_ANY, kappa=_NOT_NEGATIVE)
def vonmises(draw: Variates, mu: Any, kappa: Any) -> Any:
    angle = mu + draw.sampled(_samplers.vonmises, np.float64, kappa)
    return np.where(abs(angle) <= math.pi, angle, (angle + math.pi) % (2 * math.pi) - math.pi)


@_distribution(float, mean=_POSITIVE, scale=_POSITIVE)
def wald(draw: Variates, mean: Any, scale: Any) -> Any:
    # Michael, Schucany and Haas (1976): one of the two values that give this chi-square variate.
    half = draw.normal() ** 2 * (mean / scale / 2)
    ratio = 1 + half + np.sqrt(half) * np.sqrt(half + 2)
    return np.where(draw.uniform() * (1 + ratio) <= 1, mean * ratio, mean / ratio)


@_distribution(float, a=_NOT_NEGATIVE)
def weibull(draw: Variates, a: Any) -> Any:
    return np.where(a == 0, 0.0, np.exp(np.log(draw.exponential()) / a))


@_distribution(int, a=Range("above 1", _between(math.nextafter(1, 2), math.inf)))
def zipf(draw: Variates, a: Any) -> Any:
    return draw.sampled(_samplers.zipf, np.int64, a)


class Univariate:
    """Gives a class that has a `bit_generator` these distributions as methods."""

    bit_generator: Philox

    beta, binomial, chisquare, f, gamma, geometric, gumbel = beta, binomial, chisquare, f, gamma, geometric, gumbel
    hypergeometric, laplace, logistic, logseries, pareto = hypergeometric, laplace, logistic, logseries, pareto
    negative_binomial, noncentral_chisquare, noncentral_f = negative_binomial, noncentral_chisquare, noncentral_f
    poisson, power, rayleigh, standard_cauchy, standard_t = poisson, power, rayleigh, standard_cauchy, standard_t
    triangular, vonmises, wald, weibull, zipf = triangular, vonmises, wald, weibull, zipf
