"""Molecular dynamics of a Lennard-Jones liquid in a periodic box, with cell lists and velocity Verlet.

Units are reduced: the mass, and the potential's depth and diameter, are 1.

    python examples/lennard_jones.py [PARTICLES_ALONG_AN_EDGE] [STEPS]
"""

import argparse
import sys
import time

import numpy as np

import towpath as tp

CUTOFF = 2.5
SHIFT = 4 * (CUTOFF**-12 - CUTOFF**-6)  # taken off the potential, so that it has no jump at the cutoff
DENSITY = 0.8442  # the liquid near its triple point


def cell_of(position, box, cells):
    """Returns a position's cell. The last cell includes its far face, where rounding can leave a particle."""
    a, b, c = position * (cells / box)
    return min(int(a), cells - 1), min(int(b), cells - 1), min(int(c), cells - 1)


@tp.kernel
def join_cell(i, homes, ranks, counts, x, box, cells):
    a, b, c = cell_of(x[i], box, cells)
    homes[i] = (a * cells + b) * cells + c
    ranks[i] = tp.atomic_add(counts, homes[i], 1)


@tp.kernel
def element(i, counts):
    return counts[i]


@tp.kernel
def move_to_cell(i, sorted_x, sorted_v, x, v, homes, ranks, starts):
    place = starts[homes[i]] + ranks[i]
    sorted_x[place] = x[i]
    sorted_v[place] = v[i]


def wrap(cell, box, cells):
    """Wraps a cell's index into the periodic box, along one axis. Also returns the offset of that periodic image."""
    if cell < 0:
        return cell + cells, -box
    return (cell, 0.0) if cell < cells else (cell - cells, box)


def interactions(i, x, starts, box, cells):
    """The force on a particle, and its half of the energy of its pairs. What a caller ignores is not computed."""
    force, energy = np.zeros(3), 0.0
    home = cell_of(x[i], box, cells)
    for near_a in range(home[0] - 1, home[0] + 2):
        a, offset_a = wrap(near_a, box, cells)
        for near_b in range(home[1] - 1, home[1] + 2):
            b, offset_b = wrap(near_b, box, cells)
            row = (a * cells + b) * cells
            # Cells along the last axis are one run of particles, unless a face of the box cuts it.
            for lap in range(-1 if home[2] == 0 else 0, 2 if home[2] == cells - 1 else 1):
                c, image = home[2] - lap * cells, x[i] - np.array((offset_a, offset_b, lap * box))
                for j in range(starts[row + max(c - 1, 0)], starts[row + min(c + 2, cells)]):
                    d = image - x[j]
                    squared = d @ d
                    if squared < CUTOFF**2 and j != i:
                        inverse = 1 / squared
                        sixth = inverse**3
                        force += d * (inverse * sixth * (48 * sixth - 24))
                        energy += 2 * sixth * (sixth - 1) - SHIFT / 2
    return force, energy


@tp.kernel(fma=True)
def find_force(i, force, x, starts, box, cells):
    force[i] = interactions(i, x, starts, box, cells)[0]


@tp.kernel(fma=True)
def energy_of(i, v, x, starts, box, cells):
    return v[i] @ v[i] / 2 + interactions(i, x, starts, box, cells)[1]


@tp.kernel
def kick(i, v, force, dt):
    v[i] += dt * force[i]


@tp.kernel
def drift(i, x, v, dt, box):
    x[i] = (x[i] + dt * v[i]) % box


class Liquid:
    """Particles are kept in the order of their cells, so neighbours in space are neighbours in memory."""

    def __init__(self, positions, velocities, box):
        if box < 2 * CUTOFF:
            raise ValueError(f"A box of {box:g} lets a particle meet another twice. Make it at least {2 * CUTOFF:g}.")
        self.n, self.box, self.cells = len(positions), float(box), int(box / CUTOFF)
        self.x, self.v = tp.asarray(positions % box), tp.asarray(velocities, copy=True)
        self.force, self._spare_x, self._spare_v = (tp.empty_like(self.x) for _ in range(3))
        self._homes, self._ranks = (tp.empty(self.n, tp.int32) for _ in range(2))
        self._counts, self.starts = (tp.zeros(self.cells**3 + 1, tp.int32) for _ in range(2))
        self.sort()
        self.find_forces()

    def sort(self):
        """A counting sort. Afterwards cell c holds the particles from starts[c] up to starts[c + 1]."""
        self._counts[...] = 0
        tp.parallel_for(self.n, join_cell, self._homes, self._ranks, self._counts, self.x, self.box, self.cells)
        tp.parallel_scan(len(self._counts), element, self._counts, dtype=tp.int32, out=self.starts, exclusive=True)
        x, v = self._spare_x, self._spare_v
        tp.parallel_for(self.n, move_to_cell, x, v, self.x, self.v, self._homes, self._ranks, self.starts)
        self.x, self.v, self._spare_x, self._spare_v = x, v, self.x, self.v

    def find_forces(self):
        tp.parallel_for(self.n, find_force, self.force, self.x, self.starts, self.box, self.cells)

    def step(self, dt):
        tp.parallel_for(self.n, kick, self.v, self.force, dt / 2)
        tp.parallel_for(self.n, drift, self.x, self.v, dt, self.box)
        self.sort()
        self.find_forces()
        tp.parallel_for(self.n, kick, self.v, self.force, dt / 2)

    def energy(self):
        """Returns the kinetic plus potential energy, per particle."""
        return float(tp.parallel_reduce(self.n, energy_of, self.v, self.x, self.starts, self.box, self.cells)) / self.n


def lattice(edge, temperature=1.0):
    """Positions, velocities and the box for edge³ particles, on a cubic lattice that soon melts."""
    spacing = DENSITY ** (-1 / 3)
    positions = (np.indices((edge,) * 3).reshape(3, -1).T + 0.5) * spacing
    velocities = np.random.default_rng(0).normal(0, temperature**0.5, positions.shape)
    return np.ascontiguousarray(positions), velocities - velocities.mean(axis=0), edge * spacing


def main():
    parser = argparse.ArgumentParser(description="Melts a lattice of Lennard-Jones particles.")
    parser.add_argument("edge", nargs="?", type=int, default=16, help="particles along an edge of the box")
    parser.add_argument("steps", nargs="?", type=int, default=200)
    options, dt = parser.parse_args(), 0.002
    liquid = Liquid(*lattice(options.edge))
    liquid.step(dt)  # compiles before the clock starts
    before = liquid.energy()

    start = time.perf_counter()
    for _ in range(options.steps):
        liquid.step(dt)
    tp.wait()
    seconds = time.perf_counter() - start

    after = liquid.energy()
    conserved = abs(after - before) < 1e-3
    print(f"{liquid.n:,} particles on {tp.device()}: energy {before:.6f}, and {after:.6f} {options.steps} steps later")
    print(f"{'conserved' if conserved else 'NOT CONSERVED'}, {seconds:.4f} s")
    return 0 if conserved else 1


if __name__ == "__main__":
    sys.exit(main())
