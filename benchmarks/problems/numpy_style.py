"""Undecorated array code, which takes any library's namespace."""

import math

import numpy as np

import towpath as tp

RATE, VOLATILITY = 0.02, 0.3


def black_scholes(xp, erf, price, strike, years):
    spread = VOLATILITY * xp.sqrt(years)
    d1 = (xp.log(price / strike) + (RATE + 0.5 * VOLATILITY**2) * years) / spread
    first, second = (0.5 + 0.5 * erf(d * math.sqrt(0.5)) for d in (d1, d1 - spread))
    discounted = strike * xp.exp(-RATE * years)
    return price * first - discounted * second, discounted * (1 - second) - price * (1 - first)


def options(count):
    random = np.random.default_rng(0)
    return [random.uniform(*limits, count) for limits in ((5, 30), (1, 100), (0.25, 10))]


def laplacian(u):
    inner, before, after = slice(1, -1), slice(None, -2), slice(2, None)
    along_i = u[before, inner, inner] + u[after, inner, inner]
    along_j = u[inner, before, inner] + u[inner, after, inner]
    return along_i + along_j + u[inner, inner, before] + u[inner, inner, after] - 6 * u[inner, inner, inner]


def stencil_step(new, u):
    new[1:-1, 1:-1, 1:-1] = laplacian(u)


def periodic_laplacian(xp, u):
    along_i, along_j = xp.roll(u, 1, 0) + xp.roll(u, -1, 0), xp.roll(u, 1, 1) + xp.roll(u, -1, 1)
    return along_i + along_j + xp.roll(u, 1, 2) + xp.roll(u, -1, 2) - 6 * u


def softmax(xp, x):
    weights = xp.exp(x - xp.amax(x, axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def layer_norm(xp, x):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / xp.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5)


def priced_by_towpath(*given):
    call, put = black_scholes(tp, tp.erf, *given)
    tp.evaluate(call, put)
    return call, put
