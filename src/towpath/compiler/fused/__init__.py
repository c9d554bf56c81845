"""Turns a fused array expression into a kernel."""
