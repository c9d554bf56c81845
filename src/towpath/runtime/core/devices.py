"""Device names, and the choice of the default device. Nothing here creates a context."""

from __future__ import annotations

import os
import re
import warnings
from dataclasses import dataclass

from towpath.backends.cuda import libcuda, nvrtc
from towpath.backends.gpu.driver import Driver
from towpath.errors import CompileError, DeviceError
from towpath.support import settings


@dataclass(frozen=True, repr=False)
class Device:
    """A CPU, a GPU or a simulated GPU. Get one from `tp.device`."""

    kind: str
    index: int = 0

    def __str__(self) -> str:
        return "cpu" if self.kind == "cpu" else f"{self.kind}:{self.index}"

    def __repr__(self) -> str:
        return f"device({str(self)!r})"


CPU = Device("cpu")


def driver_for(kind: str) -> Driver:
    if kind == "sim":
        from towpath.backends import sim  # Few programs need it, so importing Towpath does not load it.

        return sim.driver()
    try:
        driver = libcuda.driver()
    except DeviceError as error:
        raise type(error)(f'CUDA is not available: {error}.\nThe devices "cpu" and "sim" need no GPU.') from None
    return driver


def parse(name: str | Device) -> Device:
    if isinstance(name, Device):
        name = "cpu" if name == CPU else f"{name.kind}:{name.index}"
    match = re.fullmatch(r"cpu|(cuda|sim)(?::([0-9]{1,6}))?", name.strip()) if isinstance(name, str) else None
    if match is None:
        raise DeviceError(f'{name!r} is not a device. Use "cpu", "cuda", "cuda:N", "sim" or "sim:N".')
    kind, number = match.groups()
    if kind is None:
        return CPU
    count = len(driver_for(kind).devices())
    index = settings.local_rank() % max(count, 1) if number is None else int(number)
    if index >= count:
        present = ", ".join(f"{kind}:{each}" for each in range(count)) or "none"
        raise DeviceError(f"There is no {kind}:{index}. The devices of that kind are: {present}.")
    return Device(kind, index)


def check_usable(device: Device) -> None:
    if device.kind == "cuda":
        driver = driver_for("cuda")
        info = driver.devices()[device.index]
        try:
            nvrtc.check_suits(f"{device} ({info.name})", info.architecture, driver.version)
        except CompileError as error:
            raise DeviceError(str(error)) from None


def gpus() -> list[Device]:
    try:
        return [Device("cuda", index) for index in range(len(driver_for("cuda").devices()))]
    except DeviceError:
        return []


def choose_default() -> Device:
    if name := os.environ.get("TOWPATH_DEVICE", "").strip():
        try:
            return parse(name)
        except DeviceError as error:
            raise DeviceError(f"TOWPATH_DEVICE={name}: {error}") from None
    try:
        gpu = parse("cuda")
        check_usable(gpu)
    except libcuda.NoGpu:
        return CPU
    except DeviceError as error:
        advice = "Set TOWPATH_DEVICE=cpu to choose the CPU without this warning."
        warnings.warn(
            f"Towpath is using the CPU, as the GPU is unusable. {error}\n{advice}",
            RuntimeWarning,
            stacklevel=1,
        )
        return CPU
    return gpu
