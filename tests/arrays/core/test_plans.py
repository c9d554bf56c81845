"""A kernel that is kept for an expression's structure serves that structure alone."""

import random

import numpy as np
import pytest

import towpath as tp


def test_beside_an_expression_that_another_kernel_has_worked_out(device):
    x, side = tp.ones(100_000), tp.Queue()
    for _ in range(5):
        with side:
            a = x + 1
        b = x * 2
        with side:
            c = x - 1
        tp.wait()
    assert [float(array[0]) for array in (a, b, c, x * 2)] == [2, 2, 0, 2]


def test_an_expression_of_numbers_alone(gpu):
    assert [float(tp.add(np.array(1.0), np.array(float(n)))) for n in range(6)] == [1, 2, 3, 4, 5, 6]


EXPRESSIONS = [
    lambda a, b, n: a * n,
    lambda a, b, n: a * b,
    lambda a, b, n: n * a,
    lambda a, b, n: (a + n) * (b + n),
    lambda a, b, n: (a + n) * (b + 1.0),
    lambda a, b, n: (shared := a + n) * shared,
]


def test_expressions_that_differ_a_little_are_told_apart(monkeypatch):
    monkeypatch.setenv("TOWPATH_SMALL", "0")
    tp.init("cpu")

    def program(xp):
        rng, results = random.Random(0), []
        first, second, out = (xp.arange(9.0).reshape(3, 3) + start for start in (1, 10, 0))
        for _ in range(400):
            held = []
            for _ in range(rng.choice([1, 1, 2])):
                a, b = (rng.choice([first, second, first.T, out]) for _ in range(2))
                held.append(rng.choice(EXPRESSIONS)(a, b, rng.choice([1.0, 2.0])))
            if rng.random() < 0.3:
                out[...] = held.pop()
                results.append(out.tolist())
                out[...] = first
            results += [(array.tolist(), array.strides) for array in held]
        return results

    assert program(tp) == program(np)


@pytest.mark.parametrize("shape", [(3, 5, 7), (2, 150, 17), (7, 80), (40, 3), (4, 23, 23)])
def test_short_rows_are_interpreted_together_and_stay_apart(shape):
    tp.init("cpu")
    values = np.random.default_rng(0).random([extent + 2 for extent in shape])
    inside, before = (slice(1, -1),) * len(shape), (slice(-3, None, -1),) * len(shape)
    results = []
    for xp in (np, tp):
        x, y, whole = xp.array(values), xp.array(values * 9, np.int16), xp.array(values[inside])
        term = x[before] * x[inside][..., :1] + whole
        y[inside] += (term > 1) + y[inside] * 2
        x[inside] = xp.where(y[inside] > 9, term, x[inside][0] - xp.arange(shape[-1]))
        results.append([np.asarray(array) for array in (x, y, term)])
    for want, got in zip(*results, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
