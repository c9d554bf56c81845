"""Functions that pick elements."""

__all__: list[str] = []
