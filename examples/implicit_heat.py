"""Nonlinear heat flow in an insulated plate, by linear finite elements and implicit time steps.

python examples/implicit_heat.py [SIDE]

Every step assembles its matrix on the device, starts from the last temperature, and reuses one multigrid hierarchy.
"""

import argparse
import sys

import numpy as np

import towpath as tp
from towpath import sparse


def mesh(side):
    """The points and triangles of a unit square, whose grid is finer towards one corner."""
    ticks = np.expm1(np.linspace(0, 1, side)) / np.expm1(1)
    points = np.stack(np.meshgrid(ticks, ticks), axis=-1).reshape(-1, 2)
    corner = np.arange(side**2).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    return points, np.vstack([corner + np.array([0, 1, side + 1]), corner + np.array([0, side + 1, side])])


@tp.kernel
def element(e, points, triangles, u, dt, matrices, masses):
    """One triangle's part of (mass + dt stiffness). The conductivity, 1 + u², is that of the last step."""
    a, b, c = triangles[e, 0], triangles[e, 1], triangles[e, 2]
    edges = np.array([points[c] - points[b], points[a] - points[c], points[b] - points[a]])
    area = abs(edges[0, 0] * edges[1, 1] - edges[0, 1] * edges[1, 0]) / 2
    conductivity = 1 + ((u[a] + u[b] + u[c]) / 3) ** 2
    masses[e] = area / 12 * (1 + np.eye(3))
    matrices[e] = masses[e] + dt * conductivity / (4 * area) * (edges @ edges.T)


def simulate(side, steps=10, dt=1e-3):
    """Yields the temperature, the total heat and the solver's report after each step."""
    points, triangles = map(tp.asarray, mesh(side))
    places = tp.repeat(triangles, 3, axis=1).reshape(-1), tp.tile(triangles, (1, 3)).reshape(-1)
    matrices, masses = tp.empty((len(triangles), 3, 3)), tp.empty((len(triangles), 3, 3))
    u = 3 * tp.exp(-30 * (points**2).sum(axis=1))
    mass = multigrid = None
    for _ in range(steps):
        tp.parallel_for(len(triangles), element, points, triangles, u, dt, matrices, masses)
        A = sparse.csr((matrices.reshape(-1), places))  # adds up the triangles' entries
        if multigrid is None:
            mass, multigrid = sparse.csr((masses.reshape(-1), places)), sparse.amg(A)
        else:
            multigrid.update(A)
        u, info = sparse.cg(A, mass @ u, preconditioner=multigrid, x0=u)
        yield u, float((mass @ u).sum()), info


def main():
    parser = argparse.ArgumentParser(description="Lets a hot corner of a plate cool.")
    parser.add_argument("side", nargs="?", type=int, default=300, help="points along an edge")
    heats, converged = [], True
    for step, (u, heat, info) in enumerate(simulate(parser.parse_args().side), 1):
        print(f"step {step:2}: hottest {float(u.max()):.5f}, heat {heat:.8f}, {info.iterations} iterations")
        heats, converged = [*heats, heat], converged and info.converged
    verified = converged and np.allclose(heats, heats[0], rtol=1e-6)  # No heat can leave.
    print("verified" if verified else "NOT VERIFIED")
    return 0 if verified else 1


if __name__ == "__main__":
    sys.exit(main())
