"""What to tell the user about each construct that kernels lack."""

from __future__ import annotations

import ast

from towpath.compiler.ir.values import Unsupported

# Each construct's name, and what to do instead.
_ADVICE: dict[type[ast.AST], tuple[str, str]] = {
    ast.GeneratorExp: (
        "a generator in this place",
        "Give it to sum, min, max, any, all, tuple or list, or use a loop.",
    ),
    ast.Set: ("a set", "Use a tuple."),
    ast.SetComp: ("a set comprehension", "Use a list comprehension."),
    ast.DictComp: ("a dictionary comprehension", "Make the dictionary outside the kernel."),
    ast.JoinedStr: ("an f-string in this place", "It is only for print, raise and assert."),
    ast.NamedExpr: ("':='", "Assign on a line of its own."),
    ast.Slice: ("a slice in this place", "Write it directly in an index."),
    ast.Starred: ("'*' in this place", "Write out the items."),
    ast.Yield: ("'yield'", "Return a tuple, or use a for loop."),
    ast.YieldFrom: ("'yield from'", "Return a tuple, or use a for loop."),
    ast.Global: ("'global'", "Write results to an array."),
    ast.Nonlocal: ("'nonlocal'", "Return the new value, or write it to an array."),
    ast.ClassDef: ("'class'", "Define it outside the kernel."),
    ast.Import: ("'import'", "Import outside the kernel."),
    ast.ImportFrom: ("'import'", "Import outside the kernel."),
    ast.Delete: ("'del'", "Leave it out."),
    ast.With: ("'with'", "Put it around the launch."),
    ast.Try: ("'try'", "Test for the case first, with if."),
    ast.TryStar: ("'try'", "Test for the case first, with if."),
    ast.Match: ("'match'", "Use if and elif."),
    ast.AsyncFunctionDef: ("'async def'", "Use def."),
}


def unsupported(node: ast.AST) -> Unsupported:
    name, advice = _ADVICE.get(type(node)) or (f"'{ast.unparse(node).splitlines()[0]}'", "See docs/kernels.md.")
    return Unsupported(f"{name} is not supported in kernels. {advice}")
