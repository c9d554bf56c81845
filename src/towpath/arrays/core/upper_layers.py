"""The modules above `core` that `Array`'s methods call: its only upward imports, each listed in pyproject.toml.

They and `records` import `Array` themselves, and `import towpath` is quicker without them, so each loads late.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

import towpath

__all__ = ["dense", "dispatch", "keyed", "namespace", "records", "selecting", "towpath"]


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        """Runs once for each attribute, which is an ordinary one from then on."""
        if attribute.startswith("_"):  # Tools that probe for special names must not cause the import.
            raise AttributeError(attribute)
        value = getattr(importlib.import_module(self._name), attribute)
        setattr(self, attribute, value)
        return value


if TYPE_CHECKING:
    from towpath.arrays import namespace
    from towpath.arrays.core import records
    from towpath.arrays.indexing import selecting
    from towpath.arrays.numpy_compat import dispatch
    from towpath.parallel import dense, keyed
else:
    dense = _LazyModule("towpath.parallel.dense")
    keyed = _LazyModule("towpath.parallel.keyed")
    namespace = _LazyModule("towpath.arrays.namespace")
    records = _LazyModule("towpath.arrays.core.records")
    selecting = _LazyModule("towpath.arrays.indexing.selecting")
    dispatch = _LazyModule("towpath.arrays.numpy_compat.dispatch")
