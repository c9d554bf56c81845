"""Finds the syntax tree of a function, and makes sure that it is the code that Python is running."""

from __future__ import annotations
import __future__

import ast
import bisect
import dis
import functools
import inspect
import linecache
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from towpath.errors import CompileError

FunctionNode = ast.FunctionDef | ast.Lambda
LAZY_ANNOTATIONS = __future__.annotations.compiler_flag

_NAME_FIELDS: dict[type[ast.AST], str] = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg"}
_STRING = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_MAGIC_CALL = re.compile(rf"get_ipython\(\)\.run_(?:cell|line)_magic(\({_STRING}(?:, {_STRING})+\))$")


class Source(NamedTuple):
    name: str
    file: str
    lines: tuple[str, ...]
    node: ast.FunctionDef  # a lambda becomes a function that returns its expression
    caller: str = ""  # for one of our own routines, the user's line, which errors show instead

    def where(self, node: ast.AST) -> str:
        """A node's file, line and source text, laid out as in a traceback."""
        line = getattr(node, "lineno", self.node.lineno)
        return self.caller or f'  File "{self.file}", line {line}, in {self.name}\n    {self.lines[line - 1].strip()}'


def source_of(function: FunctionType) -> Source:
    code = function.__code__
    linecache.lazycache(code.co_filename, function.__globals__)
    try:
        return _source_of(code, code.co_filename)
    except RecursionError:
        raise too_deep(code.co_name) from None


def too_deep(name: str) -> CompileError:
    return CompileError(f"{name}: an expression or a chain of branches is too long. Split it into shorter ones.")


def copied(node: Any, copies: dict[ast.AST, ast.AST]) -> Any:
    """A deep copy, in far fewer stack frames than `copy.deepcopy`. `copies` gets each new node's original."""
    if isinstance(node, list):
        return [copied(child, copies) for child in node]
    if not isinstance(node, ast.AST):
        return node
    duplicate = type(node).__new__(type(node))
    # To show a traceback, IPython gives nodes a `parent`, even those such as `Load` that all trees share.
    for name, value in vars(node).items():
        if name in node._fields or name in node._attributes:
            setattr(duplicate, name, copied(value, copies))
    copies[duplicate] = node
    return duplicate


@functools.lru_cache(maxsize=4096)
def _source_of(code: CodeType, file: str) -> Source:
    """Finds and caches a code object's source, so that later edits to the file do not affect it."""
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        where = f'  File "{file}", line {code.co_firstlineno}, in {code.co_name}'
        raise CompileError(f"{code.co_name}: an async function is not supported in kernels.\n{where}")
    for _ in range(2):
        lines = tuple(linecache.getlines(file))
        if found := _find(code, file, lines):
            return found
        linecache.checkcache(file)
    if lines:
        raise CompileError(
            f"{code.co_name}: {code.co_filename} has changed since Python loaded it.\n"
            "Kernels are compiled from their source. Reload the module, or run the program again."
        )
    for lines in _run_by_magics():
        if found := _find(code, file, lines):
            return found
    raise CompileError(
        f"{code.co_name}: Python kept no source for this function ({code.co_filename}).\n"
        "Kernels are compiled from their source. Define it in a file or a notebook cell."
    )


def _run_by_magics() -> Iterator[tuple[str, ...]]:
    """The code given to IPython's magics, latest first. Magics such as `%%time` keep no source file."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None:
        return
    # IPython keeps each cell, with a magic rewritten as a call whose last argument is that code.
    for entry in reversed(list(linecache.cache.values())):
        for line in entry[2] if len(entry) == 4 else ():
            if call := _MAGIC_CALL.search(line):
                yield tuple(shell.transform_cell(ast.literal_eval(call[1])[-1]).splitlines(keepends=True))


def _find(code: CodeType, file: str, lines: tuple[str, ...]) -> Source | None:
    for node in _functions_by_line(lines).get(code.co_firstlineno, []):
        if getattr(node, "name", "<lambda>") != code.co_name:
            continue
        function = _as_plain_function(node)
        # pytest rewrites a function that asserts, so its bytecode proves nothing.
        if _is_rewritten(code) or _fingerprint(_compile(function, code)) == _fingerprint(code):
            return Source(code.co_name, file, lines, _FoldConstants().visit(function))
    return None


def _is_rewritten(code: CodeType) -> bool:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return "@pytest_ar" in code.co_names or any(map(_is_rewritten, inner))


@functools.lru_cache(maxsize=16)
def _functions_by_line(lines: tuple[str, ...]) -> dict[int, list[FunctionNode]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse("".join(lines))
    except SyntaxError:
        return {}
    nodes = list(ast.walk(tree))
    for node in reversed(nodes):  # Inner classes come first.
        if isinstance(node, ast.ClassDef):
            _rename_private_names(node)
    functions: dict[int, list[FunctionNode]] = {}
    for node in nodes:
        if isinstance(node, FunctionNode):
            first = min(child.lineno for child in [node, *getattr(node, "decorator_list", [])])
            functions.setdefault(first, []).append(node)
    return functions


def _rename_private_names(owner: ast.ClassDef) -> None:
    """Applies Python's name mangling: within the class `A`, `__x` stands for `_A__x`."""
    prefix = owner.name.lstrip("_")
    for node in (child for statement in owner.body for child in ast.walk(statement)):
        if prefix and (field := _NAME_FIELDS.get(type(node))):
            name = getattr(node, field)
            if name.startswith("__") and not name.endswith("__"):
                setattr(node, field, f"_{prefix}{name}")


def _as_plain_function(node: FunctionNode) -> ast.FunctionDef:
    """A copy without what Python evaluated at definition: decorators, annotations and defaults."""
    node = copied(node, {})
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


def compile_within(
    inner: ast.stmt, free_variables: Iterable[str], file: str, flags: int = LAZY_ANNOTATIONS
) -> CodeType:
    """The code of the function that `inner` makes, when it stands in a function that has these variables."""
    module = ast.parse("def enclosing(): pass")
    enclosing = module.body[0]
    assert isinstance(enclosing, ast.FunctionDef)
    enclosing.args.args = [ast.arg(name) for name in free_variables]
    enclosing.body = [inner]
    code: CodeType = compile(ast.fix_missing_locations(module), file, "exec", flags, dont_inherit=True)
    for _ in range(2):
        code = next(constant for constant in code.co_consts if isinstance(constant, CodeType))
    return code


def _compile(function: ast.FunctionDef, like: CodeType) -> CodeType | None:
    """The function's code, with the form and the free variables of `like`."""
    inner: ast.stmt = function
    last = function.body[-1]
    if like.co_name == "<lambda>" and isinstance(last, ast.Return) and last.value:
        expression = ast.copy_location(ast.Lambda(function.args, last.value), function)
        inner = ast.copy_location(ast.Expr(expression), function)
    try:
        with warnings.catch_warnings(action="ignore"):
            return compile_within(inner, like.co_freevars, "<kernel>", like.co_flags & LAZY_ANNOTATIONS)
    except SyntaxError:
        return None


# How a name is found and called depends on what the rest of its module does with it.
_INCIDENTAL = {"RESUME", "COPY_FREE_VARS", "PUSH_NULL", "NOP", "EXTENDED_ARG"}
_ALIKE = {"LOAD_METHOD": "LOAD_ATTR", "LOAD_DEREF": "LOAD_GLOBAL"}


def _fingerprint(code: CodeType | None) -> list[object] | None:
    """The bytecode instructions, without the details that depend on the enclosing scope."""
    if code is None:
        return None
    instructions = [instruction for instruction in dis.get_instructions(code) if instruction.opname not in _INCIDENTAL]
    offsets = [instruction.offset for instruction in instructions]

    def operand(instruction: dis.Instruction) -> object:
        if instruction.opcode in dis.hasjrel:
            return bisect.bisect_left(offsets, instruction.argval)
        if instruction.opcode in dis.hasconst:
            constant = code.co_consts[instruction.arg or 0]
            if isinstance(constant, CodeType):
                # A class's body holds its qualified name, and the compiler refuses it anyway.
                return _fingerprint(constant) if constant.co_flags & inspect.CO_OPTIMIZED else None
            return constant if isinstance(constant, int | frozenset) and type(constant) is not bool else repr(constant)
        return str(instruction.argval)

    steps = [(_ALIKE.get(instruction.opname, instruction.opname), operand(instruction)) for instruction in instructions]
    return [*code.co_varnames, *steps]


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
        if any(self._number(operand) is None for operand in operands):
            return node
        try:
            value = eval(compile(ast.Expression(node), "<constant>", "eval"))
        except (ArithmeticError, TypeError, ValueError):
            return node
        return ast.copy_location(ast.Constant(value), node)
