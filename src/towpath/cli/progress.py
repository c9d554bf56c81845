"""The progress bar, which is drawn on standard error and only on a terminal."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn


class SolveProgress:
    """One bar that pulses while files are read and written, and fills as the residual falls."""

    def __init__(self, display: Progress) -> None:
        self._display = display
        self._task = display.add_task("Starting", total=None, detail="")

    def stage(self, description: str) -> None:
        # A task that has had a total cannot go back to pulsing.
        self._display.remove_task(self._task)
        self._task = self._display.add_task(description, total=None, detail="")

    def iteration_callback(self, rtol: float, maxiter: int) -> Callable[[int, float], None] | None:
        """Return the solver's callback, or None where there is nothing to draw."""
        if self._display.disable:
            return None
        furthest = 0.0

        def advance(iterations: int, residual: float) -> None:
            nonlocal furthest
            # The residual also rises, and the bar should not run backwards.
            furthest = max(furthest, fraction_done(iterations, residual, rtol, maxiter))
            detail = f"iteration {iterations:,}, residual {residual:.1e}"
            self._display.update(self._task, total=1.0, completed=min(furthest, 0.999), detail=detail)

        return advance


def fraction_done(iterations: int, residual: float, rtol: float, maxiter: int) -> float:
    """Return the share of the digits gained or of the iterations spent, whichever is larger."""
    digits = math.log(residual) / math.log(rtol) if 0 < residual < 1 and 0 < rtol < 1 else 0.0
    return min(1.0, max(digits, iterations / max(maxiter, 1)))


@contextmanager
def solve_progress(shown: bool) -> Iterator[SolveProgress]:
    console = Console(stderr=True)
    display = Progress(
        TextColumn("{task.description}"),
        BarColumn(bar_width=24),
        TextColumn("{task.fields[detail]}"),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        # Rich alone would take a pipe for a terminal when FORCE_COLOR is set.
        disable=not (shown and sys.stderr.isatty() and console.is_interactive),
    )
    progress = SolveProgress(display)
    try:
        display.start()
        yield progress
    finally:
        if not display.disable:
            display.stop()
