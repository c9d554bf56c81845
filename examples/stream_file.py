"""Streams a memory-mapped file through two queues, with a PyTorch step and a CuPy step in each.

While one queue computes on a chunk, the host reads the next and the other queue uploads it.
There is no event and no wait in this file: Towpath orders all of it.

    python examples/stream_file.py [signals.npy]    # float64, of shape (chunks, signals, samples)
"""

import sys
import tempfile
from pathlib import Path

import cupy
import numpy as np
import torch

import towpath as tp


def mixing_matrix(samples):
    return np.random.default_rng(0).standard_normal((samples, samples)) / samples**0.5


class Pipeline:
    def __init__(self, chunks, layers):
        self.chunks, self.layers = chunks, layers
        count, signals, samples = chunks.shape
        self.weights, self.energies = tp.asarray(mixing_matrix(samples)), tp.empty((count, signals))
        self.queues = [tp.Queue(), tp.Queue()]
        self.staged = [tp.pinned((signals, samples)) for _ in self.queues]
        self.on_gpu = [tp.empty((signals, samples)) for _ in self.queues]

    def copy(self, number):
        staged = self.staged[number % 2]
        with tp.host_view(staged) as memory:
            memory[...] = self.chunks[number]
        self.on_gpu[number % 2][...] = staged

    def compute(self, number):
        chunk, energies = self.on_gpu[number % 2], self.energies[number]
        with tp.foreign(reads=[self.weights], writes=[chunk], contract="stream"):
            x, weights = torch.from_dlpack(chunk), torch.from_dlpack(self.weights)
            for _ in range(self.layers):
                torch.tanh(x @ weights, out=x)
            del x, weights  # A tensor that outlives the block would make every later use wait for the default stream.
        with tp.foreign(reads=[chunk], writes=[energies], contract="stream"):
            cupy.square(cupy.from_dlpack(chunk)).sum(axis=1, out=cupy.from_dlpack(energies))

    def run(self, stages=("copy", "compute")):
        for number in range(len(self.chunks)):
            with self.queues[number % 2]:
                for stage in stages:
                    getattr(self, stage)(number)
        return tp.to_numpy(self.energies)


def with_numpy(chunks, layers):
    weights = mixing_matrix(chunks.shape[-1])
    for _ in range(layers):
        chunks = np.tanh(chunks @ weights)
    return np.square(chunks).sum(axis=-1)


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = sys.argv[1] if sys.argv[1:] else Path(folder, "signals.npy")
        if not sys.argv[1:]:
            np.save(path, np.random.default_rng(1).standard_normal((16, 1024, 1024)))
        energies = Pipeline(np.load(path, mmap_mode="r"), layers=8).run()
    print(f"{energies.size} signals, mean energy {energies.mean():.6g}")


if __name__ == "__main__":
    main()
