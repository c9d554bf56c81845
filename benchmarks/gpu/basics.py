"""CG, launches, simple kernels and streaming on a GPU, beside CuPy, PyTorch, CUDA C and cuBLAS."""

import runpy
import tempfile
from pathlib import Path

import cupy
import cupyx.scipy.sparse
import cupyx.scipy.sparse.linalg
import numpy as np
import torch
from harness.measure import Row, medians, per_iteration, repeated
from problems.kernels import dot, element, poisson_system, stencil, towpath_solver, triad
from problems.numpy_style import laplacian

import towpath as tp

BY_HAND = cupy.RawModule(code=Path(__file__).with_name("triad.cu").read_text())
wait_for_peers = cupy.cuda.runtime.deviceSynchronize


def conjugate_gradients():
    for side, few, many, target in ((200, 32, 160, 1.6), (20, 64, 320, 12)):
        matrix, b = poisson_system(side)
        solvers = {"ours": towpath_solver(matrix, b), "theirs": _cupy_solver(matrix, b)}
        np.testing.assert_allclose(tp.to_numpy(solvers["ours"](few)), solvers["theirs"](few).get(), atol=1e-8)
        seconds = per_iteration(solvers, few, many, rounds=7)
        yield Row(
            f"CG iteration, Poisson {side}³",
            "µs",
            seconds["ours"] * 1e6,
            "cupyx.scipy",
            seconds["theirs"] * 1e6,
            target,
        )
        whole = medians({name: repeated(1, solve, many) for name, solve in solvers.items()}, rounds=5)
        yield Row(f"The whole call, {many} iterations", "ms", whole["ours"] * 1e3, "cupyx.scipy", whole["theirs"] * 1e3)


def _cupy_solver(matrix, b):
    on_device, rhs = cupyx.scipy.sparse.csr_matrix(matrix), cupy.asarray(b)

    def solve(iterations):
        x, stopped_at = cupyx.scipy.sparse.linalg.cg(on_device, rhs, rtol=0, maxiter=iterations)
        wait_for_peers()
        assert stopped_at == iterations
        return x

    return solve


def launches():
    n, count = 1024, 5000
    ours, theirs = [tp.ones(n) for _ in range(3)], [cupy.ones(n) for _ in range(3)]
    shared = [tp.from_dlpack(array) for array in theirs]
    with tp.record() as step:
        tp.parallel_for(n, triad, *ours, 0.4)
    by_hand = (BY_HAND.get_function("triad"), (n // 256,), (256,), (*theirs, np.float64(0.4), np.int64(n)))
    seconds = medians(
        {
            "ours": repeated(count, tp.parallel_for, n, triad, *ours, 0.4, then=tp.wait),
            "theirs": repeated(count, *by_hand, then=wait_for_peers),
            "shared": repeated(count, tp.parallel_for, n, triad, *shared, 0.4, then=tp.wait),
            "replayed": repeated(1, step.replay, count, then=tp.wait),
        }
    )
    times = {name: total / count * 1e6 for name, total in seconds.items()}
    yield Row("Tracked launch", "µs", times["ours"], "CuPy RawKernel", times["theirs"], 2.5)
    yield Row("Launch on arrays shared with CuPy", "µs", times["shared"], target=12)
    yield Row("Replayed launch", "µs", times["replayed"], target=1.5)


def small_reduction():
    n, count = 1024, 2000
    a, b = tp.ones(n), tp.ones(n)
    x, y = (torch.ones(n, dtype=torch.float64, device="cuda") for _ in range(2))
    reads = {"ours": lambda: float(tp.parallel_reduce(n, dot, a, b)), "theirs": lambda: torch.dot(x, y).item()}
    assert reads["ours"]() == reads["theirs"]() == n
    seconds = medians({name: repeated(count, read) for name, read in reads.items()})
    yield Row(
        "Small dot, read on the host",
        "µs",
        seconds["ours"] / count * 1e6,
        "PyTorch",
        seconds["theirs"] / count * 1e6,
        1.4,
    )


def bandwidth():
    n, count = 2**27, 20
    values = np.random.default_rng(0).random(n)
    ours, theirs = [tp.asarray(values) for _ in range(3)], [cupy.asarray(values) for _ in range(3)]
    runs = {"ours": repeated(count, tp.parallel_for, n, triad, *ours, 0.4, then=tp.wait)}
    for name, items in (("triad", n), ("triad_in_pairs", n // 2)):
        for threads in (128, 256, 512, 1024):
            call = (
                BY_HAND.get_function(name),
                (items // threads,),
                (threads,),
                (*theirs, np.float64(0.4), np.int64(items)),
            )
            runs[name, threads] = repeated(count, *call, then=wait_for_peers)
    rates = {name: 24 * n * count / seconds / 1e9 for name, seconds in medians(runs, rounds=7).items()}
    np.testing.assert_array_equal(tp.to_numpy(ours[0][::4097]), theirs[0][::4097].get())
    yield Row("Triad, 2²⁷", "GB/s", rates.pop("ours"), "CUDA C", max(rates.values()), 0.97)

    x, y = (torch.from_dlpack(array) for array in theirs[1:])
    np.testing.assert_allclose(float(tp.parallel_reduce(n, dot, *ours[1:])), torch.dot(x, y).item(), rtol=1e-12)
    seconds = medians(
        {
            "ours": repeated(count, tp.parallel_reduce, n, dot, *ours[1:], then=tp.wait),
            "theirs": repeated(count, torch.dot, x, y, then=wait_for_peers),  # cublasDdot
        }
    )
    yield Row(
        "Dot, 2²⁷",
        "GB/s",
        16 * n * count / seconds["ours"] / 1e9,
        "cuBLAS",
        16 * n * count / seconds["theirs"] / 1e9,
        0.97,
    )


def stencil_and_scan():
    side, n, count = 512, 2**27, 10
    torch.manual_seed(0)
    old = torch.rand((side,) * 3, dtype=torch.float64, device="cuda")
    new, inner = torch.zeros_like(old), (range(1, side - 1),) * 3
    ours = [tp.asarray(array) for array in (new, old)]
    compiled = torch.compile(laplacian)
    seconds = medians(
        {
            "ours": repeated(count, tp.parallel_for, inner, stencil, *ours, then=tp.wait),
            "theirs": repeated(count, compiled, old, then=wait_for_peers),
        }
    )
    np.testing.assert_allclose(tp.to_numpy(ours[0][77, 1:-1, 1:-1]), compiled(old)[76].cpu(), atol=1e-13)
    rates = [16 * (side - 2) ** 3 * count / seconds[name] / 1e9 for name in ("ours", "theirs")]
    yield Row("7-point stencil, 512³", "GB/s", rates[0], "torch.compile", rates[1], 0.9)

    (our_totals, our_terms), totals, terms = (array.reshape(n) for array in ours), new.view(n), old.view(n)
    scans = {
        "ours": repeated(count, lambda: tp.parallel_scan(n, element, our_terms, out=our_totals), then=tp.wait),
        "theirs": repeated(count, lambda: torch.cumsum(terms, 0, out=totals), then=wait_for_peers),
    }
    rates = [16 * n * count / total / 1e9 for total in medians(scans).values()]
    np.testing.assert_allclose(tp.to_numpy(our_totals[::4097]), totals[::4097].cpu(), rtol=1e-11)
    yield Row("Scan, 2²⁷", "GB/s", rates[0], "torch.cumsum", rates[1], 0.85)


def streaming():
    """Times examples/stream_file.py, with enough layers that computing takes about as long as copying."""
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "stream_file.py"))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "signals.npy")
        np.save(path, np.tile(np.random.default_rng(0).standard_normal((4, 4096, 4096)), (8, 1, 1)))  # 4 GiB
        pipeline = example["Pipeline"](np.load(path, mmap_mode="r"), layers=4)
        stages = {name: repeated(1, pipeline.run, [name], then=tp.wait) for name in ("copy", "compute")}
        for _ in range(2):
            seconds = medians(stages, rounds=1)
            pipeline.layers = max(1, round(pipeline.layers * seconds["copy"] / seconds["compute"]))
        seconds = medians({**stages, "both": repeated(1, pipeline.run, then=tp.wait)}, rounds=5)
    for name in (*stages, "both"):
        yield Row(f"Streaming 4 GiB: {name}", "ms", seconds[name] * 1e3)
    yield Row("Both, over the slower stage", "", seconds["both"] / max(seconds[name] for name in stages), target=1.2)


BENCHMARKS = [conjugate_gradients, launches, small_reduction, bandwidth, stencil_and_scan, streaming]
