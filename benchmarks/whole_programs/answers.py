"""Compares two libraries' answers on the host, with NPBench's default tolerances."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

_ELEMENTS_AT_ONCE = 1 << 20


class Answer(NamedTuple):
    library: Any
    returned: list
    changed: dict  # the arguments that the program wrote to, by name


def _compare_part(got, want):
    """Returns whether all elements are close, and the squared norms of the error and of `want`."""
    if np.array_equal(got, want):
        return True, 0.0, float(np.linalg.norm(want)) ** 2
    is_close = np.allclose(got, want, rtol=1e-5, atol=1e-8, equal_nan=True)
    error = np.subtract(got, want, dtype=np.result_type(got, want, float))
    return is_close, float(np.linalg.norm(error)) ** 2, float(np.linalg.norm(want)) ** 2


def _value_difference(got, want, download_got, download_want):
    shape, wanted_shape = (getattr(value, "shape", ()) for value in (got, want))
    if shape != wanted_shape:
        return f"has shape {shape}, not {wanted_shape}"
    if math.prod(shape) <= _ELEMENTS_AT_ONCE:
        parts = [_compare_part(download_got(got), download_want(want))]
    else:
        step = max(1, _ELEMENTS_AT_ONCE // math.prod(shape[1:]))
        rows = [slice(start, start + step) for start in range(0, shape[0], step)]
        with ThreadPoolExecutor(8) as pool:
            parts = list(pool.map(lambda at: _compare_part(download_got(got[at]), download_want(want[at])), rows))
    is_close, errors, norms = zip(*parts, strict=True)
    error, norm = math.sqrt(sum(errors)), math.sqrt(sum(norms))
    return None if all(is_close) or error < 1e-5 * norm else f"is off by {error:.3g}, in a norm of {norm:.3g}"


def difference(got, want, arguments):
    """Says how the first answer differs from the second, or returns None if it does not."""
    if len(got.returned) != len(want.returned) and want.library.name == "numpy":
        return f"it returns {len(got.returned)} values, not {len(want.returned)}"
    # Some ports leave out the first results.
    count = min(len(got.returned), len(want.returned))
    pairs = {f"result {len(got.returned) + at}": (got.returned[at], want.returned[at]) for at in range(-count, 0)}
    for name in sorted({*got.changed, *want.changed}):
        pairs[name] = got.changed.get(name, arguments[name]), want.changed.get(name, arguments[name])
    for name, (ours, theirs) in pairs.items():
        if found := _value_difference(ours, theirs, got.library.download, want.library.download):
            return f"{name} {found}"
    return None
