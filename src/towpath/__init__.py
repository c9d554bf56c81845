"""Towpath: write a sequential program, run it asynchronously on CPUs and GPUs, get the sequential answer."""

import importlib as _importlib
import types as _types
import typing as _typing

from numpy import (
    bool,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)

from . import _old_pickles, support  # Importing `support` checks the core's build, so it comes first.
from .arrays.core.array import Array
from .arrays.core.creation import (
    asarray,
    empty,
    empty_like,
    from_dlpack,
    full,
    full_like,
    ones,
    ones_like,
    pinned,
    zeros,
    zeros_like,
)
from .arrays.core.missing import missing as _missing
from .arrays.core.pickling import _restore_array_v1
from .arrays.interop.foreign import foreign, locate, to_pyopencl
from .arrays.interop.host import host_view, to_numpy
from .compiler.intrinsics.atomics import (
    atomic_add,
    atomic_and,
    atomic_cas,
    atomic_exchange,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_xor,
)
from .compiler.intrinsics.fma import fma
from .errors import CompileError, DeviceError
from .parallel.kernels import kernel
from .parallel.patterns import parallel_for, parallel_reduce, parallel_scan
from .parallel.philox import random_normal, random_uniform
from .parallel.reducers import Reducer
from .parallel.teams import Teams
from .runtime.core.devices import Device
from .runtime.devices.lifecycle import Counters, counters, device, devices, finalize, init, wait
from .runtime.memory.addresses import Location
from .runtime.submission.memory_controls import MemoryUsage, memory_usage, set_memory_limit, trim
from .runtime.submission.queues import Queue
from .runtime.submission.recordings.recording import Recording, record

__version__ = "0.1.0"

# A pickle names its class's module, so that must be one that never moves.
for _class in (CompileError, Counters, Device, DeviceError, Location, MemoryUsage, Reducer, Teams):
    _class.__module__ = __name__
_old_pickles.install()

_SUBMODULES = ["blas", "blocks", "fft", "linalg", "random", "sparse"]
# Importing `mpi` starts MPI, `scipy` would hide the program's own SciPy, and the others are rarely wanted.
_NOT_IN_ALL = ("mpi", "scipy", "lib", "testing")

# These load at their first use, as most array functions do, which keeps `import towpath` quick.
_LOADED_LATE = {
    "Timer": ".profiling",
    "profile": ".profiling",
    "polyfit": ".linalg._solvers",
    "poly": ".linalg._roots",
    "roots": ".linalg._roots",
    "vectorize": ".parallel.vectorizing",
    **dict.fromkeys(("reduce_by_key", "scan_by_key", "sort_by_key", "top_k"), ".parallel.keyed"),
}

if _typing.TYPE_CHECKING:
    from .arrays.namespace import *  # noqa: F403
    from .linalg._roots import poly, roots
    from .linalg._solvers import polyfit
    from .parallel.keyed import reduce_by_key, scan_by_key, sort_by_key, top_k
    from .parallel.vectorizing import vectorize
    from .profiling import Timer, profile


def _load_namespace() -> None:
    names = vars(_importlib.import_module(".arrays.namespace", __name__))
    public = {
        name: value
        for name, value in (globals() | names).items()
        if (not name.startswith("_") or name.startswith("__array")) and not isinstance(value, _types.ModuleType)
    }
    globals().update(public, __all__=sorted({*public, *_SUBMODULES, *_LOADED_LATE}))


def __getattr__(name: str) -> _typing.Any:
    if name in _SUBMODULES or name in _NOT_IN_ALL:
        return _importlib.import_module(f".{name}", __name__)
    if name in ("dtypes", "exceptions", "typing"):
        return _importlib.import_module(f"numpy.{name}")
    if name in _LOADED_LATE:
        return globals().setdefault(name, getattr(_importlib.import_module(_LOADED_LATE[name], __name__), name))
    if "__all__" not in globals() and (not name.startswith("_") or name.startswith(("__all__", "__array"))):
        _load_namespace()
    if name not in globals():
        advice = f"Use np.{name}, with tp.to_numpy(x) for an array. tp.asarray brings a result back."
        raise _missing("module 'towpath'", name, _importlib.import_module("numpy"), advice)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*__getattr__("__all__"), "__version__"})
