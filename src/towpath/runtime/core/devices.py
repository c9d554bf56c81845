"""Device names, and the choice of the default device. Nothing here creates a context."""

from __future__ import annotations

import contextlib
import os
import re
import warnings
from dataclasses import dataclass

from towpath.backends import registry
from towpath.backends.contract import NoGpu
from towpath.compiler.codegen.target import Target
from towpath.errors import DeviceError
from towpath.support import settings


@dataclass(frozen=True, repr=False)
class Device:
    """A CPU, a GPU or a simulated GPU. Get one from `tp.device`."""

    kind: str
    index: int = 0

    def __str__(self) -> str:
        return self.kind if self.kind == registry.HOST_KIND else f"{self.kind}:{self.index}"

    def __repr__(self) -> str:
        return f"device({str(self)!r})"


CPU = Device(registry.HOST_KIND)
_NAME = re.compile(rf"{CPU}|({'|'.join(registry.GPU_BACKENDS)})(?::([0-9]{{1,6}}))?")


def target_of(device: Device) -> Target:
    return registry.target(device.kind, device.index)


def gpu_kind(device: Device) -> str:
    """The kind of GPU that is meant where none is named: this device's, unless it is the CPU."""
    return registry.DEFAULT_GPU_KIND if device == CPU else device.kind


def parse(name: str | Device) -> Device:
    if isinstance(name, Device):
        name = str(CPU) if name == CPU else f"{name.kind}:{name.index}"
    match = _NAME.fullmatch(name.strip()) if isinstance(name, str) else None
    if match is None:
        *forms, last = (f'"{kind}{suffix}"' for kind in registry.GPU_BACKENDS for suffix in ("", ":N"))
        raise DeviceError(f'{name!r} is not a device. Use "{CPU}", {", ".join(forms)} or {last}.')
    kind, number = match.groups()
    if kind is None:
        return CPU
    count = len(registry.driver_for(kind).devices())
    index = settings.local_rank() % max(count, 1) if number is None else int(number)
    if index >= count:
        present = ", ".join(f"{kind}:{ordinal}" for ordinal in range(count)) or "none"
        raise DeviceError(f"There is no {kind}:{index}. The devices of that kind are: {present}.")
    return Device(kind, index)


def gpus(chosen: str = "") -> list[Device]:
    """The GPUs of the default kind, and those of the same kind as the device named `chosen`."""
    found = []
    for kind, backend in registry.GPU_BACKENDS.items():
        if kind == registry.DEFAULT_GPU_KIND or chosen.startswith(kind):
            with contextlib.suppress(DeviceError):
                found += [Device(kind, index) for index in range(len(backend.start().devices()))]
    return found


def choose_default() -> Device:
    if name := os.environ.get("TOWPATH_DEVICE", "").strip():
        try:
            return parse(name)
        except DeviceError as error:
            raise DeviceError(f"TOWPATH_DEVICE={name}: {error}") from None
    try:
        gpu = parse(registry.DEFAULT_GPU_KIND)
        registry.driver_for(gpu.kind).check_usable(gpu.index)
    except NoGpu:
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
