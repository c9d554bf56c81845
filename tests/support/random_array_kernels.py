"""Adds small arrays, tables, atomics, more ranges, and every reduction and scan to the random kernels."""

import math

import numpy as np

from support.random_kernels import (
    DTYPES,
    INTEGERS,
    LENGTH,
    PRELUDE,
    Case,
    Term,
    Writer,
    applied,
    cast,
    literal,
    stored_as,
)

# The kinds of term that each combines to the same bits in any grouping.
OPS = {
    **{repr(op): "if" for op in ("sum", "min", "max", "any", "all", "argmin", "argmax")},
    "'prod'": "i",
    "tp.Reducer(lambda a, b: b or a, 0)": "i",
}
COMPOSITION = "tp.Reducer(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (1, 0))"
ATOMIC_DTYPES = ["int32", "int64", "uint32", "uint64"]


class ArrayWriter(Writer):
    """A vector is a term whose text gives three numbers of its sample's type."""

    def __init__(self, seed):
        super().__init__(seed)
        self.vectors, self.fixed_vectors = [], []
        self.atomics = {}  # the operation that each array gets
        self.outputs = {}  # the dtype and shape of those that are written
        self.own = ""  # the indexes that no other iteration has, if the kernel may write
        self.sharing = False  # whether several threads have those indexes

    def vector_leaf(self):
        if self.vectors + self.fixed_vectors and self.chance(0.4):
            term = self.choice(self.vectors + self.fixed_vectors)
            return term._replace(text=term.text + self.choice(["", "", "[::-1]"]))
        if self.arrays and self.chance(0.8):
            name, (dtype, shape) = self.choice([array for array in self.arrays.items() if array[1][1]])
            axis = self.choice([at for at, extent in enumerate(shape) if extent >= 3])
            keys = [self.index(extent) for extent in shape]
            keys[axis] = ":" if shape[axis] == 3 else self.choice([":3", "-3:", "4::-2", "1:8:3"])
            text = self.choice([f"{name}[{', '.join(keys)}]", f"{name}.T[{', '.join(keys[::-1])}]"])
            return Term(text, np.dtype(dtype).type(1))
        items = [super(ArrayWriter, self).leaf() for _ in range(3)]
        dtype = np.result_type(*(np.asarray(item.sample) for item in items))
        return Term(f"np.array([{', '.join(item.text for item in items)}])", dtype.type(1))

    def real_vector(self, depth):
        term = self.vector(depth)
        return applied(self.choice(["(+{}).real", "(-{}).imag"]), term) if term.kind == "c" else term

    def vector_of(self, dtype, depth):
        term = self.vector(depth) if np.dtype(dtype).kind == "c" else self.real_vector(depth)
        return Term(f"{term.text}.astype(np.{np.dtype(dtype)})", np.dtype(dtype).type(1))

    def vector(self, depth):
        if depth <= 0:
            return self.vector_leaf()
        forms = [self.vector_arithmetic] * 3 + [self.vector_function, self.vector_product]
        while (term := self.choice(forms)(depth - 1)) is None:
            pass
        return term

    def vector_arithmetic(self, depth):
        op = self.choice(["+", "+", "-", "*", "/", "//", "%", "<", "=="])
        vector, number = (self.vector, self.expression) if op in "+-" else (self.real_vector, self.real)
        operands = self.random.sample([vector(depth), self.choice([vector, number])(depth)], 2)
        if op == "*" and applied("{} * {}", *operands).kind == "f":
            operands = map(self.coarse, operands)
        return applied(f"({{}} {op} {{}})", *operands)

    def vector_function(self, depth):
        forms = ["(-{})", "abs({})", "np.floor({})", "np.isnan({})", "(np.minimum({}, {}) + 0)", "np.fmod({}, {})"]
        first, second = self.real_vector(depth), self.real_vector(depth)
        if self.chance(0.3):
            sample = np.result_type(first.sample, second.sample).type(1)
            return Term(f"np.where({self.real_vector(0).text} > 0, {first.text}, {second.text})", sample)
        return applied(self.choice(forms), first, second)

    def vector_product(self, depth):
        dtype = self.choice(INTEGERS)
        form = self.choice(["np.cross({}, {})", "(np.outer({}, {}) @ {})", "({} @ np.outer({}, {}).T)"])
        operands = [self.vector_of(dtype, depth).text for _ in range(form.count("{}"))]
        return Term(form.format(*operands), np.dtype(dtype).type(1))

    def leaf(self):
        if self.chance(0.85):
            return super().leaf()
        term = self.vector(self.randint(0, 1))
        methods = {"b": "sum any all argmax", "f": "any argmin argmax", "c": "all"}.get(term.kind, "sum prod min max")
        if self.chance(0.5):
            return Term(f"{term.text}[{self.index(3)}]", term.sample)
        method = self.choice(methods.split())
        return Term(f"{term.text}.{method}()", getattr(np.full(3, term.sample), method)())

    def statement(self, depth, in_loop):
        if self.chance(0.6):
            return super().statement(depth, in_loop)
        if self.own and self.chance(0.3):
            name, op = self.choice(list(self.atomics.items()))
            dtype = self.outputs[name][0]
            value = self.term("f") if "float" in dtype else stored_as(self.integer(1), dtype)
            return [f"tp.atomic_{op}({name}, {self.index(5)}, {value})"]
        target = self.choice(self.vectors)
        name, dtype = target.text, target.sample.dtype
        if self.own and not self.sharing and self.chance(0.3):
            return [f"rows[{self.own}] {self.choice(['=', '+='])} {self.vector_of(self.outputs['rows'][0], 1).text}"]
        if self.chance(0.3):
            return [f"{name}[{self.choice([self.index(3), '1:'])}] = {cast(self.expression(1), target.sample).text}"]
        if self.chance(0.2):
            return [f"{name}[1:] {self.choice(['=', '+='])} {name}[:2]"]
        return [f"{name} {self.choice(['=', '+='])} {self.vector_of(dtype, 1).text}"]

    def body(self, statements, depth):
        self.variables, self.vectors, lines = [], [], []
        for _ in range(2):
            name, start = self.name("w"), self.vector_of(self.choice(DTYPES), self.randint(0, 1))
            lines.append(f"    {name} = {start.text}")
            self.vectors.append(Term(name, start.sample))
        return [*lines, *super().body(statements, depth)]

    def leaving_values(self):
        """Stores the variables, so that every mistake shows."""
        lines = []
        for variable, shape in [
            *((variable, ()) for variable in self.variables),
            *((vector, (3,)) for vector in self.vectors),
        ]:
            self.outputs[f"last_{variable.text}"] = np.asarray(variable.sample).dtype, (*self.own_shape, *shape)
            lines.append(f"    last_{variable.text}[{self.own}] = {variable.text}")
        return lines

    def fold(self):
        """Chooses the pattern, and gives its options."""
        self.pattern = self.choice(["parallel_for", "parallel_reduce", "parallel_reduce", "parallel_scan"])
        ops = self.random.sample(list(OPS), self.randint(1, 3))
        kinds, op = [self.choice(OPS[op]) for op in ops], f"({', '.join(ops)})"
        if self.chance(0.2):
            kinds, op = "ii", COMPOSITION
        self.result = lambda: ", ".join(map(self.term, kinds))
        exclusive = f", exclusive={self.chance(0.5)}" * (self.pattern == "parallel_scan")
        return "" if self.pattern == "parallel_for" else f"op={op}{exclusive}"

    def policy(self):
        """Sets the counters and their extents. Gives the policy, and the kernel's first parameters."""
        extents = self.choice([(LENGTH,), (LENGTH, 3), (5, 2, 7), (3, 1, 4, 5), (2, 3, 2, 1, 2, 3)])
        self.counters, self.own_shape = ["i", "j", "k", "l", "m", "n"][: len(extents)], extents
        ranges = (
            self.choice([extent, extent, range(extent - 1, -1, -1), range(extent // 2, extent, 2)])
            for extent in extents
        )
        return tuple(ranges), self.counters[:]

    def kernel_body(self):
        return self.body(4, 2)

    def case(self):
        lines = [PRELUDE, f"G0 = {literal(value := self.number())}"]
        self.globals.append(self.given("G0", value))
        lines += self.helper()
        for shape in [(LENGTH,), (8, 3)]:
            name, dtype = self.name("G"), self.choice(DTYPES)
            values = ", ".join(literal(self.value(dtype)) for _ in range(math.prod(shape)))
            lines.append(f"{name} = np.array([{values}], np.{dtype}).reshape({shape})")
            self.arrays[name] = dtype, shape
        shapes = [(LENGTH,), (LENGTH, 3), (3, LENGTH), (2, 9, 2)]
        inputs = {self.name("a"): (self.choice(DTYPES), shape) for shape in shapes}
        self.arrays |= inputs
        numbers = [self.number()]
        self.fixed = [self.given("s0", numbers[0])]
        lines.append(f"OPTIONS = dict({self.fold()})")
        policy, parameters = self.policy()
        if self.pattern != "parallel_scan":
            self.own = ", ".join(self.counters)
            self.stores = lambda: f"stored[{self.own}] = {stored_as(self.real(2), self.outputs['stored'][0])}"
        self.outputs["stored"] = self.choice(DTYPES), self.own_shape
        self.outputs["rows"] = self.choice(DTYPES), (*self.own_shape, 3)
        for op in ["add", *self.random.sample(["add", "min", "max", "and", "or", "xor"], 2)]:
            self.atomics[name := self.name("counts")] = op
            self.outputs[name] = self.choice(ATOMIC_DTYPES + ["float32", "float64"] * 2 * (op == "add")), (5,)
        self.may_fault = self.chance(0.25)
        body = [*self.kernel_body(), *(self.leaving_values() if self.own else []), f"    return {self.result()}"]

        made = {name: self.buffer(dtype, shape) for name, (dtype, shape) in (inputs | self.outputs).items()}
        made["places"] = np.array([self.randint(-LENGTH, LENGTH - 1) for _ in range(LENGTH)]), ...
        lines += [f"def kernel({', '.join([*parameters, *made])}, s0):", *body, ""]
        buffers, keys = ({name: pair[at] for name, pair in made.items()} for at in range(2))
        return Case("\n".join(lines), policy, buffers, keys, numbers, self.pattern)

    def buffer(self, dtype, shape):
        """A margin on each of many axes would make it huge."""
        if len(shape) <= 3:
            return super().buffer(dtype, shape)
        values = np.resize(super().buffer(dtype, (LENGTH,))[0], (shape[0] + 2, *shape[1:]))
        return values.copy(self.choice("CF")), (slice(1, -1), ...)
