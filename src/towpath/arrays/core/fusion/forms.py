"""Chooses how the threads of a reduction or scan along some axes share its work. `recipe.Along` describes the forms."""

from __future__ import annotations

import cython
from cython import Py_ssize_t as i64

if not cython.compiled:
    from towpath.runtime.core.views import Value

    from .arrangement import ArrangedCode
    from .mapping import is_along_memory

_GPU_THREADS = cython.declare(i64, 1 << 18)  # about what a large GPU runs at once
_CPU_PIECES = cython.declare(i64, 64)
_WORTH_TUNING = cython.declare(i64, 1 << 16)  # terms, which repay another launch, or compiling another form
_CACHED = cython.declare(i64, 1 << 19)  # elements, which a GPU reads from its cache in any order in a few µs
_FEW_TURNS = cython.declare(i64, 48)  # terms that one GPU thread adds in less time than another launch takes


@cython.cclass
class Form:
    if not cython.compiled:
        name: str
        width: int
        segments: int  # that keep the device busy. If there are several, another reduction combines their totals.
        split: int  # the reduced loop that they share
        held: int  # as in `recipe.Rows`


@cython.cfunc
def _form(name: str, width: i64) -> Form:
    form: Form = Form.__new__(Form)
    form.name, form.width, form.segments = name, width, 1
    return form


def form_of_reduction(plan: ArrangedCode, leader: i64) -> Form:
    """The form in which neighbours read neighbouring memory of the operand `leader`."""
    on_gpu: bool = plan.engine.default_lane is not None
    workers: i64 = 1
    loop: cython.int
    for loop in range(plan.kept):
        workers *= plan.lengths[loop]
    row: i64 = plan.lengths[plan.loops - 1]
    across: i64 = abs(plan.move(plan.kept - 1, leader))
    along: i64 = abs(plan.move(plan.loops - 1, leader))
    along_memory: bool = along != 0 and (along < across or not across)
    is_large: bool = plan.size >= _WORTH_TUNING
    if on_gpu and cython.cast(Value, plan.operands[leader]).size <= _CACHED and plan.size <= 8 * _CACHED:
        # Latency counts here and not bandwidth, so it takes as many threads as one launch can use.
        width: i64 = 32 if workers <= 2048 else 8 if workers <= 32768 and row >= 16 else 1
        width = 512 if width == 32 and row > 32 * _FEW_TURNS else width
        if plan.size // workers // row * ((row - 1) // width + 1) <= _FEW_TURNS:
            return _form("team" if width > 1 else "serial", width)
    form: Form = _form("serial", 1)
    columns: i64 = plan.lengths[plan.kept - 1]
    tile: i64 = 1
    if on_gpu and along_memory and row >= 8:
        form = _form(
            "team", 512 if row >= 16384 else 128 if row >= 4096 else 32 if row >= 256 else 16 if row >= 128 else 4
        )
        workers *= form.width
    elif along_memory and row >= 128:
        form = _form("lanes", 32)
    elif not (on_gpu or along_memory):
        form = _form("columns", 1024)
        workers = workers // columns * ((columns - 1) // form.width + 1)
    elif on_gpu:  # A block takes a tile of 256 threads, as wide as a power of two up to 128.
        while tile < min(columns, 128):
            tile *= 2
        workers = workers // columns * ((columns - 1) // tile + 1) * tile
    longest: i64 = 0
    for loop in range(plan.kept, plan.loops):
        turns: i64 = (row - 1) // form.width + 1 if loop == plan.loops - 1 and along_memory else plan.lengths[loop]
        if turns > longest:
            longest, form.split = turns, loop - plan.kept
    segments: i64 = min((_GPU_THREADS if on_gpu else _CPU_PIECES) // workers, longest // 16)
    if segments >= 4 and is_large:
        form.segments = segments - segments % 2 if tile > 1 else segments  # A tile of 128 spans two.
    return form


def form_of_scan(plan: ArrangedCode) -> Form:
    """The last operand gets its results."""
    length: i64 = plan.lengths[plan.loops - 1]
    is_fastest: bool = plan.move(plan.loops - 1, plan.width - 1) == 1
    if plan.engine.default_lane is None:
        return _form("serial", 1) if is_fastest else _form("columns", 512)
    if length >= 16 and (is_fastest or plan.size // length < 4096):
        return _form("team", 32 if length < 256 else 256)
    return _form("serial", 1)


def form_of_rows(plan: ArrangedCode) -> Form:
    """For a plan that has taken in folds. On a GPU, long rows get large teams, so that few are in the cache at once."""
    row: i64 = plan.lengths[plan.loops - 1]
    if plan.engine.default_lane is None:
        return _form("lanes", 32) if row >= 64 else _form("serial", 1)
    if row < 8 or not is_along_memory(plan.folds[0]):
        return _form("serial", 1)
    if plan.size > 8 * _CACHED and plan.loops == plan.kept + 1 and 64 < row <= 16 * 1024:
        form: Form = _form("team", 32)  # Its unrolled code compiles more slowly, which only a large array repays.
        while form.width < 1024 and 8 * form.width < row:
            form.width *= 2
        form.held = 4 if row <= 4 * form.width else 8 if row <= 8 * form.width else 16
        return form
    return _form("team", 1024 if row >= 8192 else 256 if row >= 2048 else 32 if row >= 64 else 8)
