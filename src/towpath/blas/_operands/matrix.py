"""Matrices wherever they live, seen as column-major memory that may be transposed or conjugated."""

from __future__ import annotations

import enum
from typing import NamedTuple

from towpath.backends.blas_call import ColumnMajor
from towpath.backends.contract import MappedMemory
from towpath.compiler.ir.types import DType
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.transfers import Host, pin

from .sliced import Sliced, Window

Data = View | Host | Sliced


class Route(enum.Enum):
    """How a device gets at a matrix."""

    IN_PLACE = enum.auto()
    PITCHED = enum.auto()  # by the driver's copies
    ASSIGNED = enum.auto()  # as by `y[...] = x`, which takes any strides and dtype
    RELAYED = enum.auto()  # likewise, through a buffer on the other GPU that holds it
    STAGED = enum.auto()  # through pinned buffers, which the host fills and empties


class HostMatrix(NamedTuple):
    array: Host | Window
    tracked: tuple[View, ...] = ()  # the same memory, if it is a Towpath array's
    lower: bool | None = None  # Only this triangle is read or written, if it is not None.


def packed(buffer: View, shape: tuple[int, ...]) -> View:
    """A column-major matrix at the start of a one-dimensional view."""
    return buffer.reshaped(shape, (1, shape[0]))


def column_major(view: View) -> ColumnMajor:
    rows, columns = view.shape
    return ColumnMajor(view.address, rows, columns, view.strides[1] if columns > 1 else rows)


def transposed(view: View) -> View:
    return view.reshaped(view.shape[::-1], view.strides[::-1])


def part_of(view: View, rows: range, columns: range) -> View:
    down, across = view.strides
    return view.reshaped((len(rows), len(columns)), view.strides, rows.start * down + columns.start * across)


class Storage:
    """A view or a NumPy array, transposed if that brings it nearer to column-major. A sliced matrix always is."""

    def __init__(self, data: Data) -> None:
        self.data, self.shape, self.transposed, self.has_pitch = data, data.shape[::-1], True, False
        if isinstance(data, Sliced):
            return
        (rows, columns), (down, across) = data.shape, data.strides
        unit = 1 if isinstance(data, View) else data.itemsize
        if rows == 1 or columns == 1:
            self.transposed = across == unit if rows == 1 else down != unit
        else:
            self.transposed = abs(across) < abs(down)
        if self.transposed:
            rows, columns, down, across = columns, rows, across, down
            data = transposed(data) if isinstance(data, View) else data.T
        self.data, self.shape = data, data.shape
        self.has_pitch = (rows == 1 or down == unit) and (columns == 1 or across >= rows * unit)

    def route(self, engine: Engine, dtype: DType, is_triangle: bool) -> Route:
        data = self.data
        if not isinstance(data, View):
            return Route.STAGED
        as_it_is = self.has_pitch and data.dtype == dtype
        if as_it_is and data.engine is engine and data.strides[1] <= engine.target.largest_blas_pitch:
            return Route.IN_PLACE
        if data.engine.target.is_gpu:
            if data.engine is engine:
                return Route.ASSIGNED
            return Route.PITCHED if as_it_is and engine.shares_driver(data.engine) else Route.RELAYED
        needs_kernels = is_triangle or not as_it_is
        if engine.target.is_gpu and (engine.offers(MappedMemory) or not needs_kernels) and pin(data, engine):
            return Route.PITCHED if as_it_is else Route.ASSIGNED
        return Route.STAGED


class Region(NamedTuple):
    """A rectangle of a storage, in its stored orientation."""

    storage: Storage
    rows: range
    columns: range

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    def view(self) -> View:
        whole = self.storage.data
        assert isinstance(whole, View)
        return part_of(whole, self.rows, self.columns)

    def on_host(self, lower: bool | None = None) -> HostMatrix:
        whole = self.storage.data
        if isinstance(whole, View):
            return HostMatrix((view := self.view()).as_numpy(), (view,), lower)
        rows, columns = (slice(part.start, part.stop) for part in (self.rows, self.columns))
        return HostMatrix(
            Window(whole, (columns, rows)) if isinstance(whole, Sliced) else whole[rows, columns], (), lower
        )


class Matrix(NamedTuple):
    region: Region
    transposed: bool
    conjugated: bool = False

    @staticmethod
    def of(data: Data) -> Matrix:
        storage = Storage(data)
        return Matrix(Region(storage, *map(range, storage.shape)), storage.transposed)

    @property
    def storage(self) -> Storage:
        return self.region.storage

    @property
    def shape(self) -> tuple[int, ...]:
        return self.region.shape[:: -1 if self.transposed else 1]

    @property
    def T(self) -> Matrix:
        return Matrix(self.region, not self.transposed, self.conjugated)

    def mirrored(self, conjugate: bool) -> Matrix:
        return Matrix(self.region, not self.transposed, self.conjugated != conjugate)

    def part(self, rows: range, columns: range) -> Matrix:
        """The tile at these rows and columns. Call it only on a whole matrix."""
        region = Region(self.storage, columns, rows) if self.transposed else Region(self.storage, rows, columns)
        return Matrix(region, self.transposed, self.conjugated)
