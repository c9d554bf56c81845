"""A kernel's values as a graph, in which one computation on the same inputs is one node."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from towpath.compiler.ir.types import BOOL, INT, DType, wrap

# The operations that can be worked out before a launch. All but the first few are NumPy's, by these names.
COMPUTABLE = frozenset(
    "cast not all any select wrap range_length first_unless_less first_unless_greater rival_is_less rival_is_greater "
    "add subtract multiply divide negative square absolute sign floor_divide remainder fmod minimum maximum "
    "bitwise_and bitwise_or bitwise_xor invert left_shift right_shift floor ceil trunc "
    "less less_equal greater greater_equal equal not_equal".split()
)
_FOLDED: dict[str, Callable[..., int]] = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
_MOST_SOURCES = 16
_DEEPEST = 100  # keeps the functions that recurse over terms within Python's limit


class Term:
    """`op` is an IR operation, or one of these.

    - "const": the number `value`.
    - "given": a number that comes with the launch, in the IR variable named `value`.
    - "counter": goes from 0 up to its argument, in a loop or a range of the policy.
    - "wrap": an index, counted from the end of the second argument if it is negative.
    - "load": an element of the array `value`. The arguments are the array's contents and the indexes.
    - "merge": one of its arguments, where paths join. `controls` decide which.
    - "opaque": depends on its arguments in some other way.
    """

    __slots__ = ("args", "controls", "depth", "dtype", "known", "latest_source", "number", "op", "sources", "value")

    def __init__(self, number: int, op: str, args: tuple[Term, ...], dtype: DType, value: Any) -> None:
        self.number, self.op, self.args, self.dtype, self.value = number, op, args, dtype, value
        self.controls: tuple[Term, ...] = ()
        self.depth: int = 1 + max([arg.depth for arg in args], default=0)
        # Whether it can be worked out from the launch's numbers and the counters.
        self.known: bool = (
            (op in COMPUTABLE or op in ("const", "given", "counter"))
            and dtype.kind != "c"
            and not self.is_deep
            and all(arg.known for arg in args)
        )
        # Two iterations that agree on all the sources agree on the term. `latest_source` is the number of the latest.
        self.sources: frozenset[Term] = frozenset().union(*[arg.sources for arg in args])
        self.latest_source: int = max([arg.latest_source for arg in args], default=-1)
        if op in ("counter", "merge", "opaque"):
            self.sources, self.latest_source = frozenset([self]), number
        elif len(self.sources) > _MOST_SOURCES:
            self.sources = frozenset([self])

    @property
    def is_deep(self) -> bool:
        return self.depth > _DEEPEST


class Terms:
    def __init__(self) -> None:
        self.numbered: list[Term] = []
        self._made: dict[object, Term] = {}

    def fresh(self, op: str, args: Iterable[Term] = (), dtype: DType = INT.dtype, value: Any = None) -> Term:
        """A term that equals no other."""
        self.numbered.append(term := Term(len(self.numbered), op, tuple(args), dtype, value))
        return term

    def shared(self, op: str, args: tuple[Term, ...], dtype: DType, value: Any = None) -> Term:
        key = op, args, dtype, repr(value)  # which tells 0.0 from -0.0
        return self._made.get(key) or self._made.setdefault(key, self.fresh(op, args, dtype, value))

    def integer(self, value: int) -> Term:
        return self.shared("const", (), INT.dtype, value)

    def apply(self, op: str, args: tuple[Term, ...], dtype: DType = INT.dtype) -> Term:
        first = args[0]
        if op == "cast" and first.dtype == dtype:
            return first
        if op == "not" and first.op == "not":
            return first.args[0]
        if op == "wrap" and first.op == "const" and first.value >= 0:
            return first
        if op in _FOLDED and dtype == INT.dtype and all(arg.op == "const" for arg in args):
            return self.integer(wrap(_FOLDED[op](*(arg.value for arg in args)), dtype))
        return self.shared(op, args, dtype)

    def negated(self, test: Term) -> Term:
        return self.apply("not", (test,), BOOL.dtype)

    def conjuncts(self, test: Term) -> tuple[Term, ...]:
        """Tests that all hold exactly when this one does."""
        holds = test.op != "not"
        inner = test if holds else test.args[0]
        parts: tuple[Term, ...] = ()
        if inner.op == "select" and inner.args[0] is inner.args[2 if holds else 1]:  # Python's `and`, or its `or`
            parts = inner.args[0], inner.args[1 if holds else 2]
        elif inner.op == ("bitwise_and" if holds else "bitwise_or"):
            parts = inner.args
        if not parts or test.is_deep:
            return (test,)
        return tuple(found for part in parts for found in self.conjuncts(part if holds else self.negated(part)))


def reachable(roots: Iterable[Term], enters: Callable[[Term], bool] = lambda term: True) -> Iterator[Term]:
    """These terms and what they depend on, each once, without looking inside those that `enters` rejects."""
    waiting, seen = list(roots), set()
    while waiting:
        if (term := waiting.pop()) not in seen:
            seen.add(term)
            yield term
            if enters(term):
                waiting += (*term.args, *term.controls)


def uncast(term: Term) -> Term:
    while term.op == "cast":
        term = term.args[0]
    return term
