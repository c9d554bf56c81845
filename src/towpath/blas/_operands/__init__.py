"""Matrices wherever they live, and their rectangles."""
