"""What every routine does with its arguments: where it runs, in what dtype, and where the result goes."""

from __future__ import annotations

import contextvars
from typing import Any

import numpy as np

from towpath.arrays.core import creation
from towpath.arrays.core.access import view_of
from towpath.arrays.core.protocols import adoption
from towpath.blas._operands.matrix import Data, Matrix
from towpath.blas._planning.problems import Cholesky, Product, RankUpdate, TriangularProduct, TriangularSolve
from towpath.blas._running.execution import execute
from towpath.blas._running.progress import reporting
from towpath.runtime.core.devices import CPU
from towpath.runtime.core.views import View
from towpath.runtime.devices.lifecycle import engine_of
from towpath.runtime.submission.queues import current_device, current_engine, refuse_in_recording

from . import checks
from .temporary import temporary_for


class Call:
    def __init__(
        self, name: str, a: Any, b: Any, out: Any, alpha: Any, beta: Any, devices: Any, memory_limit: Any, progress: Any
    ) -> None:
        refuse_in_recording(f"blas.{name}, which calls a library,")
        self.name, self._result, self._progress = name, out, progress
        self._a = checks.operand(name, "a", a)
        self._b = self._a if b is a else checks.operand(name, "b", b)
        self._out = None if out is None else checks.output(name, out)
        self._alpha = checks.scalar(name, "alpha", alpha, real=name == "herk")
        self._beta = checks.scalar(name, "beta", beta, real=name.startswith("her"))
        if self._beta and out is None:
            raise ValueError(f"{name}: beta is {beta}, but there is no out for it to multiply. Give out=.")
        if not (progress is None or callable(progress) or isinstance(progress, bool)):
            raise TypeError(f"{name}: progress is {progress!r}. Give True for a bar, or a function of the part done.")
        self._limit = checks.limit(name, memory_limit)
        self.dtype = checks.working_dtype(name, [self._a, self._b], self._out, [self._alpha, self._beta])
        on_gpus = [
            data.engine
            for data in (self._out, self._a, self._b)
            if isinstance(data, View) and data.engine.target.is_gpu
        ]
        if devices is None:
            self._engines = on_gpus[:1] or [current_engine()]
        else:
            default = on_gpus[0].device if on_gpus else current_device()
            self._engines = [engine_of(device) for device in checks.devices(name, devices, default)]

    def operands(self, trans_a: str = "N", trans_b: str = "N") -> tuple[Matrix, Matrix]:
        a = self._matrix(self._a)
        b = a if self._b is self._a else self._matrix(self._b)
        return self._applied(trans_a, a), self._applied(trans_b, b)

    def run(
        self,
        kind: type[Product],
        a: Matrix,
        b: Matrix,
        shape: tuple[int, ...],
        *,
        right: bool = False,
        lower: bool = False,
        unit_diagonal: bool = False,
    ) -> Any:
        """Computes and returns the result. With `a` on the `right`, it solves the transposed equation instead."""
        in_place = self._check_out(shape, may_be_b=issubclass(kind, TriangularProduct | TriangularSolve))
        data = self._new_result(shape, kind.writes_a_triangle) if self._out is None else self._out
        if not self._may_be_reading_out(in_place):
            self._compute(kind, a, b, data, in_place, right, lower, unit_diagonal)
        else:
            triangle = lower if kind.writes_a_triangle else None
            with temporary_for(self.name, data, bool(self._beta), triangle, self._limit) as temporary:
                self._compute(kind, a, b, temporary, False, right, lower, unit_diagonal)
        return self._result

    def _inputs_apart_from_out(self, in_place: bool) -> dict[str, Data]:
        if not in_place:
            return {"a": self._a, "b": self._b}
        return {} if self.name == "cholesky" else {"a": self._a}  # Its one operand is both.

    def _may_be_reading_out(self, in_place: bool) -> bool:
        inputs = self._inputs_apart_from_out(in_place).values()
        return self._out is not None and any(checks.may_hide_overlap(self._out, data) for data in inputs)

    def _compute(
        self,
        kind: type[Product],
        a: Matrix,
        b: Matrix,
        data: Data,
        in_place: bool,
        right: bool,
        lower: bool,
        unit_diagonal: bool,
    ) -> None:
        out, alpha, beta = self._matrix(data), self._alpha, self._beta
        routine = self.name if self.dtype.kind == "c" else self.name.replace("he", "sy")
        b = out if in_place and issubclass(kind, TriangularSolve) else b
        if right:
            a, b, out, lower = a.T, b.T, out.T, not lower
        if kind is Cholesky:
            a = self._applied("C", out)
        adds_nothing = not (alpha and a.shape[1])
        with reporting(self.name, self._progress) as report:
            if data.size and not (adds_nothing and beta == 1):
                if adds_nothing:
                    problem = self._scaling(kind, routine, out, lower)
                else:
                    beta = alpha if issubclass(kind, TriangularSolve) else beta
                    problem = kind(routine, a, b, out, alpha, beta, lower, unit_diagonal)
                # In a context of its own, so that Ctrl-C cannot leave one of its queues current.
                contextvars.copy_context().run(
                    execute, self.name, problem, self.dtype, self._engines, self._limit, report
                )

    def _applied(self, trans: str, matrix: Matrix) -> Matrix:
        return matrix if trans == "N" else matrix.mirrored(conjugate=trans == "C" and self.dtype.kind == "c")

    def _matrix(self, data: Data) -> Matrix:
        matrix = Matrix.of(data)
        if not isinstance(data, np.ndarray) or self._engines[0].target.is_gpu or not data.size:
            return matrix
        # The CPU's BLAS can work on NumPy's memory itself.
        usable = data.dtype == self.dtype and data.flags.aligned and matrix.storage.has_pitch
        view = usable and not any(stride % data.itemsize for stride in data.strides) and adoption.view_of(data)
        return Matrix.of(view) if view else matrix

    def _check_out(self, shape: tuple[int, ...], may_be_b: bool) -> bool:
        """Checks the shape of `out` and that it overlaps no operand. Returns whether it is `b` itself."""
        if self._out is None:
            return False
        if self._out.shape != shape:
            raise ValueError(f"{self.name}: the result has shape {shape}, but out has shape {self._out.shape}.")
        in_place = may_be_b and checks.is_same(self._out, self._b)
        for label, data in self._inputs_apart_from_out(in_place).items():
            checks.check_apart(self.name, self._out, label, data)
        return in_place

    def _new_result(self, shape: tuple[int, ...], zeroed: bool) -> Data:
        views = [data for data in (self._a, self._b) if isinstance(data, View)]
        owners = sorted(
            (view.engine for view in views if not view.block.pinnable), key=lambda engine: not engine.target.is_gpu
        )
        if not owners and len(views) < 2:
            self._result = array = np.zeros(shape, self.dtype) if zeroed else np.empty(shape, self.dtype)
            return array
        self._result = result = (
            creation.empty(shape, self.dtype, device=owners[0].device) if owners else creation.pinned(shape, self.dtype)
        )
        if zeroed:
            result[...] = 0
        return view_of(result)

    def _scaling(self, kind: type[Product], routine: str, out: Matrix, lower: bool) -> Product:
        """`out *= beta` as a product of zeros, so that NaN in the operands cannot reach the result."""
        zeros = creation.Array(engine_of(CPU).new_view((max(out.shape), 1), self.dtype, None, pinned=True))
        zeros[...] = 0
        a, b = (Matrix.of(view_of(zeros[:extent])) for extent in out.shape)
        if kind is RankUpdate:
            return RankUpdate(routine, a, b, out, 1, self._beta, lower)
        return Product("gemm", a, b.T, out, 1, self._beta)
