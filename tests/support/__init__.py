"""Helpers for the tests, and the tests of `towpath.support`."""
