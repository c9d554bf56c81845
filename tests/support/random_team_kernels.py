"""Adds shared loops, their folds and scans, scratch and private arrays to the random kernels."""

import contextlib

import numpy as np

import towpath as tp
from support.random_array_kernels import ArrayWriter
from support.random_kernels import DTYPES, LENGTH, Term, cast, stored_as


class TeamWriter(ArrayWriter):
    def __init__(self, seed):
        super().__init__(seed)
        self.scratch = {}  # the dtype of each scratch array

    def policy(self):
        self.own_shape = self.choice([(3,), (3,), (2, 2)])
        self.counters = ["i", "j"][: len(self.own_shape)]
        size = self.choice([1, 3, 7, 32, 33, 40, 100, None])
        return tp.Teams(self.own_shape if len(self.own_shape) > 1 else self.own_shape[0], size), ["team"]

    def kernel_body(self):
        self.variables, self.vectors = [], []
        lines, scratch = [f"{', '.join(self.counters)} = team.index"], {}
        for _ in range(2):
            name, dtype = self.name("a"), self.choice(DTYPES)
            self.counters.append("k0")
            value = stored_as(self.real(1), dtype)
            self.counters.pop()
            lines += [f"{name} = team.scratch({LENGTH}, np.{dtype})", f"for k0 in team.range({LENGTH}):"]
            lines.append(f"    {name}[k0] = {value}")
            scratch[name] = self.arrays[name] = dtype, (LENGTH,)
        self.has_private = self.chance(0.5)
        lines += ["kept = team.private(2, np.int64)"] * self.has_private
        self.scratch = {name: dtype for name, (dtype, _) in scratch.items()}
        self.outputs["wide"] = self.choice(DTYPES), (*self.own_shape, LENGTH)
        body = self.body(3, 1)
        for name, (dtype, _) in scratch.items() if self.own else ():
            self.outputs[f"last_{name}"] = dtype, (*self.own_shape, LENGTH)
            body.append(f"    last_{name}[{self.own}] = {name}")
        return [*(f"    {line}" for line in lines), *body]

    def way_out(self):
        return "continue" if self.sharing else super().way_out()

    def statement(self, depth, in_loop):
        if self.sharing or not self.scratch or self.chance(0.4):
            return super().statement(depth, in_loop)
        if self.chance(0.1):
            name = self.choice(list(self.scratch))
            return [f"{name}[{self.index(LENGTH)}] = {stored_as(self.real(1), self.scratch[name])}"]
        return self.choice([self.shared_loop, self.team_fold, self.team_scan])()

    @contextlib.contextmanager
    def shared(self):
        """Gives a loop's target, its range, and a position below LENGTH that no other of its iterations has."""
        limit = f"int({self.integer(0).text} % 6)"
        names = [self.name("k") for _ in range(self.choice([1, 1, 2, 3]))]
        ranges = {
            1: [str(LENGTH), f"{limit} * 8", f"{limit}, 38", f"40, {limit}, -3", "32"],
            2: ["(8, 5)", f"(8, {limit})", f"({limit} - 1, 5)"],
            3: ["(2, 4, 5)", f"(2, 3, {limit})"],
        }
        position = " + ".join(f"{name} * {step}" for name, step in zip(names[::-1], (1, 5, 20), strict=False))
        outside = dict(vars(self))
        self.counters, self.sharing = [*self.counters, *names], True
        self.fixed, self.fixed_vectors = [*self.fixed, *self.variables], self.vectors
        self.arrays, self.variables, self.vectors = dict(self.arrays), [], []
        if self.has_private:
            self.fixed.append(Term(f"kept[{names[0]} % 2]", np.int64(1)))
        yield ", ".join(names), f"team.range({self.choice(ranges[len(names)])})", position
        vars(self).update(outside, count=self.count, may_fault=self.may_fault)

    def generator(self, term, target, source):
        return f"{term} for {target} in {source}" + (f" if {self.test(0)}" if self.chance(0.4) else "")

    def team_fold(self):
        op, whole = self.choice(["sum", "min", "max"]), self.chance(0.3)
        result = self.choice(self.vectors if whole else self.variables)
        with self.shared() as (target, source, _):
            term = self.vector_of(self.choice(["int8", "uint32"]), 0).text if whole else self.term(self.choice("if"))
            fold = f"(team.{op}({self.generator(term, target, source)}) + 0)"
        value = (
            f"{fold}.astype({result.text}.dtype)"
            if whole
            else cast(Term(f"np.float64({fold})", np.float64(1)), result.sample).text
        )
        return [f"{result.text} = {value}"]

    def team_scan(self):
        total, kind, written = self.name("p"), self.choice("if"), self.choice(list(self.scratch))
        op = self.choice(["sum", "min", "max", "sum" if kind == "f" else "prod"])
        with self.shared() as (target, source, position):
            del self.arrays[written]
            sample = np.int64(1) if kind == "i" else np.float64(1)
            terms = self.generator(f"np.{sample.dtype}({self.term(kind)}) + 0", target, source)
            head = f"for ({target}), {total} in team.scan(({terms}), op={op!r}, exclusive={self.chance(0.5)}):"
            self.fixed.append(Term(total, sample))
            store = f"    {written}[{position}] = {stored_as(Term(total, sample), self.scratch[written])}"
            return [head, store, *self.shared_body(written, position)]

    def shared_loop(self):
        written = self.choice(list(self.scratch))
        with self.shared() as (target, source, position):
            del self.arrays[written]
            return [f"for {target} in {source}:", *self.shared_body(written, position)]

    def shared_body(self, written, position):
        places = [(f"{written}[{position}]", self.scratch[written])]
        places += [(f"wide[{self.own}, {position}]", self.outputs["wide"][0])] if self.own else []

        def store():
            place, dtype = self.choice(places)
            return f"{place} = {stored_as(self.real(1), dtype)}"

        self.stores = store
        lines = self.body(1, 1)
        if self.has_private:
            lines.append(f"    kept[{self.index(2)}] += np.int64({self.integer(1).text})")
        return [*lines, f"    {self.stores()}"]
