"""The C compiler, NVRTC and the thread pool."""

import numpy as np
import pytest
from support import run_script

import towpath as tp
from towpath.backends import nvrtc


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
    assert [each[0] for each in outputs] == ["1", "2", "5"]
    assert outputs[0][1:] == outputs[1][1:] == outputs[2][1:] and len(outputs[0]) == 2


def test_loading_a_kernel_leaves_denormals_alone():
    tp.parallel_for(1, bump, tp.zeros(1, device="cpu"))
    assert np.float64(5e-324) * 2 > 0
