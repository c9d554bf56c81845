"""Finds, in bytecode, the variables whose earlier values a function or a `with` block may use."""

from __future__ import annotations

import bisect
import dis
import functools
import re
from types import CodeType

# Newer Pythons join two of these in one instruction.
_USES = re.compile(r"(LOAD|STORE)_(?:FAST|NAME|GLOBAL|DEREF|CLASSDEREF|FROM_DICT_OR)")
_NEVER_GOES_ON = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")


@functools.lru_cache(maxsize=1024)
def outer_names(code: CodeType) -> frozenset[str]:
    """The globals and the closure's variables that a function may read before it assigns them."""
    return _read_first(list(dis.get_instructions(code)), 0, None).difference(code.co_varnames, code.co_cellvars)


@functools.lru_cache(maxsize=256)
def names_in_block(code: CodeType, offset: int) -> frozenset[str]:
    """The variables that may be read before they are assigned, in the block that the instruction there enters."""
    instructions = list(dis.get_instructions(code))
    after = bisect.bisect_right(instructions, offset, key=lambda instruction: instruction.offset)
    place = instructions[after - 1].positions
    # The calls of `__exit__` have the same place in the source. Where none has, the search goes on past the block.
    return _read_first(instructions, after, place if place and place.col_offset is not None else None)


def _read_first(instructions: list[dis.Instruction], first: int, end: dis.Positions | None) -> frozenset[str]:
    index = {instruction.offset: at for at, instruction in enumerate(instructions)}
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
        if end and name == "CALL" and instruction.positions == end:
            continue
        if isinstance(value, CodeType):
            read |= outer_names(value) - assigned
        for use, variable in zip(_USES.findall(name), value if type(value) is tuple else (value,), strict=False):
            if use == "STORE":
                assigned |= {variable}
            elif variable not in assigned:
                read.add(variable)
        if not name.startswith(_NEVER_GOES_ON):
            paths.append((at + 1, assigned))
        if instruction.opcode in dis.hasjrel:
            paths.append((index[value], assigned))
    return frozenset(read)
