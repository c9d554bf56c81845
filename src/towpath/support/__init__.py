"""Helpers that know nothing of devices or arrays: locks, settings, the launcher's environment and output files."""
