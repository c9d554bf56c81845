"""Fused array expressions beside torch.compile, PyTorch and CuPy."""

import functools

import cupy
import cupyx.scipy.special
import numpy as np
import torch
from harness.measure import Row, medians, repeated, seconds_in_new_process
from problems import products, statements
from problems.numpy_style import (
    black_scholes,
    laplacian,
    layer_norm,
    options,
    periodic_laplacian,
    priced_by_towpath,
    softmax,
    stencil_step,
)

import towpath as tp

wait_for_peers = cupy.cuda.runtime.deviceSynchronize


def _milliseconds(count, ours, **peers):
    runs = {name: repeated(count, function, then=wait_for_peers) for name, function in peers.items()}
    seconds = medians({"ours": repeated(count, ours, then=tp.wait), **runs}, rounds=7)
    return {name: total / count * 1e3 for name, total in seconds.items()}


def _submitted(function, *args):
    tp.evaluate(function(*args))


def _random(*shape):
    """The same values in a Towpath array and in a CuPy one."""
    theirs = cupy.random.default_rng(0).random(shape)
    return tp.asarray(theirs), theirs


def fused_black_scholes():
    in_cupy = [cupy.tile(cupy.asarray(array), 2**7) for array in options(2**20)]
    ours, in_torch = [tp.asarray(array) for array in in_cupy], [torch.from_dlpack(array) for array in in_cupy]
    compiled = torch.compile(lambda *given: black_scholes(torch, torch.erf, *given))
    for found, expected in zip(priced_by_towpath(*ours), compiled(*in_torch), strict=True):
        np.testing.assert_allclose(tp.to_numpy(found[::4097]), expected[::4097].cpu(), atol=1e-12)
    times = _milliseconds(
        10,
        lambda: priced_by_towpath(*ours),
        torch=lambda: compiled(*in_torch),
        cupy=lambda: black_scholes(cupy, cupyx.scipy.special.erf, *in_cupy),
    )
    yield Row("Black-Scholes, 2²⁷", "ms", times["ours"], "torch.compile", times["torch"], 0.95)
    yield Row("Black-Scholes, 2²⁷", "ms", times["ours"], "CuPy", times["cupy"])
    program = (
        "import time, towpath as tp, problems.numpy_style as style\n"
        "given = [tp.ones(2**27) for _ in range(3)]; tp.wait()\n"
        "start = time.perf_counter(); style.priced_by_towpath(*given); tp.wait(); print(time.perf_counter() - start)"
    )
    cupy.get_default_memory_pool().free_all_blocks()
    yield Row("Its first call", "s", seconds_in_new_process(program, 3), target=0.4)


def fused_stencil():
    u, in_cupy = _random(512, 512, 512)
    new, their_new, in_torch = tp.zeros_like(u), cupy.zeros_like(in_cupy), torch.from_dlpack(in_cupy)
    compiled = torch.compile(laplacian)
    times = _milliseconds(
        10,
        lambda: stencil_step(new, u),
        torch=lambda: compiled(in_torch),
        cupy=lambda: stencil_step(their_new, in_cupy),
    )
    np.testing.assert_array_equal(tp.to_numpy(new[77]), their_new[77].get())
    yield Row("Slice stencil, 512³", "ms", times["ours"], "torch.compile", times["torch"], 1)
    yield Row("Slice stencil, 512³", "ms", times["ours"], "CuPy", times["cupy"])


def small_statements():
    peers = {
        "CuPy": (cupy, cupy.asarray, wait_for_peers),
        "PyTorch": (torch, functools.partial(torch.asarray, device="cuda"), wait_for_peers),
    }
    return statements.compare(peers, {"CuPy": 8, "PyTorch": 5})


def sums_along_axes():
    for shape in ((8192, 16384), (2**22, 32), (512, 512, 512)):
        ours, theirs = _random(*shape)
        for axis in range(len(shape)):
            np.testing.assert_allclose(tp.to_numpy(ours.sum(axis)), theirs.sum(axis).get(), rtol=1e-11)
            count = 1 if (shape[-1], axis) == (32, 0) else 20  # CuPy takes a tenth of a second over that one.
            times = _milliseconds(
                count, functools.partial(_submitted, ours.sum, axis), cupy=functools.partial(theirs.sum, axis)
            )
            yield Row(
                f"Sum of {' × '.join(map(str, shape))}, axis {axis}", "ms", times["ours"], "CuPy", times["cupy"], 1
            )


def _beside_torch_compile(work, function, shape, target):
    ours, in_cupy = _random(*shape)
    in_torch, compiled = torch.from_dlpack(in_cupy), torch.compile(functools.partial(function, torch))
    np.testing.assert_allclose(tp.to_numpy(function(tp, ours)[77]), compiled(in_torch)[77].cpu(), 1e-10, 1e-12)
    times = _milliseconds(
        5,
        lambda: _submitted(function, tp, ours),
        torch=lambda: compiled(in_torch),
        cupy=lambda: function(cupy, in_cupy),
    )
    yield Row(work, "ms", times["ours"], "torch.compile", times["torch"], target)
    yield Row(work, "ms", times["ours"], "CuPy", times["cupy"])


def fused_rows():
    yield from _beside_torch_compile("Softmax of 8192 × 16384", softmax, (8192, 16384), 0.95)
    yield from _beside_torch_compile("Layer norm of 8192 × 16384", layer_norm, (8192, 16384), 0.95)


def periodic_stencil():
    return _beside_torch_compile("Stencil from rolls, 512³", periodic_laplacian, (512, 512, 512), 1)


def products_and_transforms():
    return products.compare("CuPy", cupy, cupy.asnumpy, wait_for_peers, 20_000)


BENCHMARKS = [
    products_and_transforms,
    fused_black_scholes,
    fused_stencil,
    small_statements,
    sums_along_axes,
    fused_rows,
    periodic_stencil,
]
