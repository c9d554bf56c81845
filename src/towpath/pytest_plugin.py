"""The `towpath_device` fixture, which pytest finds once Towpath is installed."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

import towpath as tp
from towpath.runtime.core.devices import gpus, target_of

from .runtime.core.devices import Device


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("towpath")
    group.addoption("--towpath-devices", metavar="NAMES", help="such as cpu,sim (default: cpu, sim and each GPU)")
    group.addoption("--towpath-seeds", metavar="N", type=int, default=3, help="orders that sim tries (default: 3)")


def pytest_configure(config: pytest.Config) -> None:
    """A bad option is reported once, and not by every file of tests."""
    if (seeds := config.getoption("towpath_seeds")) < 1:
        raise pytest.UsageError(f"--towpath-seeds is {seeds}, and must be 1 or more.")
    if config.getoption("towpath_devices"):
        try:
            _devices(config)
        except tp.DeviceError as error:
            raise pytest.UsageError(f"--towpath-devices: {error}") from None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "towpath_device" not in metafunc.fixturenames or _chooses_its_devices(metafunc):
        return
    seeds = range(metafunc.config.getoption("towpath_seeds"))
    runs = [
        (device, seed)
        for device in _devices(metafunc.config)
        for seed in (seeds if target_of(device).is_simulated else [None])
    ]
    labels = [str(device) if seed is None else f"{device}-seed{seed}" for device, seed in runs]
    metafunc.parametrize("towpath_device", runs, ids=labels, indirect=True)


def _devices(config: pytest.Config) -> list[Device]:
    if chosen := config.getoption("towpath_devices"):
        return [tp.device(name) for name in chosen.split(",")]
    return [tp.device("cpu"), tp.device("sim"), *gpus()]


def _chooses_its_devices(metafunc: pytest.Metafunc) -> bool:
    for mark in metafunc.definition.iter_markers("parametrize"):
        names = mark.args[0] if mark.args else mark.kwargs.get("argnames", ())
        if "towpath_device" in (names.replace(",", " ").split() if isinstance(names, str) else names):
            return True
    return False


@pytest.fixture
def towpath_device(request: pytest.FixtureRequest) -> Iterator[Device]:
    """Runs the test with each device as the default, and on `sim` with several seeds.

    Towpath starts afresh for the test, so arrays from before it cannot be used. A fault or a race that the test
    leaves behind is an error.
    """
    if not hasattr(request, "param"):
        pytest.fail(
            "towpath_device repeats a test, so pytest must see it when it collects the test.\n"
            "Make it an argument of a test function or a fixture, without getfixturevalue or unittest.",
            pytrace=False,
        )
    name, seed = request.param if isinstance(request.param, tuple) else (request.param, None)
    device = tp.device(name)
    tp.finalize()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOWPATH_DEVICE", str(device))  # for programs that the test starts, and after its own finalize
        if seed is not None:
            patch.setenv("TOWPATH_SIM_SEED", str(seed))
            request.addfinalizer(_forget_simulator)
            _forget_simulator()
        tp.init(device)
        try:
            yield device
        finally:
            tp.finalize()


def _forget_simulator() -> None:
    """The next one reads the seed."""
    from towpath.backends import sim

    sim.driver.cache_clear()
