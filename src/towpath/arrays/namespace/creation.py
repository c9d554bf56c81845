"""More ways to create arrays."""

__all__: list[str] = []
