"""The `towpath_device` fixture, which pytest finds once Towpath is installed."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

import towpath as tp
from towpath.runtime.devices import Device


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("towpath")
    group.addoption("--towpath-devices", metavar="NAMES", help="such as cpu,sim (default: cpu, sim and each GPU)")
    group.addoption("--towpath-seeds", metavar="N", type=int, default=3, help="orders that sim tries (default: 3)")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "towpath_device" not in metafunc.fixturenames:
        return
    chosen, seeds = (metafunc.config.getoption(each) for each in ("towpath_devices", "towpath_seeds"))
    if seeds < 1:
        raise pytest.UsageError(f"--towpath-seeds is {seeds}, and must be 1 or more.")
    gpus = (str(each) for each in tp.devices() if each.kind == "cuda")
    names = chosen.split(",") if chosen else ["cpu", "sim", *gpus]
    try:
        devices = [tp.device(each) for each in names]
    except tp.DeviceError as error:
        raise pytest.UsageError(f"--towpath-devices: {error}") from None
    runs = [(each, seed) for each in devices for seed in (range(seeds) if each.kind == "sim" else [None])]
    labels = [str(each) if seed is None else f"{each}-seed{seed}" for each, seed in runs]
    metafunc.parametrize("towpath_device", runs, ids=labels, indirect=True)


@pytest.fixture
def towpath_device(request: pytest.FixtureRequest) -> Iterator[Device]:
    """Runs the test with each device as the default, and on `sim` with several seeds.

    Towpath starts afresh for the test, so arrays from before it cannot be used. A fault or a race that the test
    leaves behind is an error.
    """
    device, seed = request.param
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
