"""Solvers for square linear systems.

`api` checks the arguments, and `choice` lists the methods and preconditioners to try. `driver` runs one of the
`methods` on a `system` until the true residual is small. The methods reach the matrix only through an `operator`.
"""
