"""For kernels whose indexes are never negative."""

from typing import Any


def natural(index: Any) -> Any:
    """The index itself. The compiler then knows that it cannot count from the end, and so tests nothing in the loop."""
    return index & 0xFFFF_FFFF_FFFF
