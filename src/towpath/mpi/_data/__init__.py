"""Turns users' arrays into the bytes that MPI moves, and checks that both ends agree on type and layout."""
