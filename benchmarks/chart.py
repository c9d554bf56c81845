"""Draws the README's chart from NPBench's results on a GPU: python benchmarks/chart.py npbench.json docs/speed.svg"""

import json
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from whole_programs.table import ratio

PEER = "cupy"
TICKS = [0.5, 1, 2, 5, 10, 20, 50]


def main(results, picture):
    found = json.loads(Path(results).read_text(encoding="utf-8"))
    shown = sorted((times, row["name"]) for row in found["rows"] if (times := ratio(row, PEER)))
    mean = found["peers"][PEER]["geometric_mean"]
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "towpath", "font.size": 8})
    figure = Figure((9, 4), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a6f97" if times >= 1 else "#b5651d" for times, _ in shown]
    axes.bar(range(len(shown)), [times - 1 for times, _ in shown], bottom=1, color=colours)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.axhline(mean, color="black", linewidth=0.8, linestyle="--")
    axes.text(0, 1.06 * mean, f"geometric mean of {len(shown)} programs: {mean:.1f}", fontsize=10)
    axes.set(yscale="log", xlim=(-1, len(shown)), ylabel="Times as fast as CuPy, on one H100")
    axes.set_yticks(TICKS, map(str, TICKS))
    axes.set_xticks(range(len(shown)), [name for _, name in shown], rotation=90)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(picture, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
