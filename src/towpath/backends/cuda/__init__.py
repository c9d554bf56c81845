"""NVIDIA's driver, compiler and BLAS."""
