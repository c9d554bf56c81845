"""Block-sparse matrices."""
