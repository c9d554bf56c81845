"""Lowers each kind of statement, expression and call."""
