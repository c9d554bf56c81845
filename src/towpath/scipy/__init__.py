"""SciPy's routines for Towpath arrays, with SciPy's names and meanings."""

import importlib
from types import ModuleType

__all__ = ["fft", "interpolate", "linalg", "ndimage", "signal", "special"]


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(f"towpath.scipy has no module {name!r}. It has {', '.join(__all__)}.")
    return importlib.import_module(f".{name}", __name__)


def __dir__() -> list[str]:
    return __all__
