"""Compiles OpenCL C, keeps the driver's binary in the disk cache, and makes kernels of it."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pyopencl as cl

from towpath.backends import cache
from towpath.backends.contract import Function
from towpath.compiler.codegen.target import Target
from towpath.compiler.ir import arguments
from towpath.errors import CompileError
from towpath.support.deep_stack import on_deep_stack

from .library import call, create, words

if TYPE_CHECKING:
    from towpath.compiler.ir import nodes as ir

_MOST_RESIDENT_BLOCKS = 32


def load(kernel: ir.Kernel, source: str, context: int, device: Any, target: Target) -> Function:
    from towpath.compiler.codegen import tuning

    with contextlib.ExitStack() as programs:  # A kernel keeps its own program alive.
        built = []

        def build() -> bytes:
            text = ctypes.c_char_p(source.encode())
            program = create("clCreateProgramWithSource", context, 1, ctypes.byref(text), 0)
            built.append(programs.enter_context(_built(program, device)))
            return _binary(program)

        key = [source, _options(device), device.platform.version, device.name, device.version, device.driver_version]
        entry = cache.fetch(key, ".clbin", build)
        if not built:
            content, size = ctypes.c_char_p(entry.content), words(len(entry.content))
            program = create(
                "clCreateProgramWithBinary", context, 1, words(device.int_ptr), size, ctypes.byref(content), 0
            )
            built.append(programs.enter_context(_built(program, device)))
        handle = create("clCreateKernel", built[0], arguments.gpu_entry(kernel).encode())
    addresses = arguments.address_slots(kernel)
    fields = [arguments.fits(kernel, target.argument_bytes), len(addresses), *addresses]
    signature = (ctypes.c_uint32 * len(fields))(*fields)  # sending.h's tp_signature
    threads = tuning.gpu_shape(kernel, target).threads
    resident = min(target.resident_threads // threads, _MOST_RESIDENT_BLOCKS)
    return Function(signature, threads, resident, entry.built, native=(handle, ctypes.addressof(signature)))


def unload(function: Function) -> None:
    call("clReleaseKernel", function.native[0])


def _options(device: Any) -> str:
    rounds = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    return "-cl-std=CL1.2 -w" + " -cl-fp32-correctly-rounded-divide-sqrt -DTP_ROUNDS_CORRECTLY" * bool(rounds)


@contextlib.contextmanager
def _built(program: int, device: Any) -> Iterator[int]:
    try:
        failed = cl.status_code.BUILD_PROGRAM_FAILURE
        if on_deep_stack(
            lambda: call("clBuildProgram", program, 0, 0, _options(device).encode(), 0, 0, allowed=failed)
        ):
            log = cl.Program.from_int_ptr(program).get_build_info(device, cl.program_build_info.LOG)
            raise CompileError(
                f"OpenCL's compiler for {device.name.strip()} failed:\n{log[:2000].strip()}\n"
                "TOWPATH_DEBUG=4 prints the source."
            )
        yield program
    finally:
        call("clReleaseProgram", program)


def _binary(program: int) -> bytes:
    """Some drivers do most of their compiling here."""
    size = words(0)
    on_deep_stack(lambda: call("clGetProgramInfo", program, cl.program_info.BINARY_SIZES, 8, size, 0))
    content = ctypes.create_string_buffer(size[0])
    call("clGetProgramInfo", program, cl.program_info.BINARIES, 8, words(ctypes.addressof(content)), 0)
    return content.raw
