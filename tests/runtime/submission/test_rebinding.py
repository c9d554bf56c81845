"""A recorded block either replays as the loop around it would run, or is refused."""

import collections
import contextlib
import dataclasses
import functools  # noqa: F401, for the programs below
import gc
import re
import sys
import textwrap
import threading
import weakref
from types import ModuleType, SimpleNamespace  # noqa: F401

import numpy as np
import pytest
from support.common import needs_gpu

import towpath as tp

Pair = collections.namedtuple("Pair", "u v")


@dataclasses.dataclass(slots=True)
class Slotted:
    u: object

    def advance(self):
        self.u = self.u + 1


class Solver:
    total = residual = 0.0

    def accumulate(self, x):
        self.total += x.sum()

    def measure(self, x):
        self.residual = x.sum()
        x += self.residual

    def has_converged(self):
        return self.residual < 1


def swapping(old, new):
    while True:
        new[...] = old + 1
        old, new = new, old
        yield


def delegating(generator):
    yield from generator


def tripling(x):
    twice = x
    while True:
        yield
        twice = x * 2
        x += twice


@tp.kernel
def relax(i, new, old):
    new[i] = old[i] + 1


@contextlib.contextmanager
def wrapped():
    with tp.record() as recording:
        yield recording


# What comes before the block, the block, and the result. `a`, `b` and `c` stay alive, as a caller's arrays would.
REFUSED = {
    "x": ("x = a", "x = x + 1", "x"),
    "old": ("old, new = a, b", "launch(new, old)\nold, new = new, old", "old"),
    "u": ("u, v, w = a, b, c", "launch(w, u)\nu, v, w = v, w, u", "u"),
    "written": ("written, other = a, b", "written[...] = 7\nwritten, other = other, written", "b"),
    "rest": ("rest = a", "rest[:1] += 1\nrest = rest[1:]", "a"),
    "late": ("late = a", "if b is None:\n    late = c\nlate = late + 1", "late"),
    "inner": ("inner = a", "[inner] = [inner + k for k in (1,)]", "inner"),
    "total": ("total = first = a.sum()", "total += b.sum()", "total"),
    "s.u": ("s = Slotted(a)", "s.advance()", "s.u"),
    "go.__self__.u": ("go = Slotted(a).advance", "go()", "a"),
    "n.grid.u": ("n = SimpleNamespace(grid=SimpleNamespace(u=a))", "n.grid.u = n.grid.u + 1", "a"),
    "m.u": ("m = ModuleType('settings'); m.u = a", "m.u = m.u + 1", "m.u"),
    "d['u']": ("d = {'u': a}", "d['u'] = d['u'] + 1", "d['u']"),
    "pair[0]": ("pair = [a, b]", "launch(pair[1], pair[0])\npair.reverse()", "pair[0]"),
    "ring[0]": ("ring = collections.deque([a, b, c])", "launch(ring[1], ring[0])\nring.rotate(-1)", "a"),
    "state[0]": ("state = start = Pair(a, b)", "state = Pair(state.u + start.v, state.v)", "state.u"),
    "g": ("def bump():\n    global g\n    g = g + 1\nglobals()['g'] = a", "bump()", "g"),
    "seen": ("seen = a\nfollowing = lambda: seen + 1", "seen = following()", "seen"),
    "p.args[0].u": ("p = functools.partial(Slotted.advance, Slotted(a))", "p()", "a"),
    "handled": ("handled = a", "try:\n    {}[0]\nexcept KeyError:\n    handled = handled + 1", "a"),
    "looped": ("looped = a", "for _ in range(2):\n    b += 1\nlooped = looped + b", "a"),
    "cells[0]": ("cells = np.empty(1, object); cells[0] = a", "cells[0] = cells[0] + 1", "a"),
    "f.__kwdefaults__['s'].u": ("def f(*, s=Slotted(a)):\n    s.advance()", "f()", "a"),
}
IN_GENERATORS = {
    "new": ("steps = swapping(a, b)", "next(steps)", "a"),
    "started": ("steps = swapping(a, b); next(steps)", "next(steps)", "a"),
    "delegated": ("steps = delegating(swapping(a, b)); next(steps)", "next(steps)", "a"),
}
FROM_NUMBERS = {
    "total": ("total = 0", "total += a.sum()", "a"),
    "mean": ("mean = np.float32(0)", "mean = mean + a / 3", "a"),
    "s.total": ("s = Solver(); s.total = 0.0", "s.accumulate(a)", "a"),
    "t.total": ("t = Solver()", "t.accumulate(a)", "a"),
    "d['mass']": ("d = {'mass': 0.0}", "d['mass'] = d['mass'] + a.sum()", "a"),
    "sums[0]": ("sums = [0, 0]", "for k in range(2):\n    sums[k] += a[k]", "a"),
    "g": ("def add():\n    global g\n    g += a.sum()\nglobals()['g'] = 0", "add()", "a"),
}
RIGHT = {
    "in place": ("x = a", "x += 1\nx[...] = x * 2", "x"),
    "temporary": ("t = a", "t = a * 2\nt = t + 1\na += t", "a"),
    "temporary attribute": ("s = Slotted(c)", "s.u = a * 2\na += s.u", "a"),
    "loop variable": ("x = a", "for x in (a, b):\n    x += 1", "a + b"),
    "loop variable, nested": ("x = a", "for x in (a, b):\n    b += (lambda: x + 1)()", "b"),
    "two swaps": ("old, new = a, b", "for _ in range(2):\n    launch(new, old)\n    old, new = new, old", "old"),
    "chain": ("h = a", "h = a\nfor _ in range(3):\n    h = h + 1\nb += h", "b"),
    "same view": ("x = a[1:]", "x += 1\nx = x[...]", "a"),
    "unused names": ("x, y = b, c", "a += 1\nx, y = y, x", "a"),
    "growing list": ("kept = [a]", "a += 1\nkept.append(a * 2)", "kept[-1]"),
    "temporary of a loop": ("t = a", "for _ in range(2):\n    t = a * 2\nb += t", "b"),
    "temporary of a generator": ("steps = tripling(a); next(steps)", "next(steps)", "a"),
    "use after the block": ("t = a", "try:\n    a += abs(a)\nfinally:\n    b += 1\nt = a * 2", "t"),
    "replaced number": ("s = Solver()", "s.measure(a)", "a"),
    "number replaced on a branch": ("dt = 0.5", "if b is not None:\n    dt = b.max()\na += dt", "a"),
    "number set in the block": ("total = 0", "total = 0\nfor x in (a, b):\n    total += x.sum()", "total"),
    "number beside a counter": ("d = {'n': 0, 'sum': 0}", "d['n'] += 1\nd['sum'] = a.sum()", "d['sum']"),
    "helper's temporary": ("def f(x):\n    global g\n    g = x * 2\n    x += g\nglobals()['g'] = a", "f(a)", "a"),
}


def run(case, header, in_function, xp=tp, replays=3):
    before, block, result = case
    source = f"{before}\n{header}\n{textwrap.indent(block, '    ')}\nfinish(step)\nresults.append({result})"
    if in_function:
        source = f"def main(a, b, c):\n{textwrap.indent(source, '    ')}\nmain(a, b, c)"
    arrays = [xp.arange(4.0) + at for at in range(3)]
    names = {**globals(), **dict(zip("abc", arrays, strict=True)), "results": [], "__name__": "program"}
    if xp is tp:
        names |= {"launch": lambda *args: tp.parallel_for(4, relax, *args), "finish": lambda step: step.replay(replays)}
    else:
        names |= {"launch": lambda new, old: np.copyto(new, old + 1), "finish": int}
    exec(source, names)
    return names["results"][0].tolist()


HEADERS = ["with tp.record() as step:", "with wrapped() as step, tp.Queue():"]


@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize("name", REFUSED)
def test_a_name_that_moves_to_another_array_is_refused(name, in_function):
    tp.init("cpu")
    for header in HEADERS:
        with pytest.raises(RuntimeError, match="leaves another under that name") as caught:
            run(REFUSED[name], header, in_function)
        assert f"'{name}'" in str(caught.value) or name in ("old", "u")


@pytest.mark.parametrize("name", IN_GENERATORS)
def test_a_generators_variables_count(name):
    tp.init("cpu")
    with pytest.raises(RuntimeError, match="leaves another under that name"):
        run(IN_GENERATORS[name], HEADERS[0], False)


@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize("name", FROM_NUMBERS)
def test_a_number_that_grows_into_an_array_is_refused(name, in_function):
    tp.init("cpu")
    for header in HEADERS:
        with pytest.raises(RuntimeError, match=re.escape(f"reads the number that '{name}' names")):
            run(FROM_NUMBERS[name], header, in_function)


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_block_replays_as_numpys_loop(device, name):
    expected = run(RIGHT[name], "for step in range(3):", False, np)
    assert [run(RIGHT[name], header, inside) for header in HEADERS for inside in (False, True)] == [expected] * 4


def test_an_exit_stack_is_checked_too(device):
    x = start = tp.zeros(4)
    with pytest.raises(RuntimeError, match="'x'"), contextlib.ExitStack() as stack:
        stack.enter_context(tp.record())
        x = x + start


def test_recording_again_in_a_loop(device):
    x, holder = tp.zeros(4), SimpleNamespace()
    for _ in range(3):
        with tp.record() as step:
            y = holder.z = x + 1
            x[...] = y + holder.z
        step.replay()
    assert (x.tolist(), y.tolist()) == ([14] * 4, [7] * 4)


def test_the_check_keeps_no_array_and_leaves_locals_alone():
    tp.init("cpu")
    x = tp.zeros(4)
    with tp.record():
        x += 1
    gone = weakref.ref(x)
    del x
    assert gone() is None
    y, own = tp.zeros(4), locals()
    with tp.record():
        y += 1
    assert "gone" in own


def test_the_check_runs_no_property_and_bears_large_and_circular_objects():
    class Model:
        trap = property(lambda self: pytest.fail("a property ran"))

    tp.init("cpu")
    model = Model()
    model.itself, model.rows, model.u = model, [[at] for at in range(50_000)], (start := tp.zeros(4))
    with pytest.raises(RuntimeError, match=r"'model\.u'"), tp.record():
        model.u = model.u + start


@pytest.mark.parametrize("kind", [collections.deque, dict.fromkeys])
def test_another_thread_may_change_a_container_during_the_check(kind):
    tp.init("cpu")
    state, done, interval = (
        SimpleNamespace(u=tp.zeros(4), log=kind(range(9))),
        threading.Event(),
        sys.getswitchinterval(),
    )

    def keep_changing():
        while not done.is_set():
            if len(state.log) > 99:
                state.log.clear()
            state.log.append(0) if kind is collections.deque else state.log.setdefault(-len(state.log))

    (thread := threading.Thread(target=keep_changing)).start()
    sys.setswitchinterval(1e-6)
    try:
        for _ in range(300):
            with tp.record() as step:
                state.u += 1
            step.replay()
    finally:
        sys.setswitchinterval(interval)
        done.set()
        thread.join()
    assert state.u.tolist() == [300] * 4


def test_a_dictionary_may_change_whenever_garbage_is_collected():
    tp.init("cpu")
    state, thresholds = SimpleNamespace(u=tp.zeros(4), log=dict.fromkeys(range(9000), ())), gc.get_threshold()
    gc.callbacks.append(lambda *_: state.log.setdefault(-len(state.log), ()))  # as a finaliser or a thread may
    gc.set_threshold(500)
    try:
        with tp.record() as step:
            state.u += 1
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.pop()
    step.replay()
    assert state.u.tolist() == [1] * 4


@needs_gpu
def test_swapping_cupy_arrays_is_refused_on_cuda():
    cupy = pytest.importorskip("cupy")
    tp.init("cuda:0")
    old, new = cupy.zeros(4), cupy.zeros(4)
    with pytest.raises(RuntimeError, match="leaves another"), tp.record():
        tp.parallel_for(4, relax, new, old)
        old, new = new, old
