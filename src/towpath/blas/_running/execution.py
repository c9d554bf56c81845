"""Runs a problem on its devices."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from towpath.blas._arithmetic.factoring import Diagonals
from towpath.blas._operands.matrix import Region
from towpath.blas._planning import tiling
from towpath.blas._planning.problems import Product
from towpath.blas._planning.tiling import Grid
from towpath.blas._transfers.relays import Relays
from towpath.blas._transfers.staging import Copier, Staging
from towpath.compiler.ir.types import DType
from towpath.runtime.core.claims import while_open
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.devices.lifecycle import open_default_engine
from towpath.runtime.interop.blas_calls import prepare_for_blas
from towpath.runtime.interop.foreign import submit_marker
from towpath.runtime.submission.queues import current_queue, current_scope, queue_engine

from .progress import Report, run_and_report
from .worker import NoRoomToTranspose, Worker

_SHARE_OF_FREE_MEMORY = 0.8
_ROOM_ON_THE_HOST = 1 << 30


def execute(
    name: str, problem: Product, dtype: DType, engines: Sequence[Engine], limit: int | None, report: Report | None
) -> None:
    for engine in engines:
        prepare_for_blas(engine)
    workers = [Worker(engine, problem, dtype) for engine in engines]
    first, *others = workers
    if first.engine.target.is_gpu and not (others or first.copies) and (limit is None or not first.scratch_slots):
        with contextlib.suppress(NoRoomToTranspose):  # a whole operand, where there may be room for a tile
            return _run(name, problem, dtype, workers, tiling.one_tile(problem), [math.inf], limit, report)
        workers = [Worker(first.engine, problem, dtype)]
    rooms = [_room(worker.engine, limit) if worker.copies or worker.scratch_slots else math.inf for worker in workers]
    grid = tiling.tiles(problem, min(rooms) / dtype.itemsize, len(workers))
    _run(name, problem, dtype, workers, grid, rooms, limit, report)


def _run(
    name: str,
    problem: Product,
    dtype: DType,
    workers: list[Worker],
    grid: Grid,
    rooms: Sequence[float],
    limit: int | None,
    report: Report | None,
) -> None:
    shares = tiling.shares(problem, grid, len(workers))
    workers = workers[: len(shares)]
    owners = {owner for worker in workers for owner in worker.relayed_from}
    relays = Relays(owners, max(worker.slot_elements(grid) for worker in workers) if owners else 0, dtype)
    sent: dict[Region, Staging] = {}
    with Copier() as copier:
        diagonals = Diagonals(copier)
        for worker, share, room in zip(workers, shares, rooms, strict=False):
            taken = relays.bytes_on(worker.engine)
            _check_room(name, worker, worker.least_bytes(share) + taken, room, limit)
            worker.prepare(share, room - taken, copier, relays, sent, diagonals)
        turns = filter(
            None, itertools.chain.from_iterable(itertools.zip_longest(*(worker.run() for worker in workers)))
        )
        try:
            if report:
                run_and_report(turns, workers, report)
            else:
                deque(turns, maxlen=0)
            diagonals.check()
        except np.linalg.LinAlgError:  # Its message promises the tiles that are finished.
            _finish(name, problem, workers, relays)
            raise
        _finish(name, problem, workers, relays)
    if report:
        for worker in workers:
            worker.queue.wait()


def _finish(name: str, problem: Product, workers: list[Worker], relays: Relays) -> None:
    for worker in workers:
        worker.finish()
    relays.finish()
    _order_caller_after(name, problem, workers)


def _room(engine: Engine, limit: int | None) -> float:
    """The bytes that a device may use for tiles."""
    if not engine.target.is_gpu:
        return _ROOM_ON_THE_HOST if limit is None else limit
    pool = engine.pools[0]
    free = while_open(engine, engine.free_memory) + pool.usage()[1]
    return min(free * _SHARE_OF_FREE_MEMORY, pool.room(), math.inf if limit is None else limit)


def _check_room(name: str, worker: Worker, least: int, room: float, limit: int | None) -> None:
    if limit is not None and limit < least:
        raise ValueError(
            f"{name}: memory_limit is {limit:,} bytes, but one step on the smallest tiles takes {least:,}.\n"
            "Raise the limit, which is in bytes for each device, or leave it out."
        )
    if room < least:
        raise MemoryError(
            f"{name}: {worker.engine.device} has room for {max(room, 0):,.0f} bytes, but one step on the smallest "
            f"tiles takes {least:,}.\nDrop arrays that you have finished with, or raise tp.set_memory_limit."
        )


def _order_caller_after(name: str, problem: Product, workers: list[Worker]) -> None:
    """Makes the current queue, and that of the result's device, follow the other devices' shares."""
    out, first, scope = problem.out.storage.data, workers[0].engine, current_scope()
    if first.target.is_gpu and isinstance(out, View):
        for engine in {out.engine, queue_engine(scope.queue) if scope and scope.queue else open_default_engine()}:
            if engine and engine.shares_driver(first) and [engine] != [worker.engine for worker in workers]:
                submit_marker(current_queue(engine), f"end of {name}", (out,), ())
