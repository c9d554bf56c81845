"""A profile when things go wrong, and when names are awkward."""

import io
import os
import runpy
from contextlib import redirect_stderr

import pytest
from support.common import slow_fill
from support.traces import Trace, rows

import towpath as tp
from towpath.runtime.core import events


@pytest.mark.parametrize("error", [ZeroDivisionError, SystemExit])
def test_the_file_is_written_if_the_block_raises(device, path, error):
    with pytest.raises(error), tp.profile(path):
        slow_fill(tp.empty(8), 1.0)
        raise error
    assert Trace(path).named("_slow_fill")
    assert not events.tracer and not events.listeners


def test_ctrl_c_does_not_wait_for_the_device(driver, path, capsys, monkeypatch):
    x = tp.empty(8, device="sim:0")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt), tp.profile(path):
        patch.setattr(type(driver), "event_done", lambda *_: False)
        for _ in range(30):
            slow_fill(x, 1.0)
        raise KeyboardInterrupt
    assert len(Trace(path).named("submit _slow_fill")) == 30
    assert "had not finished: 30" in capsys.readouterr().err


@pytest.mark.parametrize("call", ["create_timing_event", "record_event", "launch", "event_done", "seconds_between"])
def test_a_driver_failure_is_raised_and_the_file_is_written(driver, path, call):
    x = tp.empty(8, device="sim:0")
    driver.fail(call)
    with pytest.raises(tp.DeviceError, match=call), tp.profile(path):
        slow_fill(x, 1.0)
    assert not Trace(path).named("_slow_fill")
    with tp.profile(path):
        slow_fill(x, 2.0)
    assert Trace(path).named("_slow_fill") and tp.to_numpy(x)[0] == 2


@pytest.mark.parametrize(
    ("name", "reason"), [("no/run.json", "does not exist"), ("folder.json", "directory"), ("run.py", "End the name")]
)
def test_a_bad_path_is_refused_before_the_work(tmp_path, name, reason):
    (tmp_path / "folder.json").mkdir()
    with pytest.raises(ValueError, match=reason), tp.profile(tmp_path / name):
        pytest.fail("the block ran")
    assert os.listdir(tmp_path) == ["folder.json"]


def test_a_file_that_cannot_be_written_at_the_end_hides_nothing(tmp_path, capsys):
    (tmp_path / "gone").mkdir()
    with pytest.raises(KeyError) as raised, tp.profile(tmp_path / "gone" / "run.json"):
        (tmp_path / "gone").rmdir()
        raise KeyError
    assert "does not exist" in raised.value.__notes__[0]
    assert "No operation ran" in capsys.readouterr().err


def test_misuse_is_refused(path):
    with pytest.raises(TypeError, match="takes a path"):
        tp.profile(slow_fill)  # as a bare decorator would
    with tp.record(), pytest.raises(RuntimeError, match="record"), tp.profile():
        pass
    with tp.profile(path):
        with pytest.raises(RuntimeError, match="running already"), tp.profile():
            pass
        slow_fill(tp.empty(8, device="cpu"), 1.0)
    assert Trace(path).named("_slow_fill")


def test_a_closed_standard_error_is_no_failure(path):
    with redirect_stderr(io.StringIO()) as closed, tp.profile(path):
        closed.close()
    assert Trace(path).processes


def test_a_timer_says_that_its_device_was_closed():
    with pytest.raises(tp.DeviceError, match="closed inside the block"), tp.Timer("sim:0"):
        tp.finalize()


def test_the_path_is_that_of_the_starting_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with tp.profile("run.json", table=False):
        monkeypatch.chdir(tmp_path.parent)
    assert Trace(tmp_path / "run.json").processes and not capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_is_not_profiled_and_writes_nothing(path):
    child = -1
    try:
        with tp.profile(path):
            if child := os.fork():
                assert os.waitpid(child, 0)[1] == 0 and not path.exists()
            is_traced = bool(events.tracer or events.listeners)
    finally:
        if child == 0:
            os._exit(is_traced)
    assert is_traced and path.exists()


def test_quotes_newlines_and_markup_stay_text(tmp_path, capsys):
    script, path = tmp_path / '[bold]"a"\n\x1b[2J\\.py', tmp_path / "[red]'b'\n.json"
    script.write_text(
        "import towpath as tp\n"
        "def größe(i, x):\n"
        "    x[i] = 1\n"
        "x = tp.empty(4, device='sim:0')\n"
        "tp.parallel_for(4, tp.kernel(größe), x)\n"
        'tp.wait() # [/bold] "{0}"\n',
        encoding="utf-8",
    )
    with tp.profile(path):
        runpy.run_path(str(script))
    text = capsys.readouterr().err
    assert Trace(path).named("größe")[0].args["defined at"] == f"{script}:2"
    [wait] = rows(text, "Host waited at")
    assert (wait["Host waited at"], wait["Code"]) == ('[bold]"a"\\n\\x1b[2J\\.py:6', 'tp.wait() # [/bold] "{0}"')
    assert "größe" in text and "[red]'b'\\n.json" in text and "\x1b" not in text
