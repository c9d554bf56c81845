"""Compiles CUDA C to a cubin. This needs neither a GPU nor a driver."""

from __future__ import annotations

from typing import Any

from towpath.errors import CompileError

from . import cache

HOW_TO_INSTALL = 'Install Towpath\'s cuda extra: pip install ".[cuda]" in its source folder.'


def version() -> tuple[int, int]:
    """Raises `CompileError` if NVRTC is missing."""
    try:
        from cuda.bindings import nvrtc

        _, major, minor = nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise CompileError(f"Kernels on a GPU need NVRTC, which was not found ({reason}).\n{HOW_TO_INSTALL}") from None
    return major, minor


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
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [each.encode() for each in options])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).decode(errors="replace")
            raise CompileError(
                f"NVRTC failed with {status.name}:\n{log[:2000].strip(chr(0))}\nTOWPATH_DEBUG=4 prints the source."
            )
        return fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
