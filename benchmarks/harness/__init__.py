"""Timing, reporting and the starting of MPI jobs, which all benchmarks share."""
