"""The band energy of a chain of water molecules, from its Hartree-Fock matrices, with no diagonalisation.

The file has F and S, block_sizes (one for each atom) and n_occupied. With --molecules, the couplings of its two
middle molecules are repeated along a chain of that length.

    python examples/water_density.py water32.npz [--molecules N] [--filter-eps E]
    mpiexec -n 4 python examples/water_density.py water32.npz --mpi
"""

import argparse

import numpy as np
import scipy.sparse

from towpath import blocks

ATOMS, ORBITALS, OCCUPIED = 3, 13, 5  # of one molecule
PERIOD, REACH = 2, 12  # in molecules: the zigzag repeats, and couplings further apart are below 1e-12


def long_chain(matrix, molecules):
    """Builds the sparse matrix of a longer chain, by repeating the couplings of the two middle molecules."""
    pairs = matrix.reshape(-1, ORBITALS, len(matrix) // ORBITALS, ORBITALS).swapaxes(1, 2)
    first, distance = np.nonzero(np.add.outer(np.arange(molecules), np.arange(REACH + 1)) < molecules)
    model = len(pairs) // 2 - PERIOD + first % PERIOD
    couplings = pairs[model, model + distance] / np.where(distance, 1, 2)[:, None, None]
    starts = np.searchsorted(first, np.arange(molecules + 1))
    upper = scipy.sparse.bsr_array((couplings, first + distance, starts), shape=(molecules * ORBITALS,) * 2)
    return upper + upper.T


def load(path, molecules, filter_eps, comm=None):
    """Returns F and S as block matrices, and the number of occupied states."""
    with np.load(path) as file:
        F, S, sizes, occupied = (file[name] for name in ("F", "S", "block_sizes", "n_occupied"))
    make = blocks.BlockMatrix.from_dense
    if molecules:
        F, S, make = long_chain(F, molecules), long_chain(S, molecules), blocks.BlockMatrix.from_scipy
        sizes, occupied = np.tile(sizes[:ATOMS], molecules), OCCUPIED * molecules
    return *(make(matrix, sizes, eps=filter_eps, comm=comm, symmetry="symmetric") for matrix in (F, S)), occupied


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--molecules", type=int)
    parser.add_argument("--filter-eps", type=float, default=1e-9)
    parser.add_argument("--mpi", action="store_true", help="spread the matrices over the ranks")
    options, comm = parser.parse_args(), None
    if options.mpi:
        from towpath import mpi

        comm = mpi.Comm()
    F, S, occupied = load(options.file, options.molecules, options.filter_eps, comm)
    P = blocks.density_matrix(F, S, occupied, options.filter_eps, progress=True)
    energy, states, picture = 2 * P.dot(F), P.dot(S), P.picture(48)
    if comm is None or comm.rank == 0:
        print(picture, P, f"trace(P S): {states:.8f}", f"band energy: {energy:.8f} Hartree", sep="\n")


if __name__ == "__main__":
    main()
