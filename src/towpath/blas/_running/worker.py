"""Carries out one device's share: tiles arrive on one queue, are computed on the current one, and leave on a third."""

from __future__ import annotations

import math
from collections.abc import Iterator

from towpath.arrays.core.assignment import assign, new_view
from towpath.blas._arithmetic import factoring, steps
from towpath.blas._arithmetic.factoring import Diagonals
from towpath.blas._arithmetic.steps import Tile
from towpath.blas._operands.matrix import Data, HostMatrix, Matrix, Region, Route, packed, transposed
from towpath.blas._operands.sliced import Sliced
from towpath.blas._planning import schedule
from towpath.blas._planning.problems import Product, Step
from towpath.blas._planning.tiling import Grid
from towpath.blas._transfers import triangles
from towpath.blas._transfers.pitched import copy_matrix
from towpath.blas._transfers.relays import Relays
from towpath.blas._transfers.staging import Copier, Staging
from towpath.compiler.ir.types import DType
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.interop.foreign import submit_marker
from towpath.runtime.memory.pool import size_class
from towpath.runtime.submission.queues import Queue, current_queue

from .slots import Slots
from .solving import SolvingQueues

_SCRATCH_SLOTS = 2
_SLOTS_FOR_SLICES = 2  # the array that slicing gives, and a copy of it


class NoRoomToTranspose(MemoryError):
    """No memory for a transposed copy of a tile. It is raised before the step has changed anything."""


class Worker:
    def __init__(self, engine: Engine, problem: Product, dtype: DType) -> None:
        self.engine, self.queue = engine, current_queue(engine)
        self._problem, self._dtype = problem, dtype
        storages = [matrix.storage for matrix in (problem.a, problem.b, problem.out)]
        triangle = problem.out.storage if problem.writes_a_triangle else None
        self._routes = {storage: storage.route(engine, dtype, storage is triangle) for storage in storages}
        routes = set(self._routes.values())
        self.copies = routes != {Route.IN_PLACE}
        # For tiles that BLAS cannot take as they are stored.
        may_transpose = dtype.kind == "c" or (
            problem.routine != "gemm" and len({storage.transposed for storage in storages}) > 1
        )
        self.scratch_slots = _SCRATCH_SLOTS * may_transpose
        if not engine.target.is_gpu and any(isinstance(storage.data, Sliced) for storage in storages):
            self.scratch_slots += _SLOTS_FOR_SLICES
        relayed = [storage.data for storage in storages if self._routes[storage] is Route.RELAYED]
        if problem.writes_a_triangle:  # Only its own GPU's kernels can pick a triangle out of it.
            relayed += [data for data in [problem.out.storage.data] if self._is_on_another_gpu(data)]
        self.relayed_from = {data.engine for data in relayed if isinstance(data, View)}
        self._begun: dict[Region, Tile] = {}
        if self.copies:
            self._uploads, self._downloads = Queue(engine.device), Queue(engine.device)

    def least_bytes(self, grid: Grid) -> int:
        for_a_step = schedule.SLOTS_FOR_A_STEP - (not self._is_copied(self._problem.out))
        return (min(self._tiles_copied(grid), for_a_step) + self.scratch_slots) * self._slot_bytes(grid)

    def prepare(
        self, grid: Grid, room: float, copier: Copier, relays: Relays, sent: dict[Region, Staging], diagonals: Diagonals
    ) -> None:
        """Allocates all the worker's memory, so that a shortage shows before anything is written.

        In `sent`, workers that need each other's tiles note those that they have written back, and through what.
        """
        self._sent, self._diagonals = sent, diagonals
        self._grid, self._elements, self._relays = grid, self.slot_elements(grid), relays
        problem = self._problem
        solved_rows = problem.shape[0] * len(grid.columns) if problem.routine == "trsm" and len(grid.rows) > 1 else 0
        self._solving = SolvingQueues(self.queue, solved_rows, room, self.least_bytes(grid))
        capacity = (room - self._solving.bytes) / self._slot_bytes(grid) - self.scratch_slots
        self._blocking = schedule.blocking(problem, grid, capacity, self._is_copied)
        count = min(self._blocking.slots, self._tiles_copied(grid))
        self._slots = Slots([self._new_buffer(self._elements) for _ in range(count)])
        self._staging = Staging(self.engine, copier, self._elements)
        self._scratch_elements = self._elements if room < math.inf else 0  # One size, so the pool holds no others.

    def count_steps(self) -> int:
        return sum(task.step is not None for task in schedule.tasks(self._problem, self._grid, self._blocking))

    def run(self) -> Iterator[Worker | None]:
        """Submits the worker's steps, and yields after each so that the devices can take turns.

        It yields None while the next step needs a tile that another worker has yet to write back.
        """
        for rows, columns, step in schedule.tasks(self._problem, self._grid, self._blocking):
            if step:
                if not self._problem.columns_are_independent and rows.start < self._grid.columns[0].start:
                    while step.a.region not in self._sent:
                        yield None
                self._take_step(rows, columns, step)
                yield self
            else:
                self._write_back(rows, columns)

    def finish(self) -> None:
        self._staging.finish()
        if self.engine.target.is_gpu and self._slots.buffers:
            # The queue then follows the copies, and the pool can give its next call these same buffers.
            submit_marker(self.queue, f"end of {self._problem.routine}", (), self._slots.buffers)

    def _is_copied(self, matrix: Matrix) -> bool:
        return self._routes[matrix.storage] is not Route.IN_PLACE

    def _is_on_another_gpu(self, data: Data) -> bool:
        return isinstance(data, View) and data.engine.target.is_gpu and data.engine is not self.engine

    def _triangle(self, rows: range, columns: range) -> bool | None:
        """Whether a tile of the result is a lower triangle, as it is stored. None if it is whole."""
        problem = self._problem
        return problem.lower != problem.out.transposed if problem.writes_a_triangle and rows == columns else None

    def _axes(self) -> list[tuple[Matrix, int, int]]:
        """Each matrix, with the two axes of the grid that it spans."""
        problem = self._problem
        return [(problem.a, 0, 2), (problem.b, 1, 2), (problem.out, 0, 1)]

    def _tiles_copied(self, grid: Grid) -> int:
        counts = [len(grid[one]) * len(grid[other]) for matrix, one, other in self._axes() if self._is_copied(matrix)]
        return sum(counts) * len(self._problem.panels[0])

    def slot_elements(self, grid: Grid) -> int:
        edges = grid.largest
        held = [(one, other) for matrix, one, other in self._axes() if self.scratch_slots or self._is_copied(matrix)]
        if self._problem.writes_a_triangle:
            edges = max(edges[:2]), max(edges[:2]), edges[2]
        return max((edges[one] * edges[other] for one, other in held), default=1)

    def _slot_bytes(self, grid: Grid) -> int:
        return size_class(self.slot_elements(grid) * self._dtype.itemsize)

    def _new_buffer(self, elements: int) -> View:
        return new_view(self.engine, (elements,), self._dtype)

    def _scratch(self, shape: tuple[int, ...]) -> View:
        try:
            return packed(self._new_buffer(max(math.prod(shape), self._scratch_elements)), shape)
        except MemoryError as error:
            raise NoRoomToTranspose(*error.args) from None

    def _take_step(self, rows: range, columns: range, step: Step) -> None:
        target = self._problem.out.part(rows, columns)
        beta: complex = 1
        if target.region not in self._begun:
            self._begun[target.region], beta = self._begin(target, rows, columns), self._problem.beta
        a, b, c = self._fetch(step.a), self._fetch(step.b), self._begun[target.region]
        if step.routine == "trsm":
            self._solve(step, a, c, beta)
        elif step.routine == "potrf":
            self._factor(step, c, rows)
        else:
            steps.take_step(step, a, b, c, beta, self._scratch)

    def _solve(self, step: Step, a: Tile, c: Tile, beta: complex) -> None:
        written = [c.view]

        def scratch(shape: tuple[int, ...]) -> View:
            with self.queue:  # The pool would keep one for each queue.
                written.append(self._scratch(shape))
            return written[-1]

        with self._solving.next_turn(written):
            steps.take_step(step, a, c, c, beta, scratch)

    def _factor(self, step: Step, tile: Tile, rows: range) -> None:
        self._diagonals.check()  # The device still has the steps since the last factor to do.
        factoring.factor(step, tile, self._scratch)
        with self._downloads if self.copies else self.queue:
            self._diagonals.download(tile.view, rows)

    def _begin(self, target: Matrix, rows: range, columns: range) -> Tile:
        problem, region, copied = self._problem, target.region, self._is_copied(target)
        view = packed(self._slots.take(region, for_result=True), region.shape) if copied else region.view()
        tile, lower = Tile(view, target.transposed), self._triangle(rows, columns)
        initial = problem.initial and problem.initial.part(rows, columns)
        if initial and copied and self._is_copied(initial) and initial.transposed == target.transposed:
            # Half a tile saves the host time. On other routes it would only take more copies.
            is_halved = initial == target or self._routes[initial.storage] is Route.STAGED
            self._load(view, initial.region, lower if is_halved else None)
        elif initial and initial != target:
            if copied or lower is None:
                steps.copy(tile, self._fetch(initial))
            else:
                self._copy_triangle(tile, self._fetch(initial), lower)
        return tile

    def _copy_triangle(self, into: Tile, values: Tile, lower: bool) -> None:
        source = values.view if values.transposed == into.transposed else transposed(values.view)
        if self.engine.target.is_gpu:
            triangles.copy_by_kernel(self.engine, into.view, source, lower)
        else:
            self._staging.upload(into.view, HostMatrix(source.as_numpy(), (source,), lower))

    def _fetch(self, matrix: Matrix) -> Tile:
        region = matrix.region
        if not self._is_copied(matrix):
            view = region.view()
        elif slot := self._slots.find(region):
            view = packed(slot, region.shape)
        else:
            lower = None
            if region.storage is self._problem.out.storage:
                lower = self._triangle(region.rows, region.columns)
                self._sent.get(region, self._staging).finish()  # It may not have been written back yet.
            self._load(view := packed(self._slots.take(region), region.shape), region, lower)
        return Tile(view, matrix.transposed, matrix.conjugated)

    def _load(self, view: View, region: Region, lower: bool | None) -> None:
        with self._uploads:
            if self._routes[region.storage] is Route.STAGED:
                self._staging.upload(view, region.on_host(lower))
            else:
                self._copy(region, view, region.view(), lower)

    def _write_back(self, rows: range, columns: range) -> None:
        problem, lower = self._problem, self._triangle(rows, columns)
        region = problem.out.part(rows, columns).region
        view, route = self._begun.pop(region).view, self._routes[region.storage]
        if not problem.columns_are_independent:
            self._sent[region] = self._staging
        if route is Route.IN_PLACE:
            return
        with self._downloads:
            if route is Route.STAGED:
                self._staging.download(region.on_host(lower), view)
            else:
                self._copy(region, region.view(), view, lower)
        self._slots.release(region, is_operand=problem.out in problem.panels[1])

    def _copy(self, region: Region, destination: View, source: View, lower: bool | None) -> None:
        route = self._routes[region.storage]
        if route is Route.RELAYED or (lower is not None and self._is_on_another_gpu(region.storage.data)):
            self._relays.copy(region.view().engine, destination, source, lower)
        elif lower is not None:
            copy = triangles.copy_in_strips if route is Route.PITCHED else triangles.copy_by_kernel
            copy(self.engine, destination, source, lower)
        elif route is Route.PITCHED:
            copy_matrix(self.engine, destination, source)
        else:
            assign(transposed(destination), transposed(source))
