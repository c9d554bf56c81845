"""Dtypes, settings, and questions about whole arrays."""
