"""Reads a profile's timeline as Perfetto does, and checks what Perfetto needs of it."""

import json
import re
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace


class Trace:
    def __init__(self, path):
        events = json.loads(Path(path).read_text(encoding="utf-8"))["traceEvents"]
        names = [each for each in events if each["ph"] == "M" and "name" in each["args"]]
        self.processes = {each["pid"]: each["args"]["name"] for each in names if each["name"] == "process_name"}
        lanes = {(each["pid"], each["tid"]): each["args"]["name"] for each in names if each["name"] == "thread_name"}
        self.slices, self._by_lane = [], defaultdict(list)
        for each in sorted((each for each in events if each["ph"] == "X"), key=lambda each: (each["ts"], -each["dur"])):
            start, lane = round(each["ts"] * 1000), (each["pid"], each["tid"])
            new = SimpleNamespace(**each, start=start, end=start + round(each["dur"] * 1000), lane=lanes[lane])
            new.process, new.seconds = self.processes[new.pid], new.dur / 1e6
            assert 0 <= new.start < new.end
            assert not any(old.start <= start < old.end < new.end for old in self._by_lane[lane]), "two slices cross"
            self.slices.append(new)
            self._by_lane[lane].append(new)
        starts, ends = ({each["id"]: each for each in events if each["ph"] == phase} for phase in "sf")
        assert starts.keys() == ends.keys() and len(starts) == sum(each["ph"] == "s" for each in events)
        self.arrows = [
            SimpleNamespace(name=each["name"], source=self._around(each), target=self._around(ends[key]))
            for key, each in starts.items()
        ]
        assert all(each.source.start <= each.target.start for each in self.arrows), "Perfetto would turn an arrow round"

    def _around(self, end):
        time = round(end["ts"] * 1000)
        return [each for each in self._by_lane[end["pid"], end["tid"]] if each.start <= time <= each.end][-1]

    def named(self, name):
        return [each for each in self.slices if each.name == name]


def rows(text, head):
    """The rows of the printed table whose first heading this is, each as a dict."""
    if not (found := re.search(rf"^{head}  .*?\n(?=\n|\Z)", text, re.MULTILINE | re.DOTALL)):
        return []
    heads, *lines = (re.split(r" {2,}", line) for line in found[0].splitlines())
    return [dict(zip(heads, line, strict=False)) for line in lines]
