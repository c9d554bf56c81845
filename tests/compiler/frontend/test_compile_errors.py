"""What kernels lack is refused with its file, line and source."""

import pytest

import towpath as tp

PRELUDE = """import math, numpy as np
TABLE, HOST, TEXT, COUNT = {0: 1}, np.ones(5000), "text", 0
def again(n): return again(n - 1)
def named(**options): return 1
def sometimes(n):
    if n: return 1
def kernel(i, x, grid, scalar):
"""

# The last line of each is the one at fault.
REFUSED = {
    "y = [k for k in range(i)]": "the length of a comprehension",
    "y = [k for k in range(3) if x[k]]": "the 'if' of this comprehension",
    "y = []\nfor k in range(i): y.append(k)": "a loop that appends",
    "y = [1, 2]\ny[:1] = 0": "a slice of a list",
    "y = {i: 2}": "keys of a dictionary",
    "y = {k: 2 for k in range(3)}": "a dictionary comprehension",
    "y = TABLE['key']": "no such key: the string 'key'",
    "TABLE[0] = 2": "assign only",
    "y = {1}": "a set",
    "y = 'a' if i else 'b'": "the string 'a' in one place",
    "y = f'{i}'": "only for print",
    "y = 2 * x[i:]": "its length varies",
    "y = x[i::2]": "a slice with a step",
    "y = x[i:].sum(axis=0)": "x.i:..sum takes no options",
    "y = x[[0, 1]]": "a list or an array cannot be an index",
    "y = x.reshape(2, 2)": "cannot reshape",
    "y = grid.sum(axis=2)": "axis 2 is out of bounds",
    "y = np.linalg.inv(x)": "one square matrix",
    "y = x[0].view(np.int32)": "of one size",
    "y = (k for k in range(3))": "a generator in this place",
    "y = zip(x, x)": r"zip\(\) has no value",
    "class Inner: pass": "'class'",
    "import os": "'import'",
    "global COUNT": "'global'",
    "del i": "'del'",
    "raise": "'raise' takes a class",
    "raise i": "a class of exception",
    "yield i": "'yield'",
    "with x: pass": "'with'",
    "y = (z := 1)": "':='",
    "y = i @ i": "an array is needed",
    "y = np.tri(3)": "'tri' cannot be called",
    "y = np.isclose(1, 2)": "'isclose' cannot be called",
    "y = np.modf(1.5)": "not available",
    "y = np.add(1, 2, out=x)": "keyword",
    "y = math.sqrt()": "0 arguments",
    "y = round(1j, 1)": "cannot be rounded",
    "y = bool(*(1, 2))": "2 arguments",
    "y = min(i)": "an array, a list or a tuple",
    "y = max(1j, i)": "no order",
    "y = math.nothing": "no attribute",
    "y = missing": "not defined",
    "y = i(1)": "cannot be called",
    "y = x.std()": "no attribute 'std'",
    "y = math.sqrt(x)": "Index it",
    "y = HOST[0]": "tp.asarray",
    "y = TEXT + 1": "str",
    "y = i[0]": "an array or a tuple",
    "y = len(scalar)": "0-d array",
    "y = x[0.5]": "must be an integer",
    "y = x[i > 0]": "must be an integer",
    "y = x[0, 0]": "2 indexes",
    "y = (1, 2)[2]": "out of range",
    "y = (x, grid)[i]": "in another",
    "y = i is i": "only with None",
    "y = i in x": "only in tuples",
    "y = 1.5 << i": "no left_shift",
    "y = 1j < i": "no order",
    "y = -(x[0] > 0)": "no negative",
    "y = np.sqrt(np.int8(i))": "float16",
    "y = i + 10**30": "64 bits",
    "y = i % 2**63": "64 bits",
    "y = x[1.0 if i else 1]": r"must be an integer, but this is a number \(float or int\)",
    "x[0] = 1j": "complex",
    "grid[0, 0] = x": "Index it",
    "x.shape = 1": "assign only",
    "x.shape[0] = 1": "assign only",
    "scalar += 1": r"scalar\[\(\)\]",
    "a, b = 1, 2, 3": "unpacked",
    "a, b, *c = (1,)": "unpacked",
    "y = x if i else 1": "in another",
    "y = 1\nif i: y = x\nx[0] = y": "in another",
    "if i: y = 1\nx[0] = y": "no value yet",
    "for k in range(0.5): pass": "must be an integer",
    "for k in range(): pass": "one to three",
    "for k in i: pass": "an array or a tuple",
    "for k in reversed(sorted(x)): pass": "'sorted' cannot be called",
    "while x: pass": "Index it",
    "y = again(i)": "recursion",
    "y = again()": "missing",
    "y = named(a=1)": r"\*\*options",
    "y = sometimes(i)": "every path",
}


@pytest.mark.parametrize(("code", "message"), REFUSED.items())
def test_unsupported_code_is_shown(cpu, load, code, message):
    text = PRELUDE + "".join(f"    {line}\n" for line in code.splitlines())
    module = load(text)
    with pytest.raises(tp.CompileError, match=message) as caught:
        tp.parallel_for(1, module.kernel, tp.empty(3), tp.empty((3, 3)), tp.empty(()))
    lines = text.splitlines()
    assert str(caught.value).endswith(f'File "{module.__file__}", line {len(lines)}, in kernel\n{lines[-1]}')


def test_constructs_of_several_lines_and_scopes(cpu):
    count = 0

    def counting(i):
        nonlocal count
        count += 1

    def trying(i):
        try:
            return 1
        finally:
            pass

    def matching(i):
        match i:
            case 0:
                pass

    def generating(i):
        return
        yield

    async def waiting(i):
        pass

    shown = {counting: "nonlocal c", trying: "try:", matching: "match i:", generating: "generator", waiting: "async"}
    for kernel, message in shown.items():
        with pytest.raises(tp.CompileError, match=message):
            tp.parallel_for(1, tp.kernel(kernel))


def test_a_read_only_array_cannot_be_written(cpu):
    def clear(i, x):
        x[()] = 0

    with pytest.raises(tp.CompileError, match="'x' is read-only"):
        tp.parallel_for(1, clear, tp.empty(3)[0])


def test_an_error_in_a_helper_shows_its_callers_and_the_next_call_works(cpu):
    def helper(x):
        return x << 1

    def kernel(i, x):
        return helper(x)

    with pytest.raises(tp.CompileError, match=r"(?s)return x << 1\nCalled from:.*return helper\(x\)"):
        tp.parallel_reduce(2, kernel, 1.5)
    assert tp.parallel_reduce(2, kernel, 3).item() == 12
