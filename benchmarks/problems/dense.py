"""Dense products on any GPU: by its BLAS, or by Towpath's own kernel if it has none."""

import numpy as np
from harness.measure import Row, medians, repeated

import towpath as tp

N = 4096


def dense_product():
    for dtype in (np.float64, np.float32):
        factors = np.random.default_rng(0).random((2, N, N), dtype)
        a, b = map(tp.asarray, factors)
        out = tp.empty((N, N), dtype)
        seconds = medians({"ours": repeated(1, tp.matmul, a, b, out, then=tp.wait)}, rounds=3)["ours"]
        np.testing.assert_allclose(tp.to_numpy(out[-1]), factors[0, -1] @ factors[1], rtol=N * np.finfo(dtype).eps)
        yield Row(f"a @ b, 4,096², {np.dtype(dtype)}", "TFLOP/s", 2 * N**3 / seconds / 1e12)


BENCHMARKS = [dense_product]
