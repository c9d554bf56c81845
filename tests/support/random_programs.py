"""Writes a random array program line by line, and runs each line in NumPy and then in Towpath.

A line is kept only if NumPy's floats stay small multiples of a quarter, so no order of summation can change them.
"""

import contextlib
import math
import random
import warnings

import numpy as np

import towpath as tp

DTYPES = "bool int8 uint8 int16 int32 uint32 int64 uint64 float32 float64 float64 complex64 complex128".split()
NUMBERS = (
    "0 1 2 3 -1 -2 300 True 0.5 -1.5 2.0 1j np.int8(-3) np.uint64(2) np.float32(0.25) np.int64(2) np.True_".split()
)
IN_PLACE = "+ + - - * * / // % & | ^".split()
OPERATORS = [*IN_PLACE, "<", ">=", "==", "!="]
UNARY = ["-{}", "~{}", "abs({})", "xp.square({})", "xp.logical_not({})", "xp.conj({})", "xp.floor({})"]
BINARY = "add subtract multiply minimum maximum logical_and logical_xor".split()
ONLY_FOR_REALS = ("/", "abs", "min", "max", "<", ">")  # inexact or missing for complex numbers
MOST_ARRAYS = 9


@tp.kernel
def _bump(i, x):
    x[i] = x[i] + 1


def _bump_in_numpy(x):
    x += 1


def _nothing(*_):
    pass


class Unsuitable(Exception):
    """The line's result would not be the same on every device."""


def _check_exact(value):
    value = np.asarray(value)
    if value.dtype == np.float16:
        raise Unsuitable
    for part in (value.real, value.imag) if value.dtype.kind in "fc" else ():
        if not ((abs(part) <= 256) & (part * 4 % 1 == 0)).all():
            raise Unsuitable


def _copy(value):
    return value.copy() if isinstance(value, np.ndarray) else value


def _fitting(value, dtype):
    """A copy, as NumPy overlooks some overlaps. C leaves the cast of a float that does not fit undefined."""
    real = np.real(value)
    if np.asarray(real).dtype.kind == "f" and np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        if np.any((real < limits.min) | (real > limits.max)):
            raise Unsuitable
    return np.array(value) if isinstance(value, np.generic) else _copy(value)


def _new(value):
    """It keeps the layout, which decides whether a later reshape is a view."""
    _check_exact(value)
    return value.copy("K") if isinstance(value, np.ndarray) else value


class Program:
    def __init__(self, seed):
        self.seed, self.random, self.lines, self.names = seed, random.Random(seed), [], []
        self.extents = [self.random.choice(sizes) for sizes in ((2, 3), (4, 5), (3, 6, 17))]
        self.numpy = {"np": np, "xp": np, "new": _new, "fitting": _fitting, "own": _copy, "bump": _bump_in_numpy}
        self.numpy |= {"evaluate": _nothing, "wait": _nothing, "queues": [contextlib.nullcontext()] * 2}
        self.ours = {"np": np, "xp": tp, "new": lambda x: x, "fitting": lambda x, _: x, "own": lambda x: x}
        self.ours |= {"bump": lambda x: tp.parallel_for(len(x), _bump, x), "evaluate": tp.evaluate, "wait": tp.wait}
        self.ours["queues"] = [tp.Queue(), tp.Queue()]

    def run(self, length):
        writers = {self.create: 2, self.compute: 10, self.view: 6, self.assign: 4, self.update: 5, self.into: 2}
        writers |= {self.reduce: 3, self.gather: 3, self.scatter: 3, self.bump: 1, self.submit: 1, self.mistake: 1}
        writers[self.repeat] = 0.5
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
                while len(self.lines) < length:
                    (write,) = self.random.choices(list(writers), list(writers.values()))
                    with contextlib.suppress(Unsuitable):
                        self.execute(write() if len(self.names) > 2 else self.create())
                    if self.names and self.chance(0.08):
                        self.read(self.random.choice(self.names))
                    if len(self.names) > MOST_ARRAYS or (self.names and self.chance(0.05)):
                        self.execute(f"del {self.random.choice(self.names)}")
                for name in self.random.sample(self.names, len(self.names)):
                    self.read(name)
        except Exception as error:
            error.add_note("\n".join([f"The program of seed {self.seed}:", *self.lines]))
            raise

    def execute(self, line):
        if self.chance(0.15):
            line = f"with queues[{self.random.randrange(2)}]: {line}"
        expected = self.execute_in_numpy(line)
        self.lines.append(line)
        try:
            exec(line, self.ours)
        except expected:
            pass
        else:
            assert not expected, f"NumPy raises {expected}"
        self.names = [name for name in self.numpy if name[0] == "a"]
        for name in self.names:
            found, wanted = self.ours[name], self.numpy[name]
            assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), f"{name} is {found!r}, not {wanted!r}"

    def execute_in_numpy(self, line):
        """Returns the types that its exception may have, if any. An unsuitable line leaves no trace."""
        before = {name: (self.numpy[name], self.numpy[name].copy()) for name in self.names}
        try:
            exec(line, self.numpy)
            for name, (array, _) in before.items():
                _check_exact(array), _check_exact(self.numpy.get(name, 0))
        except Unsuitable:
            for name, (array, values) in before.items():
                self.numpy[name] = array
                if array.flags.writeable and isinstance(array, np.ndarray):
                    array[...] = values
            raise
        except (IndexError, OverflowError, TypeError, ValueError) as error:
            return next((kind,) for kind in type(error).__mro__ if kind.__module__ == "builtins")
        return ()

    def read(self, name):
        self.lines.append(f"# reads {name}")
        np.testing.assert_array_equal(tp.to_numpy(self.ours[name]), self.numpy[name], strict=True)
        if not self.numpy[name].ndim:
            assert self.ours[name].item() == self.numpy[name].item()

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, wanted=lambda _: True):
        names = [name for name in self.names if wanted(self.numpy[name])]
        if not names:
            raise Unsuitable
        name = self.random.choice(names)
        return name, self.numpy[name]

    def pick_array(self, wanted=lambda _: True):
        """Not one of NumPy's scalars, which have no views."""
        return self.pick(lambda x: isinstance(x, np.ndarray) and wanted(x))

    def result(self):
        return self.random.choice(self.names) if self.names and self.chance(0.25) else f"a{len(self.lines)}"

    def value_of(self, text):
        try:
            _check_exact(value := eval(text, self.numpy))
        except (IndexError, OverflowError, TypeError, ValueError):
            raise Unsuitable from None
        return value

    def combined(self, template, *operands):
        if any(name in template for name in ONLY_FOR_REALS) and any(
            np.iscomplexobj(self.value_of(x)) for x in operands
        ):
            raise Unsuitable
        return template.format(*operands)

    def literal(self, shape, dtype, low=-4, high=5, module="xp"):
        values = [self.random.randrange(low, high) for _ in range(math.prod(shape))]
        scale = " * (1 - 0.5j)" if "complex" in dtype else " > 0" if dtype == "bool" else ""
        return f"{module}.asarray(np.array(np.reshape({values}, {shape}){scale}).astype('{dtype}'))"

    def window(self, extent, length):
        """A slice of that many elements."""
        step = self.random.choice([stride for stride in (1, 1, 2, 3) if (length - 1) * stride < extent])
        span = max((length - 1) * step + 1, 0)
        first = self.random.randrange(extent - span + 1)
        if length and self.chance(0.3):
            return f"{first + span - 1}:{first - 1 if first else ''}:{-step}"
        return f"{first}:{first + span}:{step}"

    def part(self, shape):
        """Some array, or a view of one, that broadcasts to the shape."""
        name, x = self.pick()
        if not x.ndim or (x.shape == shape[len(shape) - x.ndim :] and self.chance(0.6)):
            return name
        name, extents = (f"{name}.T", x.shape[::-1]) if self.chance(0.25) else (name, x.shape)
        if not x.size:
            raise Unsuitable
        keys = [str(self.random.randrange(extent)) for extent in extents[: max(x.ndim - len(shape), 0)]]
        for extent, length in zip(extents[len(keys) :], shape[len(shape) - x.ndim + len(keys) :], strict=True):
            keys.append(self.window(extent, length if length <= extent and self.chance(0.9) else 1))
        return f"{name}[{', '.join(keys)}]"

    def operand(self, shape, depth=2):
        if self.chance(0.25):
            return f"({self.random.choice(NUMBERS)})"
        if self.chance(0.04):
            return self.literal(shape[-1:], self.random.choice(DTYPES), module="np")
        return self.inner(shape, depth)

    def inner(self, shape, depth):
        text = self.part(shape)
        if depth and self.chance(0.35):
            self.value_of(text := self.expression(text, shape, depth - 1))
        return text

    def expression(self, x, shape, depth):
        kind = self.random.choice(["operator"] * 5 + ["unary", "function", "where", "cast", "power"])
        pair = self.random.sample([x, self.operand(shape, depth)], 2)
        if kind == "operator":
            return self.combined(f"({{}} {self.random.choice(OPERATORS)} {{}})", *pair)
        if kind == "unary":
            return self.combined(f"({self.random.choice(UNARY)})", x)
        if kind == "function":
            return self.combined(f"xp.{self.random.choice(BINARY)}({{}}, {{}})", *pair)
        if kind == "power" and self.value_of(x).dtype != bool:
            return f"({x} ** 2)"
        if kind == "where" and not {"(300)", "(-1)", "(-2)"} & set(pair):  # Some versions of NumPy wrap these.
            return f"xp.where({self.inner(shape, depth)}, {pair[0]}, {pair[1]})"
        dtype = self.random.choice(DTYPES)
        _fitting(self.value_of(x), dtype)
        return f"{x}.astype('{dtype}')"

    def basic_key(self, shape):
        keys = []
        for extent in shape[: self.random.randint(0, len(shape))]:
            keys += ["None"] * self.chance(0.1)
            if extent and self.chance(0.25):
                keys.append(str(self.random.randrange(-extent, extent)))
            else:
                length = 0 if self.chance(0.03) else max(extent - self.random.choice((0, 0, 1, 2, extent // 2)), 1)
                keys.append(self.window(extent, min(length, extent)))
        return ", ".join([*keys, "..."])

    def advanced_key(self, shape):
        together = self.random.choice([(3,), (2, 3), (1,), (self.extents[1],), (0,)])
        keys, rest = [], list(shape)
        while rest and (not keys or self.chance(0.7)):
            module, extent = self.random.choice(["xp", "xp", "np"]), rest[0]
            kind = self.random.choice(["indexes"] * 4 + ["mask", "condition", "slice", "slice", "int", "other"])
            count = self.random.randint(1, len(rest)) if kind in ("mask", "condition") else 1
            if kind == "mask":
                keys.append(self.literal(tuple(rest[:count]), "bool", module=module))
            elif kind == "condition":
                if self.value_of(condition := f"({self.inner(tuple(rest[:count]), 1)} != 1)").size == 0:
                    raise Unsuitable
                keys.append(condition)
            elif kind == "slice" or not extent:
                keys.append(self.window(extent, self.random.randint(min(1, extent), extent)))
            elif kind == "indexes":
                own = tuple(extent if self.chance(0.8) else 1 for extent in together[self.chance(0.2) :]) or (1,)
                dtype = self.random.choice(["int64", "int32", "uint8"])
                keys.append(self.literal(own, dtype, 0 if dtype == "uint8" else -extent, extent, module))
            elif kind == "int":
                keys.append(str(self.random.randrange(extent)))
            else:
                keys.append(self.random.choice(["None", "True", "..."]))
                count = self.random.randrange(len(rest)) if keys[-1] == "..." else 0
            del rest[:count]
        if not any(key.endswith(")") for key in keys):
            raise Unsuitable
        return ", ".join(keys)

    def target(self):
        name, x = self.pick_array()
        text = name if self.chance(0.4) else f"{name}[{self.basic_key(x.shape)}]"
        return text, self.value_of(text)

    def create(self):
        shape = tuple(self.random.choice(self.extents) for _ in range(self.random.choice((0, 1, 1, 2, 2, 2, 3))))
        return f"{self.result()} = {self.literal(shape, self.random.choice(DTYPES))}"

    def compute(self):
        name, x = self.pick()
        shape = (self.extents[0], *x.shape) if x.ndim < 3 and self.chance(0.2) else x.shape
        return f"{self.result()} = new({self.expression(name, shape, 2)})"

    def view(self):
        name, x = self.pick_array()
        shape = tuple(self.random.sample(x.shape, x.ndim))
        views = [f"[{self.basic_key(x.shape)}]"] * 4 + [".T", ".reshape(-1)", f".reshape({shape})", ".real", ".copy()"]
        views += [".imag"] * (x.dtype.kind == "c") * 3
        views += [f"[{tuple(self.random.randrange(each) for each in x.shape)}]"] if x.size else []
        return f"{self.result()} = {name}{self.random.choice(views)}"

    def assigned(self, shape, dtype):
        value = self.operand(shape)
        if value[1:-1] in NUMBERS and value.startswith("(np."):  # NumPy checks their range for some indexes only.
            raise Unsuitable
        return f"fitting({value}, '{dtype}')"

    def assign(self):
        text, x = self.target()
        return f"{text}[...] = {self.assigned(x.shape, x.dtype)}"

    def update(self):
        text, x = self.pick() if self.chance(0.2) else self.target()
        return self.combined(f"{{}} {self.random.choice(IN_PLACE)}= {{}}", text, self.operand(x.shape))

    def into(self):
        text, x = self.target()
        # With a mask and an overlap, NumPy passes the other elements through the loop's dtype.
        masked = f"own({{}}), own({{}}), where={self.part(x.shape)} != 0" if self.chance(0.3) else "{}, {}"
        call = f"xp.{self.random.choice(BINARY)}({masked}, out={text})"
        return self.combined(call, self.inner(x.shape, 1), self.operand(x.shape))

    def reduce(self):
        name, x = self.pick()
        if self.chance(0.4):
            x = self.value_of(name := self.expression(name, x.shape, 1))
        exact = ["prod", "cumprod"] if x.dtype.kind in "biu" else []
        function = self.random.choice("sum sum sum cumsum cumsum min max any all argmin argmax".split() + exact)
        axis = self.random.choice([None, *range(-x.ndim, x.ndim)])
        if function[:3] not in ("cum", "arg") and self.chance(0.3):
            axis = tuple(self.random.sample(range(x.ndim), self.random.randint(0, x.ndim)))
        keeps = ", keepdims=True" if "cum" not in function and x.ndim and self.chance(0.3) else ""
        return f"{self.result()} = new({self.combined(f'xp.{function}({{}}, axis={axis}{keeps})', name)})"

    def gather(self):
        name, x = self.pick_array(np.ndim)
        return f"{self.result()} = new({name}[{self.advanced_key(x.shape)}])"

    def scatter(self):
        name, x = self.pick_array(np.ndim)
        shape = self.value_of(text := f"{name}[{self.advanced_key(x.shape)}]").shape
        return f"{text} += {self.operand(shape)}" if self.chance(0.3) else f"{text} = {self.assigned(shape, x.dtype)}"

    def bump(self):
        name, x = self.pick_array(lambda x: x.ndim and x.size and x.dtype in (np.int64, np.float64))
        return f"bump({name}[{'0, ' * (x.ndim - 1)}:])"

    def submit(self):
        names = ", ".join(self.random.sample(self.names, self.random.randint(1, 3)))
        return "wait()" if self.chance(0.2) else f"evaluate({names})"

    def repeat(self):
        """Often enough for its kernel to be launched without planning."""
        line = self.random.choice([self.compute, self.assign, self.update])()
        line += f"; evaluate({line.split()[0]})" if " = new(" in line else ""
        for _ in range(4):
            self.execute(line)
        return line

    def mistake(self):
        """Most of these are mistakes, that is."""
        (name, x), (other, y) = self.pick_array(lambda x: x.size), self.pick(np.ndim)
        lines = [f"{name} == {other}", f"xp.sum({other}, axis={y.ndim})", f"{name}.reshape({y.shape})"]
        lines += [f"{name}[[0, 5]]", f"{name}[1, 2, 3]", f"{name}[xp.asarray([0, 4])]; wait()"]
        return self.random.choice([*lines, f"{name}[...] = fitting({other}, '{x.dtype}')"])
