"""NumPy's functions that make views with unusual strides."""

from towpath.arrays.namespace.shapes.windows import as_strided, sliding_window_view

__all__ = ["as_strided", "sliding_window_view"]
