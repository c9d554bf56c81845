"""The disk cache spares the compiler, and no state of it breaks a run or has the wrong code loaded."""

import errno
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from support.common import counted

import towpath as tp
from towpath.backends import cache as disk_cache
from towpath.backends import cache_upkeep


@tp.kernel
def bump(i, x):
    x[i] += 1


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
    assert all(path.stat().st_mode & 0o077 == 0 for path in [cache, *cache.iterdir()])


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
    program = """if True:
        import sys
        from towpath.backends import cache
        cache.fetch(["key"], ".so", lambda: print(flush=True) or sys.stdin.buffer.read())
    """
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-Bc", program], cwd=Path(tp.__file__).parents[1], **streams) as process:
        assert process.stdout.readline() == b"\n"
        yield process


def test_an_entry_that_another_process_is_building_is_awaited(cache, builder, monkeypatch):
    builder.stdin.write(b"theirs")
    monkeypatch.setattr(time, "sleep", lambda _: (builder.stdin.close(), builder.wait()))
    entry = disk_cache.fetch(["key"], ".so", lambda: b"ours")
    assert (entry.content, entry.built, list(cache.iterdir())) == (b"theirs", False, [*cache.glob("*.so")])


def test_a_builder_that_was_killed_is_not_awaited(cache, builder, monkeypatch):
    builder.kill()
    builder.wait()
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("waited"))
    entry = disk_cache.fetch(["key"], ".so", lambda: b"ours")
    assert (entry.content, list(cache.iterdir())) == (b"ours", [*cache.glob("*.so")])


def test_a_builder_that_is_stuck_is_given_up_on(builder, monkeypatch):
    monkeypatch.setattr(disk_cache, "_PATIENCE_SECONDS", 0.02)
    assert disk_cache.fetch(["key"], ".so", lambda: b"ours").content == b"ours"


def test_the_cache_works_on_a_file_system_without_locks(cache, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "lockf", refuse)
    assert [disk_cache.fetch(["key"], ".so", lambda: b"ours").built for _ in range(2)] == [True, False]


def fetch(key="key", content=b"ours", load=Path.read_bytes):
    return disk_cache.fetch([key], ".so", lambda: content, load)


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def swapped_for_another(entry):
    fetch("another key", b"another")
    next(path for path in entry.parent.iterdir() if path != entry).replace(entry)


def given_away(entry):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    os.chown(entry, 12345, -1)


SPOILED = {
    "empty": lambda entry: entry.write_bytes(b""),
    "altered": lambda entry: entry.write_bytes(entry.read_bytes().replace(b"old", b"odd", 1)),
    "open to others": lambda entry: entry.chmod(0o660),
    "another user's": given_away,
    "a link": lambda entry: entry.symlink_to(entry.rename(entry.parent.with_name("elsewhere"))),
    "a pipe": lambda entry: (entry.unlink(), os.mkfifo(entry), os.mkfifo(entry.with_suffix(".lock"))),
    "another entry": swapped_for_another,
}


@pytest.mark.parametrize("how", SPOILED)
def test_an_entry_that_may_not_be_ours_is_replaced(cache, how):
    fetch(content=b"old")
    SPOILED[how](*cache.iterdir())
    assert fetch().loaded.startswith(b"ours") and not fetch().built


def test_another_users_cache_is_not_used(cache):
    fetch(content=b"old")
    given_away(cache)
    with pytest.warns(RuntimeWarning, match="other users can write"):
        assert fetch().loaded.startswith(b"ours")


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
def test_swapping_the_folder_after_the_check_does_not_change_what_is_loaded(cache):
    def swap_and_load(path):
        cache.rename(cache.with_name("moved"))
        cache.mkdir()
        (cache / path.name).write_bytes(b"theirs")
        return path.read_bytes()

    assert fetch(load=swap_and_load).loaded.startswith(b"ours")


def refuse_writes(monkeypatch, folder, code):
    """As root, permissions would stop nothing."""
    real_open = os.open

    def refusing(path, flags, *args, **kwargs):
        if not (flags & os.O_CREAT and Path(path).resolve().is_relative_to(folder)):
            return real_open(path, flags, *args, **kwargs)
        if code != errno.ENOSPC:
            raise OSError(code, os.strerror(code))
        os.close(real_open(path, flags, *args, **kwargs))
        return real_open("/dev/full", os.O_WRONLY)

    monkeypatch.setattr(os, "open", refusing)


@pytest.mark.parametrize("code", [errno.EROFS, errno.EACCES, errno.ENOSPC], ids=errno.errorcode.get)
def test_a_read_only_or_full_cache_still_serves_and_the_rest_is_built_once(cache, temporary, monkeypatch, code):
    fetch("earlier")
    before = list(cache.iterdir())
    refuse_writes(monkeypatch, cache, code)
    assert not fetch("earlier").built
    with pytest.warns(RuntimeWarning, match=f"{os.strerror(code)}.*TOWPATH_CACHE"):
        assert fetch().loaded.startswith(b"ours")
    assert not fetch().built
    assert (list(cache.iterdir()), list(temporary.iterdir())) == (before, [])


def test_with_no_room_anywhere_the_error_says_so_and_the_next_call_works(cache, temporary, monkeypatch):
    with monkeypatch.context() as patch:
        refuse_writes(patch, cache.parent, errno.ENOSPC)
        with pytest.raises(tp.CompileError, match=r"(?s)No space left.*TOWPATH_CACHE"):
            compiles_in_a_fresh_run("cpu")
        with pytest.warns(RuntimeWarning, match="No space left"):
            assert fetch(load=None).content == b"ours"  # A GPU's code needs no file.
    assert compiles_in_a_fresh_run("cpu") == 1


def test_a_cache_that_is_a_file_or_is_deleted_in_mid_run(cache):
    entry = fetch(load=lambda path: (shutil.rmtree(cache, ignore_errors=True), path.read_bytes())[1])
    assert entry.loaded.startswith(b"ours") and fetch("next").built
    shutil.rmtree(cache)
    cache.touch()
    with pytest.warns(RuntimeWarning, match="Not a directory"):
        assert fetch("last").loaded.startswith(b"ours")


def test_what_a_killed_writer_leaves_is_removed_once_it_is_old(cache, temporary, monkeypatch):
    program = """if True:
        import os
        from towpath.backends import cache
        os.replace = lambda *_: os.kill(os.getpid(), 9)
        with cache.scratch() as scratch:
            (scratch / "kernel.so").touch()
            cache.fetch(["abandoned"], ".so", lambda: b"theirs")
    """
    monkeypatch.setenv("TMPDIR", str(temporary))
    killed = subprocess.run([sys.executable, "-Bc", program], cwd=Path(tp.__file__).parents[1], check=False)
    assert killed.returncode == -signal.SIGKILL
    left = [*cache.iterdir(), *temporary.iterdir()]
    unrelated = [cache / "poetry.lock", temporary / "towpath-notes"]
    for path in unrelated:
        path.touch()

    def left_after_a_run(key):
        monkeypatch.setattr(cache_upkeep, "_swept", set())
        with disk_cache.scratch():
            fetch(key)
        return sum(path.exists() for path in left)

    assert left_after_a_run("soon") == 3
    for path in left + unrelated:
        os.utime(path, (0, 0))
    assert left_after_a_run("later") == 0 and all(path.exists() for path in unrelated)


def test_awkward_folder_names(tmp_path, monkeypatch):
    folder = tmp_path / "-a 'b\" \\ */ $LIB ${ORIGIN} %s %d [x]\né\udcff"
    folder.mkdir(parents=True)
    monkeypatch.setenv("TOWPATH_CACHE", str(folder / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    assert [compiles_in_a_fresh_run("cpu") for _ in range(2)] == [1, 0]
    assert list(folder.iterdir()) == [folder / "cache"]


def age(cache, seconds):
    for entry in cache.iterdir():
        os.utime(entry, (0, entry.stat().st_mtime - seconds))


def test_the_cache_stays_within_its_limit_and_keeps_what_is_in_use(cache, monkeypatch):
    monkeypatch.setenv("TOWPATH_CACHE_LIMIT", "40KB")
    fetch("often", bytes(1000))
    (notes := cache / "notes.so").write_bytes(bytes(1000))
    for number in range(100):
        age(cache, 100)
        assert not fetch("often").built and fetch(str(number), bytes(1000)).built
        assert sum(entry.stat().st_size for entry in cache.iterdir() if entry != notes) <= 40_000
    assert not any(fetch(str(number)).built for number in range(70, 100))
    assert fetch("0").built and notes.exists()


def test_a_limit_of_nothing_keeps_only_the_latest_entry(cache, monkeypatch):
    monkeypatch.setenv("TOWPATH_CACHE_LIMIT", "0")
    assert compiles_in_a_fresh_run("cpu") == 1
    assert fetch().loaded.startswith(b"ours") and len(list(cache.iterdir())) == 1
    monkeypatch.setenv("TOWPATH_CACHE_LIMIT", "50%")
    with pytest.raises(tp.DeviceError, match="TOWPATH_CACHE_LIMIT is '50%'"):
        fetch("another")


def test_on_a_network_file_system_a_private_copy_is_loaded(cache, temporary, monkeypatch):
    assert fetch(load=Path.resolve).loaded.is_relative_to(cache) != disk_cache._is_on_network(cache)
    kind = subprocess.run(["stat", "-f", "-c", "%t", cache], capture_output=True, check=True).stdout
    monkeypatch.setattr(disk_cache, "_NETWORK_FILE_SYSTEMS", {int(kind, 16)})
    assert fetch(load=Path.resolve).loaded.is_relative_to(temporary)
    assert fetch().loaded.startswith(b"ours") and not list(temporary.iterdir())


def test_what_cannot_be_saved_is_not_kept_without_bound(cache, temporary, monkeypatch):
    monkeypatch.setattr(disk_cache, "_MOST_UNSAVED", 3)
    cache.touch()
    with pytest.warns(RuntimeWarning):
        built = [fetch(key, load=None).built for key in "abacadaeafab"]
    assert built == [True, True, *[False, True] * 5]
