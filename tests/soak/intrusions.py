"""Calls a function at a chosen point of Towpath's code, as Python would a signal handler or a finaliser."""

import ast
import dis
import functools
import inspect
import linecache
import os
import sys
from collections import Counter
from typing import NamedTuple

import towpath

PACKAGE = os.path.dirname(towpath.__file__) + os.sep
SIMULATOR = os.path.join(PACKAGE, "backends", "sim", "")
NOP = dis.opmap["NOP"]


class Place(NamedTuple):
    file: str
    line: int
    instruction: int
    event: str


@functools.cache
def _lines_out_of_reach(file):
    """A hook can get between a `with` or `try` and its cleaning up, where Python never runs a handler.

    The calls on these lines are points all the same.
    """
    lines = set()
    for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
        if isinstance(node, ast.With):
            lines.update(range(node.lineno, node.body[0].lineno))
        elif isinstance(node, ast.Try):
            if node.finalbody:
                lines.update(range(node.lineno, node.body[0].lineno + 1))
            for part in (*node.handlers, *node.finalbody):
                lines.update(range(part.lineno, part.end_lineno + 1))
    return lines


def _is_driver_call(frame):
    return frame.f_code.co_name in ("call", "load") and frame.f_code.co_filename.startswith(SIMULATOR)


def _is_in_driver(frame):
    """A real driver is C, where Python runs no handler."""
    while frame and not _is_driver_call(frame):
        frame = frame.f_back
    return frame is not None


class Intruder:
    """The points are each line, the start of each function, and the end of each call to C or to the driver."""

    def __init__(self, place=None, visit=0, action=None):
        self.visits, self.has_acted = Counter(), False
        self._place, self._visit, self._action = place, visit, action
        self._files = place.file if place else PACKAGE

    def run(self, function):
        hooks = sys.gettrace(), sys.getprofile()
        event = self._place and self._place.event
        sys.settrace(self._trace if event in (None, "line") else None)
        sys.setprofile(self._profile if event != "line" else None)
        try:
            function()
        finally:
            sys.setprofile(hooks[1])
            sys.settrace(hooks[0])

    def _trace(self, frame, event, _):
        code = frame.f_code
        if not code.co_filename.startswith(self._files):
            return None
        is_in_reach = code.co_code[frame.f_lasti] != NOP and frame.f_lineno not in _lines_out_of_reach(code.co_filename)
        if event == "line" and is_in_reach:
            self._pass(frame, event)
        return self._trace

    def _profile(self, frame, event, _):
        if event == "return" and _is_driver_call(frame):
            self._pass(frame.f_back, "driver")
        # Python closes an unfinished generator by resuming it, which is not a point.
        elif event == "c_return" or (event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR):
            self._pass(frame, event)

    def _pass(self, frame, event):
        if not frame.f_code.co_filename.startswith(self._files):
            return
        place = frame.f_code.co_filename, frame.f_lineno, frame.f_lasti, event
        if self._place in (None, place) and not _is_in_driver(frame):
            self.visits[Place(*place)] += 1
            if self.visits[place] == self._visit:
                self.has_acted = True
                sys.settrace(None)
                sys.setprofile(None)
                self._action()


def places_of(function):
    """Each place that the function passes, with how often it does."""
    (intruder := Intruder()).run(function)
    return intruder.visits
