"""The Krylov methods. Each says which kernels make an iteration, and `base` runs them in batches."""
