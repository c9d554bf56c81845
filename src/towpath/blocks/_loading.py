"""Opens a saved matrix or tensor."""

from __future__ import annotations

import os
from typing import Any

from towpath.arrays.core.creation import Place

from ._distributed import files
from ._distributed.building import layout
from ._distributed.distribution import Distribution
from ._distributed.exchange import redistributed
from ._distributed.grid import Grid
from ._matrix import BlockMatrix
from ._tensors import building
from ._tensors.tensor import BlockTensor


def load(
    path: Any, device: Place = None, comm: Any = None, *, distribution: Distribution | None = None, split: Any = None
) -> Any:
    """The BlockMatrix or BlockTensor that `save` wrote, on any number of ranks.

    `distribution` is for a matrix, and `split` for a tensor.
    """
    header, listed = files.read(path, device, grid := Grid(comm))
    name = os.fsdecode(path)
    with grid.group.together():
        wrong, given = ("split", split) if header.kind == "matrix" else ("distribution", distribution)
        if given is not None:
            raise ValueError(f"{name} holds a {header.kind}, which takes no {wrong}.")
    if header.kind == "tensor":
        sizes, axes = building.layout(header.sizes, split, grid)
        with files.damage_explained(name, ValueError):
            return BlockTensor._of(building.from_listed(listed, sizes, axes, grid, True))
    rows, columns, grid = layout(header.sizes[0], header.sizes[1], device, comm, distribution)
    with files.damage_explained(name, ValueError):
        store = redistributed(grid.locally(listed.as_store, rows, columns, *listed.places.T), grid)
    return BlockMatrix._of(store, grid, header.symmetry)
