"""`towpath.scipy` beside SciPy on the CPU, and beside CuPy on a GPU."""

import importlib
import statistics
from functools import partial

import numpy as np
from harness.measure import Row, medians, repeated

import towpath as tp
from towpath.scipy import fft, linalg, ndimage, special


class Peer:
    def __init__(self):
        self.is_gpu = tp.device().kind != "cpu"
        self.name, self._prefix = ("CuPy", "cupyx.scipy") if self.is_gpu else ("SciPy", "scipy")
        self.library = importlib.import_module("cupy") if self.is_gpu else np
        self.wait = self.library.cuda.runtime.deviceSynchronize if self.is_gpu else None

    def module(self, name):
        return importlib.import_module(f"{self._prefix}.{name}")

    def random(self, *shape, dtype=np.float64):
        return self.library.random.default_rng(0).random(shape, dtype=dtype)

    def seconds(self, ours, theirs, count, rounds):
        """Of one call of each."""
        runs = {"ours": repeated(count, ours, then=tp.wait), "theirs": repeated(count, theirs, then=self.wait)}
        return [total / count for total in medians(runs, rounds).values()]


def image_filters():
    """The points of `map_coordinates` are a smooth warp of the grid."""
    peer = Peer()
    n, xp, theirs, rows = 8192 if peer.is_gpu else 4096, peer.library, peer.module("ndimage"), []
    image, grid = peer.random(n, n, dtype=np.float32), xp.indices((n, n), np.float32)
    points = 0.98 * grid + 40 + 30 * xp.sin(grid[::-1] / 200)
    for work, name, argument, options in (
        ("Gaussian filter, σ = 2", "gaussian_filter", 2.0, {}),
        ("5 × 5 convolution", "convolve", peer.random(5, 5, dtype=np.float32), {}),
        ("map_coordinates, linear", "map_coordinates", points, {"order": 1}),
    ):
        arguments = [x if np.isscalar(x) else tp.asarray(x) for x in (image, argument)]
        ours = partial(getattr(ndimage, name), *arguments, **options)
        peers = partial(getattr(theirs, name), image, argument, **options)
        np.testing.assert_allclose(tp.to_numpy(ours()[::97]), tp.to_numpy(tp.asarray(peers()[::97])), atol=1e-3)
        mine, other = peer.seconds(ours, peers, 5 if peer.is_gpu else 1, rounds=3)
        rows.append(Row(f"{work}, {n:,}² float32", "ms", mine * 1e3, peer.name, other * 1e3, 1 if peer.is_gpu else 3))
    yield from rows
    if peer.is_gpu:
        mine, other = (
            statistics.geometric_mean(times) for times in zip(*((r.ours, r.theirs) for r in rows), strict=True)
        )
        yield Row("Those three, in geometric mean", "ms", mine, peer.name, other, 1.5)


def tridiagonal_systems(systems=65536, n=256):
    """The three diagonals and the right side count as read once, and the solution as written once."""
    peer = Peer()
    bands, b = peer.random(systems, 3, n), peer.random(systems, n, 1)
    bands[:, 1] += 2
    ours = partial(linalg.solve_banded, (1, 1), tp.asarray(bands), tp.asarray(b))
    ab, x, right = (tp.to_numpy(tp.asarray(array[::997])) for array in (bands, ours(), b))
    product = ab[:, 1] * x[..., 0]
    product[:, :-1] += ab[:, 0, 1:] * x[:, 1:, 0]
    product[:, 1:] += ab[:, 2, :-1] * x[:, :-1, 0]
    np.testing.assert_allclose(product, right[..., 0], atol=1e-12)
    copy = partial(peer.library.copyto, peer.library.empty_like(bands), bands)
    mine, limit = peer.seconds(ours, copy, 10 if peer.is_gpu else 1, rounds=5)
    work, rates = f"{systems:,} tridiagonal systems of {n}", (5 * b.nbytes / mine / 1e9, 2 * bands.nbytes / limit / 1e9)
    yield Row(work, "GB/s", rates[0], "the memory's limit (a copy)", rates[1], 0.5 if peer.is_gpu else None)


def delegated_calls():
    """What Towpath adds to a call on a small array: one that fills an output, a ufunc, and one that is copied."""
    peer = Peer()
    x = peer.random(8, 8)
    for module, name, arguments in ((ndimage, "minimum_filter", [3]), (special, "ellipk", []), (fft, "dct", [])):
        theirs = getattr(peer.module(module.__name__.rpartition(".")[2]), name)
        calls = partial(getattr(module, name), tp.asarray(x), *arguments), partial(theirs, x, *arguments)
        mine, other = peer.seconds(*calls, 50, rounds=9)
        yield Row(f"{name}, beyond {peer.name}'s own {other * 1e6:.0f} µs", "µs", (mine - other) * 1e6, target=15)


BENCHMARKS = [image_filters, tridiagonal_systems, delegated_calls]
