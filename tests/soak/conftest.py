import gc
import importlib

import pytest

import towpath as tp
from towpath.backends import sim


@pytest.fixture
def driver():
    """A simulated driver of the test's own, as a failure may leave it with something that nobody can give back."""
    importlib.import_module("scipy.linalg")
    gc.collect()
    gc.freeze()  # These tests collect garbage hundreds of times.
    sim.driver.cache_clear()
    yield sim.driver()
    try:
        tp.finalize()
    finally:
        sim.driver.cache_clear()
