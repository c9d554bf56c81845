"""Runs the benchmarks for one device, beside the peers, and prints a table."""

import argparse
import importlib

from rich.console import Console
from rich.table import Table

import towpath as tp

ON_CPU = ["on_cpu", "cpu_forces", "cpu_arrays", "cpu_ranks", "cpu_blocks"]
ON_GPU = ["on_gpu", "gpu_kernels", "gpu_sparse", "gpu_arrays", "gpu_blas", "gpu_blocks"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="cpu or cuda; the default device if not given")
    parser.add_argument("names", nargs="*", help="only the benchmarks with these names")
    options = parser.parse_args()
    tp.init(options.device)
    modules = map(importlib.import_module, ON_CPU if tp.device().kind == "cpu" else ON_GPU)
    by_name = {each.__name__: each for module in modules for each in module.BENCHMARKS}
    if unknown := set(options.names) - set(by_name):
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(by_name)}")
    show(row for name in options.names or by_name for row in by_name[name]())


def show(rows):
    table = Table("Work", "Towpath", "Peer", "Times as fast", "Target", title=f"Towpath on {tp.device()}")
    for row in rows:
        target = "" if row.target is None else f"{row.target:g} {'met' if row.met else 'MISSED'}"
        peer, ratio = (f"{row.theirs:.4g} {row.peer}", f"{row.ratio:.2f}") if row.peer else ("", "")
        table.add_row(row.work, f"{row.ours:.4g} {row.unit}", peer, ratio, target)
    Console(width=120).print(table)


if __name__ == "__main__":
    main()
