"""Finds the syntax tree of a function, and makes sure that it is the code that Python is running."""

from __future__ import annotations

import ast
import copy
import dis
import functools
import linecache
import warnings
from types import CodeType, FunctionType
from typing import NamedTuple

from towpath.errors import CompileError

FunctionNode = ast.FunctionDef | ast.Lambda


class Source(NamedTuple):
    name: str
    file: str
    lines: tuple[str, ...]
    node: ast.FunctionDef  # a lambda becomes a function that returns its expression

    def where(self, node: ast.AST) -> str:
        """A node's place, laid out as in a traceback."""
        line = getattr(node, "lineno", self.node.lineno)
        return f'  File "{self.file}", line {line}, in {self.name}\n    {self.lines[line - 1].strip()}'


def source_of(function: FunctionType) -> Source:
    code = function.__code__
    for _ in range(2):
        lines = tuple(linecache.getlines(code.co_filename, function.__globals__))
        if found := _find(code, code.co_filename, lines):
            return found
        linecache.checkcache(code.co_filename)
    if lines:
        raise CompileError(
            f"{code.co_name}: {code.co_filename} has changed since Python loaded it.\n"
            "Kernels are compiled from their source. Reload the module, or run the program again."
        )
    raise CompileError(
        f"{code.co_name}: Python kept no source for this function ({code.co_filename}).\n"
        "Kernels are compiled from their source. Define it in a file or a notebook cell."
    )


@functools.lru_cache(maxsize=1024)
def _find(code: CodeType, file: str, lines: tuple[str, ...]) -> Source | None:
    for node in _functions_by_line(lines).get(code.co_firstlineno, []):
        if getattr(node, "name", "<lambda>") != code.co_name:
            continue
        function = _as_plain_function(node)
        # pytest rewrites a function that asserts, so its bytecode proves nothing.
        if "@pytest_ar" in code.co_names or _fingerprint(_compile(function)) == _fingerprint(code):
            return Source(code.co_name, file, lines, _FoldConstants().visit(function))
    return None


@functools.lru_cache(maxsize=16)
def _functions_by_line(lines: tuple[str, ...]) -> dict[int, list[FunctionNode]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse("".join(lines))
    except SyntaxError:
        return {}
    functions: dict[int, list[FunctionNode]] = {}
    for node in ast.walk(tree):
        if isinstance(node, FunctionNode):
            first = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
            functions.setdefault(first, []).append(node)
    return functions


def _as_plain_function(node: FunctionNode) -> ast.FunctionDef:
    """A copy without what Python evaluated at definition: decorators, annotations and defaults."""
    node = copy.deepcopy(node)
    function = ast.parse("def kernel(): pass").body[0]
    assert isinstance(function, ast.FunctionDef)
    function.name = getattr(node, "name", "lambda_")
    function.args = node.args
    function.args.defaults = []
    function.args.kw_defaults = [None] * len(node.args.kwonlyargs)
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    if isinstance(node, ast.Lambda):
        function.body = [ast.copy_location(ast.Return(node.body), node.body)]
    else:
        function.body = node.body
    return ast.copy_location(function, node)


def _compile(function: ast.FunctionDef) -> CodeType | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = compile(ast.Module([function], []), "<kernel>", "exec", dont_inherit=True)
    except SyntaxError:  # `nonlocal`, away from its enclosing function
        raise CompileError(f"{function.name}: a kernel cannot use 'nonlocal'. Write results to an array.") from None
    return next((each for each in module.co_consts if isinstance(each, CodeType)), None)


_TELLING = ("LOAD_", "STORE_", "BINARY_", "UNARY_", "COMPARE_", "RETURN_")


def _fingerprint(code: CodeType | None) -> list[str] | None:
    """The names, constants and operators in order. Whole bytecode varies with the enclosing scope."""
    if code is None:
        return None
    found = [
        each.opname if each.arg is None else repr(each.argval)
        for each in dis.get_instructions(code)
        if each.opname.startswith(_TELLING) and not isinstance(each.argval, CodeType) and each.opname != "LOAD_CLOSURE"
    ]
    # A class body renames its private attributes, and nested scopes capture differently.
    nested = any(isinstance(each, CodeType) for each in code.co_consts)
    return [] if nested else [*code.co_varnames, *(text.rpartition("__")[2] for text in found)]


class _FoldConstants(ast.NodeTransformer):
    """Works out arithmetic on literals exactly, so that `x / 2**64` does not overflow on the way."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        huge = isinstance(node.op, ast.Pow | ast.LShift) and abs(self._number(node.right) or 0) > 4096
        return node if huge else self._fold(node, node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return self._fold(node, node.operand)

    @staticmethod
    def _number(node: ast.expr) -> complex | None:
        value = node.value if isinstance(node, ast.Constant) else None
        return value if isinstance(value, int | float | complex) and not isinstance(value, bool) else None

    def _fold(self, node: ast.expr, *operands: ast.expr) -> ast.expr:
        if any(self._number(each) is None for each in operands):
            return node
        try:
            value = eval(compile(ast.Expression(node), "<constant>", "eval"))
        except (ArithmeticError, TypeError, ValueError):
            return node
        return ast.copy_location(ast.Constant(value), node)
