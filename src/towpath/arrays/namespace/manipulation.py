"""Functions that rearrange arrays."""

__all__: list[str] = []
