"""Compiles CUDA C to a cubin. This needs neither a GPU nor a driver."""

from __future__ import annotations

from typing import Any

from towpath.backends import cache
from towpath.errors import CompileError
from towpath.support.deep_stack import on_deep_stack

HOW_TO_INSTALL = (
    'Install Towpath\'s cuda extra: pip install ".[cuda]" in its source folder, '
    'or ".[cuda12]" for a driver older than 580 or a GPU of compute capability 7.0.'
)
# With both installed, CUDA 13's libraries are the ones that are found.
_HOW_TO_USE_12 = (
    "Change to CUDA 12's packages: pip uninstall nvidia-cuda-nvrtc nvidia-cublas cupy-cuda13x, "
    'and then pip install ".[cuda12]" in Towpath\'s source folder.'
)
_OLDEST_ARCHITECTURE = 70  # the first whose threads can wait for others of their warp


def version() -> tuple[int, int]:
    """Raises `CompileError` if NVRTC is missing."""
    try:
        from cuda.bindings import nvrtc

        _, major, minor = nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise CompileError(f"Kernels on a GPU need NVRTC, which was not found ({reason}).\n{HOW_TO_INSTALL}") from None
    return major, minor


def check_suits(gpu: str, architecture: int, driver_version: int) -> None:
    """Raises `CompileError` unless NVRTC compiles for this GPU, and its driver can load the result."""
    capability = f"{gpu} has compute capability {architecture // 10}.{architecture % 10}"
    if architecture < _OLDEST_ARCHITECTURE:
        raise CompileError(f"{capability}, which is too old. Towpath needs 7.0 or later.")
    major, minor = version()
    # A driver loads the cubins of every minor version of its own major one.
    if major > driver_version // 1000:
        raise CompileError(
            f"NVRTC {major}.{minor} is installed, and the NVIDIA driver is for CUDA {driver_version // 1000}, "
            f"so it cannot load that code.\n{_HOW_TO_USE_12}"
        )
    known = architectures()
    if architecture not in known:
        newer = "Install a newer one: pip install --upgrade nvidia-cuda-nvrtc" + "-cu12" * (driver_version < 13000)
        fix = _HOW_TO_USE_12 if architecture < min(known) else newer
        raise CompileError(f"{capability}, which NVRTC {major}.{minor} does not compile for.\n{fix}")


def architectures() -> list[int]:
    from cuda.bindings import nvrtc

    return list(nvrtc.nvrtcGetSupportedArchs()[1])


def cubin(source: str, architecture: int, fma: bool = False) -> cache.Entry:
    options = [f"--gpu-architecture=sm_{architecture}", "--std=c++17", "--disable-warnings"]
    options += [] if fma else ["--fmad=false"]
    return cache.fetch([source, *options, str(version())], ".cubin", lambda: _compile(source, options))


def _compile(source: str, options: list[str]) -> bytes:
    from cuda.bindings import nvrtc

    def fetch(size_of: Any, content_of: Any) -> bytes:
        content = bytearray(size_of(program)[1])
        content_of(program, content)
        return bytes(content)

    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    try:
        encoded = [option.encode() for option in options]
        (status,) = on_deep_stack(lambda: nvrtc.nvrtcCompileProgram(program, len(encoded), encoded))
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).decode(errors="replace")
            raise CompileError(
                f"NVRTC failed with {status.name}:\n{log[:2000].strip(chr(0))}\nTOWPATH_DEBUG=4 prints the source."
            )
        return fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
