"""`parallel_for` and `parallel_reduce`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from towpath.arrays.array import Array, checked_dtype
from towpath.arrays.creation import share
from towpath.compiler.frontend import Reduction
from towpath.compiler.source import too_deep

from .kernels import Kernel, Launcher
from .launchers import build_launcher

Policy = int | range | tuple[int | range, ...]

_MOST_LAUNCHERS = 64  # for one kernel; an older one is rebuilt from the cache when it is needed again


def parallel_for(policy: Policy, kernel: Callable[..., Any], *args: Any) -> None:
    """Submits `kernel(*indexes, *args)` for every index of the policy. The iterations must be independent."""
    if type(kernel) is not Kernel:
        kernel = Kernel(kernel)
    function = kernel.kernel_function
    for launch in kernel._for:
        if launch(function, policy, args, None):
            return
    _launch_new(kernel._for, kernel, policy, args, None, None)


def parallel_reduce(
    policy: Policy,
    kernel: Callable[..., Any],
    *args: Any,
    op: Any = "sum",
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """Submits the sum of what the kernel returns, and gives it as a 0-d array, without waiting.

    Where the kernel returns a tuple, so does this; `op` and `dtype` may then be tuples, and `out` must be.
    """
    if type(kernel) is not Kernel:
        kernel = Kernel(kernel)
    function = kernel.kernel_function
    try:
        launchers = kernel._reduce[op, dtype]
    except (KeyError, TypeError):
        _reduction(op, dtype, out)
        launchers = kernel._reduce.setdefault((op, dtype), [])
    for launch in launchers:
        if (result := launch(function, policy, args, out)) is not None:
            return result
    return _launch_new(launchers, kernel, policy, args, _reduction(op, dtype, out), out)


def _launch_new(
    launchers: list[Launcher],
    kernel: Kernel,
    policy: Any,
    args: tuple[Any, ...],
    reduction: Reduction | None,
    out: Any,
) -> Any:
    # Other libraries' arrays fit no launcher, so a launch without them pays nothing for this.
    args = tuple(map(_with_towpath_arrays, args))
    for launch in launchers:
        if (result := launch(kernel.kernel_function, policy, args, out)) is not None:
            return result
    launch = build_launcher(kernel.kernel_function, kernel._check, policy, args, reduction, out)
    launchers.insert(0, launch)
    del launchers[_MOST_LAUNCHERS:]
    try:
        result = launch(kernel.kernel_function, policy, args, out)
    except RecursionError:
        launchers.remove(launch)
        raise too_deep(kernel.kernel_function.__name__) from None
    if result is None:
        raise RuntimeError(
            f"{kernel.kernel_function.__name__}: something that the kernel reads changed type during its launch."
        )
    return result


def _with_towpath_arrays(argument: Any) -> Any:
    return tuple(map(_with_towpath_arrays, argument)) if type(argument) is tuple else share(argument)


def _reduction(op: Any, dtype: Any, out: Any) -> Reduction:
    ops, dtypes, outs = (each if isinstance(each, tuple) else (each,) for each in (op, dtype, out))
    if not all(isinstance(each, str) and each == "sum" for each in ops):
        raise ValueError(f'parallel_reduce: op={op!r} is not available. Use "sum", or a tuple of them.')
    counts = {len(each) for each in (op, dtype, out) if isinstance(each, tuple)}
    for each in outs if out is not None else ():
        if not isinstance(each, Array):
            raise TypeError(
                f"parallel_reduce: out must be a 0-d Towpath array or a tuple of them, not {type(each).__name__}."
            )
        if each.ndim or not each._view.writable:
            raise ValueError(
                f"parallel_reduce: out is {'not 0-d' if each.ndim else 'read-only'}. It must be a writable 0-d array.\n"
                "Use tp.empty(()), or x[i, ...] for one element of x."
            )
        counts.add(len(outs))
    if len(counts) > 1:
        raise ValueError("parallel_reduce: op, dtype and out are for different numbers of terms.")
    return Reduction(
        counts.pop() if counts else None,
        tuple(None if each is None else checked_dtype(each) for each in dtypes),
        tuple(None if each is None else each.dtype for each in outs),
    )
