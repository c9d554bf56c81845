"""Functions that select, search and sort."""
