"""Checks without a GPU that a kernel's CUDA C compiles.

Every kernel is compiled to PTX. Assembling that takes most of NVRTC's time, and fails only for inline assembly, a
missing function, impossible launch bounds or too much memory. So it is done where one of those could be.
"""

import re

from cuda.bindings import nvrtc as bindings

from support.common import EXHAUSTIVE
from towpath.backends import cache
from towpath.backends.cuda import nvrtc
from towpath.support.deep_stack import on_deep_stack

OPTIONS = ["--std=c++17", "--disable-warnings", "--minimal"]
TO_PTX = [*OPTIONS, "--gpu-architecture=compute_90", "--Ofast-compile=max"]
# Code that will not run needs little optimising. With none at all, assembling it takes longer than was saved.
TO_CUBIN = [*OPTIONS, "--gpu-architecture=sm_90", "--Ofast-compile=mid"]
SMALL_BYTES = {"param": 2048, "shared": 16384, "const": 16384, "local": 65536}  # far within each limit

_assembled = set()  # what `features` found in the kernels that this process has assembled


def check(source):
    cache.fetch([source, *TO_PTX], ".checked", lambda: _check(source))


def _check(source):
    ptx = "" if EXHAUSTIVE else on_deep_stack(lambda: _ptx(source))
    found = features(ptx)
    if not ptx or not found <= _assembled or needs_much_memory(ptx):
        nvrtc._compile(source, TO_CUBIN)  # which raises with NVRTC's log
        _assembled.update(found)
    return b"checked"


def _ptx(source):
    """Empty if it does not compile."""
    _, program = bindings.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    try:
        if bindings.nvrtcCompileProgram(program, len(TO_PTX), [option.encode() for option in TO_PTX])[0]:
            return ""
        bindings.nvrtcGetPTX(program, ptx := bytearray(bindings.nvrtcGetPTXSize(program)[1]))
        return ptx.decode()
    finally:
        bindings.nvrtcDestroyProgram(program)


def features(ptx):
    inline = re.findall(r"// begin inline asm\n(.*?)// end inline asm", ptx, re.DOTALL)
    return {
        *(re.sub(r"(%[a-z]+)\d+", r"\1", text) for text in inline),
        *re.findall(r"^\.(?:extern|maxntid|minnctapersm|maxnreg).*", ptx, re.MULTILINE),
    }


def needs_much_memory(ptx):
    declared = re.findall(r"\.(param|shared|const|local) \.align \d+ \.b8 \S+\[(\d+)\]", ptx)
    return any(sum(int(size) for where, size in declared if where == name) > most for name, most in SMALL_BYTES.items())
