"""`raise` and `assert`. A kernel reports a fault's site and one integer, from which the host makes the exception."""

from __future__ import annotations

import ast
import inspect
from types import FunctionType

from towpath.compiler.ir import mixed
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.types import BOOL, INT
from towpath.compiler.ir.values import Static, Unsupported, describe, kind_of, members_of, type_of_member

from .expressions import Expressions

_ALWAYS = ir.Const(True, BOOL)


class NoResult:
    """What a call gives if every path through it raises."""

    described_as = "the result of a call that always raises"


NO_RESULT = Static(NoResult())


def lower_raise(node: ast.Raise, expressions: Expressions) -> None:
    call = node.exc if isinstance(node.exc, ast.Call) else None
    if node.exc is None or node.cause or (call and (call.keywords or len(call.args) > 1)):
        raise Unsupported("in kernels, 'raise' takes a class and at most a message: raise ValueError(\"...\").")
    named = expressions.value(call.func if call else node.exc)
    error = named.value if isinstance(named, Static) else None
    if not (isinstance(error, type) and issubclass(error, Exception)):
        raise Unsupported(f"'raise' needs a class of exception, but this is {describe(kind_of(named))}.")
    if any(
        isinstance(inspect.getattr_static(error, name), FunctionType | staticmethod) for name in ("__init__", "__new__")
    ):
        raise Unsupported(f"{error.__name__} has a constructor of its own, so a kernel cannot raise it.")
    lower_fault(error, call.args[0] if call and call.args else None, "raised in a kernel", expressions)


def lower_fault(error: type[Exception], message: ast.expr | None, default: str, expressions: Expressions) -> None:
    builder, texts, number = expressions.builder, [], None
    for piece in message.values if isinstance(message, ast.JoinedStr) else [message] if message else []:
        field = piece.value if isinstance(piece, ast.FormattedValue) else piece
        value = builder.read_scalars(expressions.value(field))
        is_plain = field is piece or not (getattr(piece, "format_spec", None) or getattr(piece, "conversion", 0) > 0)
        types = [type_of_member(member) for member in members_of(kind_of(value))]
        is_integer = isinstance(value, ir.Expr | mixed.Mixed) and all(scalar.kind == "i" for scalar in types)
        if is_plain and isinstance(value, Static) and isinstance(value.value, str):
            texts.append(_escaped(expressions.locals.text(value)))
        elif is_plain and is_integer and number is None and not getattr(value, "is_array", False):
            number = mixed.converted(builder, value, INT)
            texts.append("{index}")
        else:
            texts.append(_escaped(f"{{{ast.unparse(field)}}}"))
    if error is Unsupported:  # One of our own routines refuses its arguments.
        raise Unsupported("".join(texts).format(index=getattr(number, "value", None)))
    site = builder.site(ir.Site(error, "".join(texts) or default, builder.where(), is_explicit=True))
    builder.emit(ir.If(_ALWAYS, (ir.Fault(site, number),)))


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
