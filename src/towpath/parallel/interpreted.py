"""Submits a kernel that `TOWPATH_INTERPRET` runs in Python, on the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from towpath.backends.contract import Copy
from towpath.compiler.frontend.lowering import Lowered
from towpath.compiler.frontend.syntax.messages import LOG
from towpath.compiler.interpreter.kernels import interpret
from towpath.compiler.ir.types import INT, fits
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.transfers import Host, address_of, on_host


def submit_interpreted(
    engine: Engine,
    lowered: Lowered,
    ranges: Sequence[range],
    views: Sequence[View],
    numbers: Sequence[Any],
    objects: dict[str, Any],
) -> None:
    """Runs the kernel in Python, in order with other work, on its arrays, its scalars and its other inputs."""
    kernel = lowered.kernel
    if not all(fits(number, INT.dtype) for number in numbers if isinstance(number, int)):
        raise OverflowError(f"{kernel.name}: an int among its arguments or globals does not fit in 64 bits.")
    arrays = [array for array in kernel.arrays if array != LOG]  # Python prints for itself.
    reads, writes = ([at for at, array in enumerate(arrays) if array in used] for used in (kernel.reads, kernel.writes))
    kept = [view.kept() for view in views]

    def run() -> None:
        copies = _HostCopies(engine, kept)
        values: dict[object, Any] = dict([*objects.items(), *zip(kernel.scalars, numbers, strict=True)])
        values |= dict(zip(arrays, map(copies.as_numpy, kept), strict=True))
        copies.download([kept[at] for at in {*reads, *writes}])
        try:
            interpret(lowered, ranges, values)
        finally:
            copies.upload([kept[at] for at in writes])

    on_host(
        f"kernel {kernel.name}", engine, [views[at] for at in reads], [views[at] for at in writes], run, 1, "kernel"
    )


class _HostCopies:
    """Host copies of GPU views. Views that overlap on the GPU share one copy, so they overlap here too."""

    def __init__(self, engine: Engine, views: Sequence[View]) -> None:
        self._engine = engine
        self._copies: dict[View, tuple[Host, int]] = {}
        groups: list[list[View]] = []
        for view in sorted(views if engine.target.is_gpu else (), key=lambda view: (view.block.address, view.start)):
            if groups and any(view.overlaps(other) for other in groups[-1]):
                groups[-1].append(view)
            else:
                groups.append([view])
        for group in groups:
            start = group[0].start
            copy = np.empty(max(view.stop for view in group) - start, np.uint8)
            self._copies |= dict.fromkeys(group, (copy, start))

    def as_numpy(self, view: View) -> Host:
        return view.as_numpy(*self._copies.get(view, ()))

    def download(self, views: Sequence[View]) -> None:
        for view in views:
            if view in self._copies and view.size:
                self._engine.copy_now(Copy("download", *self._addresses(view), view.stop - view.start))

    def upload(self, views: Sequence[View]) -> None:
        for view in views:
            if view in self._copies and view.size:
                self._engine.copy_now(Copy("upload", *self._addresses(view)[::-1], view.stop - view.start))

    def _addresses(self, view: View) -> tuple[int, int]:
        copy, start = self._copies[view]
        return address_of(copy) + view.start - start, view.block.address + view.start
