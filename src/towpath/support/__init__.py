"""Helpers that know nothing of devices or arrays: locks, settings, the launcher's environment and output files."""

import importlib.util

# This is the first of Towpath's packages to hold a compiled module.
if str(getattr(importlib.util.find_spec(f"{__name__}.reentrant"), "origin", "")).endswith(".py"):
    raise ImportError(
        "Towpath's core has not been compiled for this Python.\n"
        "Install Towpath with pip, or run `python setup.py build_ext --inplace` in its folder."
    )
