"""NumPy's older interface."""

from __future__ import annotations

from typing import Any

from numpy.typing import DTypeLike

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import Place, Shape

from ._bit_generator import Philox
from ._generator import Generator


class RandomState(Generator):
    """A generator that also has NumPy's older methods. The functions of `towpath.random` share one."""

    __module__ = "towpath.random"  # Pickles name it.

    random_sample = Generator.random

    def seed(self, seed: Any = None) -> None:
        """Starts again, as `default_rng(seed)` would."""
        # The bit generator stays the same object, since recordings draw from that.
        self.bit_generator.__setstate__(Philox(seed).__getstate__())

    def get_state(self, legacy: bool = True) -> dict[str, Any]:
        """What `set_state` takes. It is a dictionary, whatever `legacy` is."""
        return self.bit_generator.state

    def set_state(self, state: dict[str, Any]) -> None:
        self.bit_generator.state = state

    def rand(self, *shape: int, device: Place = None) -> Any:
        return self.random(shape or None, device=device)

    def randn(self, *shape: int, device: Place = None) -> Any:
        return self.standard_normal(shape or None, device=device)

    def randint(
        self, low: Any, high: Any = None, size: Shape | None = None, dtype: DTypeLike = int, *, device: Place = None
    ) -> Any:
        drawn = self.integers(low, high, size, dtype, device=device)
        return int(drawn) if dtype is int and not isinstance(drawn, Array) else drawn

    def random_integers(self, low: Any, high: Any = None, size: Shape | None = None, *, device: Place = None) -> Any:
        """From `low` to `high`, or from 1 to `low`, both included."""
        low, high = (1, low) if high is None else (low, high)
        drawn = self.integers(low, high, size, endpoint=True, device=device)
        return drawn if isinstance(drawn, Array) else int(drawn)
