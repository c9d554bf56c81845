"""Submits a kernel that `TOWPATH_INTERPRET` runs in Python, on the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from towpath.backends.contract import Copy
from towpath.compiler.frontend.lowering import Lowered
from towpath.compiler.frontend.messages import LOG
from towpath.compiler.interpreter.kernels import interpret
from towpath.compiler.ir.types import INT, fits
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.transfers import Host, address_of, on_host


def submit_interpreted(
    engine: Engine, lowered: Lowered, ranges: Sequence[range], views: Sequence[View], numbers: Sequence[Any]
) -> None:
    """`views` and `numbers` are the values of the kernel's arrays and scalars."""
    kernel = lowered.kernel
    if not all(fits(each, INT.dtype) for each in numbers if isinstance(each, int)):
        raise OverflowError(f"{kernel.name}: an int among its arguments or globals does not fit in 64 bits.")
    arrays = [each for each in kernel.arrays if each != LOG]  # Python prints for itself.
    reads, writes = ([at for at, each in enumerate(arrays) if each in used] for used in (kernel.reads, kernel.writes))
    kept = [view.kept() for view in views]

    def run() -> None:
        images = _HostImages(engine, kept)
        values: dict[object, Any] = dict(zip(kernel.scalars, numbers, strict=True))
        values |= dict(zip(arrays, map(images.as_numpy, kept), strict=True))
        images.download([kept[at] for at in {*reads, *writes}])
        try:
            interpret(lowered, ranges, values)
        finally:
            images.upload([kept[at] for at in writes])

    on_host(
        f"kernel {kernel.name}", engine, [views[at] for at in reads], [views[at] for at in writes], run, 1, "kernel"
    )


class _HostImages:
    """A host copy of each stretch of GPU memory, so that arrays which overlap there overlap here."""

    def __init__(self, engine: Engine, views: Sequence[View]) -> None:
        self._engine = engine
        self._images: dict[View, tuple[Host, int]] = {}
        stretches: list[list[View]] = []
        for view in sorted(views if engine.target.is_gpu else (), key=lambda each: (each.block.address, each.start)):
            if stretches and any(view.overlaps(each) for each in stretches[-1]):
                stretches[-1].append(view)
            else:
                stretches.append([view])
        for stretch in stretches:
            start = stretch[0].start
            image = np.empty(max(each.stop for each in stretch) - start, np.uint8)
            self._images |= dict.fromkeys(stretch, (image, start))

    def as_numpy(self, view: View) -> Host:
        return view.as_numpy(*self._images.get(view, ()))

    def download(self, views: Sequence[View]) -> None:
        for view in views:
            if view in self._images and view.size:
                self._engine.copy_now(Copy("download", *self._addresses(view), view.stop - view.start))

    def upload(self, views: Sequence[View]) -> None:
        for view in views:
            if view in self._images and view.size:
                self._engine.copy_now(Copy("upload", *self._addresses(view)[::-1], view.stop - view.start))

    def _addresses(self, view: View) -> tuple[int, int]:
        image, start = self._images[view]
        return address_of(image) + view.start - start, view.block.address + view.start
