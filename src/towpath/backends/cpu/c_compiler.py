"""Compiles C with the system's compiler, and loads the result."""

from __future__ import annotations

import _ctypes
import ctypes
import functools
import os
import platform
import re
import shlex
import shutil
import weakref
from pathlib import Path
from typing import NamedTuple

from towpath.backends import cache
from towpath.errors import CompileError

# Never -ffast-math: loading such a library makes the whole thread flush denormals, NumPy included.
_FLAGS = (
    *("-std=gnu11", "-shared", "-fPIC", "-pipe", "-w", "-pthread", "-fopenmp-simd", "-fno-strict-aliasing"),
    *("-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"),
    "-fno-lto",  # which spares the linker from loading its plugin
    "-fstack-usage",
    "-fwrapv",  # Indexes wrap anyway. Without this, gcc gathers the likes of x[k - 1] an element at a time.
)
FAST = ("-O3", "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native")
PLAIN = ("-O1",)
QUICK_TO_COMPILE = ("-Og",)

HOW_TO_INSTALL = "Install one (apt install gcc, dnf install gcc), or set CC to its path."

_ASSUMED_STACK_BYTES = 4 << 20  # for a compiler that does not report them, as clang before 13
# What libmvec gained in glibc 2.35. clang calls those that it knows of, whether they exist or not.
_LATER_VECTOR_FUNCTIONS = (
    "acos acosh asin asinh atan atan2 atanh cbrt cosh erf erfc exp2 expm1 hypot log10 log1p log2 sinh tan tanh".split()
)

_handles: dict[weakref.ref[ctypes.CDLL], int] = {}  # of the open libraries


class Library(NamedTuple):
    code: ctypes.CDLL  # It is closed some time after the last reference to it, or to a function of it, has gone.
    compiled: bool  # False if it came from the cache
    stack_bytes: int  # of all its functions together


def command() -> list[str]:
    """The compiler, with any options that CC gives it."""
    try:
        chosen = shlex.split(os.environ.get("CC", ""))
    except ValueError as error:
        raise CompileError(f"CC cannot be read as a command: {error}. {HOW_TO_INSTALL}") from None
    for name in chosen[:1] or ["cc", "gcc", "clang"]:
        if path := shutil.which(name):
            return [os.path.abspath(path), *chosen[1:]]
    missing = f"CC names {chosen[0]!r}, which was not found" if chosen else "none was found"
    raise CompileError(f"Kernels on the CPU need a C compiler, and {missing}.\n{HOW_TO_INSTALL}")


def load(source: str, optimisation: tuple[str, ...]) -> Library:
    _close_unused()
    compiler, options = command(), [*_FLAGS, *optimisation]
    program = os.stat(compiler[0])
    key = [source, *compiler, *options, f"{program.st_size} {program.st_mtime_ns}", _processor()]
    try:
        entry = cache.fetch(key, ".so", lambda: _compile(compiler, options, source), _open)
    except OSError as error:
        raise CompileError(
            f"A compiled kernel cannot be saved and loaded, in {cache.folder()} or in a temporary folder: {error}.\n"
            "Set TOWPATH_CACHE to a folder that has room and allows running code, "
            "and CC to a compiler for this machine."
        ) from None
    return Library(entry.loaded, entry.built, int.from_bytes(entry.content[-8:]))


def _open(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    _handles[weakref.ref(library)] = library._handle
    return library


def _close_unused() -> None:
    for reference in list(_handles):
        if reference() is None and (handle := _handles.pop(reference, 0)):
            _ctypes.dlclose(handle)


def _compile(compiler: list[str], options: list[str], source: str) -> bytes:
    """Returns the shared library, followed by eight bytes that say how much stack it needs."""
    import subprocess  # Slow to import, and a run whose kernels are cached never needs it.

    try:
        with cache.scratch() as scratch:
            library = scratch / "kernel.so"
            call = [*compiler, *options, *_vector_options(*compiler), "-x", "c", "-", "-o", str(library), "-lm"]
            environment = {**os.environ, "TMPDIR": str(scratch)}  # so that the compiler's own files go with ours
            result = subprocess.run(
                call, input=source.encode(), capture_output=True, check=False, env=environment, cwd=scratch
            )
            if result.returncode == 0:
                return library.read_bytes() + _stack_bytes(scratch).to_bytes(8)
            output = f"exit status {result.returncode}\n{result.stderr.decode(errors='replace')[-2000:].strip()}"
    except OSError as error:
        output = str(error)
    raise CompileError(
        f"The C compiler {compiler[0]} failed: {output}\n"
        "Check that TMPDIR has room and that the compiler can build a shared library, or set CC to another. "
        "TOWPATH_DEBUG=4 prints the source."
    )


def _stack_bytes(scratch: Path) -> int:
    """The stack needed, from -fstack-usage. No function calls itself, so the sum of their frames is enough."""
    lines = [line for report in scratch.glob("*.su") for line in report.read_bytes().splitlines()]
    return sum(int(line.split(b"\t")[-2]) for line in lines) if lines else _ASSUMED_STACK_BYTES


@functools.cache
def _vector_options(*compiler: str) -> list[str]:
    """Options that tell clang which library has SIMD functions. gcc learns that from their declarations."""
    import subprocess

    is_gcc = "gcc" in os.path.basename(os.path.realpath(compiler[0]))
    if is_gcc or any(word.startswith("-fveclib") for word in compiler) or not (present := vector_functions()):
        return []
    absent = [name for name in _LATER_VECTOR_FUNCTIONS if name not in present]
    options = ["-fveclib=libmvec", *(f"-fno-builtin-{name}{suffix}" for name in absent for suffix in ("", "f"))]
    trial = subprocess.run([*compiler, *options, "-fsyntax-only", "-x", "c", os.devnull], capture_output=True)
    return [] if trial.returncode else options


def vectorised_functions() -> list[str]:
    """Finds which of `vector_functions` this compiler really calls with SIMD, by compiling a loop for each."""
    source = ""
    for name in vector_functions():
        count = 2 if name in ("atan2", "hypot", "pow") else 1
        source += f"""
            double {name}({", ".join(["double"] * count)}) __attribute__((simd("notinbranch"), const, nothrow));
            void try_{name}(double *x) {{
                _Pragma("omp simd") for (int i = 0; i < 1024; ++i) x[i] = {name}({", ".join(["x[i]"] * count)});
            }}
        """
    library = _compile(command(), [*_FLAGS, *FAST], source)
    return sorted({name.decode() for name in re.findall(rb"_ZGV\wN\d+v+_([a-z0-9]+)", library)})


@functools.cache
def _processor() -> str:
    """The CPU and C library, for the cache's key. The nodes of a cluster may share a cache and differ in this."""
    relevant = ("model name", "flags", "Features", "CPU part")
    try:
        with open("/proc/cpuinfo") as file:
            first = file.read(8192).partition("\n\n")[0]
    except OSError:
        first = ""
    lines = [line for line in first.splitlines() if line.startswith(relevant)]
    return "\n".join([platform.machine(), *platform.libc_ver(), *lines])


@functools.cache
def vector_functions() -> frozenset[str]:
    """The C library's functions that have SIMD versions on this machine."""
    try:
        # Global, so that kernels find them even when the compiler links against an older C library.
        library = ctypes.CDLL("libmvec.so.1", ctypes.RTLD_GLOBAL)
    except OSError:
        return frozenset()
    from towpath.compiler.ir.arithmetic import LIBRARY_FUNCTIONS  # Importing Towpath does not need the compiler.

    names = set(LIBRARY_FUNCTIONS.values())
    return frozenset(name for name in names if any(hasattr(library, f"_ZGVdN4{v}_{name}") for v in ("v", "vv")))
