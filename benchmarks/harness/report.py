"""Results as a table, and as JSON."""

import itertools
import json
import platform
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

import towpath as tp
from harness.measure import Row


def show(rows):
    """One line for each piece of work, with its best peer."""
    table = Table("Work", "Towpath", "Best peer", "Times as fast", "Target", title=f"Towpath on {tp.device()}")
    for work, same in itertools.groupby(rows, lambda row: row.work):
        same = list(same)
        best = min(same, key=lambda row: row.ratio or 0)
        peer, ratio = (f"{best.theirs:.4g} {best.peer}", f"{best.ratio:.2f}") if best.peer else ("", "")
        targets = (_verdict(row, row is best) for row in same if row.target is not None)
        table.add_row(*map(Text, (work, f"{best.ours:.4g} {best.unit}", peer, ratio, "; ".join(targets))))
    Console(width=150).print(table)


def _verdict(row, is_shown):
    other = "" if is_shown else f" ({row.ratio:.2f} times {row.peer})"
    return f"{row.target:.3g} {'met' if row.met else 'MISSED'}{other}"


def as_json(row):
    return {**row._asdict(), "ratio": row.ratio, "met": row.met}


def from_json(entry):
    return Row(*(entry[name] for name in Row._fields))


def write(path, rows, left_out):
    about = {"towpath": tp.__version__, "python": platform.python_version(), "device": str(tp.device())}
    text = json.dumps({**about, "rows": [*map(as_json, rows)], "left_out": left_out}, indent=1, ensure_ascii=False)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text + "\n", encoding="utf-8")
