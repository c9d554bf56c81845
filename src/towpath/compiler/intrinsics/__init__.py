"""Functions that kernels compile, with the meaning that they have in plain Python."""
