"""The routines of `linalg` that are Towpath's own."""
