"""Algebraic multigrid by smoothed aggregation, set up and applied on the device.

`strength` finds a matrix's strong connections, `aggregation` groups its unknowns along them, and `prolongation` makes
the groups into coarse basis functions. `coarsening` forms the coarse matrix with `products`,
`smoothing` and `coarsest` solve on one
level, and `hierarchy` puts the levels together. `layout` and `ranks` say which rows a process holds.
"""
