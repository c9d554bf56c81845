"""Lets `pickle` find the classes that release 1's pickles name by private modules, wherever they are defined today.

Later pickles name only public modules. tests/test_stored_data.py checks both.
"""

from __future__ import annotations

import pkgutil
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# For each name in those pickles, the class's public name.
_PUBLIC_NAMES = {
    "towpath.arrays.namespace.dtypes": {"FloatLimits": "towpath:FloatLimits"},
    "towpath.arrays.namespace.inspection": {"NamespaceInfo": "towpath:NamespaceInfo"},
    "towpath.arrays.namespace.sets": {
        "UniqueAllResult": "towpath:UniqueAllResult",
        "UniqueCountsResult": "towpath:UniqueCountsResult",
        "UniqueInverseResult": "towpath:UniqueInverseResult",
    },
    "towpath.backends.libcuda": {"NoGpu": "towpath:DeviceError"},
    "towpath.runtime.addresses": {"Location": "towpath:Location"},
    "towpath.runtime.devices": {"Device": "towpath:Device"},
    "towpath.runtime.lifecycle": {"Counters": "towpath:Counters"},
    "towpath.runtime.memory": {"MemoryUsage": "towpath:MemoryUsage"},
    "towpath.sparse._cg": {"SolveInfo": "towpath.sparse:SolveInfo"},
}


class _Importer:
    """Makes up such a module when it is imported. Python asks this only after it has found no file of that name."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _PUBLIC_NAMES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for name, public_name in _PUBLIC_NAMES[module.__name__].items():
            setattr(module, name, pkgutil.resolve_name(public_name))


def install() -> None:
    sys.meta_path.append(importer := _Importer())
    for name in _PUBLIC_NAMES.keys() & sys.modules.keys():  # Some of those modules have become packages.
        importer.exec_module(sys.modules[name])
