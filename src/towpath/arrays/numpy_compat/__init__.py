"""NumPy's own functions, called on Towpath arrays."""
