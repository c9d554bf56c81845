"""What a user is told when the core is not built, is out of date, or cannot be built. `make wheel` builds it."""

import runpy
import shutil
import subprocess
import sys
import sysconfig
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = ["setup.py", *(f"src/towpath/support/reentrant{suffix}" for suffix in (".py", ".pxd", ".h"))]


@pytest.fixture
def project(tmp_path):
    """A checkout with one module in its core, as if that had just been built."""
    support = tmp_path / "src/towpath/support"
    support.mkdir(parents=True)
    for name in "__init__.py", "_old_pickles.py", "support/__init__.py", "support/core_sources.py":
        shutil.copy(ROOT / "src/towpath" / name, support.parent / name)
    for name in *SOURCES, support / f"reentrant{EXTENSION_SUFFIXES[0]}":
        (tmp_path / name).write_text("# first\n")
    built = SimpleNamespace(**runpy.run_path(str(support / "core_sources.py")))
    built.write_record(built.checksums())
    return built


@pytest.mark.parametrize("name", [*SOURCES, "src/towpath/new.pxd"])
def test_a_change_to_the_core_is_named(project, tmp_path, name):
    (tmp_path / name).write_text("# other\n")
    with pytest.raises(ImportError, match=f"out of date: {name} changed .*\nRun `make core`.* in {tmp_path}"):
        project.check_build()


def test_a_module_that_leaves_the_core_is_a_change(project):
    (project.HERE / "reentrant.pxd").unlink()
    with pytest.raises(ImportError, match="out of date"):
        project.check_build()


def test_new_times_and_other_modules_are_no_change(project, tmp_path):
    for name in *SOURCES, project.HERE / "interpreted.py":
        (tmp_path / name).write_text("# first\n")
    assert project.changed_files() == []
    project.check_build()


def test_the_check_comes_before_any_module_of_the_core_is_imported(project, tmp_path):
    (project.HERE / f"reentrant{EXTENSION_SUFFIXES[0]}").unlink()
    command = [sys.executable, "-c", "import towpath"]
    result = subprocess.run(command, cwd=tmp_path / "src", capture_output=True, text=True)
    assert "ImportError: Towpath's core has not been compiled for this Python." in result.stderr


def test_missing_headers_or_a_missing_compiler_are_explained(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    check_tools = runpy.run_path("setup.py")["check_tools"]
    monkeypatch.setenv("CC", "no-such-cc -m64")
    with pytest.raises(SystemExit, match="needs a C compiler, and no-such-cc is missing"):
        check_tools()
    monkeypatch.setattr(sysconfig, "get_paths", lambda: {"include": str(tmp_path)})
    with pytest.raises(SystemExit, match=r"Python\.h is missing.\nInstall them: python3-dev"):
        check_tools()
