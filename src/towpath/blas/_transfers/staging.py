"""Moves column-major matrices between ordinary host memory and a GPU, through pinned buffers."""

from __future__ import annotations

import functools
import itertools
from collections import deque
from concurrent import futures

import numpy as np

from towpath.backends.cpu import host_copy
from towpath.blas._operands.matrix import HostMatrix, packed
from towpath.blas._operands.sliced import Window
from towpath.runtime.core.devices import CPU
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.devices.lifecycle import engine_of
from towpath.runtime.submission.transfers import Host, on_host, pin
from towpath.support import settings

from .pitched import copy_matrix

_UPLOAD_BUFFERS, _DOWNLOAD_BUFFERS = 4, 6
_MOST_THREADS = 12
_LEAST_BYTES_A_THREAD = 1 << 20


class Copier(futures.ThreadPoolExecutor):
    """Threads that share a copy, since one alone is much slower than a GPU's link. They start when first needed."""

    def __init__(self) -> None:
        self._count = min(settings.cpu_threads(), _MOST_THREADS)
        super().__init__(self._count, "towpath-copier")

    def copy(self, into: Host, values: Host, lower: bool | None = None) -> None:
        if host_copy.copy(into, values, lower):
            return
        columns = into.shape[1]
        count = max(1, min(self._count, into.nbytes // _LEAST_BYTES_A_THREAD))
        if columns < count and lower is None and len(into) > columns:
            return self.copy(into.T, values.T)

        def copy_strip(start: int, stop: int) -> None:
            with np.errstate(all="ignore"):  # as on a GPU
                if lower is None:
                    into[:, start:stop] = values[:, start:stop]
                else:
                    wanted = np.tri(stop - start, len(into), start - lower, bool).T ^ lower
                    np.copyto(into[:, start:stop], values[:, start:stop], where=wanted)

        own, *others = itertools.pairwise(columns * at // count for at in range(count + 1))
        started = []
        try:
            for strip in others:
                started.append(self.submit(copy_strip, *strip))
            copy_strip(*own)
            for future in started:
                future.result()
        except BaseException:
            futures.wait(started)  # No thread may touch the memory once the caller's claim has ended.
            raise


class Staging:
    """Copies tiles through pinned buffers, on the engine's current queue. On the CPU it copies directly."""

    def __init__(self, engine: Engine, copier: Copier, elements: int) -> None:
        """No matrix has more than `elements`, and those on the device all have one dtype."""
        self._engine, self._copier, self._elements = engine, copier, elements
        self._uploads: deque[View] = deque()  # the longest unused first
        self._downloads: deque[tuple[View, View, HostMatrix]] = deque()  # a buffer, its matrix, where that goes

    def upload(self, destination: View, source: HostMatrix) -> None:
        if not self._engine.target.is_gpu:
            return self._copy_in(destination, source)
        buffer = self._uploads.popleft() if len(self._uploads) == _UPLOAD_BUFFERS else self._new_buffer(destination)
        self._uploads.append(buffer)
        self._copy_in(staged := packed(buffer, destination.shape), source)
        copy_matrix(self._engine, destination, staged)

    def download(self, destination: HostMatrix, source: View) -> None:
        """Starts a copy to the host. The values are there after `finish` at the latest."""
        if not self._engine.target.is_gpu:
            return self._copy_out(source, destination)
        buffer = self._deliver() if len(self._downloads) == _DOWNLOAD_BUFFERS else self._new_buffer(source)
        copy_matrix(self._engine, staged := packed(buffer, source.shape), source)
        self._downloads.append((buffer, staged, destination))

    def finish(self) -> None:
        while self._downloads:
            self._deliver()

    def _new_buffer(self, like: View) -> View:
        """A pinned buffer for one tile. The pool keeps it pinned for the next call."""
        buffer = engine_of(CPU).new_view((self._elements,), like.dtype, None, pinned=True)
        if not pin(buffer, self._engine):  # It is pinned for another driver, and stays out of the pool meanwhile.
            return self._new_buffer(like)
        return buffer

    def _deliver(self) -> View:
        buffer, staged, destination = self._downloads.popleft()
        self._copy_out(staged, destination)
        return buffer

    def _copy_in(self, staged: View, source: HostMatrix) -> None:
        values = source.array.read(source.lower) if isinstance(source.array, Window) else source.array
        copy = functools.partial(self._copier.copy, staged.as_numpy(), values, source.lower)
        on_host("staging", staged.engine, source.tracked, (staged,), copy, kind="copy")

    def _copy_out(self, staged: View, destination: HostMatrix) -> None:
        array, tracked, lower = destination
        into = array.to_fill(with_values=lower is not None) if isinstance(array, Window) else array
        copy = functools.partial(self._copier.copy, into, staged.as_numpy(), lower)
        on_host("staging", staged.engine, (staged,), tracked, copy, kind="copy")
        if isinstance(array, Window):
            array.write(into)
