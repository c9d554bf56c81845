"""Broadcasts, gathers, scatters, all-to-alls and reductions."""
