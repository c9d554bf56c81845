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

        lines = ["import math", "import numpy as np", "def helper(i, a, b, x, y, n):", "    c = 0"]
        lines += [*self.block(1, False, result), f"    {result()}"]
        self.has_helper = True
        starts = [self.choice([self.element(), self.choice(LITERALS), "i" if self.whole else "0.0"]) for _ in NAMES]
        lines += ["def kernel(at, chosen, out, stored, x, y, n):", "    i = int(chosen[at])"]
        lines.append(f"    {', '.join(NAMES)} = {', '.join(starts)}")
        for _ in range(2):
            lines += self.block(2, False, lambda: "return")
        # The products show a type that is too wide, and the others one that is too narrow.
        for at, name in enumerate(NAMES):
            lines.append(f"    out[i, {at}], out[i, {at + 3}] = {name}, {name} * 101{'' if self.whole else '.1'}")
        lines.append(f"    if i % 4 == 0: stored[i] = {self.choice(NAMES)}")
        return "\n".join(lines)

    def outputs(self):
        return np.zeros((ITERATIONS, 6), "int64" if self.whole else "float64"), np.zeros(ITERATIONS, self.stored)


class BeyondKernels(Exception):
    """An iteration meets one of the two documented differences: ints beyond 64 bits, or floats that raise."""


class _Watcher(ast.NodeTransformer):
    """Passes each result through `watched`, which changes nothing."""

    def visit_BinOp(self, node):
        return ast.Call(ast.Name("watched", ast.Load()), [self.generic_visit(node)], [])

    visit_Call = visit_UnaryOp = visit_BinOp

    def visit_AugAssign(self, node):
        check = ast.Call(ast.Name("watched", ast.Load()), [ast.Name(node.target.id, ast.Load())], [])
        return [self.generic_visit(node), ast.Expr(check)]


def _watched(value):
    if type(value) is int and abs(value) >= 2**53:  # from where their quotients are rounded twice
        raise BeyondKernels
    return value


def in_python(writer, source):
    """The outputs, the iterations that end normally, and the type of error that each of the others raises."""
    names = {"watched": _watched}
    exec(compile(ast.fix_missing_locations(_Watcher().visit(ast.parse(source))), "<plain>", "exec"), names)
    outputs, ending, raising = writer.outputs(), [], {}
    for i in range(ITERATIONS):
        try:
            with warnings.catch_warnings(action="ignore"):
                names["kernel"](0, [i], *outputs, *writer.arrays.values(), writer.number)
            ending.append(i)
        except BeyondKernels:
            pass
        except (ArithmeticError, ValueError) as error:
            if writer.whole or isinstance(error, OverflowError) or "NaN" in str(error):
                raising[i] = type(error)
    return outputs, ending, raising
