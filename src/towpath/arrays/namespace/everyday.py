"""NumPy's everyday functions that the Array API standard lacks."""

__all__: list[str] = []
