"""Products, reductions along axes and transforms, from those that cost only host time to those that fill memory."""

import functools

import numpy as np
from harness.measure import Row, medians, repeated

import towpath as tp

# An expression, and the shapes of its `a` and `b`.
SMALL = [
    ("a @ b", (4, 4), (4, 4)),
    ("a @ b", (256, 256), (256, 256)),
    ("b @ a", (600, 500), (600,)),
    ("a @ b", (100, 3, 3), (100, 3, 3)),
    ("a.sum(axis=0)", (64, 64), ()),
    ("a.max(axis=(1, 2))", (16, 2, 2, 6), ()),
    ("a.std(axis=1)", (64, 64), ()),
    ("xp.fft.fft2(a)", (64, 64), ()),
    ("xp.sort(a)", (1024,), ()),
]


def _large(side):
    return [
        ("a @ b", (side, side), (side,)),
        ("b @ a", (side, side), (side,)),
        ("1.5 * a @ b", (side, side), (side,)),
        ("a @ b", (side**2 // 100, 3, 3), (side**2 // 100, 3, 3)),
        ("1.5 * a @ b", (side // 8, side // 8), (side // 8, side // 8)),
    ]


def _submitted(function):
    tp.evaluate(function())


def compare(peer, xp, download, wait, side):
    """`side` is that of the largest matrix."""
    rng = xp.random.default_rng(0)
    for count, cases in ((100, SMALL), (3, _large(side))):
        for expression, *shapes in cases:
            a, b = (xp.asarray(rng.random(shape)) for shape in shapes)
            theirs = eval(f"lambda: {expression}", {"xp": xp, "a": a, "b": b})
            ours = eval(
                f"lambda: {expression}", {"xp": tp, "a": tp.asarray(a, copy=True), "b": tp.asarray(b, copy=True)}
            )
            np.testing.assert_allclose(tp.to_numpy(ours()), download(theirs()), rtol=1e-9, atol=1e-9)
            runs = {
                "ours": repeated(count, functools.partial(_submitted, ours), then=tp.wait),
                peer: repeated(count, theirs, then=wait),
            }
            times = {name: seconds / count * 1e6 for name, seconds in medians(runs, rounds=5).items()}
            sizes = " and ".join(" × ".join(map(str, shape)) for shape in shapes if shape)
            yield Row(f"{expression}, {sizes}", "µs", times["ours"], peer, times[peer])
