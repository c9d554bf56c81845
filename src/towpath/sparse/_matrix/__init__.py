"""The CSR matrix and its operations."""
