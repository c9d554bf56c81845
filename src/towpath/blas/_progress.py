"""What `progress=` asks for: a function that is told the fraction done, or a bar."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ._execution import Report


@contextmanager
def reporting(name: str, progress: bool | Report | None) -> Iterator[Report | None]:
    if callable(progress):
        yield progress
        progress(1.0)
    elif progress:
        from rich.console import Console
        from rich.progress import Progress

        # Rich alone would take a pipe for a terminal when FORCE_COLOR is set.
        hidden = not (sys.stderr and sys.stderr.isatty())
        with Progress(console=Console(stderr=True, quiet=hidden), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(name, total=1.0)
            yield lambda done: bar.update(task, completed=done)
    else:
        yield None
