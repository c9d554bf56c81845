"""`Array`, and NumPy's functions for it."""
