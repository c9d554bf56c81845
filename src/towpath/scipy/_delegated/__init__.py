"""The routines that run in SciPy or, on a GPU, in `cupyx.scipy`."""
