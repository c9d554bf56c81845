"""Writes random programs of the statements that the scheduler delays and groups, and runs them in NumPy and Towpath.

Every array holds int64, whose arithmetic wraps alike in any order. The arrays have few shapes, so that much can fuse.
"""

import contextlib
import random
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import towpath as tp

MOST_ARRAYS = 7


def _exported(x):
    return np.from_dlpack(x) if x.device.kind == "cpu" else x


def _replay_in_towpath(function, times):
    with tp.record() as recording:
        function()
    recording.replay(times)


def _replay_in_numpy(function, times):
    for _ in range(times):
        function()


class Program:
    def __init__(self, seed):
        self.seed, self.random, self.lines, self.names = seed, random.Random(seed), [], []
        self.shape = self.random.choice([(6,), (4, 4), (4, 5), (3, 3, 4)])
        self.numpy = {"xp": np, "np": np, "own": np.copy, "exported": np.asarray, "replay": _replay_in_numpy}
        self.numpy |= {"evaluate": lambda *_: None, "wait": int, "queue": contextlib.nullcontext()}
        self.ours = {"xp": tp, "np": np, "own": lambda x: x, "exported": _exported, "replay": _replay_in_towpath}
        self.ours |= {"evaluate": tp.evaluate, "wait": tp.wait, "queue": tp.Queue()}

    def run(self, length):
        writers = {self.create: 2, self.compute: 8, self.view: 3, self.assign: 7, self.update: 7, self.masked: 4}
        writers |= {self.loop: 1, self.replay: 0.3, self.fail: 0.5, self.export: 0.15, self.submit: 0.5, self.swap: 1}
        try:
            with ThreadPoolExecutor(1) as self.thread:
                while len(self.lines) < length:
                    (write,) = self.random.choices(list(writers), list(writers.values()))
                    self.execute(write() if len(self.names) > 2 else self.create())
                    if self.chance(0.05):
                        self.read(self.random.choice(self.names))
                    if len(self.names) > MOST_ARRAYS or (len(self.names) > 3 and self.chance(0.1)):
                        self.execute(f"del {self.random.choice(self.names)}")
            for name in self.random.sample(self.everything, len(self.everything)):
                self.read(name)
        except Exception as error:
            error.add_note("\n".join([f"The program of seed {self.seed}:", *self.lines]))
            raise

    def execute(self, line):
        if self.chance(0.05):
            line = f"with queue:\n{textwrap.indent(line, '    ')}"
        in_thread = self.chance(0.03)
        self.lines.append(line + "  # in another thread" * in_thread)
        with np.errstate(all="ignore"):
            exec(line, self.numpy)
        self.thread.submit(exec, line, self.ours).result() if in_thread else exec(line, self.ours)
        self.everything = [name for name in self.numpy if name[0] in "asm" and name[1:].isdigit()]
        self.names = [name for name in self.everything if name[0] == "a"]

    def read(self, name):
        self.lines.append(f"# reads {name}")
        if self.numpy[name].size and self.chance(0.3):
            index = tuple(self.random.randrange(extent) for extent in self.numpy[name].shape)
            assert self.ours[name][index].item() == self.numpy[name][index]
        np.testing.assert_array_equal(self.ours[name], self.numpy[name], strict=True)

    def chance(self, probability):
        return self.random.random() < probability

    def name(self):
        return self.random.choice(self.names)

    def result(self):
        return self.name() if self.names and self.chance(0.4) else f"a{len(self.lines)}"

    def axis(self):
        return self.random.randrange(len(self.shape))

    def along(self, axis, key):
        return "[" + ":, " * axis + key + "]"

    def whole(self, depth=2):
        """An expression of the program's shape."""
        if not depth or self.chance(0.25):
            return self.name()
        x, y, axis = self.whole(depth - 1), self.whole(depth - 1), self.axis()
        cut, number = self.random.randrange(1, self.shape[axis]), self.random.randrange(1, 9)
        head, tail = self.along(axis, f":{cut}"), self.along(axis, f"{cut}:")
        widths = [(cut, 0) if at == axis else (0, 0) for at in range(len(self.shape))]
        fold = self.random.choice(["sum", "max", "min"])
        choices = [f"({x} + {y})", f"({x} - {y})", f"({x} * {number})", f"({x} * {y})", f"({x} + {number})"] * 2
        choices += [f"xp.roll({x}, {self.random.randint(-5, 5)}, {axis})"] * 3
        choices += [f"xp.roll({x}, (1, -1), (0, -1))", f"xp.roll({x}, {number})", f"xp.flip({x}, {axis})"]
        choices += [f"xp.concatenate([{x}{tail}, {y}{head}], {axis})", f"xp.pad({x}{tail}, {widths})"]
        choices += [f"xp.concatenate([{x}{head} * 2, {y}{tail} + 1], {axis})", f"xp.where({self.mask(0)}, {x}, {y})"]
        choices += [f"({x} + {y}{self.along(axis, f'{cut - 1}:{cut}')})", f"({x} + {y}[{(1,) * len(self.shape)}])"]
        choices += [f"({x} - {y}.{fold}({axis}, keepdims=True))", f"({x} + {y}.{fold}(0))", f"({x} + {y}.{fold}())"]
        choices += [f"{x}.copy()", f"{x}.reshape(-1).reshape({self.shape})", f"{x}[None].T.T[0]"]
        choices += [f"({x} + xp.arange({self.shape[-1]})[::-1])", f"xp.broadcast_to({x}[1], {self.shape}).copy()"]
        choices += [f"{x}[xp.arange({self.shape[0]}) * {number} % {self.shape[0]}]"]
        choices += [f"({x} + {y}[{self.mask(0)}].sum())"]
        choices += [f"{x}.swapaxes(0, 1).copy()"] * (self.shape[:1] == self.shape[1:2])
        return self.random.choice(choices)

    def mask(self, depth=1):
        held = [name for name in self.everything if name[0] == "m"]
        return self.random.choice(held) if held and self.chance(0.4) else f"({self.whole(depth)} % 3 > 0)"

    def windows(self):
        """Two indexes that select the same shape."""
        if self.chance(0.5):
            return "[...]", "[...]"
        keys = [["1:", ":-1", ":0:-1"], ["0", "1", "-1"], [":2", "::-2" if self.shape[0] < 5 else "1:3"], [":"]]
        chosen = [self.random.choice(keys[:2] + keys[3:] if at else keys) for at in range(len(self.shape))]
        return ("[" + ", ".join(map(self.random.choice, chosen)) + ", ...]" for _ in range(2))

    def create(self):
        values = np.random.default_rng(self.random.randrange(99)).integers(-9, 9, self.shape).tolist()
        makers = [f"xp.asarray({values})"] * 3 + [f"xp.zeros({self.shape}, int)", f"xp.full({self.shape}, 3, int, 'F')"]
        return f"{self.result()} = {self.random.choice(makers)}"

    def compute(self):
        kind = self.random.random()
        if kind < 0.1:
            return f"m{self.random.randrange(2)} = {self.whole(1)} % 3 > 0"
        if kind < 0.2:
            selected = self.random.choice([f"[{self.mask()}] * 2", f".sum({self.axis()})", ".max()", "[1]", "[1:]"])
            return f"s{self.random.randrange(3)} = {self.whole(1)}{selected}"
        # NumPy's layouts decide which reshapes are views, and test_layouts.py compares those.
        return f"{self.result()} = {self.whole(self.random.randint(1, 3))} + 0"

    def view(self):
        key = self.random.choice(["[...]", self.along(self.axis(), "::-1")])
        return f"{self.result()} = {self.random.choice([self.name(), f'({self.whole(1)} * 2)'])}{key}"

    def assign(self):
        own, other = self.windows()
        value = self.random.choice([f"own({self.whole()}{other})"] * 3 + [f"{self.whole()}{other} + 1", "7"])
        return f"{self.name()}{own} = {value}"

    def update(self):
        own, other = ("", "") if self.chance(0.5) else self.windows()
        return f"{self.name()}{own} {self.random.choice('+-*')}= own({self.whole()}{other})"

    def swap(self):
        first, second = self.name(), self.name()
        return f"{first}[...], {second}[...] = {second}.copy(), {first} + 1"

    def masked(self):
        x, y, mask = self.name(), self.name(), self.mask()
        return self.random.choice(
            [
                f"{x}[{mask}] = {x}[{mask}] * {y}[{mask}] + 1",
                f"{x}[{mask}] += {self.random.choice(['2', f'{y}[{mask}]'])}",
                f"{x}[{mask}] = {self.random.choice(['5', f'{y}.max()'])}",
                f"s0 = {x}[{mask}] + 3; {x}[{mask}] = s0",
                f"s1 = {y}[{mask}]; s1 *= 2; {x}[{mask}] = s1",
            ]
        )

    def loop(self):
        def rebind():
            return f"{self.name()} = {self.whole()} + {self.name()}"

        body = [
            self.random.choice([rebind, rebind, self.update, self.assign])() for _ in range(self.random.randint(1, 3))
        ]
        return f"for _ in range({self.random.choice([2, 3, 12])}):\n" + textwrap.indent("\n".join(body), "    ")

    def replay(self):
        x, y, z = self.name(), self.name(), self.name()
        body = f"{x}[...] = xp.roll({y} * 2, 1, 0) + {z}[::-1]; {y}[{z} > 0] += 1"
        return f"def step(): {body}\nreplay(step, {self.random.randint(1, 3)})"

    def fail(self):
        return f"try: {self.update()}; {self.name()}[...] = {self.whole()}[1:]\nexcept ValueError: pass"

    def export(self):
        return f"exported({self.name()})[0] += 1"

    def submit(self):
        return "wait()" if self.chance(0.3) else f"evaluate({self.name()}, {self.name()})"
