"""Block-sparse tensors. Each is kept as a block matrix, so that a contraction is a matrix product."""
