"""Python 3.13 and 3.14 leave some of a loop's jumps out of the `try` or `with` around it.

Ctrl-C at such a jump skips the cleaning up. It happens to a loop that ends in an `if`, and to a comprehension that has
one. The cure is to move the loop into a function.
"""

import ast
import dis
import sys
from pathlib import Path
from types import CodeType

import pytest
from soak.intrusions import PACKAGE

pytestmark = pytest.mark.skipif(sys.version_info < (3, 13), reason="older Pythons look for Ctrl-C after the jump")


def codes_in(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def cleans_up(node):
    if isinstance(node, ast.With):
        return not all("suppress(" in ast.unparse(item) for item in node.items)
    return isinstance(node, ast.Try) and (
        node.finalbody
        or any(ast.unparse(handler.type).endswith(("BaseException", "Interrupt")) for handler in node.handlers)
    )


def unguarded_lines(source):
    blocks = [node for node in ast.walk(ast.parse(source)) if cleans_up(node)]
    lines = set()
    for code in codes_in(compile(source, "<source>", "exec")) if blocks else ():
        bytecode = dis.Bytecode(code)
        own = [node.body for node in blocks if node.lineno > code.co_firstlineno]
        for jump in (instruction for instruction in bytecode if instruction.opname == "JUMP_BACKWARD"):
            is_covered = any(entry.start <= jump.offset < entry.end for entry in bytecode.exception_entries)
            line = jump.positions.lineno or 0
            if not is_covered and any(body[0].lineno <= line <= body[-1].end_lineno for body in own):
                lines.add(line)
    return sorted(lines)


def test_no_loop_lets_ctrl_c_skip_the_cleaning_up():
    interpreted = [path for path in Path(PACKAGE).rglob("*.py") if not path.with_suffix(".pxd").exists()]
    found = {path: unguarded_lines(path.read_text()) for path in interpreted}
    assert found and not {name: lines for name, lines in found.items() if lines}
