"""Finds, in bytecode, the variables whose earlier values a function or a `with` block may use."""

from __future__ import annotations

import bisect
import dis
import functools
import re
from collections.abc import Iterable
from types import CodeType
from typing import NamedTuple

# Newer Pythons join two of these in one instruction.
_USES = re.compile(r"(LOAD|STORE)_(?:FAST|NAME|GLOBAL|DEREF|CLASSDEREF|FROM_DICT_OR)")
_NEVER_GOES_ON = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")


class Names(NamedTuple):
    read_first: frozenset[str]  # variables that some path reads before it assigns them
    # Variables, attributes and keys that are read and then assigned. A container stands for keys that are not strings.
    updated: frozenset[str]


@functools.lru_cache(maxsize=1024)
def outer_names(code: CodeType) -> Names:
    """The globals and closure variables that a function reads and updates."""
    read_first, reached = _walk(code, -1, is_block=False)
    own = {*code.co_varnames, *code.co_cellvars}
    return Names(read_first - own, _updated(reached, own))


@functools.lru_cache(maxsize=256)
def names_after(code: CodeType, offset: int, is_block: bool) -> Names:
    """The names used by the `with` block that starts at this offset, or else by all the code that can follow it."""
    read_first, reached = _walk(code, offset, is_block)
    return Names(read_first, _updated(reached, set()))


def _walk(code: CodeType, offset: int, is_block: bool) -> tuple[frozenset[str], list[dis.Instruction]]:
    """The variables that may be read before they are assigned, and the instructions that can be reached."""
    bytecode = dis.Bytecode(code)
    instructions = [instruction for instruction in bytecode if instruction.opname != "EXTENDED_ARG"]
    offsets = [instruction.offset for instruction in instructions]
    index = functools.partial(bisect.bisect_left, offsets)
    handlers = {
        at: index(entry.target)
        for entry in bytecode.exception_entries  # type: ignore[attr-defined]
        for at in range(index(entry.start), index(entry.end))
    }
    first = index(offset + 1)
    # The calls of `__exit__` have the same place in the source. Where none has, the search goes on past the block.
    end = instructions[first - 1].positions if is_block else None
    end = end if end and end.col_offset is not None else None
    read: set[str] = set()
    assigned_at: dict[int, frozenset[str]] = {}  # on every path to an instruction
    paths = [(first, frozenset[str]())]
    while paths:
        at, assigned = paths.pop()
        if at == len(instructions) or (at in assigned_at and assigned_at[at] <= assigned):
            continue
        assigned = assigned_at[at] = assigned & assigned_at.get(at, assigned)
        instruction = instructions[at]
        name, value = instruction.opname, instruction.argval
        if end and name in ("CALL", "WITH_EXCEPT_START") and instruction.positions == end:
            continue
        # A handler counts from the instructions that can raise. Those that end a block would lead out of it.
        if (
            at in handlers
            and instruction.positions != end
            and name.startswith(("CALL", "RAISE", "BINARY", "LOAD_ATTR"))
        ):
            paths.append((handlers[at], assigned))
        if isinstance(value, CodeType):
            read |= outer_names(value).read_first - assigned
        for use, variable in _variable_uses(instruction):
            if use == "STORE":
                assigned |= {variable}
            elif variable not in assigned:
                read.add(variable)
        if not name.startswith(_NEVER_GOES_ON):
            paths.append((at + 1, assigned))
        # A `for` loop is taken to run at least once, so it is left only after a jump back to its head.
        if instruction.opcode in dis.hasjrel and name != "FOR_ITER":
            paths.append((target := index(value), assigned))
            if target < at and instructions[target].opname == "FOR_ITER":
                paths.append((index(instructions[target].argval), assigned))
    return frozenset(read), [instructions[at] for at in sorted(assigned_at)]


def _variable_uses(instruction: dis.Instruction) -> Iterable[tuple[str, str]]:
    value = instruction.argval
    return zip(_USES.findall(instruction.opname), value if type(value) is tuple else (value,), strict=False)


def _updated(instructions: list[dis.Instruction], own: set[str]) -> frozenset[str]:
    """The names read and later assigned, in the order of the text: `if adaptive: dt = ...` before a use is not one."""
    first_uses: dict[tuple[str, str], str] = {}
    updated: set[str] = set()

    def note(use: str, kind: str, name: str) -> None:
        if first_uses.setdefault((kind, name), use) == "LOAD" and use == "STORE":
            updated.add(name)

    operands: list[tuple[str, bool]] = []  # the latest to be loaded: each one's name, and whether it is a string
    previous = ""
    for instruction in instructions:
        name, value = instruction.opname, instruction.argval
        if uses := list(_variable_uses(instruction)):
            for use, variable in uses:
                operands.append((variable, False))
                if variable not in own:
                    note(use, "variable", variable)
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            operands.append((value, True) if type(value) is str else ("", False))
        elif name in ("LOAD_ATTR", "STORE_ATTR"):
            note(name.partition("_")[0], "attribute", value)
            operands[-1:] = [(value, False)]
        elif len(operands) > 1 and (name.endswith("_SUBSCR") or (name, instruction.argrepr) == ("BINARY_OP", "[]")):
            (container, _), (key, is_string) = operands[-2:]
            item = key if is_string else container
            note("STORE" if name == "STORE_SUBSCR" else "LOAD", "item", item)
            if previous == "COPY":  # as in x[k] += 1
                note("STORE", "item", item)
            operands[-2:] = [(item, False)]
        elif name != "COPY":
            operands.clear()
        previous = name
    return frozenset(updated)
