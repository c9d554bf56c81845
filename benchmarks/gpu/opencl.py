"""The OpenCL backend beside the CUDA backend and PyOpenCL. Both backends should be on the same GPU."""

import functools
import math
import sys
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pyopencl.tools
from harness.measure import Row, medians, per_iteration, repeated
from problems.kernels import dot, poisson_system, stencil, towpath_solver, triad
from problems.lattice import check_square, lattice, square
from problems.numpy_style import black_scholes, laplacian, options, priced_by_towpath
from pyopencl import clmath

import towpath as tp

CUDA, ARRAYS = "CUDA backend", "PyOpenCL's arrays"
TARGETS = {CUDA: 0.85}
PERIOD = 2**16  # of the values in a long array, which are slow to draw


@functools.cache
def _devices():
    """Towpath's devices, by the names under which they are timed."""
    try:
        return {"ours": tp.device(), CUDA: tp.device("cuda")}
    except tp.DeviceError:
        print(f"Left out the {CUDA} as a peer: there is no CUDA GPU.", file=sys.stderr)
        return {"ours": tp.device()}


@functools.cache
def _their_context():
    return cl.Context([tp.to_pyopencl(tp.Queue()).device])


def _their_queue():
    """A plain queue in a context of its own, on our device."""
    return cl.CommandQueue(_their_context())


def _rows(work, unit, figures, targets=TARGETS):
    ours = figures.pop("ours")
    rows = [Row(work, unit, ours, peer, figure, targets.get(peer)) for peer, figure in figures.items()]
    return rows or [Row(work, unit, ours)]


def _seconds(count, function, operands, **peers):
    """The time of one call. `operands` has each device's arguments, and each peer is a function and its wait."""
    runs = {name: repeated(count, function, *given, then=tp.wait) for name, given in operands.items()}
    runs |= {name: repeated(count, call, then=wait) for name, (call, wait) in peers.items()}
    return {name: total / count for name, total in medians(runs, rounds=5).items()}


def _on_each_device(*arrays):
    return {name: [tp.asarray(array, device=device) for array in arrays] for name, device in _devices().items()}


def triad_and_dot(n=2**27, count=20):
    period = np.random.default_rng(0).random(PERIOD)
    values, queue = np.tile(period, n // PERIOD), _their_queue()
    operands = _on_each_device(values, values, values)
    b, c = (cl_array.to_device(queue, values) for _ in range(2))

    peers = {ARRAYS: (lambda: b.mul_add(1.0, c, 0.4), queue.finish)}
    seconds = _seconds(count, lambda *given: tp.parallel_for(n, triad, *given, 0.4), operands, **peers)
    for a, *_ in operands.values():
        np.testing.assert_allclose(tp.to_numpy(a[-PERIOD:]), 1.4 * period, rtol=1e-14)
    yield from _rows(f"Triad of {n:,}", "GB/s", {name: 24 * n / time / 1e9 for name, time in seconds.items()})

    totals = [float(tp.parallel_reduce(n, dot, *given[1:])) for given in operands.values()]
    try:
        totals.append(cl_array.dot(b, c).get())
        peers = {ARRAYS: (lambda: cl_array.dot(b, c), queue.finish)}
    except ImportError:
        print("Left out PyOpenCL's dot as a peer: it needs Mako.", file=sys.stderr)
        peers = {}
    np.testing.assert_allclose(totals, period @ period * (n // PERIOD), rtol=1e-11)
    seconds = _seconds(count, lambda _, *given: tp.parallel_reduce(n, dot, *given), operands, **peers)
    yield from _rows(f"Dot of {n:,}", "GB/s", {name: 16 * n / time / 1e9 for name, time in seconds.items()})


def seven_point_stencil(side=512, count=10):
    planes = np.random.default_rng(0).random((4, side, side))
    old, inner = np.tile(planes, (side // 4, 1, 1)), (range(1, side - 1),) * 3
    operands = _on_each_device(old, old)
    seconds = _seconds(count, functools.partial(tp.parallel_for, inner, stencil), operands)
    for new, _ in operands.values():
        np.testing.assert_allclose(tp.to_numpy(new[-3:-1, 1:-1, 1:-1]), laplacian(planes), atol=1e-13)
    rates = {name: 16 * (side - 2) ** 3 / time / 1e9 for name, time in seconds.items()}
    return _rows(f"7-point stencil, {side}³", "GB/s", rates)


def fused_black_scholes(n=2**26, count=5):
    """PyOpenCL gets a memory pool, as without one it mostly waits for the driver to allocate."""
    period, queue = options(PERIOD), _their_queue()
    expected = black_scholes(np, np.vectorize(math.erf), *period)
    given = [np.tile(array, n // PERIOD) for array in period]
    pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))
    operands, theirs = _on_each_device(*given), [cl_array.to_device(queue, array, pool) for array in given]
    priced_by_peer = functools.partial(black_scholes, clmath, clmath.erf, *theirs)
    for arrays in operands.values():
        np.testing.assert_allclose([tp.to_numpy(x[-PERIOD:]) for x in priced_by_towpath(*arrays)], expected, atol=1e-11)
    np.testing.assert_allclose([x[-PERIOD:].get() for x in priced_by_peer()], expected, atol=1e-11)
    seconds = _seconds(count, priced_by_towpath, operands, **{ARRAYS: (priced_by_peer, queue.finish)})
    times = {name: time * 1e3 for name, time in seconds.items()}
    return _rows(f"Black-Scholes of {n:,}, as array code", "ms", times, {**TARGETS, ARRAYS: 5})


def conjugate_gradients(side=200, few=32, many=160):
    matrix, b = poisson_system(side)
    solvers = {}
    for name, device in _devices().items():
        with tp.Queue(device):
            solvers[name] = towpath_solver(matrix, b)
    ours, *theirs = (tp.to_numpy(solve(few)) for solve in solvers.values())
    assert np.linalg.norm(b - matrix @ ours) < 0.1 * np.linalg.norm(b)
    for solution in theirs:
        np.testing.assert_allclose(ours[::97], solution[::97], atol=1e-8)
    seconds = per_iteration(solvers, few, many, rounds=5)
    return _rows(f"CG iteration, Poisson {side}³", "µs", {name: time * 1e6 for name, time in seconds.items()})


def sorting(n=2**24):
    values = np.random.default_rng(0).random(n)
    operands, expected = _on_each_device(values), np.sort(values)
    for (array,) in operands.values():
        assert np.array_equal(tp.to_numpy(tp.sort(array)), expected)
    times = {name: time * 1e3 for name, time in _seconds(3, tp.sort, operands).items()}
    return _rows(f"Sort of {n:,}", "ms", times, {})


def block_products(side=12):
    for size in 5, 13, 23:
        runs = {}
        for name, device in _devices().items():
            with tp.Queue(device):
                A, flops = lattice(side, [size])
                check_square(A)
            runs[name] = functools.partial(square, A)
        rates = {name: flops / time / 1e12 for name, time in medians(runs, rounds=3).items()}
        yield from _rows(f"Block multiply, blocks of {size}", "TFLOP/s", rates, {})


def launches(n=1024, count=5000):
    """PyOpenCL's call is its quickest ordinary one: a kernel that is kept, and told the types of its numbers."""
    queue, ones = _their_queue(), np.ones(n)
    kernel = cl.Kernel(cl.Program(queue.context, Path(__file__).with_name("triad.cl").read_text()).build(), "triad")
    kernel.set_scalar_arg_dtypes([None, None, None, np.float64, np.int64])
    theirs = [cl_array.to_device(queue, ones) for _ in range(3)]
    ours = [tp.asarray(ones) for _ in range(3)]
    runs = {
        "ours": repeated(count, tp.parallel_for, n, triad, *ours, 0.5, then=tp.wait),
        "PyOpenCL": repeated(count, kernel, queue, (n,), (256,), *(x.data for x in theirs), 0.5, n, then=queue.finish),
    }
    times = {name: total / count * 1e6 for name, total in medians(runs, rounds=7).items()}
    assert ours[0].tolist() == theirs[0].get().tolist() == [1.5] * n
    return _rows("Tracked launch", "µs", times, {"PyOpenCL": 1})


BENCHMARKS = [
    triad_and_dot,
    seven_point_stencil,
    fused_black_scholes,
    conjugate_gradients,
    sorting,
    block_products,
    launches,
]
