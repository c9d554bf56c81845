"""Functions that create, load and save arrays."""
