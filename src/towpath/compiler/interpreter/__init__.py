"""Runs a kernel as Python, for the debugger."""
