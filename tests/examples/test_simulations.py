"""The Lennard-Jones, material-point and matrix product examples, against NumPy."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.common import needs_gpu

import towpath as tp

dynamics, points, product = (
    SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples" / name)))
    for name in ("lennard_jones.py", "material_points.py", "tiled_product.py")
)


def over_all_pairs(x, box, chosen=slice(None)):
    """The forces on the chosen particles, and their potential energy."""
    d = x[chosen, None] - x
    d -= box * np.rint(d / box)
    r = np.linalg.norm(d, axis=2)
    r[(r == 0) | (r >= 2.5)] = np.inf
    pair_energies = 4 * (r**-12 - r**-6) - 4 * (2.5**-12 - 2.5**-6)
    return (d * (48 * r**-14 - 24 * r**-8)[..., None]).sum(axis=1), pair_energies[r < 2.5].sum() / 2


def in_order(rows):
    return rows[np.argsort(rows[:, 0])]


@pytest.mark.parametrize("edge", [5, 10], ids=["two cells along an edge", "four"])
def test_forces_and_energy_match_a_sum_over_all_pairs(device, edge):
    positions, velocities, box = dynamics.lattice(edge)
    positions += np.random.default_rng(1).uniform(-0.1, 0.1, positions.shape)
    positions -= positions[0].copy()  # Some particles are now outside the box.
    positions[0] = -1e-17  # This wraps to the far corner exactly.
    liquid = dynamics.Liquid(positions, velocities, box)

    x, v = tp.to_numpy(liquid.x), tp.to_numpy(liquid.v)
    np.testing.assert_array_equal(in_order(np.hstack([v, x])), in_order(np.hstack([velocities, positions % box])))
    forces, potential = over_all_pairs(x, box)
    np.testing.assert_allclose(tp.to_numpy(liquid.force), forces, rtol=0, atol=1e-9)
    assert liquid.energy() == pytest.approx((potential + (v**2).sum() / 2) / edge**3, rel=1e-12)


def test_energy_and_momentum_are_conserved_as_the_lattice_melts(device):
    positions, velocities, box = dynamics.lattice(8)
    liquid = dynamics.Liquid(positions, velocities, box)
    before = liquid.energy()
    for _ in range(50):
        liquid.step(0.002)

    v = tp.to_numpy(liquid.v)
    assert abs((v**2).sum() - (velocities**2).sum()) / 2 / liquid.n > 0.1, "kinetic energy should have been traded"
    assert liquid.energy() == pytest.approx(before, abs=1e-3)
    np.testing.assert_allclose(v.sum(axis=0), 0, atol=1e-10)


def test_a_box_within_twice_the_cutoff_is_refused():
    with pytest.raises(ValueError, match="at least 5"):
        dynamics.Liquid(*dynamics.lattice(4))


def test_a_step_of_the_material_points_equals_plain_python(device):
    rng, start = np.random.default_rng(0), points.blocks(24)[::9].copy()
    for name in ("v", "C", "F"):
        start[name] += 0.1 * rng.normal(size=start[name].shape)
    start["x"][:2] = [0.06, 0.06], [0.93, 0.93]  # at the walls
    box = points.Box(start, 24)
    box.step()

    particles, grid, velocities = start.view(np.recarray), np.recarray((25, 25), points.NODE), np.zeros((25, 25, 2))
    grid[...] = 0
    for i in range(len(particles)):
        points.to_grid.kernel_function(i, particles, grid, 24, box.dt)
    for a, b in np.ndindex(25, 25):
        points.on_grid.kernel_function(a, b, velocities, grid, 24, box.dt)
    for i in range(len(particles)):
        points.from_grid.kernel_function(i, particles, velocities, 24, box.dt)
    for name in points.PARTICLE.names:
        np.testing.assert_allclose(tp.to_numpy(box.particles[name]), particles[name], rtol=1e-9, atol=1e-9)


def test_the_blocks_fall_freely_until_they_land(device):
    box = points.Box(points.blocks(32), 32)
    for _ in range(10):
        box.step()
    np.testing.assert_allclose(tp.to_numpy(box.particles["v"]) - [0, -10 * box.dt * points.GRAVITY], 0, atol=1e-10)


def test_the_blocks_land_lose_energy_and_are_drawn(tmp_path, monkeypatch, capsys):
    pytest.importorskip("matplotlib")
    tp.init("cpu")
    monkeypatch.setattr(sys, "argv", ["", "24", "0.3", "--picture", str(tmp_path / "points.png")])
    assert points.main() == 0
    assert "432 particles on cpu: 900 steps" in capsys.readouterr().out
    assert (tmp_path / "points.png").read_bytes().startswith(b"\x89PNG")


def check_product(m, k, n, tile):
    rng = np.random.default_rng(0)
    a, b, out = rng.standard_normal((m, k)), rng.standard_normal((k, n)), tp.full((m, n), np.nan)
    product.multiply(out, tp.asarray(a), tp.asarray(b), tile)
    np.testing.assert_allclose(tp.to_numpy(out), a @ b, rtol=0, atol=1e-10)


def test_products_of_whole_ragged_and_empty_shapes(device):
    for shape in ((30, 10, 20), (31, 17, 23), (1, 1, 1), (3, 0, 2), (0, 4, 2)):
        check_product(*shape, product.Tile(5, 3, 2))


def test_a_ragged_product_in_the_default_tiles():
    tp.init("cpu")
    check_product(131, 37, 150, product.TILE)


def test_factors_that_do_not_fit_are_refused(device):
    with pytest.raises(ValueError, match=r"not \(2, 3\) @ \(4, 2\)"):
        product.multiply(tp.empty((2, 2)), tp.ones((2, 3)), tp.ones((4, 2)))


@needs_gpu
def test_a_quarter_of_a_million_particles_on_cuda():
    tp.init("cuda:0")
    liquid = dynamics.Liquid(*dynamics.lattice(63))
    before = liquid.energy()
    for _ in range(500):
        liquid.step(0.002)

    assert liquid.energy() == pytest.approx(before, abs=1e-3)
    chosen = slice(None, None, 10007)
    forces, _ = over_all_pairs(tp.to_numpy(liquid.x), liquid.box, chosen)
    np.testing.assert_allclose(tp.to_numpy(liquid.force)[chosen], forces, rtol=0, atol=1e-9)


@needs_gpu
def test_a_large_ragged_product_on_cuda():
    tp.init("cuda:0")
    check_product(2051, 1999, 2177, product.TILE)
