"""The element-wise functions."""

__all__: list[str] = []
