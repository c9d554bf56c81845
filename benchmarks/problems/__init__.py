"""The work that is measured on both the CPU and the GPU."""
