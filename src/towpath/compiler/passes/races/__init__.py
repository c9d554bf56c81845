"""Finds what a kernel's iterations share: which updates must be atomic, and which launches cannot be right.

`trace` gives every index and value as a term. `updates` recognises commutative updates, and `rewriting` makes them
atomic. `proofs` says when two accesses cannot meet, and `witnesses` looks for iterations in which they do.
`sharing` puts these together.
"""
