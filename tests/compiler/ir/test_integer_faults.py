"""Where Python or NumPy raises on integers, a kernel faults, and names its line."""

import numpy as np
import pytest

import towpath as tp
from towpath.compiler.frontend.lowering import lower
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import integer
from towpath.compiler.passes import hoist

# Each is given zero = 0, large = 300 and minus = -1, and arrays of three ones.
RAISING = {
    "real[0] = large // zero": "divided by zero",
    "real[0] = large % zero": "divided by zero",
    "real[0] = large / zero": "divided by zero",
    "real[0] = divmod(large, zero)[0]": "divided by zero",
    "real[0] = (large if zero == 0 else wide[0]) // zero": "divided by zero",
    "real[0] = large << minus": "shift count -1",
    "real[0] = wide[0] ** minus": r"10.0 \*\* e",
    "byte[0] = large": "300 does not fit uint8",
    "byte[0] = minus": "-1 does not fit uint8",
    "byte[0] = 256": "256 does not fit uint8",
    "byte[0] = byte[1] if zero else large": "300 does not fit uint8",
    "byte[:] = large": "300 does not fit uint8",
    "byte[:] = 1, 2, large": "300 does not fit uint8",
    "byte[0] += large": "300 does not fit uint8",
    "byte[0] = large * 1.0": "out of range for uint8",
    "small[0] = wide[0] * large": "300 does not fit int8",
    "small[0] = np.uint64(large)": "does not fit int8",
    "small[0] = real[0] * 128": "out of range for int8",
    "wide[0] = real[0] * math.nan": "NaN cannot become int64",
    "real[0] = byte[0] % large": "300 does not fit uint8",
    "real[0] = (byte[:] + large)[0]": "300 does not fit uint8",
    "real[0] = np.minimum(byte[0], large)": "300 does not fit uint8",
    "real[0] = np.clip(byte[0], large, 400)": "300 does not fit uint8",
    "real[0] = np.uint8(large)": "300 does not fit uint8",
    "real[0] = np.array([large], np.uint8)[0]": "300 does not fit uint8",
    "real[0] = np.full(2, large, np.uint8)[0]": "300 does not fit uint8",
    "real[0] = int(real[0] * math.nan)": "NaN cannot become",
    "real[0] = round(real[0] * math.inf)": "infinite",
    "real[0] = math.floor(-real[0] * math.inf)": "infinite",
}
# Python has a value for these, and no integer of a kernel holds it.
ALSO_FAULTING = {
    "real[0] = 10**minus": (ValueError, r"negative power -1.\nMake the base a float"),
    "real[0] = int(real[0] * 1e30)": (OverflowError, "64 bits"),
    "tp.atomic_max(half, 0, large**4)": (OverflowError, "does not fit int32"),
}
ALLOWED = [
    "byte[0] = wide[0] * large",
    "byte[0] = -0.5 * real[0]",
    "small[0] = np.int8(wide[0] * large)",
    "small[0] = real[0] * -128.9",
    "small[:] = wide[:] * large",
    "real[0] = wide[0] // zero + (wide[0] << minus)",
    "real[0] = (large if zero else wide[0]) // zero",
    "real[0] = byte[0] / large + (byte[0] < large) + np.clip(byte[0], minus, large)",
    "real[0] = large // zero if zero else 2**-large",
]


def arguments():
    return [0, 300, -1, *(np.ones(3, dtype) for dtype in ("uint8", "int8", "int32", "int64", "float64"))]


def kernel_of(load, lines):
    """Runs the line that its first argument numbers."""
    head = "import math, numpy as np, towpath as tp\n"
    head += "def kernel(i, line, zero, large, minus, byte, small, half, wide, real):\n"
    return load(head + "".join(f"    if line == {at}: {line}\n" for at, line in enumerate(lines))).kernel


def launch(kernel, line):
    args = [tp.asarray(arg) if isinstance(arg, np.ndarray) else arg for arg in arguments()]
    tp.parallel_for(1, kernel, line, *args)
    return [array.tolist() for array in args[3:]]


@pytest.mark.parametrize("mode", ["0", "1"], ids=["compiled", "interpreted"])
def test_a_kernel_raises_what_python_raises(device, load, monkeypatch, mode):
    monkeypatch.setenv("TOWPATH_INTERPRET", mode)
    kernel, expected = kernel_of(load, [*RAISING, *ALSO_FAULTING]), []
    for at, message in enumerate(RAISING.values()):
        with pytest.raises((ArithmeticError, ValueError)) as raised:
            kernel(0, at, *arguments())
        expected.append((raised.type, message))
    for at, (error, message) in enumerate([*expected, *ALSO_FAULTING.values()]):
        with pytest.raises(error, match=f"(?s){message if mode == '0' else ''}.*line {at + 3}"):
            launch(kernel, at)


@pytest.mark.parametrize("mode", ["0", "1"], ids=["compiled", "interpreted"])
def test_what_numpy_allows_keeps_its_value(device, load, monkeypatch, mode):
    monkeypatch.setenv("TOWPATH_INTERPRET", mode)
    kernel = kernel_of(load, ALLOWED)
    for at, line in enumerate(ALLOWED):
        args = arguments()
        with np.errstate(all="ignore"):
            kernel(0, at, *args)
        assert launch(kernel, at) == [array.tolist() for array in args[3:]], line


def test_a_python_int_keeps_its_bits_in_a_uint64(either_way):
    def store(i, out, minus):
        out[0], out[1] = minus, out[1] + minus

    out = tp.ones(2, tp.uint64)
    tp.parallel_for(1, store, out, -1)
    assert out.tolist() == [2**64 - 1, 0]


def test_the_last_iteration_that_overflows_is_found(device):
    def number(i, out, offset):
        out[i] = i + offset

    out = tp.zeros(128, tp.int8)
    tp.parallel_for(128, number, out, 0)
    assert out.tolist() == list(range(128))
    for offset, wrong in (1, 128), (-129, -129):
        with pytest.raises(OverflowError, match=f"integer {wrong} does not"):
            tp.parallel_for(128, number, out, offset)
            tp.wait()


def test_everyday_checks_leave_the_loop(cpu):
    def everyday(i, out, x, n):
        out[i] = i
        out[i] = i % n + i // 3 & 255
        out[i] = x[i] if x[i] > 0 else -1
        out[i] = x[i] * n
        out[i] = min(max(x[i] + 5, 0), 1000)

    x = tp.zeros(4, tp.int32)
    kernel = lower(everyday, (x, x, 3), [True], None, True, lambda v: v is x and x._view.signature.type).kernel
    (dimension,) = kernel.dimensions
    bare = hoist.split(kernel, {dimension.counter: (integer(0), dimension.length)}).bare
    assert not any(isinstance(statement, ir.Fault) for statement in ir.walk(bare))


def test_a_reducer_checks_its_constants_and_refuses_other_faults(either_way):
    def add_modulo(modulus):
        return tp.Reducer(lambda a, b: (a + b) % modulus, 0)

    x = tp.asarray([50, 60, 7], tp.int8)
    assert tp.parallel_reduce(3, lambda i, x: x[i], x, op=add_modulo(100)).item() == 17
    with pytest.raises(OverflowError, match="int8"):
        tp.parallel_reduce(3, lambda i, x: x[i], x, op=add_modulo(300))
    with pytest.raises(tp.CompileError, match="could raise"):
        tp.parallel_reduce(3, lambda i, x: x[i], x, op=tp.Reducer(lambda a, b: int(a) // int(b), 1))


def test_a_power_with_a_written_minus_is_a_float_only_if_it_is_negative(either_way):
    def powers(i, k, whole, real):
        whole[i] = 3 ** -int(k[i]) + pow(3, -int(k[i]))
        real[i] = 2 ** -int(k[i]) * np.int8(100) * 2

    args = np.array([-6, -1, 0, 1, 5]), np.zeros(5, np.int64), np.zeros(5)
    whole, real = tp.zeros(5, tp.int64), tp.zeros(5)
    tp.parallel_for(5, powers, tp.asarray(args[0]), whole, real)
    with np.errstate(over="ignore"):
        for i in range(5):
            powers(i, *args)
    assert (whole.tolist(), real.tolist()) == (args[1].tolist(), args[2].tolist())
    assert tp.parallel_reduce(1, lambda i, k: int(3**-k), -38).item() == 3**38


def test_a_float_may_be_spelt(either_way):
    def least(i, x):
        best = float("inf")
        for value in x:
            best = min(best, value)
        return max(best, float("-inf"))

    assert tp.parallel_reduce(1, least, tp.asarray([4, 2, 3])).item() == 2
    with pytest.raises(tp.CompileError, match="does not spell a float"):
        tp.parallel_reduce(1, lambda i: float("large"))


def test_powers_of_two_are_exact(device):
    def halve(i, out):
        out[i] = 2.0 ** (1030 - i)

    out = tp.empty(2200)
    tp.parallel_for(2200, halve, out)
    assert out.tolist() == [float("inf")] * 7 + [2.0**exponent for exponent in range(1023, -1170, -1)]
