"""`parallel_for`, `parallel_reduce` and `parallel_scan`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from towpath.arrays.core.creation import share
from towpath.compiler.frontend.source import too_deep

from .kernels import Kernel
from .launchers import Launcher, launch_if_fitting
from .reducers import checked_reduction
from .teams import Teams

if TYPE_CHECKING:
    from towpath.compiler.frontend.reducers import Reduction
    from towpath.compiler.ir.nodes import Scan

Policy = int | range | tuple[int | range, ...] | Teams

_MOST_LAUNCHERS = 64  # for one kernel; an older one is rebuilt from the cache when it is needed again


def parallel_for(policy: Policy, kernel: Callable[..., Any], *args: Any) -> None:
    """Submits `kernel(*indexes, *args)` for every index of the policy. The iterations must be independent."""
    if type(kernel) is not Kernel:
        kernel = Kernel(kernel)
    if launch_if_fitting(kernel._for, kernel.kernel_function, policy, args, None) is None:
        _launch_new(kernel._for, kernel, policy, args, None, None)


def parallel_reduce(
    policy: Policy,
    kernel: Callable[..., Any],
    *args: Any,
    op: Any = "sum",
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """Submits the combination by `op` of what the kernel returns, and gives it as a 0-d array, without waiting.

    `op` is "sum", "prod", "min", "max", "any", "all", "argmin", "argmax" or a `Reducer`. Where the kernel returns
    a tuple, so does this; `op` and `dtype` may then be tuples, and `out` must be.
    """
    return _fold(policy, kernel, args, op, dtype, out, None)


def parallel_scan(
    policy: Policy,
    kernel: Callable[..., Any],
    *args: Any,
    op: Any = "sum",
    dtype: Any = None,
    out: Any = None,
    exclusive: bool = False,
) -> Any:
    """As `parallel_reduce`, but gives a 1-d array of the result after each term or, if `exclusive`, before it.

    The kernel may run more than once for each index, so it cannot write arrays.
    """
    return _fold(policy, kernel, args, op, dtype, out, "exclusive" if exclusive else "inclusive")


def _fold(policy: Any, kernel: Any, args: tuple[Any, ...], op: Any, dtype: Any, out: Any, scan: Scan | None) -> Any:
    if type(kernel) is not Kernel:
        kernel = Kernel(kernel)
    try:
        launchers = kernel._reduce[op, dtype, scan]
    except (KeyError, TypeError):
        checked_reduction(op, dtype, out, scan)
        if len(kernel._reduce) > _MOST_LAUNCHERS:  # as when a loop makes a new Reducer each time
            kernel._reduce.clear()
        launchers = kernel._reduce.setdefault((op, dtype, scan), [])
    if (result := launch_if_fitting(launchers, kernel.kernel_function, policy, args, out)) is not None:
        return result
    return _launch_new(launchers, kernel, policy, args, checked_reduction(op, dtype, out, scan), out)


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
    if (result := launch_if_fitting(launchers, kernel.kernel_function, policy, args, out)) is not None:
        return result
    from .launcher_building import build_launcher  # with the compiler's front end, which importing Towpath can skip

    launch = build_launcher(kernel.kernel_function, kernel._options, policy, args, reduction, out, launchers)
    launchers.insert(0, launch)
    del launchers[_MOST_LAUNCHERS:]
    try:
        result = launch_if_fitting([launch], kernel.kernel_function, policy, args, out)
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
