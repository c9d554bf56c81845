"""Matrices whose rows are spread over MPI ranks, a block to each.

`building` deals the rows out, and splits a block into its own columns and its `halo`. `matrix` multiplies by the
two, `checks` compares twin entries across ranks, and `operator` serves the solvers.
"""
