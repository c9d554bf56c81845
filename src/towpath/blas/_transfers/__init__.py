"""Moves tiles between their matrices and a device."""
