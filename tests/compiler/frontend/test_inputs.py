"""What a kernel takes from outside is found again at each launch."""

import collections
import functools
import linecache
import math
import types
from pathlib import Path

import numpy as np
import pytest
from support.common import counted

import towpath as tp

SCALED = """
    SCALE = 2
    def shift(x): return x + 1
    def scaled(i): return shift(i) * SCALE
"""


def total(kernel, *args):
    return tp.parallel_reduce(3, kernel, *args).item()


def test_a_rebound_global_takes_effect_without_compiling(device, load):
    module = load(SCALED)
    assert total(module.scaled) == 12
    module.SCALE = 5
    with counted() as grown:
        assert total(module.scaled) == 30
    assert grown.compiles == 0
    module.SCALE = 0.25
    assert total(module.scaled) == 1.5


def test_a_changed_helper_takes_effect(either_way, load):
    module = load(SCALED)
    assert total(module.scaled) == 12
    module.shift = lambda x: x + 2
    assert total(module.scaled) == 18
    module.shift.__code__ = (lambda x: x + 3).__code__
    assert total(module.scaled) == 24
    module.shift = tp.kernel(lambda x: x - 1)
    assert total(module.scaled) == 0
    module.shift = abs
    assert total(module.scaled) == 6
    module.shift = math.exp2
    assert total(module.scaled) == 14
    del module.shift
    with pytest.raises(tp.CompileError, match="'shift' is not defined"):
        total(module.scaled)


def test_a_global_can_come_to_shadow_a_builtin(either_way, load):
    module = load("def size(i): return abs(-i)")
    assert total(module.size) == 3
    module.abs = lambda x: x
    assert total(module.size) == -3


def test_closures(either_way):
    def adding(amount):
        return lambda x: x + amount

    def scaled(i):
        return helper(i) * factor

    helper, factor = adding(1), 2
    assert total(scaled) == 12
    helper, factor = adding(2), 3
    with counted() as grown:
        assert total(scaled) == 27
    assert grown.compiles == 0
    helper, factor = adding(0.5), np.float32(2)
    result = tp.parallel_reduce(3, scaled)
    assert (result.item(), result.dtype) == (9, np.float32)


def test_attributes_of_modules_and_objects(either_way, load):
    settings = load(SCALED)
    point = collections.namedtuple("point", "x y")

    def mixed(i, at, options):
        return settings.shift(i) * settings.SCALE + at.y + options.inner.offsets[1]

    options = types.SimpleNamespace(inner=types.SimpleNamespace(offsets=(0, 10)))
    assert total(mixed, point(0, 100), options) == 342
    settings.SCALE, options.inner.offsets = 3, (0, 20)
    assert total(mixed, point(0, 200), options) == 678


def test_defaults(either_way):
    def line(i, slope=2, *, offset=1):
        return slope * i + offset

    assert (total(line), total(line, 3)) == (9, 12)
    line.__defaults__, line.__kwdefaults__ = (4,), {"offset": 0}
    assert total(line) == 12


def test_captured_arrays_are_ordered_and_can_be_rebound(device):
    def double(i):
        target[i] = 2 * source[i]

    source, target = tp.arange(3), tp.zeros(3, tp.int64)
    tp.parallel_for(3, double)
    source, target = target, source
    tp.parallel_for(3, double)
    assert (source.tolist(), target.tolist()) == ([0, 2, 4], [0, 4, 8])


def test_lambdas_on_one_line_are_told_apart(interpreted, cpu):
    both = [lambda i, n: i and n, lambda i, n: i or n, lambda i, n: i in (n,), lambda i, n: i not in (n,)]
    assert [total(result, 2) for result in both] == [4, 5, 1, 2]


def test_a_decorated_function_runs_with_its_wrapper(either_way):
    def doubled(function):
        @functools.wraps(function)
        def wrapper(*args):
            return 2 * function(*args)

        return wrapper

    assert total(doubled(lambda i, n: i + n), 1) == 12


def test_a_wrapper_around_a_kernel_is_not_skipped(either_way):
    inner = tp.kernel(lambda i: i)

    @functools.wraps(inner)
    def outer(i):
        return inner(i) + 10

    assert total(outer) == 33
    assert total(tp.kernel(outer)) == 33
    assert total(lambda i: outer(i)) == 33


BRANCHING = """
def kernel(i):
    n = 0
    if i and i < 2:
        n += 1
        n *= 5
    return n
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [("5", "6"), ("and", "or"), ("if i", "if not i"), ("    n *=", "n *="), ("def", "\ndef"), ("):", ")")],
)
def test_edited_source_is_never_compiled(cpu, load, old, new):
    module = load(BRANCHING)
    Path(module.__file__).write_text(BRANCHING.replace(old, new))
    with pytest.raises(tp.CompileError, match="has changed"):
        total(module.kernel)


def test_a_marked_kernel_outlasts_its_file(cpu, load):
    module = load(BRANCHING)
    marked = tp.kernel(module.kernel)
    Path(module.__file__).unlink()
    linecache.clearcache()
    assert total(marked) == 5


def test_missing_source(cpu):
    with pytest.raises(tp.CompileError, match="kept no source"):
        total(tp.kernel(eval("lambda i: i")))


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (np.ones(3, np.longdouble), "holds float128"),
        ([1.0], "tp.asarray"),
        (np.longdouble(1), "work with"),
    ],
)
def test_arguments_that_kernels_cannot_take(cpu, argument, message):
    with pytest.raises(TypeError, match=message):
        total(lambda i, x: x, argument)


def test_wrong_calls(cpu):
    with pytest.raises(TypeError, match="1 index by the policy and then 0 of your arguments"):
        total(lambda i, x: x)
    with pytest.raises(TypeError, match="plain Python function"):
        total(functools.partial(lambda i, x: x, x=1))
    with pytest.raises(tp.DeviceError, match="'x' is on cpu but 'y' is on sim:0"):
        total(lambda i, x, y: x[i] + y[i], tp.ones(3), tp.ones(3, device="sim:0"))
