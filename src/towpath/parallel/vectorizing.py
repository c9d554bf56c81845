"""`vectorize`: compiles a function of numbers into a kernel over whole arrays."""

from __future__ import annotations

import functools
import itertools
import linecache
import math
import re
from collections.abc import Callable, Iterable, Sequence
from keyword import iskeyword
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core import layouts
from towpath.arrays.core.access import shape_and_strides, view_of
from towpath.arrays.core.array import Array, checked_dtype
from towpath.arrays.core.creation import asarray, empty_in_order, holds_arrays
from towpath.arrays.core.elementwise import as_arrays, broadcast_shapes
from towpath.arrays.namespace.shapes.manipulation import broadcast_to
from towpath.compiler.frontend.lowering import lower
from towpath.compiler.ir import mixed, values
from towpath.compiler.ir.types import DType, Scalar
from towpath.errors import CompileError
from towpath.runtime.submission.queues import current_engine

from .kernels import Kernel
from .launchers import MOST_DIMENSIONS, launch_if_fitting
from .patterns import parallel_for

_Axes = tuple[str, ...]  # the names of an operand's core axes
_OPERAND = r"\((?:\w+(?:,\w+)*)?\)"
_SIGNATURE = re.compile(rf"{_OPERAND}(?:,{_OPERAND})*->{_OPERAND}(?:,{_OPERAND})*")
_ON_THE_HOST = "vectorize compiles its function. To run it in Python instead, call np.vectorize(f)(tp.to_numpy(x))."
_OWN_LINE = re.compile(r'(\nCalled from:)?\n  File "<vectorize \d+>".*\n.*')
_file_numbers = itertools.count()


class _Argument(NamedTuple):
    """How the kernel passes one argument to the user's function."""

    keyword: str  # empty if it is positional
    is_indexed: bool
    conversion: str  # the Python type that an element is given as, if any


class _Loop:
    """The kernel for one way of calling a function, and the dtypes of its latest results."""

    def __init__(self, arguments: Sequence[_Argument], ndim: int) -> None:
        self._arguments, self._indexes = arguments, ", ".join(f"i{axis}" for axis in range(ndim))
        self._ndim, self._kernels = ndim, dict[int, Kernel]()
        self._probes = [self._function("return", converts) for converts in (False, True)]
        self.dtypes: tuple[DType, ...] = ()

    def _function(self, statement: str, converts: bool) -> Any:
        """The compiler reads source text. Of the user's text, only keywords that are identifiers get into it."""
        passed = []
        for at, (keyword, is_indexed, conversion) in enumerate(self._arguments):
            element = f"argument{at + 1}[{self._indexes}]" if is_indexed else f"argument{at + 1}"
            element = f"{conversion}({element})" if conversion and converts else element
            passed.append(f"{keyword}={element}" if keyword else element)
        names = "".join(f", argument{at + 1}" for at in range(len(passed)))
        text = f"def vectorize({self._indexes}, function, out{names}):\n    {statement} function({', '.join(passed)})\n"
        file = f"<vectorize {next(_file_numbers)}>"
        linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
        exec(compile(text, file, "exec"), scope := dict[str, Any]())
        return scope["vectorize"]

    def kernel(self, results: int) -> Kernel:
        if results not in self._kernels:
            targets = ", ".join(f"out[{at}][{self._indexes}]" for at in range(results))
            self._kernels[results] = Kernel(self._function(f"{targets} =", converts=True))
        return self._kernels[results]

    def result_dtypes(self, function: Any, operands: Sequence[Any]) -> tuple[DType, ...]:
        """The dtypes that the function gives for NumPy's scalars, over all of its paths. Nothing is run."""
        of_scalars, of_numbers = (self._lowered(probe, function, operands) for probe in self._probes)
        # Python's numbers are what it gets, and with them `x ** -1` is a float.
        return tuple(
            wider if dtype.kind in "biu" and wider.kind in "fc" else dtype
            for dtype, wider in zip(of_scalars, of_numbers, strict=True)
        )

    def _lowered(self, probe: Any, function: Any, operands: Sequence[Any]) -> tuple[DType, ...]:
        result = lower(
            probe,
            (function, (), *operands),
            [True] * self._ndim,
            None,
            True,
            lambda value: view_of(value).signature.type if isinstance(value, Array) else None,
        ).result
        return tuple(map(_dtype_of, result.items if isinstance(result, values.TupleKind) else (result,)))


def _dtype_of(kind: values.Kind) -> DType:
    if isinstance(kind, values.RowKind):
        return kind.array.type.dtype
    types: list[Scalar] = [values.type_of_member(member) for member in values.members_of(kind)]
    if not types:
        raise CompileError(f"The function returns {values.describe(kind)}, where a number is needed.")
    return types[0].dtype if len(types) == 1 else mixed.common_type(values.variable("result", kind)).dtype


@functools.lru_cache(maxsize=256)
def _loop(arguments: tuple[_Argument, ...], ndim: int, *_apart_by: object) -> _Loop:
    return _Loop(arguments, ndim)


class vectorize:
    """NumPy's `vectorize`, with the function compiled as a kernel. What cannot be compiled raises `CompileError`.

    Without `otypes`, a result's dtype holds what any path returns, where NumPy looks only at the first element.
    """

    __module__ = "towpath"

    def __init__(
        self,
        pyfunc: Callable[..., Any] | None = None,
        otypes: Any = None,
        doc: str | None = None,
        excluded: Iterable[int | str] | None = None,
        cache: bool = False,
        signature: str | None = None,
    ) -> None:
        self.otypes = None if otypes is None else tuple(map(checked_dtype, otypes))
        self.excluded, self.signature, self.pyfunc, self._doc = set(excluded or ()), signature, pyfunc, doc
        self._core_axes = None if signature is None else _parsed(signature)
        if pyfunc is not None:
            self._wrap(pyfunc)

    def _wrap(self, pyfunc: Callable[..., Any]) -> vectorize:
        if not callable(pyfunc):
            raise TypeError(f"vectorize takes a function, not a {type(pyfunc).__name__}. Pass otypes by keyword.")
        functools.update_wrapper(self, pyfunc, updated=())
        self.pyfunc, self.__doc__ = pyfunc, self._doc or pyfunc.__doc__
        self.kernel_function = getattr(pyfunc, "kernel_function", pyfunc)  # which a kernel calls in our place
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return vectorize, (self.pyfunc, self.otypes, self._doc, self.excluded, False, self.signature)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.pyfunc is None:  # It was made with options alone, as a decorator.
            return self._wrap(*args, **kwargs)
        function, excluded = self.kernel_function, self.excluded
        if isinstance(function, functools.partial):  # What it holds is passed whole.
            held = len(function.args)
            excluded = {key + held if isinstance(key, int) else key for key in excluded}
            excluded |= {*range(held), *function.keywords.keys() - kwargs.keys()}
            args, kwargs = function.args + args, function.keywords | kwargs
            function = function.func
        if wrong := [keyword for keyword in kwargs if not keyword.isidentifier() or iskeyword(keyword)]:
            raise TypeError(f"vectorize: the keyword {wrong[0]!r} is not a Python name.")
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        excluded = excluded | {key for key, value in given.items() if value is None or isinstance(value, str)}
        given, device = _on_one_device(given, excluded)
        looped = [key for key in given if key not in excluded]
        inputs, outputs = self._core_axes or ([()] * len(looped), None)
        if len(inputs) != len(looped):
            raise TypeError(f"vectorize: {self.signature} takes {len(inputs)} arguments, and got {len(looped)}.")
        shape, lengths = _loop_shape([given[key].shape for key in looped], inputs)
        policy = shape if 0 < len(shape) <= MOST_DIMENSIONS else (math.prod(shape),)
        arrays = {key: axes for key, axes in zip(looped, inputs, strict=True) if isinstance(given[key], Array)}
        order = None
        if outputs is None and policy == shape:
            order = layouts.of_elementwise(shape, tuple(shape_and_strides(given[key]) for key in arrays))
        for key, axes in arrays.items():
            core = tuple(map(lengths.__getitem__, axes))
            given[key] = broadcast_to(given[key], shape + core).reshape(policy + core)

        def allocated(dtypes: Sequence[DType]) -> list[Array]:
            if outputs is not None and len(outputs) != len(dtypes):
                raise ValueError(f"vectorize: {self.signature} has {len(outputs)} results, and got {len(dtypes)}.")
            cores = [
                tuple(lengths[name] if name in lengths else int(name) for name in axes)
                for axes in outputs or [()] * len(dtypes)
            ]
            return [
                empty_in_order(shape + core, dtype, order, device) for core, dtype in zip(cores, dtypes, strict=True)
            ]

        # NumPy's vectorize passes Python numbers, so uint8 pixels do not wrap, unless it has a signature.
        converted = looped if outputs is None else ()
        arguments = tuple(
            _Argument(
                key if isinstance(key, str) else "",
                key in arrays,
                Scalar(value.dtype).python.__name__ if key in converted else "",
            )
            for key, value in given.items()
        )
        loop = _loop(arguments, len(policy), getattr(function, "__code__", None), self.otypes)
        try:
            results = self._launch(function, loop, policy, tuple(given.values()), allocated, len(shape))
        except CompileError as error:
            raise CompileError(f"{_OWN_LINE.sub('', str(error))}\n{_ON_THE_HOST}") from None
        return results[0] if len(results) == 1 else tuple(results)

    def _launch(
        self,
        function: Any,
        loop: _Loop,
        policy: tuple[int, ...],
        operands: tuple[Any, ...],
        allocated: Callable[[Sequence[DType]], list[Array]],
        ndim: int,
    ) -> list[Array]:
        def with_results(dtypes: Sequence[DType]) -> tuple[list[Array], Kernel, tuple[Any, ...]]:
            results = allocated(dtypes)
            out = tuple(x if ndim == len(policy) else x.reshape(policy + x.shape[ndim:]) for x in results)
            return results, loop.kernel(len(out)), (function, out, *operands)

        if latest := loop.dtypes:
            # A launcher fits only if every input, globals too, has the type for which its dtypes were worked out.
            results, kernel, args = with_results(latest)
            if launch_if_fitting(kernel._for, kernel.kernel_function, policy, args, None):
                return results
            del results, args
        loop.dtypes = dtypes = self.otypes or loop.result_dtypes(function, operands)
        results, kernel, args = with_results(dtypes)
        parallel_for(policy, kernel, *args)
        return results


def _on_one_device(given: dict[Any, Any], excluded: set[int | str]) -> tuple[dict[Any, Any], Any]:
    """The arguments and their device. Numbers stay on the host, and so does what is excluded and is no sequence."""
    arrays = {}
    for key, value in given.items():
        if isinstance(value, int | float | complex | np.generic):
            if key not in excluded:
                given[key] = checked_dtype(np.asarray(value).dtype).type(value)
        elif key not in excluded or isinstance(value, Array | np.ndarray | list):
            arrays[key] = asarray(value) if holds_arrays(value) else value
    placed = as_arrays(*arrays.values()) if arrays else []
    return given | dict(zip(arrays, placed, strict=True)), (placed[0] if placed else current_engine()).device


def _parsed(signature: str) -> tuple[list[_Axes], list[_Axes]]:
    text = "".join(signature.split())
    if not _SIGNATURE.fullmatch(text):
        raise ValueError(f'vectorize: {signature!r} is not a signature, such as "(m,n),(n)->(m)".')
    inputs, outputs = (
        [tuple(re.findall(r"\w+", operand)) for operand in re.findall(_OPERAND, side)] for side in text.split("->")
    )
    if unknown := {name for name in itertools.chain(*outputs) if not name.isdecimal()} - {*itertools.chain(*inputs)}:
        raise ValueError(
            f"vectorize: no argument of {signature} gives the length of the axis {min(unknown)!r}. "
            "Write the length in its place, as in ()->(3)."
        )
    return inputs, outputs


def _loop_shape(shapes: Sequence[tuple[int, ...]], inputs: Sequence[_Axes]) -> tuple[tuple[int, ...], dict[str, int]]:
    """The shape that the arguments broadcast to without their core axes, and the length of each of those."""
    lengths: dict[str, int] = {}
    leading = []
    for shape, axes in zip(shapes, inputs, strict=True):
        if (count := len(shape) - len(axes)) < 0:
            raise ValueError(f"vectorize: an argument of shape {shape} lacks the core axes ({','.join(axes)}).")
        leading.append(shape[:count])
        for name, length in zip(axes, shape[count:], strict=True):
            if lengths.setdefault(name, length) != length:
                raise ValueError(f"vectorize: the axis {name!r} has the lengths {lengths[name]} and {length}.")
    return broadcast_shapes(*leading), lengths
