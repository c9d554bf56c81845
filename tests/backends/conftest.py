"""Fixtures for the backends' tests."""

import pytest


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A disk cache of the test's own, whose folder does not exist yet."""
    monkeypatch.setenv("TOWPATH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
