"""Runs the benchmarks for one device, beside the peers, and prints a table."""

import argparse
import gc
import importlib
import sys
import time
import traceback

from harness.report import show, write

import towpath as tp

ON_CPU = [
    "cpu.basics",
    "cpu.forces",
    "cpu.arrays",
    "cpu.ranks",
    "cpu.blocks",
    "cpu.multigrid",
    "cpu.demo",
    "problems.general",
    "problems.routines",
    "problems.messages",
]
ON_GPU = [
    "gpu.basics",
    "gpu.kernels",
    "gpu.sparse",
    "gpu.arrays",
    "gpu.keyed",
    "gpu.blas",
    "gpu.blocks",
    "gpu.multigrid",
    "gpu.krylov",
    "problems.dense",
    "problems.general",
    "problems.routines",
    "problems.messages",
]
BY_KIND = {"cpu": ON_CPU, "opencl": ["gpu.opencl", "problems.dense"]}


def available(modules):
    """Imports the modules. Returns their benchmarks by name, and the reason for any module that was left out."""
    by_name, left_out = {}, {}
    for module in modules:
        try:
            by_name |= {function.__name__: function for function in importlib.import_module(module).BENCHMARKS}
        except ModuleNotFoundError as error:
            left_out[module] = f"it needs {error.name}"
    return by_name, left_out


def release_memory():
    """Empties the peers' memory pools, so that one benchmark does not starve the next."""
    gc.collect()
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="cpu, cuda or opencl; the default device if not given")
    parser.add_argument("--json", metavar="FILE", help="also write the results here")
    parser.add_argument("names", nargs="*", help="only the benchmarks with these names")
    options = parser.parse_args()
    tp.init(options.device)
    device, rows, failed = tp.device(), [], False
    by_name, left_out = available(BY_KIND.get(device.kind, ON_GPU))
    if unknown := set(options.names) - set(by_name):
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(by_name)}. Left out: {left_out or 'none'}")
    for name in options.names or by_name:
        start = time.perf_counter()
        try:
            rows += by_name[name]()
        except Exception as error:
            traceback.print_exc()
            left_out[name], failed = f"it failed with {error!r}", True
        print(f"{name}: {time.perf_counter() - start:.0f} s", file=sys.stderr, flush=True)
        if options.json:  # each time, so that stopping early loses nothing
            write(options.json, rows, left_out)
        release_memory()
        tp.finalize()
        tp.init(device)
    show(rows)
    for name, reason in left_out.items():
        print(f"Left out {name}: {reason}.")
    sys.exit(failed)


if __name__ == "__main__":
    main()
