"""Functions that reshape, join and repeat arrays."""
