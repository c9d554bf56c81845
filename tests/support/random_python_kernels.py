"""Writes random kernels with no regard for types, to be compared with the plain Python function.

A few names are reused for Python's numbers and for NumPy's narrow ones, on every kind of path. Nothing here knows the
compiler's rules: what a kernel should give, or raise, is what calling the function gives.
"""

import ast
import random
import warnings

import numpy as np

ITERATIONS = 48
NAMES = ["a", "b", "c"]
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]
LITERALS = ["0", "1", "2", "-1", "7", "100", "300", "-200", "70000"]


class Writer:
    """`whole` kernels have only integers, and so may use any operator on any name."""

    PRELUDE = ("import math", "import numpy as np")
    LOCALS = ()  # the first lines of each function

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.choice = self.random.choice
        self.whole = seed % 2 == 0
        dtypes = self.random.sample(INTEGERS, 2) if self.whole else ["float32", self.choice([*INTEGERS, "float64"])]
        self.arrays = {name: self.array(dtype) for name, dtype in zip("xy", dtypes, strict=True)}
        self.number = self.choice([3, 200, -5] if self.whole else [3, 0.1, np.float64(0.1)])
        self.stored = self.choice(INTEGERS if self.whole else ["float32", "int32", "uint8"])
        self.has_helper = False
        self.count = 0

    def array(self, dtype):
        if np.dtype(dtype).kind == "f":
            return np.array([self.choice([0.0, self.random.uniform(-9, 9)]) for _ in range(ITERATIONS)], dtype)
        limits = np.iinfo(dtype)
        usual = [0, 1, 2, 3, 5, 100, max(limits.min, -3), min(limits.max, 2**31), max(limits.min, -(2**31))]
        return np.array([self.choice(usual) for _ in range(ITERATIONS)], dtype)

    def element(self):
        return f"{self.choice('xy')}[i - {self.random.randint(0, 5)}]"

    def leaf(self):
        floats = [] if self.whole else ["0.0", "0.1", "1e9"]
        return self.choice([*NAMES, *NAMES, self.element(), self.element(), "i", "n", self.choice(LITERALS + floats)])

    def test(self):
        if self.random.random() < 0.5:
            return f"i % {self.random.randint(2, 5)} == {self.random.randint(0, 1)}"
        return f"{self.choice(NAMES)} {self.choice(['<', '>', '<=', '==', '!='])} {self.leaf()}"

    def expression(self, depth):
        if depth == 0 or self.random.random() < 0.25:
            return self.leaf()
        forms = ["({} + {})", "({} + {})", "({} - {})", "({} * {})", "min({}, {})", "max({}, {})", "({} or {})"]
        forms += [f"({{}} if {self.test()} else {{}})", "({}, {})[i % 2]", "(-{})", "abs({})", "int({})"]
        if self.whole:
            forms += ["({} // {})", "({} % {})", "({} & {})", "({} ^ {})", "({} >> {} % 9)", "({} ** ({} % 3))"]
        else:
            forms += ["({} / {})", "({} * {})", "float({})", "np.float32({})", "math.sqrt(abs({}))"]
        forms += ["helper(i, {}, {}, x, y, n)"] * self.has_helper
        return self.choice(forms).format(self.expression(depth - 1), self.expression(depth - 1))

    def block(self, depth, in_loop, ending):
        lines = [line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth, in_loop, ending)]
        return [f"    {line}" for line in lines]

    def statement(self, depth, in_loop, ending):
        name, other = self.random.sample(NAMES, 2)
        form = self.choice(["assign", "assign", "update", "update", "swap", "leave"] + ["if", "for", "while"] * depth)
        if form == "assign":
            return [f"{name} = {self.expression(2)}"]
        if form == "update":
            return [f"{name} {self.choice('++-*')}= {self.expression(1)}"]
        if form == "swap":
            return [f"{name}, {other} = {self.expression(1)}, {name}"]
        if form == "leave":
            return [f"if {self.test()}:", f"    {self.choice(['break', 'continue']) if in_loop else ending()}"]
        inner = self.block(depth - 1, in_loop or form != "if", ending)
        orelse = ["else:", *self.block(0, in_loop, ending)] if self.random.random() < 0.3 else []
        if form == "if":
            return [f"if {self.test()}:", *inner, *orelse]
        if form == "for":
            items = self.choice(["range(i % 4)", "range(3)", "range(i % 5, 0, -2)", f"({self.leaf()}, {self.leaf()})"])
            return [f"for {self.choice([name, '_'])} in {items}:", *inner, *orelse]
        self.count += 1
        turn = f"turn{self.count}"
        return [f"{turn} = 0", f"while {turn} < i % 3:", f"    {turn} += 1", *inner, *orelse]

    def source(self):
        def result():
            return f"return {self.expression(1)}"

        first = [f"    {line}" for line in self.LOCALS]
        lines = [*self.PRELUDE, "def helper(i, a, b, x, y, n):", "    c = 0", *first]
        lines += [*self.block(1, False, result), f"    {result()}"]
        self.has_helper = True
        starts = [self.choice([self.element(), self.choice(LITERALS), "i" if self.whole else "0.0"]) for _ in NAMES]
        lines += ["def kernel(at, chosen, out, stored, x, y, n):", "    i = int(chosen[at])"]
        lines.append(f"    {', '.join(NAMES)} = {', '.join(starts)}")
        lines += first
        for _ in range(2):
            lines += self.block(2, False, lambda: "return")
        # The products show a type that is too wide, and the others one that is too narrow.
        for at, name in enumerate(NAMES):
            lines.append(f"    out[i, {at}], out[i, {at + 3}] = {name}, {name} * 101{'' if self.whole else '.1'}")
        lines.append(f"    if i % 4 == 0: stored[i] = {self.choice(NAMES)}")
        return "\n".join(lines)

    def outputs(self):
        return np.zeros((ITERATIONS, 6), "int64" if self.whole else "float64"), np.zeros(ITERATIONS, self.stored)


class EverydayWriter(Writer):
    """Also uses lists, generators, iterators, inner functions, named tuples, dataclasses, dictionaries and `raise`."""

    PRELUDE = (
        *Writer.PRELUDE,
        "import collections, dataclasses",
        "TABLE = {0: 5, 1: -2, 2: np.int16(300), 'key': 7}",
        "class Pair(collections.namedtuple('Pair', 'p q')):",
        "    def gap(self): return self.q - self.p",
        "@dataclasses.dataclass",
        "class Box:",
        "    held: int",
        "    def swap(self, new):",
        "        old, self.held = self.held, new",
        "        return old",
    )
    LOCALS = ("items, box = [1, x[i], i], Box(y[i])", "def inner(u, v=a): return u - v if i % 3 else b")

    def leaf(self):
        others = ["items[i % 3]", "items[-1]", "box.held", "TABLE[i % 3]", "TABLE['key']", "TABLE.get(i % 5, 1)"]
        return self.choice(others) if self.random.random() < 0.3 else super().leaf()

    def expression(self, depth):
        if depth == 0 or self.random.random() < 0.6:
            return super().expression(depth)
        forms = ["Pair({}, {}).gap()", "Pair(q={}, p={})[i % 2]", "inner({})", "inner({}, {})", "box.swap({})"]
        forms += ["[u * 2 for u in ({}, {})][i % 2]", "max((u for u in x[i : i + i % 3]), default={})"]
        forms += ["min([{}, {}], key=abs)", "int(any(u > {} for u in y[i % 7 : 5]))", "(lambda u: u + {})({})"]
        # From Python 3.12 on, a sum of its own floats is compensated.
        forms += ["sum(u * {} for u in range(i % 4) if u != 1)", "round({}, -1)"] * self.whole
        return self.choice(forms).format(self.expression(depth - 1), self.expression(depth - 1))

    def statement(self, depth, in_loop, ending):
        name, other = self.random.sample(NAMES, 2)
        form = self.choice(["item", "field", "raise", *["plain"] * 4, *["for", "last"] * depth])
        if form == "plain":
            return super().statement(depth, in_loop, ending)
        if form in ("item", "field"):
            target = self.choice(["items[i % 3]", "items[0]"]) if form == "item" else "box.held"
            return [f"{target} {self.choice(['', '+', '-'])}= {self.expression(1)}"]
        if form == "raise":
            return [f"if i % 11 == 5 and {self.test()}: raise KeyError(f'at {{i}}')"]
        inner = self.block(depth - 1, True, ending)
        if form == "last":
            self.count += 1
            return [f"for last{self.count} in reversed(range(i % 13 and 2)):", *inner, f"{name} = last{self.count}"]
        loops = ["enumerate(x[i : i + 2], 3)", "zip(reversed(y), range(i % 4))", "np.ndindex(i % 3, 2)"]
        return [f"for {name}, {other} in {self.choice(loops)}:", *inner]


class BeyondKernels(Exception):
    """An iteration meets one of the two documented differences: ints beyond 64 bits, or floats that raise."""


class _Watcher(ast.NodeTransformer):
    """Passes each result through `watched`, which changes nothing."""

    def visit_BinOp(self, node):
        return ast.Call(ast.Name("watched", ast.Load()), [self.generic_visit(node)], [])

    visit_Call = visit_UnaryOp = visit_BinOp

    def visit_AugAssign(self, node):
        check = ast.parse(f"watched({ast.unparse(node.target)})").body
        return [self.generic_visit(node), *check]


def _watched(value):
    if type(value) is int and abs(value) >= 2**53:  # from where their quotients are rounded twice
        raise BeyondKernels
    return value


def in_python(writer, source):
    """The outputs, the iterations that end normally, and the type of error that each of the others raises."""
    names = {"watched": _watched, "__name__": __name__}
    exec(compile(ast.fix_missing_locations(_Watcher().visit(ast.parse(source))), "<plain>", "exec"), names)
    outputs, ending, raising = writer.outputs(), [], {}
    for i in range(ITERATIONS):
        try:
            with warnings.catch_warnings(action="ignore"):
                names["kernel"](0, [i], *outputs, *writer.arrays.values(), writer.number)
            ending.append(i)
        except BeyondKernels:
            pass
        except (KeyError, UnboundLocalError) as error:
            raising[i] = type(error)
        except (ArithmeticError, ValueError) as error:
            if writer.whole or isinstance(error, OverflowError) or "NaN" in str(error):
                raising[i] = type(error)
    return outputs, ending, raising
