"""Blocks of jelly, snow and water fall into a box, by the material point method (MLS-MPM) in two dimensions.

Each particle is one record. A step spreads the particles' momentum onto a grid, applies gravity and the walls there,
and gathers the new velocities back. The picture needs Matplotlib.

    python examples/material_points.py [CELLS_ALONG_AN_EDGE] [SECONDS] [--picture material_points.png]
"""

import argparse
import math
import sys
import time

import numpy as np

import towpath as tp

PARTICLE = np.dtype(
    [
        ("x", "f8", 2),
        ("v", "f8", 2),
        ("C", "f8", (2, 2)),  # the gradient of the velocity
        ("F", "f8", (2, 2)),  # the elastic deformation
        ("packing", "f8"),  # the volume that snow has kept after yielding, as a fraction
        ("material", "i1"),
    ]
)
NODE = np.dtype([("momentum", "f8", 2), ("mass", "f8")])
WATER, JELLY, SNOW = range(3)
SHEAR, LAME = 400.0, 300.0  # the elastic moduli, at a density of 1
GRAVITY = 9.8
WALL = 3  # nodes at each edge of the grid


def neighbourhood(x, cells):
    """The first of the 3 × 3 nodes around a point, the point's offset from it in cells, and the nodes' weights."""
    first = (x * cells - 0.5).astype(np.int64)
    offset = x * cells - first
    return first, offset, np.array([0.5 * (1.5 - offset) ** 2, 0.75 - (offset - 1) ** 2, 0.5 * (offset - 0.5) ** 2])


def deform(p, dt):
    """Updates a particle's deformation, and returns its Kirchhoff stress."""
    F = (np.eye(2) + dt * p.C) @ p.F
    U, stretches, Vh = np.linalg.svd(F)
    stiffness = 0.3
    if p.material == SNOW:  # It yields beyond a small strain, and hardens as it is packed.
        elastic = np.clip(stretches, 0.975, 1.0045)
        p.packing *= stretches.prod() / elastic.prod()
        F, stretches = (U * elastic) @ Vh, elastic
        stiffness = min(math.exp(10 * (1 - p.packing)), 5.0)
    volume = stretches.prod()
    pressure = LAME * volume * (volume - 1) * np.eye(2)
    if p.material == WATER:  # It forgets its shape, and cannot pull.
        p.F = math.sqrt(min(volume, 1.0)) * np.eye(2)
        return np.minimum(pressure, 0.0)
    p.F = F
    return stiffness * (2 * SHEAR * (F - U @ Vh) @ F.T + pressure)


@tp.kernel
def to_grid(i, particles, grid, cells, dt):
    p = particles[i]
    affine = p.C - 4 * dt * cells**2 * deform(p, dt)
    first, offset, weights = neighbourhood(p.x, cells)
    for a, b in np.ndindex(3, 3):
        node, weight = grid[first[0] + a, first[1] + b], weights[a, 0] * weights[b, 1]
        # Particles share nodes, so these two sums are made atomic. Each particle has a mass of 1.
        node.momentum += weight * (p.v + affine @ (np.array([a, b]) - offset) / cells)
        node.mass += weight


@tp.kernel
def on_grid(a, b, velocities, grid, cells, dt):
    node = grid[a, b]
    v = node.momentum / node.mass if node.mass > 0 else np.zeros(2)
    v[1] -= dt * GRAVITY
    for axis, at in enumerate((a, b)):
        if (at < WALL and v[axis] < 0) or (at > cells - WALL and v[axis] > 0):
            v[axis] = 0
    velocities[a, b] = v
    grid[a, b] = 0


@tp.kernel
def from_grid(i, particles, velocities, cells, dt):
    p = particles[i]
    first, offset, weights = neighbourhood(p.x, cells)
    v, C = np.zeros(2), np.zeros((2, 2))
    for a, b in np.ndindex(3, 3):
        share = weights[a, 0] * weights[b, 1] * velocities[first[0] + a, first[1] + b]
        v += share
        C += 4 * cells * np.outer(share, np.array([a, b]) - offset)
    p.x += dt * v
    p.v, p.C = v, C


def blocks(cells):
    """Three squares, one of each material, with four particles to a cell. As a NumPy array."""
    side = (np.arange(cells // 2) + 0.5) / (2 * cells)
    square = np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)
    particles = np.zeros((3, len(square)), PARTICLE)
    for material, corner in ((WATER, (0.15, 0.13)), (JELLY, (0.3, 0.45)), (SNOW, (0.58, 0.6))):
        particles[material]["x"], particles[material]["material"] = square + corner, material
    particles["F"], particles["packing"] = np.eye(2), 1
    return particles.ravel()


class Box:
    """The unit square, and the particles in it."""

    def __init__(self, particles, cells):
        if cells < 24:
            raise ValueError(f"With {cells} cells the blocks would start in the walls. Use at least 24.")
        self.particles, self.cells = tp.asarray(particles), cells
        self.grid = tp.zeros((cells + 1, cells + 1), NODE)
        self.velocities = tp.zeros((cells + 1, cells + 1, 2))
        self.dt = 0.008 / cells  # Sound in hard snow crosses about half a cell in that time.

    def step(self):
        tp.parallel_for(len(self.particles), to_grid, self.particles, self.grid, self.cells, self.dt)
        tp.parallel_for(self.grid.shape, on_grid, self.velocities, self.grid, self.cells, self.dt)
        tp.parallel_for(len(self.particles), from_grid, self.particles, self.velocities, self.cells, self.dt)

    def energy(self):
        """Kinetic plus gravitational, per particle."""
        return float(tp.mean(tp.sum(self.particles["v"] ** 2, axis=1) / 2 + GRAVITY * self.particles["x"][:, 1]))


def draw(frames, name):
    """`frames` has the particles at each of several times."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3 * len(frames), 3.3), layout="constrained")
    for axes, (seconds, particles) in zip(figure.subplots(1, len(frames)), frames.items(), strict=True):
        colours = np.array(["tab:blue", "tab:red", "tab:gray"])[particles["material"]]
        axes.scatter(*particles["x"].T, c=colours, s=9000 / len(particles), linewidths=0)
        axes.set(title=f"{seconds:.2f} s", xlim=(0, 1), ylim=(0, 1), xticks=[], yticks=[], aspect="equal")
    figure.savefig(name, dpi=150)


def main():
    parser = argparse.ArgumentParser(description="Drops blocks of jelly, snow and water into a box.")
    parser.add_argument("cells", nargs="?", type=int, default=64, help="along an edge of the box")
    parser.add_argument("seconds", nargs="?", type=float, default=0.9)
    parser.add_argument("--picture", default="material_points.png")
    options = parser.parse_args()
    box = Box(blocks(options.cells), options.cells)
    steps, before = max(round(options.seconds / 3 / box.dt), 1), box.energy()

    frames, start = {0.0: tp.to_numpy(box.particles)}, time.perf_counter()
    for frame in (1, 2, 3):
        for _ in range(steps):
            box.step()
        frames[frame * steps * box.dt] = tp.to_numpy(box.particles)
    seconds, after = time.perf_counter() - start, box.energy()

    print(f"{len(box.particles):,} particles on {tp.device()}: {3 * steps:,} steps in {seconds:.2f} s, with compiling")
    print(f"energy {before:.4f} at first, and {after:.4f} at the end{'' if after <= before else ': UNSTABLE'}")
    try:
        draw(frames, options.picture)
        print(f"drew {options.picture}")
    except ModuleNotFoundError:
        print("The picture needs Matplotlib: pip install matplotlib")
    return 0 if after <= before else 1


if __name__ == "__main__":
    sys.exit(main())
