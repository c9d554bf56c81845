"""`print` in a kernel. The kernel logs numbers, and the host formats them as Python does.

The log's first word counts the words that follow. A record is a message's number, the iteration's position, and
the message's numbers.
"""

from __future__ import annotations

import ast
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from towpath.compiler.frontend.inputs import fixed
from towpath.compiler.frontend.values.local_arrays import LocalArrays, is_array
from towpath.compiler.ir import mixed
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import cast, integer, operator, part, select
from towpath.compiler.ir.builder import Builder
from towpath.compiler.ir.types import FLOAT, INT, ArrayType, Scalar, convert
from towpath.compiler.ir.values import (
    NONE,
    Compound,
    Field,
    Kind,
    Local,
    LocalKind,
    Message,
    Mixed,
    MixedKind,
    Static,
    TupleKind,
    Unsupported,
    Value,
    describe,
    is_huge,
    is_list,
    kind_of,
    mapped,
    members_of,
    parts,
)

LOG = ir.Array("printed", ArrayType(INT.dtype, 1, True))
POSITION = ir.Var("printing_position", INT)
LOGGED_WORDS = 1 << 20  # No record starts after these.

# By an f-string's !s, !r or !a, as `ast` numbers them.
_CONVERSIONS: dict[int, Callable[[Any], Any]] = {
    -1: lambda value: value,
    ord("s"): str,
    ord("r"): repr,
    ord("a"): ascii,
}


def lower_print(node: ast.Call, evaluate: Callable[[ast.expr], Value], arrays: LocalArrays) -> None:
    builder, options = arrays.builder, {"sep": " ", "end": "\n"}
    pieces: list[str | Field] = []
    words: list[ir.Expr] = [integer(len(builder.messages)), POSITION]

    def readable(value: Value) -> Value:
        if isinstance(value, tuple) and (is_list(value) or not isinstance(value, Compound)):
            return mapped(readable, value)
        if isinstance(value, Static) and isinstance(value.value, str):
            return fixed(arrays.text(value))
        if isinstance(value, Mixed):
            return value
        if not (value == NONE or is_array(value) or isinstance(value := builder.read_scalars(value), ir.Expr)):
            raise Unsupported(
                f"print takes text, numbers, small arrays, tuples and lists, not {describe(kind_of(value))}."
            )
        return arrays.read(value) if is_array(value) else value

    def add(item: ast.expr) -> None:
        if isinstance(item, ast.JoinedStr):
            for piece in item.values:
                add(piece)
        elif isinstance(item, ast.Constant) and isinstance(item.value, str):
            pieces.append(item.value)
        else:
            value = builder.hold(readable(evaluate(item.value if isinstance(item, ast.FormattedValue) else item)))
            pieces.append(_field(kind_of(value), item))
            words.extend(_words_of(builder, value))

    for keyword in node.keywords:
        if keyword.arg in options:
            options[str(keyword.arg)] = _literal(keyword.value)
        elif keyword.arg != "flush":
            raise Unsupported("print takes only sep, end and flush as keywords in kernels.")
    for at, item in enumerate(node.args):
        pieces += [options["sep"]] if at else []
        add(item)
    builder.messages.append(Message((*pieces, options["end"]), len(words)))
    used = builder.temporary(INT)
    stores = (ir.Store(LOG, (operator(np.add, used, integer(at)),), word) for at, word in enumerate(words, 1))
    builder.emit(
        ir.Atomic(used, "add", LOG, (integer(0),), (integer(len(words)),)),
        ir.If(operator(np.less, used, integer(LOGGED_WORDS)), tuple(stores)),
    )


def _literal(node: ast.expr) -> str:
    pieces = node.values if isinstance(node, ast.JoinedStr) else [node]
    texts = [piece.value for piece in pieces if isinstance(piece, ast.Constant) and isinstance(piece.value, str)]
    if len(texts) < len(pieces):
        raise Unsupported("in kernels, print's sep and end and an f-string's formats must be literal text.")
    return "".join(texts)


def _field(kind: Kind, node: ast.expr) -> Field:
    if not isinstance(node, ast.FormattedValue):
        return Field(kind)
    field = Field(kind, node.conversion, _literal(node.format_spec) if node.format_spec else "")
    try:
        for member in members_of(kind) or [kind]:
            _formatted(field._replace(kind=member), itertools.repeat(0))
    except (TypeError, ValueError) as error:
        raise Unsupported(f"{describe(kind)} cannot have the format {field.specification!r}: {error}.") from None
    return field


def _words_of(builder: Builder, value: Value) -> Iterator[ir.Expr]:
    for component in parts(value):
        if isinstance(component, Mixed):
            yield from _words_of_mixed(builder, component)
        if is_huge(component):
            continue  # Its kind is its value.
        for number in (
            component.items if isinstance(component, Local) else [component] if isinstance(component, ir.Expr) else []
        ):
            if number.type.kind in "biu":
                yield cast(number, INT)
            for name in {"f": ["real"], "c": ["real", "imag"]}.get(number.type.kind, []):
                yield ir.Apply("as_word", (cast(part(name, number), FLOAT),), INT)


def _words_of_mixed(builder: Builder, value: Mixed) -> Iterator[ir.Expr]:
    """Logs which type the value has, and then words for every possible type, with zeros for the others."""
    tests = [builder.is_member(value, member) for member in value.members]
    yield mixed.first_that_holds([(test, integer(at)) for at, test in enumerate(tests)])
    for test, member in zip(tests, value.members, strict=True):
        for word in _words_of(builder, builder.detached(value.own(member))):
            yield select(test, word, integer(0), INT)


def _formatted(piece: str | Field, words: Iterator[int]) -> str:
    if isinstance(piece, str):
        return piece
    return format(_CONVERSIONS[piece.conversion](_rebuilt(piece.kind, words)), piece.specification)


def _rebuilt(kind: Kind, words: Iterator[int]) -> Any:
    if isinstance(kind, MixedKind):
        chosen = next(words)
        return [_rebuilt(member, words) for member in kind.members][chosen]
    if isinstance(kind, ir.Const | Static):
        return kind.value
    if isinstance(kind, TupleKind):
        return (list if kind.form else tuple)(_rebuilt(item, words) for item in kind.items)
    if isinstance(kind, LocalKind):
        return np.array([_rebuilt(kind.type, words) for _ in np.ndindex(kind.shape)]).reshape(kind.shape)
    if not isinstance(kind, Scalar):
        return None
    number: Any = next(words)
    if kind.kind in "fc":
        real, imag = struct.unpack("dd", struct.pack("qq", number, next(words) if kind.kind == "c" else 0))
        number = complex(real, imag) if kind.kind == "c" else real
    return convert(number, kind.dtype).item() if kind.weak else convert(number, kind.dtype)


def text_of(messages: Sequence[Message], log: Sequence[int]) -> str:
    """Formats the log's records, in the order of their iterations. `log` starts after the count."""
    records, at = [], 0
    while at < min(len(log), LOGGED_WORDS):
        message = messages[log[at]]
        words = iter(log[at + 2 : at + message.words])
        records.append((log[at + 1], at, "".join(_formatted(piece, words) for piece in message.pieces)))
        at += message.words
    return "".join(text for _, _, text in sorted(records))
