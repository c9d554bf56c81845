"""Reads a profile's timeline as Perfetto does, and checks what Perfetto needs of it."""

import json
import re
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace


class Trace:
    def __init__(self, path):
        events = json.loads(Path(path).read_text(encoding="utf-8"))["traceEvents"]
        names = [event for event in events if event["ph"] == "M" and "name" in event["args"]]
        self.processes = {event["pid"]: event["args"]["name"] for event in names if event["name"] == "process_name"}
        lanes = {
            (event["pid"], event["tid"]): event["args"]["name"] for event in names if event["name"] == "thread_name"
        }
        self.slices, self._by_lane = [], defaultdict(list)
        for event in sorted(
            (event for event in events if event["ph"] == "X"), key=lambda event: (event["ts"], -event["dur"])
        ):
            start, lane = round(event["ts"] * 1000), (event["pid"], event["tid"])
            new = SimpleNamespace(**event, start=start, end=start + round(event["dur"] * 1000), lane=lanes[lane])
            new.process, new.seconds = self.processes[new.pid], new.dur / 1e6
            assert 0 <= new.start < new.end
            assert not any(old.start <= start < old.end < new.end for old in self._by_lane[lane]), "two slices cross"
            self.slices.append(new)
            self._by_lane[lane].append(new)
        starts, ends = ({event["id"]: event for event in events if event["ph"] == phase} for phase in "sf")
        assert starts.keys() == ends.keys() and len(starts) == sum(event["ph"] == "s" for event in events)
        self.arrows = [
            SimpleNamespace(name=event["name"], source=self._around(event), target=self._around(ends[key]))
            for key, event in starts.items()
        ]
        assert all(arrow.source.start <= arrow.target.start for arrow in self.arrows), (
            "Perfetto would turn an arrow round"
        )

    def _around(self, end):
        time = round(end["ts"] * 1000)
        return [event for event in self._by_lane[end["pid"], end["tid"]] if event.start <= time <= event.end][-1]

    def named(self, name):
        return [event for event in self.slices if event.name == name]


def rows(text, head):
    """The rows of the printed table whose first heading this is, each as a dict."""
    if not (found := re.search(rf"^{head}  .*?\n(?=\n|\Z)", text, re.MULTILINE | re.DOTALL)):
        return []
    heads, *lines = (re.split(r" {2,}", line) for line in found[0].splitlines())
    return [dict(zip(heads, line, strict=False)) for line in lines]
