"""The C compiler, NVRTC, the disk cache and the thread pool."""

import errno
import fcntl
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import counted, run_script

import towpath as tp
from towpath.backends import cache as disk_cache
from towpath.backends import nvrtc


@tp.kernel
def bump(i, x):
    x[i] += 1


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TOWPATH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def compiles_in_a_fresh_run(device):
    tp.finalize()
    tp.init(device)
    x = tp.asarray([1.0, 2.0])
    with counted() as count:
        tp.parallel_for(2, bump, x)
    assert x.tolist() == [2, 3]
    return count.compiles


def test_the_cache_is_private_and_spares_the_compiler(device, cache):
    assert [compiles_in_a_fresh_run(device) for _ in range(2)] == [1, 0]
    assert all(each.stat().st_mode & 0o077 == 0 for each in [cache, *cache.iterdir()])


def test_a_damaged_entry_is_built_again(device, cache):
    compiles_in_a_fresh_run(device)
    for entry in list(cache.iterdir()):
        cut_short = entry.read_bytes()[:1000]
        entry.unlink()
        entry.write_bytes(cut_short)
    assert compiles_in_a_fresh_run(device) == 1


def test_a_cache_that_others_can_write_is_not_used(cache):
    cache.mkdir()
    cache.chmod(0o777)
    with pytest.warns(RuntimeWarning, match="other users can write"):
        compiles_in_a_fresh_run("cpu")
    assert not list(cache.iterdir())


@pytest.fixture
def builder(cache):
    """Another process, in the middle of building an entry. It finishes when its input is closed."""
    program = "import sys, cache; cache.fetch(['key'], '.so', lambda: print(flush=True) or sys.stdin.buffer.read())"
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-Bc", program], cwd=Path(disk_cache.__file__).parent, **streams) as process:
        assert process.stdout.readline() == b"\n"
        yield process


def test_an_entry_that_another_process_is_building_is_awaited(cache, builder, monkeypatch):
    builder.stdin.write(b"theirs")
    monkeypatch.setattr(time, "sleep", lambda _: (builder.stdin.close(), builder.wait()))
    entry = disk_cache.fetch(["key"], ".so", lambda: b"ours")
    assert (entry.content, entry.built, list(cache.iterdir())) == (b"theirs", False, [entry.path])


def test_a_builder_that_was_killed_is_not_awaited(cache, builder, monkeypatch):
    builder.kill()
    builder.wait()
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("waited"))
    entry = disk_cache.fetch(["key"], ".so", lambda: b"ours")
    assert (entry.content, list(cache.iterdir())) == (b"ours", [entry.path])


def test_a_builder_that_is_stuck_is_given_up_on(builder, monkeypatch):
    monkeypatch.setattr(disk_cache, "_PATIENCE_SECONDS", 0.02)
    assert disk_cache.fetch(["key"], ".so", lambda: b"ours").content == b"ours"


def test_the_cache_works_on_a_file_system_without_locks(cache, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "lockf", refuse)
    assert [disk_cache.fetch(["key"], ".so", lambda: b"ours").built for _ in range(2)] == [True, False]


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
        nvrtc.cubin("nonsense", 90)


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
