"""`towpath info`: what this machine offers Towpath, and how to get the rest. It creates no context."""

from __future__ import annotations

import importlib.metadata
import io
import platform
import shlex
import sys
import textwrap
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import towpath
from towpath.backends import cache, cache_upkeep, registry
from towpath.backends.cpu import c_compiler
from towpath.backends.cuda import nvrtc
from towpath.errors import CompileError, DeviceError
from towpath.runtime.core import devices
from towpath.support import settings


def info() -> None:
    """Show the devices, the compiler, the cache and the extras, and how to get what is missing."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A path may hold bytes that are not text.
    print(f"Towpath {towpath.__version__}, Python {platform.python_version()}, NumPy {np.__version__}")
    sections: dict[str, dict[str, Callable[[], Iterator[str]]]] = {
        "Devices": {"default": _default, "cpu": _cpu, **{kind: partial(_gpus, kind) for kind in registry.GPU_BACKENDS}},
        "Kernels": {"C compiler": _compiler, "cache": _cache},
        "Extras": {
            "cuda": _cuda_extra,
            "opencl": partial(_one_package, "opencl", "PyOpenCL", "an OpenCL device"),
            "plot": partial(_one_package, "plot", "Matplotlib", "--plot"),
            "mpi": _mpi_extra,
        },
    }
    for title, rows in sections.items():
        print(f"\n{title}")
        for label, describe in rows.items():
            try:
                lines = list(describe())
            except (CompileError, DeviceError, OSError) as error:
                lines = str(error).splitlines()
            for at, line in enumerate(lines):
                print(f"  {'' if at else label:<12}{line}")


def _default() -> Iterator[str]:
    with warnings.catch_warnings(action="ignore"):  # The other rows say what is wrong with the GPU.
        yield str(devices.choose_default())


def _cpu() -> Iterator[str]:
    yield f"{platform.machine()}, {settings.cpu_threads()} threads (TOWPATH_THREADS)"


def _gpus(kind: str) -> Iterator[str]:
    return registry.driver_for(kind).describe()


def _compiler() -> Iterator[str]:
    yield shlex.join(c_compiler.command())
    names = ", ".join(c_compiler.vectorised_functions()) or "none"
    yield from textwrap.wrap(f"vectorised library functions: {names}", 80)


def _cache() -> Iterator[str]:
    folder, limit = cache.folder(), settings.cache_limit()
    sizes = [size for _, size, _ in cache_upkeep.entries(folder)]
    yield f"{folder} (TOWPATH_CACHE), safe to delete"
    yield f"{len(sizes)} files, {sum(sizes) / 2**20:.1f} of at most {limit / 2**20:.1f} MiB (TOWPATH_CACHE_LIMIT)"


def _cuda_extra() -> Iterator[str]:
    yield "installed: NVRTC {}.{}".format(*nvrtc.version())
    # CuPy's distributions are named after their CUDA, and importing it is slow.
    if names := importlib.metadata.packages_distributions().get("cupy"):
        yield f"installed: CuPy {importlib.metadata.version(names[0])}"
    else:
        yield "missing: CuPy, with the libraries that large matrix products, sorting, linalg and fft need on a GPU."
        yield nvrtc.HOW_TO_INSTALL


def _one_package(extra: str, package: str, user: str) -> Iterator[str]:
    try:
        yield f"installed: {package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        yield f'missing, and {user} needs it. Install it: pip install ".[{extra}]" in Towpath\'s source folder.'


def _mpi_extra() -> Iterator[str]:
    try:
        from towpath.mpi._core import library, paths  # This starts MPI, which only then says whether it is CUDA-aware.
    except ImportError as error:
        yield from f"missing: {error}".splitlines()
        return
    awareness = "CUDA-aware" if library.is_cuda_aware() else "not CUDA-aware"
    yield f"installed: mpi4py {importlib.metadata.version('mpi4py')} on {library.name()}, {awareness}"
    yield paths.describe()
