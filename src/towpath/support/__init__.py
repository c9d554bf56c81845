"""Helpers that know nothing of devices or arrays: locks, settings, the launcher's environment and output files."""

from .core_sources import check_build

check_build()
