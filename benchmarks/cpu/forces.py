"""The Lennard-Jones example's forces beside the same algorithm in parallel Numba."""

import runpy
from pathlib import Path

import numba
import numpy as np
from harness.measure import Row, medians, repeated

import towpath as tp

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "lennard_jones.py"))
CUTOFF = EXAMPLE["CUTOFF"]


@numba.njit(inline="always")
def _wrap(cell, own, box, cells):
    if cell < 0:
        return cell + cells, own + box
    return (cell, own) if cell < cells else (cell - cells, own - box)


@numba.njit(parallel=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def numba_forces(force, x, starts, box, cells):
    """Uses scalars, as Numba would allocate small arrays, and an unsigned index, which needs no test for negatives."""
    scale = cells / box
    for i in numba.prange(len(x)):
        own_x, own_y, own_z = x[i, 0], x[i, 1], x[i, 2]
        home_a = min(int(own_x * scale), cells - 1)
        home_b = min(int(own_y * scale), cells - 1)
        home_c = min(int(own_z * scale), cells - 1)
        total_x = total_y = total_z = 0.0
        for near_a in range(home_a - 1, home_a + 2):
            a, image_x = _wrap(near_a, own_x, box, cells)
            for near_b in range(home_b - 1, home_b + 2):
                b, image_y = _wrap(near_b, own_y, box, cells)
                row = (a * cells + b) * cells
                for lap in range(-1 if home_c == 0 else 0, 2 if home_c == cells - 1 else 1):
                    c, image_z = home_c - lap * cells, own_z - lap * box
                    first, stop = starts[row + max(c - 1, 0)], starts[row + min(c + 2, cells)]
                    for j in range(np.uint64(first), np.uint64(stop)):
                        dx, dy, dz = image_x - x[j, 0], image_y - x[j, 1], image_z - x[j, 2]
                        squared = dx * dx + dy * dy + dz * dz
                        if squared < CUTOFF**2 and j != np.uint64(i):
                            inverse = 1 / squared
                            sixth = inverse**3
                            strength = inverse * sixth * (48 * sixth - 24)
                            total_x += dx * strength
                            total_y += dy * strength
                            total_z += dz * strength
        force[i, 0], force[i, 1], force[i, 2] = total_x, total_y, total_z


def forces():
    liquid = EXAMPLE["Liquid"](*EXAMPLE["lattice"](32))
    for _ in range(100):  # melts the lattice
        liquid.step(0.004)
    x, starts = tp.to_numpy(liquid.x), tp.to_numpy(liquid.starts)
    force = np.empty_like(x)
    runs = {"ours": liquid.find_forces, "theirs": repeated(1, numba_forces, force, x, starts, liquid.box, liquid.cells)}
    times = {name: seconds * 1e3 for name, seconds in medians(runs, pause=0.05).items()}
    np.testing.assert_allclose(tp.to_numpy(liquid.force), force, rtol=0, atol=1e-9)
    yield Row("Lennard-Jones forces, 32³ particles", "ms", times["ours"], "parallel Numba", times["theirs"], 1)


BENCHMARKS = [forces]
