"""LU factors. `superlu` computes them on the host, within the limits of `fill`, and `triangles` solves with them."""
