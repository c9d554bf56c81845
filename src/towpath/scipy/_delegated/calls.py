"""One call of a delegated function, in order on the current queue.

Only the library knows most results' shapes. The CPU and CuPy give them as the call returns, with no wait for a GPU.
Where the call itself is put off, by a recording or the simulator, a rehearsal on stand-ins gives them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array, checked_dtype
from towpath.arrays.core.assignment import assign_from_host, new_view
from towpath.arrays.core.elementwise import as_arrays
from towpath.arrays.interop.host import to_numpy
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.interop import libraries
from towpath.runtime.interop.libraries import Routine
from towpath.runtime.submission.queues import current_engine, current_recording, refuse_in_recording
from towpath.runtime.submission.submit import Operation, submit
from towpath.scipy._outputs import checked_output

from .differences import Arguments
from .targets import HINTS, Target
from .trees import leaves, mapped
from .uses import Use, Written

_PLAIN = frozenset({int, float, bool, str, type(None)})
_ARRAYS, _HOST_VALUES = (Array, np.ndarray), (np.ndarray, np.generic)


class Finish(NamedTuple):
    """What the functions of `objects.py` add to a call."""

    state: Array | None = None  # is read, to order the call after the one that made the library's object
    on_host: bool = False  # whether that object is SciPy's although the device is a GPU
    wrap: Callable[[Any, Engine, bool], Any] = lambda value, engine, on_host: value  # for results that are no arrays


_AS_IT_IS = Finish()


def call(target: Target, given: Arguments, finish: Finish = _AS_IT_IS) -> Any:
    """Calls it with Towpath arrays, or what `asarray` takes. It gives Towpath arrays."""
    if not target.arrays:
        engine = next((view_of(x).engine for x in leaves(given) if isinstance(x, Array)), None) or current_engine()
        return _uploaded(target.call(np, mapped(given, _on_host)), engine, False, finish)
    work = _Call(target, given, finish)
    if not work.engine.target.is_gpu:
        return work.run() if current_recording() else work.run_on_cpu()
    if reason := libraries.lacks_library(work.engine):
        if current_recording():
            return work.run()
    elif finish.on_host:
        reason = "The object was made there"
    else:
        if lack := target.entry.lacks and target.entry.lacks(work.use.filled(work.views)):
            reason = f"CuPy {lack}"
        else:
            try:
                return work.run()
            except NotImplementedError as error:
                if not libraries.uses_cupy(work.engine):
                    raise
                reason = f"CuPy cannot do this: {error}"
    libraries.warn_of_fallback(f"towpath.scipy.{target.name}", reason)
    return work.run_on_host()


def _on_host(value: Any) -> Any:
    if isinstance(value, Array):
        return to_numpy(value)[()]
    return value.copy() if isinstance(value, np.ndarray) else value  # as the call may come later


def _uploaded(result: Any, engine: Engine, scalars_too: bool, finish: Finish) -> Any:
    if type(result) is np.ndarray and not result.dtype.hasobject:
        view = new_view(engine, result.shape, checked_dtype(result.dtype))
        assign_from_host(view, result)
        return Array(view)
    if scalars_too and isinstance(result, np.generic):
        return _uploaded(np.asarray(result), engine, False, finish)[()]
    if scalars_too and type(result) is tuple:  # The numbers of a tuple within it are coordinates.
        return tuple(_uploaded(item, engine, type(item) is not tuple, finish) for item in result)

    def upload(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return _uploaded(np.asarray(leaf), engine, False, finish)
        return finish.wrap(leaf, engine, finish.on_host)

    return mapped(result, upload)


class _Call:
    """A use of a function, and its arrays: first those that it reads, and then those that it writes."""

    def __init__(self, target: Target, given: Arguments, finish: Finish) -> None:
        self.target, self.finish = target, finish
        others, slots = Arguments(), Arguments()
        operands: list[Any] = [] if finish.state is None else [finish.state]
        for name, value in given.items():
            form = target.arrays.get(name)
            if form is None or value is None or (form == "?" and not isinstance(value, _ARRAYS)):
                if name not in HINTS:
                    others[name] = value if type(value) in _PLAIN or name in target.outputs else mapped(value, _on_host)
            elif type(value) is not Array and _is_several(value, form):
                slots[name] = slice(len(operands), len(operands) + len(value))
                operands += value
            else:
                slots[name] = len(operands)
                operands.append(value)
        self.views = views = [*map(view_of, as_arrays(*operands))]
        self.engine = views[0].engine if views else current_engine()
        self.use = Use(target, slots, others, len(views))
        self.outputs: dict[int, Any] = {}  # the caller's array for each view that is written
        self.copied: list[int] = []  # those of them that the library cannot write itself
        for name in target.outputs:
            self._add_output(name)

    def _add_output(self, name: str) -> None:
        output, default, at = self.use.others.get(name), self.target.entry.dtype, len(self.views)
        if default and output is None:
            input = self.views[self.use.slots["input"]]
            output = Array(view := new_view(self.engine, input.shape, np.dtype(default(input.dtype))))
        elif default or isinstance(output, _ARRAYS) or hasattr(output, "__cuda_array_interface__"):
            like: Any = self.views[self.use.slots["input"]] if default else output
            output = checked_output(output, tuple(like.shape), like.dtype, self.engine.device)
            own = view_of(output) if isinstance(output, Array) else None
            if own and own.engine is self.engine and own.contiguous and not any(map(own.overlaps, self.views)):
                view = own
            else:
                view = new_view(self.engine, output.shape, checked_dtype(output.dtype))
                self.copied.append(at)
        else:
            return
        self.use.others.pop(name, None)
        self.use.slots[name], self.outputs[at] = at, output
        self.views.append(view)

    def run(self) -> Any:
        """On a GPU, or in a recording."""
        use, entry, engine = self.use, self.target.entry, self.engine
        expected = None
        if libraries.uses_cupy(engine) and not entry.dtype:
            use.learn_dtypes(self.views)
        # Where the shape is known, the simulator still rehearses, as it would raise an error in the arguments too late.
        if libraries.is_put_off(engine) and not (entry.dtype and current_recording()):
            expected = None if entry.waits else use.rehearsed(self.views)
            if not expected:
                refuse_in_recording(f"{self.target.name}, which waits for its results,")
                return self._stored(self._waited_for())
        if entry.dtype:
            if self.views[-1].size:
                self._submit(use.write)
            return self._stored(None)
        if expected:
            return self._stored(self._filled_by(use.values, expected[0], _HOST_VALUES))
        outcome: list[Any] = []
        self._submit(lambda library, *arrays: outcome.extend((library, use.result(library, arrays))))
        library, result = outcome
        found = [leaf for leaf in leaves(result) if isinstance(leaf, library.ndarray)]
        return self._stored(self._filled_by(lambda *_: found, result, library.ndarray))

    def run_on_cpu(self) -> Any:
        use, views, engine = self.use, self.views, self.engine
        operation = Operation(self.target.name, engine, run=use.in_scipy)
        result = submit(operation, views[: use.reads], views[use.reads :], [view.as_numpy() for view in views])
        if type(result) is not Written:
            result = _uploaded(result, engine, not self.target.entry.gives_numbers, self.finish)
        return self._stored(result)

    def run_on_host(self) -> Any:
        arrays = [to_numpy(Array(view)) for view in self.views[: self.use.reads]]
        arrays += [np.zeros(view.shape, view.dtype) for view in self.views[self.use.reads :]]
        result = self.use.in_scipy(arrays)
        for at in self.outputs:
            assign_from_host(self.views[at], arrays[at])
        finish = self.finish._replace(on_host=True)
        return self._stored(_uploaded(result, self.engine, not self.target.entry.gives_numbers, finish))

    def _submit(self, function: Callable[..., Any], results: Sequence[View] = ()) -> None:
        views, reads = self.views, self.use.reads
        libraries.run(Routine(self.target.name, function), views[:reads], [*views[reads:], *results], self.engine)

    def _waited_for(self) -> Any:
        use, results, errors = self.use, [], []

        def run(library: Any, *arrays: Any) -> None:
            try:
                # It may be a view of an operand, whose memory is ours only during the call.
                results.append(mapped(use.result(library, arrays), _on_host))
            except Exception as error:
                errors.append(error)

        self._submit(run)
        libraries.wait_for_queue(self.engine, self.target.name)
        if errors:
            raise errors.pop()
        return _uploaded(results[0], self.engine, not self.target.entry.gives_numbers, self.finish)

    def _filled_by(self, values: Callable[..., Any], like: Any, kind: Any) -> Any:
        """A result like that one, with new arrays for those of that kind. `values` gives what they are to hold."""
        models, engine, given = [leaf for leaf in leaves(like) if isinstance(leaf, kind)], self.engine, len(self.views)
        dtypes = self.use.dtypes if len(self.use.dtypes) == len(models) else [model.dtype for model in models]
        views = [new_view(engine, model.shape, dtype) for model, dtype in zip(models, dtypes, strict=True)]

        def fill(library: Any, *arrays: Any) -> None:
            for array, value in zip(arrays[given:], values(library, arrays[:given]), strict=True):
                library.copyto(array, value, "unsafe")

        if views or self.outputs:
            self._submit(fill, views)
        made = (Array(view) if view.shape else Array(view)[()] for view in views)
        return mapped(
            like, lambda leaf: next(made) if isinstance(leaf, kind) else self.finish.wrap(leaf, engine, False)
        )

    def _stored(self, result: Any) -> Any:
        """Fills the outputs that the library could not write itself, and puts the output in the result."""
        for at in self.copied:
            self.outputs[at][...] = Array(self.views[at])
        if self.target.entry.dtype:  # Some of SciPy's return None when they are given an output, as they always are.
            return self.outputs[self.use.reads]
        return self.outputs[result.at] if type(result) is Written else result


def _is_several(value: Any, form: str) -> bool:
    if form == "*":
        return isinstance(value, tuple | list)
    return isinstance(value, tuple) and any(isinstance(item, _ARRAYS) and item.ndim for item in value)
