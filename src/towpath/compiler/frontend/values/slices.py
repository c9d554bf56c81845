"""Slices of views, with bounds that are known at the launch or that vary."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from towpath.compiler.frontend.constants import Constants, difference, whole
from towpath.compiler.ir import mixed
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import call, integer, select
from towpath.compiler.ir.builder import Builder
from towpath.compiler.ir.types import INT
from towpath.compiler.ir.values import NEW_AXIS, NONE, Axis, Row, Unsupported, Value

_CUT_SHORT = (
    "a slice that is used as a whole array must lie inside the array, but this one has {index} elements or a negative "
    "start.\nTest its bounds first, or loop over it."
)


class Slices:
    def __init__(self, builder: Builder, constants: Constants) -> None:
        self._builder, self._constants = builder, constants

    def known(self, bounds: Sequence[Value]) -> slice | None:
        """The slice with this start, stop and step, if they are all known at the launch."""
        numbers = self._numbers(bounds)
        if not self._constants.are_known(*filter(None, numbers)):
            return None
        cut = slice(*(number and self._constants.value(number) for number in numbers))
        if cut.step == 0:
            raise Unsupported("this slice has a step of zero.")
        return cut

    def _numbers(self, bounds: Sequence[Value]) -> list[ir.Expr | None]:
        return [None if bound == NONE else mixed.whole_number(self._builder, bound, "a bound") for bound in bounds]

    def sliced(self, row: Row, at: int, bounds: Sequence[Value]) -> Row:
        """Slices a view along one axis. `bounds` are the start, stop and step."""
        start, stop, step = self._numbers(bounds)
        axis = row.axes[at]
        if step is not None and step != integer(1):
            axis = self._of_fixed_length(axis)
        elif axis.has_varying_length or not self._constants.are_known(*filter(None, (start, stop))):
            axis = self._window(axis, row.shape[at], start, stop)
            # A variable holds a copy of a local array's slice, which needs a shape.
            is_fixed = row.array.space == "local" and self._constants.are_known(axis.window[-1])
            return _with_axis(row, at, self._of_fixed_length(axis) if is_fixed else axis)
        if (cut := self.known([bound or NONE for bound in (start, stop, step)])) is None:
            raise Unsupported("a slice with a step needs bounds that are known at the launch. Loop over a range.")
        span = range(self._constants.value(row.shape[at])) if axis.span is None else axis.span
        return _with_axis(row, at, axis._replace(span=span[cut]))

    def _window(self, axis: Axis, extent: ir.Expr, start: ir.Expr | None, stop: ir.Expr | None) -> Axis:
        hold, span = self._builder.hold_number, range(0) if axis.span is None else axis.span
        if axis.number == NEW_AXIS:
            raise Unsupported("an axis that None has added cannot be sliced with bounds that vary.")

        def clipped(bound: ir.Expr) -> ir.Expr:
            is_negative = call(np.less, bound := hold(bound), integer(0))
            from_end = whole("maximum", whole("add", bound, extent), 0)
            return hold(select(is_negative, from_end, whole("minimum", bound, extent), INT))

        def offset(position: ir.Expr) -> ir.Expr:
            position = position if span.step == 1 else whole("multiply", position, span.step)
            return whole("add", axis.window[0], position) if axis.window else position

        first, end = clipped(start) if start else integer(0), clipped(stop) if stop else extent
        start, stop = start or integer(0), stop or extent
        length = whole("maximum", whole("subtract", end, first), 0)
        return Axis(
            axis.number, span, tuple(map(hold, (offset(first), length, offset(start), difference(stop, start))))
        )

    def has_fixed_shape(self, row: Row) -> bool:
        """Whether `of_fixed_shape` can give it one."""
        windows = (axis.window for axis in row.axes if axis.has_varying_length)
        return all(self._constants.are_known(window[1]) or self._constants.are_known(window[3]) for window in windows)

    def of_fixed_shape(self, row: Row) -> Row:
        """The view with the shape that its slices ask for, as `x[i : i + 2]` asks for 2. Any other is a fault."""
        return replace(row, axes=tuple(map(self._of_fixed_length, row.axes)))

    def _of_fixed_length(self, axis: Axis) -> Axis:
        if not axis.has_varying_length:
            return axis
        (offset, length, wanted_offset, wanted_length), span = axis.window, axis.span
        assert span is not None
        if self._constants.are_known(length):
            wanted_offset, size = offset, self._constants.value(length)
        elif self._constants.are_known(wanted_length):
            size = max(0, self._constants.value(wanted_length))
            differs = call(np.not_equal, length, integer(size)), call(np.not_equal, offset, wanted_offset)
            self._builder.fault_if(call(np.bitwise_or, *differs), IndexError, _CUT_SHORT, length)
        else:
            raise Unsupported(
                "this uses a slice as a whole array, but its length varies.\n"
                "Loop over it, as in sum(v for v in x[a:b]), or write its length, as in x[a : a + 3]."
            )
        # The offset that was asked for is the simpler, so the proofs that iterations share nothing can follow it.
        return Axis(axis.number, range(span.start, span.start + size * span.step, span.step), (wanted_offset,))


def _with_axis(row: Row, at: int, axis: Axis) -> Row:
    return replace(row, axes=(*row.axes[:at], axis, *row.axes[at + 1 :]))
