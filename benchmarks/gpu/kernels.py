"""The examples' kernels, and a histogram, beside the same algorithms in tuned CUDA C."""

import itertools
import runpy
from pathlib import Path

import cupy
import numpy as np
import torch
from harness.measure import Row, medians, repeated

import towpath as tp

EXAMPLES = Path(__file__).parents[2] / "examples"
PEER = "CUDA C"  # the same algorithm, tuned by hand
FORCE_FORMS = list(itertools.product((1, 2, 4), (48, 56, 64)))  # pairs unrolled, and most registers
# The side of a square of threads, the rows and columns of each thread, and blocks on a multiprocessor
PRODUCT_FORMS = [(16, 8, 8, 1), (16, 8, 4, 1), (16, 8, 4, 2), (16, 4, 8, 2), (16, 4, 4, 2), (16, 4, 4, 3), (8, 8, 8, 4)]

wait_for_peers = cupy.cuda.runtime.deviceSynchronize


def forces():
    example, count = runpy.run_path(str(EXAMPLES / "lennard_jones.py")), 10
    liquid = example["Liquid"](*example["lattice"](100))
    for _ in range(500):  # melts the lattice
        liquid.step(0.004)
    x, starts = (cupy.asarray(tp.to_numpy(array)) for array in (liquid.x, liquid.starts))
    force, expected = cupy.empty_like(x), tp.to_numpy(liquid.force)
    arguments = (force, x, starts, np.float64(liquid.box), np.int32(liquid.cells), np.int32(liquid.n))

    runs = {"ours": repeated(count, liquid.find_forces, then=tp.wait)}
    kernels = _by_hand("forces.cu", "forces", FORCE_FORMS)
    for (form, kernel), threads in itertools.product(kernels.items(), (64, 128, 256, 512)):
        call = (kernel, (-(-liquid.n // threads),), (threads,), arguments)
        np.testing.assert_allclose(_result(force, *call), expected, rtol=0, atol=1e-9)
        runs[form, threads] = repeated(count, *call, then=wait_for_peers)
    times = {name: seconds / count * 1e3 for name, seconds in medians(runs, rounds=7).items()}
    yield Row("Lennard-Jones forces, 10⁶ particles", "ms", times.pop("ours"), PEER, min(times.values()), 0.9)


def tiled_product():
    multiply, n, count = runpy.run_path(str(EXAMPLES / "tiled_product.py"))["multiply"], 4096, 3
    factors = np.random.default_rng(0).random((2, n, n))
    ours = [tp.empty((n, n)), *map(tp.asarray, factors)]
    theirs = [cupy.empty((n, n)), *map(cupy.asarray, factors)]
    a, b = (torch.from_dlpack(array) for array in theirs[1:])
    expected = (a @ b).cpu().numpy()

    runs = {
        "ours": repeated(count, multiply, *ours, then=tp.wait),
        "cuBLAS": repeated(count, torch.mm, a, b, then=wait_for_peers),
    }
    for form, kernel in _by_hand("tiled_product.cu", "product", PRODUCT_FORMS).items():
        side, rows, columns, _ = form
        call = (kernel, (n // (side * columns), n // (side * rows)), (side**2,), (*theirs, *[np.int32(n)] * 3))
        np.testing.assert_allclose(_result(theirs[0], *call), expected, rtol=1e-12)
        runs[form] = repeated(count, *call, then=wait_for_peers)
    rates = {name: 2 * n**3 * count / seconds / 1e12 for name, seconds in medians(runs, rounds=7).items()}
    np.testing.assert_allclose(tp.to_numpy(ours[0]), expected, rtol=1e-12)
    our_rate, library_rate = rates.pop("ours"), rates.pop("cuBLAS")
    yield Row("Tiled matrix product, 4,096²", "TFLOP/s", our_rate, PEER, max(rates.values()), 0.9)
    yield Row("Tiled matrix product, 4,096²", "TFLOP/s", our_rate, "cuBLAS", library_rate)


@tp.kernel
def count_key(i, counts, keys):
    counts[keys[i]] += 1


def histogram():
    """Times a plain `+=`, which the compiler makes atomic, with bins that fit shared memory and bins that do not."""
    n, count, shared_bins = 2**26, 5, 256
    kernels = _by_hand("histogram.cu", "histogram", [(0,), (shared_bins,)])
    for bins in (shared_bins, 2**20):
        keys = np.random.default_rng(0).integers(0, bins, n, np.int32)
        expected = np.bincount(keys, minlength=bins)
        ours, theirs = (tp.zeros(bins, np.int32), tp.asarray(keys)), (cupy.zeros(bins, np.int32), cupy.asarray(keys))
        tp.parallel_for(n, count_key, *ours)
        np.testing.assert_array_equal(tp.to_numpy(ours[0]), expected)
        runs = {
            "ours": repeated(count, tp.parallel_for, n, count_key, *ours, then=tp.wait),
            "CuPy": repeated(count, cupy.bincount, theirs[1], None, bins, then=wait_for_peers),
        }
        kernel = kernels[(bins if bins == shared_bins else 0,)]
        for blocks, threads in itertools.product((1024, 4096, 65536), (256, 1024)):
            call = (kernel, (blocks,), (threads,), (*theirs, np.int32(n)))
            theirs[0].fill(0)
            kernel(*call[1:])
            np.testing.assert_array_equal(theirs[0].get(), expected)
            runs[blocks, threads] = repeated(count, *call, then=wait_for_peers)
        times = {name: seconds / count * 1e3 for name, seconds in medians(runs, rounds=7).items()}
        work, our_time, library_time = f"Histogram of 2²⁶ keys, {bins:,} bins", times.pop("ours"), times.pop("CuPy")
        yield Row(work, "ms", our_time, PEER, min(times.values()))
        yield Row(work, "ms", our_time, "cupy.bincount", library_time)


def _by_hand(file, template, forms):
    """Compiles a CUDA C template. Returns a kernel for each tuple of template arguments."""
    names = {form: f"{template}<{', '.join(map(str, form))}>" for form in forms}
    source = Path(__file__).with_name(file).read_text()
    module = cupy.RawModule(code=source, options=("--std=c++17",), name_expressions=list(names.values()))
    return {form: module.get_function(name) for form, name in names.items()}


def _result(out, kernel, *launch):
    """Runs the kernel and returns `out`, which is first filled with NaN so that an earlier result cannot pass."""
    out.fill(np.nan)
    kernel(*launch)
    return out.get()


BENCHMARKS = [forces, tiled_product, histogram]
