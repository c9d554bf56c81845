"""Where CuPy's routines differ from SciPy's: what they lack, and how to call them to get SciPy's results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

Arguments = dict[str, Any]  # by SciPy's names, and only those that the caller gave

_MOST_DIRECT_WEIGHTS = 256


def lacks_routine(given: Arguments) -> str:
    return "has no such routine"


def lacks_callbacks(given: Arguments) -> str:
    return "cannot call a Python function"


def lacks_state(given: Arguments) -> object:
    return given.get("zi") is not None and "gives zi another meaning"


def lacks_high_orders(given: Arguments) -> object:
    """Its parallel recurrence amplifies rounding: by 10⁶ at order 4 with a cut-off of 0.004, and without bound at 6."""
    is_high = given.get("a", given.get("divisor")).size > 3  # type: ignore[union-attr]
    return lacks_state(given) or (is_high and "is inexact for a recursive filter above order 2, except in sosfilt")


def lacks_stacks(given: Arguments) -> object:
    arrays = [*given.values(), *given.get("lu_and_piv", ()), *given.get("arrs", ())]
    return any(getattr(array, "ndim", 0) > 2 for array in arrays) and "takes no stacks of matrices"


def lacks_batches(given: Arguments) -> object:
    return any(getattr(array, "ndim", 0) > 1 for array in given.values()) and "takes only vectors"


def lacks_ranks(given: Arguments) -> object:
    return given["input"].ndim not in (2, 3) and "takes only two or three dimensions"


def lacks_end_conditions(given: Arguments) -> object:
    """Its cubic spline ignores them on two points, and fails on three, or with "not-a-knot" as one of a pair."""
    ends = given.get("bc_type")
    if isinstance(ends, tuple | list) and any(isinstance(end, str) and end == "not-a-knot" for end in ends):
        return 'takes "not-a-knot" only for both ends at once'
    return given["x"].size <= 3 and "needs four points for a cubic spline"


def lacks_all_but(**known: tuple[Any, ...]) -> Callable[[Arguments], object]:
    """For options of which CuPy has only those values."""

    def lacks(given: Arguments) -> object:
        unknown = (name for name in known if name in given and given[name] not in known[name])
        return next((f"has no {name}={given[name]!r}" for name in unknown), None)

    return lacks


def with_chosen_method(function: Any, cupy: Any, in1: Any, in2: Any, method: str = "auto", **given: Any) -> Any:
    """CuPy chooses only for vectors."""
    if method == "auto":
        is_exact = in1.dtype.kind in "biu" and in2.dtype.kind in "biu"
        method = "direct" if is_exact or min(in1.size, in2.size) <= _MOST_DIRECT_WEIGHTS else "fft"
    return function(in1, in2, method=method, **given)


def with_footprint_and_mode(function: Any, cupy: Any, *args: Any, **given: Any) -> Any:
    """CuPy needs a footprint beside a structure, and knows "grid-constant" only as "constant"."""
    if given.get("structure") is not None and given.get("footprint") is None:
        given["footprint"] = cupy.ones(given["structure"].shape, bool)
    if modes := given.get("mode"):
        plain = {"grid-constant": "constant"}
        given["mode"] = plain.get(modes, modes) if isinstance(modes, str) else [plain.get(m, m) for m in modes]
    return function(*args, **given)


def by_brute_force(function: Any, cupy: Any, input: Any, **given: Any) -> Any:
    return function(input, **given | {"brute_force": True})  # which is CuPy's only method, with the same results


def into_given_arrays(function: Any, cupy: Any, input: Any, **given: Any) -> Any:
    """CuPy's `distances` and `indices` are the results even if they were given, and it has rules on their dtypes."""
    wanted = {"distances": given.get("return_distances", True), "indices": given.get("return_indices", False)}
    targets = {name: given.pop(name, None) for name in wanted}
    results = function(input, **given)
    results = dict(zip(filter(wanted.get, wanted), results if isinstance(results, tuple) else (results,), strict=True))
    for name, target in targets.items():
        if target is not None:
            target[...] = results.pop(name)
    return tuple(results.values()) if len(results) > 1 else next(iter(results.values()), None)


def as_coordinates(function: Any, cupy: Any, input: Any, **given: Any) -> Any:
    centres = with_plain_index(function, cupy, input.astype(np.float64), **given)
    found = cupy.stack(centres).get()
    return tuple(found) if isinstance(centres, tuple) else [*map(tuple, found)]


def with_vectors(function: Any, cupy: Any, b: Any, a: Any, x: Any, **given: Any) -> Any:
    return function(cupy.atleast_1d(b), cupy.atleast_1d(a), x, **given)


def with_promoted_factors(function: Any, cupy: Any, lu_and_piv: Any, b: Any, **given: Any) -> Any:
    """CuPy works in the dtype of the factors, and reads the pivots as int32 whatever they are."""
    lu, pivots = lu_and_piv
    lu = lu.astype(np.result_type(lu.dtype, b.dtype, np.float32), copy=False)
    return function((lu, pivots.astype(np.int32)), b, **given)


def with_checks(function: Any, cupy: Any, a: Any, b: Any, **given: Any) -> Any:
    """CuPy looks for neither NaN nor a zero pivot, and works in the dtype of `a`."""
    a = a.astype(np.promote_types(a.dtype, b.dtype), copy=False)
    if not given.get("unit_diagonal") and not a.diagonal().all():
        raise np.linalg.LinAlgError("singular matrix: its diagonal has a zero")
    return function(a, b, **{"check_finite": True} | given)


def with_consecutive_labels(function: Any, cupy: Any, input: Any, labels: Any = None, index: Any = None) -> Any:
    """CuPy mistakes the label 0, and fails on an index that no element has. SciPy gives 0 for that."""
    if labels is None or index is None or not index.ndim or not index.size:
        return with_plain_index(function, cupy, input, labels=labels, index=index)
    present, ranks = cupy.unique(labels, return_inverse=True)
    wanted = cupy.minimum(cupy.searchsorted(present, index), len(present) - 1)
    found = function(input, ranks.reshape(labels.shape) + 1, wanted + 1)
    return cupy.where(present[wanted] == index, found, 0) if isinstance(found, cupy.ndarray) else found


def along_any_axis(function: Any, cupy: Any, x: Any, y: Any, axis: int = 0, **given: Any) -> Any:
    """CuPy's interpolating splines forget their axis, and would give their values with that axis first."""
    axis = normalize_axis_index(axis, y.ndim)
    spline = function(x, cupy.moveaxis(y, axis, 0), **given)
    spline.axis = axis  # The coefficients have it first in any case.
    return spline


def with_given_breakpoints(function: Any, cupy: Any, x: Any, y: Any, **given: Any) -> Any:
    """CuPy's cubic spline has a B-spline's knots, and does not repeat a periodic one beyond its ends."""
    if given.get("extrapolate") is None and isinstance(ends := given.get("bc_type"), str) and ends == "periodic":
        given["extrapolate"] = "periodic"
    spline = along_any_axis(function, cupy, x, y, **given)
    if y.size:
        pieces = function.__base__(x, y, spline(x, 1, extrapolate=True), spline.axis)
        spline.x, spline.c = pieces.x, pieces.c
    return spline


def with_riemann_zeta(function: Any, cupy: Any, x: Any, q: Any = None) -> Any:
    if q is None or x.dtype.kind == "c":
        raise NotImplementedError("it has only the real Hurwitz function")
    return function(x, q)


def with_plain_index(function: Any, cupy: Any, *args: Any, **given: Any) -> Any:
    """CuPy knows a single label only as a Python number."""
    if (index := given.get("index")) is not None and not index.ndim:
        given["index"] = index.item()
    return function(*args, **given)
