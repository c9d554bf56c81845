"""The C compiler, NVRTC and the thread pool."""

import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.common import run_script

import towpath as tp
from towpath.backends.cpu import c_compiler
from towpath.backends.cuda import nvrtc


@tp.kernel
def bump(i, x):
    x[i] += 1


@pytest.mark.parametrize(
    ("compiler", "message"), [("no-such-cc", "need a C compiler"), ("false", "failed: exit status 1")]
)
@pytest.mark.parametrize("name", ["cpu", "sim"])
def test_a_missing_or_failing_compiler_is_named_and_the_next_call_works(cache, monkeypatch, name, compiler, message):
    tp.init(name)
    x = tp.asarray([1.0])
    with monkeypatch.context() as patch, pytest.raises(tp.CompileError, match=f"(?s){message}.*CC"):
        patch.setenv("CC", compiler)
        tp.parallel_for(1, bump, x)
    tp.parallel_for(1, bump, x)
    assert x.tolist() == [2]


def test_a_failure_of_nvrtc_shows_its_log():
    with pytest.raises(tp.CompileError, match=r"(?s)NVRTC failed.*nonsense"):
        nvrtc.cubin("#error nonsense", 90)


def test_a_sum_has_the_same_bits_on_any_number_of_threads(tmp_path):
    program = """
        import os, numpy as np, towpath as tp
        x = tp.asarray(np.random.default_rng(0).standard_normal(3_000_001))
        before = len(os.listdir("/proc/self/task"))
        sums = {float(tp.parallel_reduce(len(x), lambda i, x: x[i], x)) for _ in range(200)}
        print(len(os.listdir("/proc/self/task")) - before + 1, *sums)
    """
    outputs = [run_script(tmp_path, program, TOWPATH_DEVICE="cpu", TOWPATH_THREADS=n).stdout.split() for n in "125"]
    assert [output[0] for output in outputs] == ["1", "2", "5"]
    assert outputs[0][1:] == outputs[1][1:] == outputs[2][1:] and len(outputs[0]) == 2


def test_loading_a_kernel_leaves_denormals_alone():
    tp.parallel_for(1, bump, tp.zeros(1, device="cpu"))
    assert np.float64(5e-324) * 2 > 0


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_kernels_call_the_simd_functions_that_info_lists(cache, monkeypatch, compiler):
    if not (shutil.which(compiler) and c_compiler.vector_functions()):
        pytest.skip(f"needs {compiler} and libmvec")
    monkeypatch.setenv("CC", compiler)
    values = np.linspace(0.1, 1, 100)
    x = tp.asarray(values, device="cpu")

    def waves(i, x):
        x[i] = math.exp(x[i]) + math.sin(x[i]) + math.tanh(x[i])

    tp.parallel_for(100, waves, x)
    np.testing.assert_allclose(tp.to_numpy(x), np.exp(values) + np.sin(values) + np.tanh(values), rtol=1e-14)
    binaries = b"".join(entry.read_bytes() for entry in cache.iterdir())
    called = {name for name in ("exp", "sin", "tanh") if f"v_{name}\0".encode() in binaries}
    assert {"exp", "sin"} <= called == {"exp", "sin", "tanh"} & set(c_compiler.vectorised_functions())


@pytest.mark.parametrize("architecture", nvrtc.architectures())
def test_launch_bounds_ask_for_all_that_a_multiprocessor_holds_and_no_more(architecture):
    """The assembler is the judge: it ignores a bound that is out of range, and says so."""
    from cuda.bindings import nvrtc as bindings

    bounds = {
        "by_threads": "TP_BOUNDS_TO_FIT(256, 99)",
        "by_blocks": "TP_BOUNDS_TO_FIT(32, 99)",
        "more_threads": "__launch_bounds__(256, TP_RESIDENT_THREADS / 256 + 1)",
        "more_blocks": "__launch_bounds__(32, TP_RESIDENT_BLOCKS + 1)",
    }
    source = (Path(tp.__file__).parent / "compiler/codegen/templates/cuda/limits.h").read_text()
    source += "".join(f'extern "C" __global__ void {bound} {name}() {{}}\n' for name, bound in bounds.items())
    _, program = bindings.nvrtcCreateProgram(source.encode(), b"bounds.cu", 0, [], [])
    bindings.nvrtcCompileProgram(program, 1, [f"--gpu-architecture=sm_{architecture}".encode()])
    log = bytearray(bindings.nvrtcGetProgramLogSize(program)[1])
    bindings.nvrtcGetProgramLog(program, log)
    bindings.nvrtcDestroyProgram(program)
    assert set(re.findall(r"entry (\w+) is out of range", log.decode())) == {"more_threads", "more_blocks"}
