"""Sums by sorted key, beside the memory's limit and PyTorch."""

import numpy as np
import torch
from harness.measure import Row, medians, repeated

import towpath as tp


def sum_by_key(n=2**27, count=3):
    """Keys are int32 and values float64. Each is counted as read once, and each result as written once."""
    rng = tp.random.default_rng(0)
    values = rng.random(n)
    for mean_run in (8, 128, 2**16):
        keys = tp.cumsum(rng.integers(mean_run, size=n, dtype=np.int32) == 0, dtype=np.int32)
        totals = tp.reduce_by_key(keys, values)[1]
        their_keys, their_values = (torch.from_dlpack(array.copy()) for array in (keys, values))

        def in_torch(keys=their_keys, values=their_values):
            return values.new_zeros(int(keys[-1]) + 1).index_add_(0, keys, values)

        expected = in_torch()[int(keys[0]) :]
        np.testing.assert_allclose(tp.to_numpy(totals[::97]), expected[::97].cpu(), rtol=1e-10)
        runs = {
            "ours": repeated(count, tp.reduce_by_key, keys, values, then=tp.wait),
            "limit": repeated(count, torch.sum, their_values, then=torch.cuda.synchronize),
        }
        if mean_run <= 128:  # Its atomics take far longer on long runs.
            runs["torch"] = repeated(count, in_torch, then=torch.cuda.synchronize)
        seconds = medians(runs, rounds=5)
        work, gigabytes = f"Sum by sorted key, 2²⁷, runs of {mean_run:,}", 12 * (n + len(totals)) * count / 1e9
        ours, limit = gigabytes / seconds["ours"], values.nbytes * count / 1e9 / seconds["limit"]
        yield Row(work, "GB/s", ours, "the memory's limit (torch.sum)", limit, 0.7)
        if "torch" in seconds:
            yield Row(work, "GB/s", ours, "torch.index_add_", gigabytes / seconds["torch"])


BENCHMARKS = [sum_by_key]
