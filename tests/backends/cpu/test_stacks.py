"""Kernels with large arrays of their own run on any thread, however short its stack."""

import sys

import pytest
from support.common import run_script

import towpath as tp
from towpath.backends.cpu import c_compiler

PROGRAM = """
    import os, threading, numpy as np, towpath as tp

    WORDS = 1 << 17 if os.environ["TOWPATH_DEVICE"] == "cpu" else 28_000  # A GPU has less scratch.

    def with_scratch(team, x, out):
        shared = team.scratch(WORDS, np.float64)
        for j in team.range(WORDS):
            shared[j] = x[team.index - 39] + j
        out[team.index] = shared[WORDS - 1 - team.index]

    def with_private(team, x, out):
        own = team.private(1024, np.float64)
        for j in team.range(128):
            for k in range(1024):
                own[k] = j + k
        for j in team.range(128):
            if j == team.index:
                out[j] = own[int(x[j]) + 1000]

    def check():
        x, out = tp.zeros(40), tp.zeros(40)
        tp.parallel_for(tp.Teams(40, 32), with_scratch, x, out)
        assert out.tolist() == [WORDS - 1 - at for at in range(40)]
        tp.parallel_for(tp.Teams(40, 128), with_private, x, out)
        assert out.tolist() == [1000 + at for at in range(40)]
        try:
            tp.parallel_for(tp.Teams(41, 32), with_scratch, x, out)
            tp.wait()
        except IndexError as error:
            print("40" in str(error), flush=True)

    if os.environ.get("UNGUARDED"):
        from towpath.backends.cpu import c_compiler
        c_compiler._stack_bytes = lambda _: 0
    check()
    threading.stack_size(192 << 10)
    threading.Thread(target=check).start()
"""


def run_with_stack(limit, folder, monkeypatch, **variables):
    limited = folder / "python"
    limited.write_text(f'#!/bin/sh\nulimit -c 0; ulimit -s {limit} || exit 77\nexec "{sys.executable}" "$@"\n')
    limited.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(limited))
    result = run_script(folder, PROGRAM, TOWPATH_THREADS="3", **variables)
    if result.returncode == 77:
        pytest.skip(f"the stack's size cannot be {limit} here")
    return result


@pytest.mark.parametrize(("name", "limit"), [("cpu", "unlimited"), ("cpu", 1024), ("sim", 1024)])
def test_the_documented_megabyte_fits(tmp_path, monkeypatch, name, limit):
    result = run_with_stack(limit, tmp_path, monkeypatch, TOWPATH_DEVICE=name)
    assert (result.returncode, result.stdout.split()) == (0, ["True", "True"]), result.stderr


def test_twin_without_knowing_a_kernels_stack_it_crashes(tmp_path, monkeypatch, cache):
    assert run_with_stack(1024, tmp_path, monkeypatch, TOWPATH_DEVICE="cpu", UNGUARDED="1").returncode < 0


def test_a_stack_that_cannot_be_had_is_a_memory_error(cache, monkeypatch):
    x = tp.asarray([1.0], device="cpu")
    monkeypatch.setattr(c_compiler, "_stack_bytes", lambda _: 1 << 60)
    with pytest.raises(MemoryError, match="bytes of stack"):
        tp.parallel_reduce(1, lambda i, x: x[i] - 19, x)


def test_nvrtc_compiles_for_a_thread_with_a_short_stack(tmp_path, cache):
    program = """
        import threading
        from towpath.backends.cuda import nvrtc
        source = 'extern "C" __global__ void wave(double *x) { *x = sin(*x) + pow(*x, x[1]); }'
        threading.stack_size(64 << 10)
        threading.Thread(target=lambda: print(b"wave" in nvrtc.cubin(source, 90).content)).start()
    """
    result = run_script(tmp_path, program)
    assert (result.returncode, result.stdout) == (0, "True\n"), result.stderr
