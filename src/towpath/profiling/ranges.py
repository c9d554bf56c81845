"""NVTX ranges, which give Towpath's names to the work that Nsight Systems shows."""

from __future__ import annotations

import importlib
from typing import Any

_DOMAIN = "towpath"


class Ranges:
    """Pushes and pops NVTX ranges, or does nothing where `nvtx` is not installed."""

    def __init__(self) -> None:
        try:
            self._nvtx: Any = importlib.import_module("nvtx")
        except ImportError:
            self._nvtx = None
        if not hasattr(self._nvtx, "push_range"):  # Any folder of that name can be imported.
            self._nvtx = None

    def push(self, name: str) -> None:
        if self._nvtx:
            self._nvtx.push_range(name, domain=_DOMAIN)

    def pop(self) -> None:
        if self._nvtx:
            self._nvtx.pop_range(domain=_DOMAIN)
