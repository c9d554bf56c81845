"""Draws the README's chart from the JSON of a run on a GPU: python benchmarks/chart.py results.json docs/speed.svg"""

import json
import sys
from pathlib import Path

import matplotlib
from harness.report import from_json
from matplotlib.figure import Figure

HEADLINES = {
    "CG iteration, Poisson 200³": "Conjugate gradients, 8 million unknowns",
    "CG iteration, Poisson 20³": "Conjugate gradients, 8,000 unknowns",
    "Triad, 2²⁷": "Triad kernel",
    "7-point stencil, 512³": "Stencil kernel",
    "Black-Scholes, 2²⁷": "Black-Scholes as array code",
    "gemm from NumPy's memory": "Matrix product from NumPy's memory",
    "64 MiB ping-pong, ipc": "64 MiB messages between ranks",
    "Block multiply, blocks of 23": "Block-sparse product, blocks of 23",
}


def main(results, picture):
    rows = [from_json(entry) for entry in json.loads(Path(results).read_text(encoding="utf-8"))["rows"]]
    shown = [(label, row) for work, label in HEADLINES.items() for row in rows if row.work == work]
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "towpath", "font.size": 10})
    figure = Figure((8, 0.32 * len(shown) + 0.8), layout="constrained")
    axes = figure.subplots()
    for at, (_, row) in enumerate(shown):
        axes.barh(at, row.ratio - 1, left=1, height=0.6, color="#2a6f97" if row.ratio >= 1 else "#b5651d")
        axes.text(1.06 * max(row.ratio, 1), at, f"{row.ratio:.3g} × {row.peer.partition(',')[0]}", va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.7, 400), xlabel="Times as fast as the peer, on one H100")
    axes.set_xticks([1, 3, 10, 30, 100], ["1", "3", "10", "30", "100"])
    axes.set_yticks(range(len(shown)), [label for label, _ in shown])
    axes.invert_yaxis()
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(picture, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
