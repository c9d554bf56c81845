"""Writes random kernels whose results are defined bit for bit, whatever the device.

Each name keeps one type, and only an index can fault: `random_python_kernels` does the opposite. Floats are
multiplied only where the product is exact, as complex products and sums may be worked out in another order. What a
library may round differently goes straight to the array `rough`, and feeds nothing else.
"""

import math
import random
import re
from typing import Any, NamedTuple

import numpy as np

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
DTYPES = ["bool", *INTEGERS, "float32", "float64", "complex64", "complex128"]
LENGTH = 41
ROUGH_FUNCTIONS = "exp expm1 log log1p sin cos tanh arctan cbrt".split()

PRELUDE = '''import math

import numpy as np

import towpath as tp

OPTIONS = {}


def coarse(x):
    """At most eight bits, so that products and sums are exact."""
    return np.trunc(np.fmod(x, 256))
'''


class Term(NamedTuple):
    text: str
    sample: Any  # a number of its type
    few_bits: bool = False

    @property
    def kind(self):
        return np.asarray(self.sample).dtype.kind


class Case(NamedTuple):
    source: str  # of a module with the function `kernel`
    policy: Any
    buffers: dict  # NumPy arrays, by parameter
    keys: dict  # the slices of them that the kernel is given
    numbers: list  # the arguments after the arrays
    pattern: str  # the function of Towpath that runs it, with the module's OPTIONS


def _promoted(*samples):
    if any(isinstance(sample, np.generic) for sample in samples):
        return np.result_type(*samples).type(1)
    return np.result_type(*samples).type(1).item()


def applied(template, *terms):
    """Plain Python gives the type. None where it refuses, or gives a float16."""
    operands = terms[: template.count("{}")]
    if len(operands) > 1 and all(term.kind in "biu" for term in operands):
        # Python's ints can overflow a narrow operand, or be divided by zero.
        terms = [cast(term, np.int64(1)) if type(term.sample) in (bool, int) else term for term in terms]
    try:
        with np.errstate(all="ignore"):
            text = template.format(*"abc")
            result = eval(text, {"np": np, "math": math}, dict(zip("abc", (t.sample for t in terms), strict=False)))
    except TypeError:
        return None
    if isinstance(result, np.float16):
        return None
    return Term(template.format(*(term.text for term in terms)), type(result)(1))


def literal(value):
    if isinstance(value, np.generic):
        return f"np.{value.dtype}({literal(value.item())})"
    if isinstance(value, complex):
        return f"complex({literal(value.real)}, {literal(value.imag)})"
    return f"({value!r})".replace("inf", "math.inf").replace("nan", "math.nan")


def cast(term, sample):
    name = f"np.{sample.dtype}" if isinstance(sample, np.generic) else type(sample).__name__
    real = ".real" if term.kind == "c" and "complex" not in name else ""
    text = term.text + real
    if isinstance(sample, int | np.integer) and type(sample) is not bool:
        # Only NumPy's own numbers wrap.
        text = (
            text if isinstance(term.sample, np.generic) else f"np.{'int64' if term.kind in 'bi' else 'float64'}({text})"
        )
        text = f"np.int64({text})" if type(sample) is int else text
    return Term(f"{name}({text})", sample)


def stored_as(term, dtype):
    """The text of a value that an array of this dtype takes without a fault."""
    return cast(term, np.dtype(dtype).type(1)).text if np.dtype(dtype).kind in "iu" else term.text


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.choice, self.randint = self.random.choice, self.random.randint
        self.arrays = {}  # the dtype and shape of those that are read
        self.variables, self.fixed, self.globals, self.counters, self.helpers = [], [], [], [], []
        self.count = 0
        self.may_fault = False
        self.stores = None  # writes a store, where there may be one
        self.result = None  # writes what a return returns

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def value(self, dtype):
        kind = np.dtype(dtype).kind
        if kind == "b":
            return self.chance(0.5)
        if kind == "c":
            return complex(self.value("float32"), self.value("float32"))
        if kind == "f":
            special = self.choice([math.nan, math.inf, -math.inf, -0.0, 0.0, 1.0, -1.0])
            return special if self.chance(0.25) else self.randint(-60, 60) / 4
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        special = self.choice([low, low + 1, high, high - 1, 0, 1, max(low, -1), self.randint(low, high)])
        return special if self.chance(0.4) else self.randint(max(low, -9), 9)

    def number(self):
        if self.chance(0.5):
            return self.value(self.choice(["bool", "int8", "int64", "float64", "float64", "complex128"]))
        dtype = self.choice(DTYPES)
        return np.dtype(dtype).type(self.value(dtype))

    def given(self, text, value):
        return Term(text, type(value)(1), isinstance(value, float | complex | np.inexact))

    def index(self, extent):
        counter = self.choice(self.counters)
        if self.may_fault and self.chance(0.2):
            self.may_fault = False
            return self.choice(
                [f"{counter} * {self.randint(-3, 3)} + {self.randint(-9, 9)}", f"{counter} + 1", "places[i] * 2"]
            )
        if self.chance(0.1):
            return f"{self.integer(0).text} % {extent}"
        options = [str(self.randint(-extent, extent - 1)), f"{counter} % {extent}"]
        if extent >= LENGTH:
            options += [counter, counter, f"{counter} - {self.randint(1, 9)}", f"-1 - {counter}", f"places[{counter}]"]
            options += [f"{extent - 1} - {counter}", f"2 * {counter} - {LENGTH}"]
        return self.choice(options)

    def leaf(self):
        if self.arrays and self.chance(0.5):
            name, (dtype, shape) = self.choice(list(self.arrays.items()))
            indexes = self.choice([", ", "]["]).join(self.index(extent) for extent in shape)
            return self.given(f"{name}[{indexes}]" if shape else name, np.dtype(dtype).type(1))
        if self.chance(0.2):
            value = self.number()
            return self.given(literal(value), value)
        counters = [Term(counter, 1) for counter in self.counters]
        return self.choice([*self.variables, *self.variables, *self.fixed, *self.globals, *counters])

    def real(self, depth):
        term = self.expression(depth)
        return applied(self.choice(["{}.real", "{}.imag"]), term) if term.kind == "c" else term

    def integer(self, depth):
        term = self.real(depth)
        return term if term.kind in "iu" else cast(term, self.choice([1, np.dtype(self.choice(INTEGERS)).type(1)]))

    def coarse(self, term):
        if term.few_bits:
            return term
        term = applied("{}.real", term) if term.kind == "c" else term
        term = term if term.kind == "f" else cast(term, np.float32(1))
        return Term(f"coarse({term.text})", np.trunc(term.sample), True)

    def test(self, depth):
        """Never a constant, which would leave a branch and its types out of the kernel."""
        left, right = (self.real(depth).text for _ in range(2))
        op = self.choice(["<", "<=", ">", ">=", "==", "!=", "and", "or", "and not"])
        varies = all(re.search(r"\b[aGkpsv]\d|\b[ij]\b", side) and "isnan" not in side for side in (left, right))
        return f"{left} {op} {right}" if varies else self.test(depth)

    def expression(self, depth):
        if depth <= 0 or self.chance(0.15):
            return self.leaf()
        forms = [self.arithmetic] * 4 + [self.bitwise, self.function, self.function, self.choosing, self.conversion]
        while (term := self.choice(forms)(depth - 1)) is None:
            pass
        return term

    def arithmetic(self, depth):
        op = self.choice(["+", "+", "-", "*", "*", "/", "//", "%"])
        operands = [self.expression(depth) if op in "+-*" else self.real(depth) for _ in range(2)]
        if op == "*" and applied("{} * {}", *operands).kind in "fc":
            operands = map(self.coarse, operands)
        return applied(f"({{}} {op} {{}})", *operands)

    def bitwise(self, depth):
        forms = ["({} & {})", "({} | {})", "({} ^ {})", "({} << {})", "({} >> {})", "(~{})", "({} ** 3)"]
        return applied(self.choice([*forms, "np.gcd({}, {})"]), self.integer(depth), self.integer(depth))

    def function(self, depth):
        forms = "(-{}) abs({}) np.sign({}) np.floor({}) np.ceil({}) np.rint({}) np.isnan({}) math.isinf({})".split()
        forms += ["np.sqrt({})", "np.fmod({}, {})", "divmod({}, {})[1]", "(not {})", "np.logical_xor({}, {})"]
        # NumPy does not say which of two zeros is the smaller, and adding zero makes them alike.
        forms += ["(np.minimum({}, {}) + 0)", "(np.maximum({}, {}) + 0)", "(np.fmax({}, {}) + 0)"]
        return applied(self.choice(forms), self.real(depth), self.real(depth))

    def choosing(self, depth):
        a, b = self.real(depth), self.real(depth)
        if self.chance(0.25):
            form = self.choice(["np.bool({} < {} <= {})", "np.bool({} in ({}, {}))"])
            return applied(form, a, b, self.real(0))
        forms = ["({} and {})", "({} or {})", "min({}, {})", "max({}, {})"]
        forms += [f"({{}} if {self.test(depth)} else {{}})", f"({{}}, {{}})[{self.choice(self.counters)} % 2]"]
        # `and` and `or` of a constant would pick one side's type, so both sides are given the same.
        sample = _promoted(a.sample, b.sample)
        return Term(self.choice(forms).format(cast(a, sample).text, cast(b, sample).text), sample)

    def conversion(self, depth):
        if self.helpers and self.chance(0.6):
            name, parameters, result = self.choice(self.helpers)
            arguments = [cast(self.expression(depth), parameter.sample).text for parameter in parameters]
            arguments[-1] = self.choice(["", f"{parameters[-1].text}="]) + arguments[-1]
            at = self.randint(0, len(result) - 1)
            return Term(f"{name}({self.choice(self.counters)}, {', '.join(arguments)})[{at}]", result[at])
        return cast(self.expression(depth), type(self.number())(1))

    def block(self, depth, in_loop):
        lines = [line for _ in range(self.randint(1, 3)) for line in self.statement(depth, in_loop)]
        return [f"    {line}" for line in lines]

    def statement(self, depth, in_loop):
        form = self.choice(["assign", "assign", "update", "pair", "store", "leave"] + ["if", "for", "while"] * depth)
        target, other = self.random.sample(self.variables, 2)
        if form == "if":
            lines = [f"if {self.test(1)}:", *self.block(depth - 1, in_loop)]
            for head in self.choice([[], ["else:"], [f"elif {self.test(1)}:", "else:"]]):
                lines += [head, *self.block(depth - 1, in_loop)]
            return lines
        if form in ("for", "while"):
            return self.loop(form, depth, in_loop)
        if form == "leave":
            way = self.choice(["break", "continue"]) if in_loop and self.chance(0.8) else self.way_out()
            return [f"if {self.test(1)}:", f"    {way}"]
        if form == "store" and self.stores:
            return [self.stores()]
        value = cast(self.expression(2), target.sample)
        if form == "pair":
            return [f"{target.text}, {other.text} = {value.text}, {cast(target, other.sample).text}"]
        return [f"{target.text} {'+=' if form == 'update' and target.kind != 'b' else '='} {value.text}"]

    def way_out(self):
        return f"return {self.result()}"

    def loop(self, form, depth, in_loop):
        counter, limit = self.name("k"), f"int({self.integer(1).text} % 5)"
        if form == "while":
            lines = [f"{counter} = 0", f"while {counter} < {limit}:", f"    {counter} += 1"]
        else:
            bounds = self.choice([limit, f"1, {limit}", f"{limit}, -1, -1", f"0, 7, 1 + {limit}", "3", "8, 1, -3"])
            lines = [f"for {counter} in range({bounds}):"]
        self.counters.append(counter)
        lines += self.block(depth - 1, True)
        self.counters.pop()
        return [*lines, "else:", *self.block(0, in_loop)] if self.chance(0.3) else lines

    def body(self, statements, depth):
        lines, self.variables = [], []
        for _ in range(3):
            name, start = self.name("v"), self.expression(1)
            lines.append(f"{name} = {start.text}")
            self.variables.append(Term(name, start.sample))
        lines += [line for _ in range(statements) for line in self.statement(depth, False)]
        return [f"    {line}" for line in lines]

    def helper(self):
        name = self.name("helper")
        self.counters, self.fixed = ["i"], [Term(self.name("p"), type(self.number())(1)) for _ in range(2)]
        result = [type(self.number())(1) for _ in range(2)]
        self.result = lambda: ", ".join(cast(self.expression(1), part).text for part in result)
        lines = [f"def {name}(i, {', '.join(fixed_name.text for fixed_name in self.fixed)}):", *self.body(1, 1)]
        lines.append(f"    return {self.result()}")
        self.helpers.append((name, self.fixed, result))
        return lines

    def buffer(self, dtype, shape):
        """An array with a margin, and the slices that give a view of this shape."""
        steps = [self.choice([1, 1, 1, 2, -1, -3]) for _ in shape]
        whole = [abs(step) * extent + 4 for step, extent in zip(steps, shape, strict=True)]
        key = tuple(slice(2, -2, step) if step > 0 else slice(-3, 1, step) for step in steps)
        values = [self.value(dtype) for _ in range(math.prod(whole))]
        return np.array(values, dtype).reshape(whole), (*key, ...)

    def term(self, kind):
        term = self.integer(1) if kind == "i" else self.coarse(self.real(1))
        return cast(term, np.int32(1) if kind == "i" else np.float64(1)).text

    def case(self):
        lines = [PRELUDE]
        for _ in range(2):
            name, value = self.name("G"), self.number()
            lines.append(f"{name} = {literal(value)}")
            self.globals.append(self.given(name, value))
        lines += self.helper()

        shapes = [(LENGTH,), (LENGTH + 3,), (LENGTH,), self.choice([(LENGTH, 3), (2, LENGTH), (2, 3, 2)]), ()]
        self.arrays = {self.name("a"): (self.choice(DTYPES), shape) for shape in shapes}
        numbers = [self.number() for _ in range(2)]
        self.fixed = [self.given(self.name("s"), number) for number in numbers]
        rows = self.choice([LENGTH, LENGTH, range(2, LENGTH - 1), range(LENGTH - 1, -1, -1), range(1, LENGTH, 3)])
        policy = self.choice([rows, rows, (rows, 2), (rows, range(1, -1, -1))])
        self.counters = ["i", "j"] if isinstance(policy, tuple) else ["i"]
        own = ", ".join(self.counters)
        sums = self.choice(["", "", "i", "f", "if"])
        self.result = lambda: ", ".join(map(self.term, sums))
        stored = Term("", np.dtype(self.choice(DTYPES)).type(1))
        value = self.expression if stored.kind == "c" else self.real
        self.stores = lambda: f"stored[{own}] = {stored_as(value(2), stored.sample.dtype)}"
        self.may_fault = self.chance(0.4)
        body = self.body(3, 2)

        outputs = {"stored": stored.sample.dtype, "rough": "float64"}
        for variable in self.variables:
            outputs[f"last_{variable.text}"] = np.asarray(variable.sample).dtype
            body.append(f"    last_{variable.text}[{own}] = {variable.text}")
        body.append(f"    rough[{own}] = np.{self.choice(ROUGH_FUNCTIONS)}(float({self.real(1).text}))")
        body.append(f"    return {self.result()}")

        made = {name: self.buffer(dtype, shape) for name, (dtype, shape) in self.arrays.items()}
        made |= {name: self.buffer(dtype, (LENGTH, 2)[: len(self.counters)]) for name, dtype in outputs.items()}
        places = [self.randint(-LENGTH, LENGTH - 1) for _ in range(LENGTH)]
        made["places"] = np.array(places, self.choice(["int8", "int32", "int64"])), ...
        lines += [f"def kernel({', '.join([own, *made, *(fixed_name.text for fixed_name in self.fixed)])}):", *body, ""]
        buffers, keys = ({name: pair[at] for name, pair in made.items()} for at in range(2))
        return Case("\n".join(lines), policy, buffers, keys, numbers, "parallel_reduce" if sums else "parallel_for")
