"""Fixtures for the kernel language's tests."""

import importlib.util
import itertools
import textwrap

import pytest

import towpath as tp


@pytest.fixture
def load(tmp_path):
    """Imports source text from a file of its own, where the compiler can read it."""
    numbers = itertools.count()

    def load(text):
        path = tmp_path / f"generated{next(numbers)}.py"
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return load


@pytest.fixture
def cpu():
    """For what is decided before a device's code is written."""
    tp.init("cpu")


@pytest.fixture
def interpreted(monkeypatch):
    """Plain functions, and kernels made from now on, run in Python."""
    monkeypatch.setenv("TOWPATH_INTERPRET", "1")


@pytest.fixture(params=["compiled", "interpreted"])
def either_way(request, cpu, monkeypatch):
    """For what the front end decides, and the interpreter must follow."""
    monkeypatch.setenv("TOWPATH_INTERPRET", "1" if request.param == "interpreted" else "0")
