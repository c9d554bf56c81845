"""Matrix and tensor products."""

__all__: list[str] = []
