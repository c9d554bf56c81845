"""Runs the stress program at length, and fails on a wrong value or on memory that grows.

An operation is one step of the program, however much work it takes: a launch, an expression, a replay of several
kernels, a foreign block and a product of block matrices each count once. Frees, and the checks between rounds, do not.
"""

import argparse
import time

from soak import footprint
from soak.stress import MIXES, Stress

import towpath as tp

ROUND = 5000
REPORTS = 10
WARM_AFTER = 2  # reports


def soak(device, operations, seed, mix):
    tp.init(device)
    start, before = time.perf_counter(), tp.counters()
    stress, footprints = Stress(seed, MIXES[mix]), []
    rounds = -(-operations // (REPORTS * ROUND))
    print(
        f"{device}, seed {seed}, {mix} mix\n{'operations':>12}{'seconds':>9}",
        *(f"{x:>15}" for x in footprint.Footprint._fields),
    )
    for _ in range(REPORTS):
        for _ in range(rounds):
            stress.run(-(-operations // (REPORTS * rounds)))
        footprints.append(footprint.measure())
        elapsed = time.perf_counter() - start
        print(f"{stress.counts.total():12,}{elapsed:9.1f}", *(f"{x:15,}" for x in footprints[-1]), flush=True)
    grown = {name: value - vars(before)[name] for name, value in vars(tp.counters()).items() if name != "bytes_in_use"}
    for counts in (dict(stress.counts.most_common()), grown):
        print(", ".join(f"{name} {count:,}" for name, count in counts.items()))
    footprint.check_flat(footprints[WARM_AFTER - 1], footprints[-1])
    tp.finalize()
    print("No wrong value, and memory is flat.\n")


if __name__ == "__main__":
    present = ["sim:0", *[str(device) for device in tp.devices() if device.kind == "cuda"][:1]]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="*", default=present, help="by default sim:0, and a GPU if there is one")
    parser.add_argument("--operations", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--mix", choices=MIXES, help="by default medium on sim, and light, with more plain launches, on a GPU"
    )
    options = parser.parse_args()
    for device in options.devices:
        soak(
            device, options.operations, options.seed, options.mix or ("medium" if device.startswith("sim") else "light")
        )
