"""Compiles C with the system's compiler, and loads the result."""

from __future__ import annotations

import ctypes
import functools
import os
import platform
import shlex
import shutil

from towpath.errors import CompileError

from . import cache

# Never -ffast-math: loading such a library makes the whole thread flush denormals, NumPy included.
_FLAGS = (
    *("-std=gnu11", "-shared", "-fPIC", "-pipe", "-w", "-pthread", "-fopenmp-simd", "-fno-strict-aliasing"),
    *("-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"),
    "-fno-lto",  # which spares the linker from loading its plugin
    "-fwrapv",  # Indexes wrap anyway. Without this, gcc gathers the likes of x[k - 1] an element at a time.
)
FAST = ("-O3", "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native")
PLAIN = ("-O1",)
QUICK_TO_COMPILE = ("-Og",)

HOW_TO_INSTALL = "Install one (apt install gcc, dnf install gcc), or set CC to its path."


def command() -> list[str]:
    """The compiler, with any options that CC gives it."""
    try:
        chosen = shlex.split(os.environ.get("CC", ""))
    except ValueError as error:
        raise CompileError(f"CC cannot be read as a command: {error}. {HOW_TO_INSTALL}") from None
    for name in chosen[:1] or ["cc", "gcc", "clang"]:
        if path := shutil.which(name):
            return [path, *chosen[1:]]
    missing = f"CC names {chosen[0]!r}, which was not found" if chosen else "none was found"
    raise CompileError(f"Kernels on the CPU need a C compiler, and {missing}.\n{HOW_TO_INSTALL}")


def load(source: str, optimisation: tuple[str, ...]) -> tuple[ctypes.CDLL, bool]:
    """The library, and whether it had to be compiled."""
    call = [*command(), *_FLAGS, *optimisation]
    program = os.stat(call[0])
    key = [source, *call, f"{program.st_size} {program.st_mtime_ns}", _processor()]
    try:
        entry = cache.fetch(key, ".so", lambda: _compile(call, source), lambda path: ctypes.CDLL(str(path)))
    except OSError as error:
        raise CompileError(
            f"A compiled kernel cannot be saved and loaded, in {cache.folder()} or in a temporary folder: {error}.\n"
            "Set TOWPATH_CACHE to a folder that has room and allows running code, "
            "and CC to a compiler for this machine."
        ) from None
    return entry.loaded, entry.built


def _compile(call: list[str], source: str) -> bytes:
    import subprocess  # Slow to import, and a run whose kernels are cached never needs it.

    try:
        with cache.scratch() as scratch:
            library = scratch / "kernel.so"
            arguments = [*call, "-x", "c", "-", "-o", str(library), "-lm"]
            environment = {**os.environ, "TMPDIR": str(scratch)}  # so that the compiler's own files go with ours
            result = subprocess.run(arguments, input=source.encode(), capture_output=True, check=False, env=environment)
            if result.returncode == 0:
                return library.read_bytes()
            output = f"exit status {result.returncode}\n{result.stderr.decode(errors='replace')[-2000:].strip()}"
    except OSError as error:
        output = str(error)
    raise CompileError(
        f"The C compiler {call[0]} failed: {output}\n"
        "Check that TMPDIR has room and that the compiler can build a shared library, or set CC to another. "
        "TOWPATH_DEBUG=4 prints the source."
    )


@functools.cache
def _processor() -> str:
    """What native code depends on. The nodes of a cluster may share a cache and differ in this."""
    telling = ("model name", "flags", "Features", "CPU part")
    try:
        with open("/proc/cpuinfo") as file:
            first = file.read(8192).partition("\n\n")[0]
    except OSError:
        first = ""
    lines = [line for line in first.splitlines() if line.startswith(telling)]
    return "\n".join([platform.machine(), *platform.libc_ver(), *lines])


@functools.cache
def vector_functions() -> frozenset[str]:
    """The C library's functions that have SIMD versions on this machine."""
    try:
        # Global, so that kernels find them even when the compiler links against an older C library.
        library = ctypes.CDLL("libmvec.so.1", ctypes.RTLD_GLOBAL)
    except OSError:
        return frozenset()
    from towpath.compiler.arithmetic import LIBRARY_FUNCTIONS  # Importing Towpath does not need the compiler.

    names = set(LIBRARY_FUNCTIONS.values())
    return frozenset(name for name in names if any(hasattr(library, f"_ZGVdN4{v}_{name}") for v in ("v", "vv")))
