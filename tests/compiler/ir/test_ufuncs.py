"""Every element-wise ufunc against NumPy, at zeros, infinities, NaN, branch cuts and the ends of the range."""

import itertools

import numpy as np
import pytest
from support.common import needs_gpu
from support.random_kernels import DTYPES

import towpath as tp
from towpath.compiler.codegen import sources as targets
from towpath.compiler.intrinsics import standard_values
from towpath.compiler.ir import arithmetic
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.types import C_NAMES, Scalar

UFUNCS = {member.__name__: member for member in vars(np).values() if isinstance(member, np.ufunc)}
UFUNCS = {name: ufunc for name, ufunc in sorted(UFUNCS.items()) if ufunc.nout == 1 and not ufunc.signature}
ULPS = 10
# One part of these may cancel, so it is accurate only beside the other.
PRODUCTS = {"multiply", "square", "divide", "reciprocal", "power", "float_power"}


def loops(ufunc, dtypes):
    """The operand types that the ufunc works in, starting from any of these."""
    for given in itertools.product(dtypes, repeat=ufunc.nin):
        try:
            found = ufunc.resolve_dtypes((*map(np.dtype, given), None))
        except TypeError:
            continue
        if all(result in C_NAMES for result in found):
            yield found


def hard_reals(dtype):
    info = np.finfo(dtype)
    overflow = np.log(info.max)
    small = [0, info.smallest_subnormal * 3, info.tiny, info.tiny**0.5 / 4, info.eps / 4, 1e-3]
    middling = [0.3, 0.5, 0.6, 0.8, 1 - info.epsneg, 1, 1 + info.eps, np.pi / 2, 2, 2.5, 3, 5, 23]
    large = [overflow - 3, overflow + 0.5, overflow * 1.9, 4 / info.eps, info.max**0.5 * 4, info.max, np.inf]
    sizes = np.array([*small, *middling, *large], dtype)
    return np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])


def pairs(first, second):
    return [grid.ravel() for grid in np.meshgrid(first, second)]


def complex_grid(parts):
    return np.stack(pairs(parts, parts), axis=1).view(np.result_type(parts, 1j)).ravel()


def operands(dtype, count):
    """Columns of hard values, then of random ones."""
    dtype, random = np.dtype(dtype), np.random.default_rng(0)
    if dtype.kind == "b":
        hard = scattered = np.array([False, True])
    elif dtype.kind in "iu":
        info = np.iinfo(dtype)
        hard = np.array([info.min, info.min + 1, info.max, 0, 1, 2, 6, 9, info.bits - 1, info.bits], dtype)
        hard, scattered = np.concatenate([hard, -hard]), random.integers(info.min, info.max, 500, dtype)
    else:
        real = np.finfo(dtype).dtype
        hard, scattered = hard_reals(real), (random.normal(size=4000) * 10 ** random.uniform(-2, 1, 4000)).astype(real)
        if dtype.kind == "c":
            few = np.array([0, -0.0, 1, -1, 0.5, 2, 3, -4, np.inf, -np.inf, np.nan], real)
            circle = np.exp(1j * np.linspace(0, 7, 200)).astype(dtype)
            hard, scattered = complex_grid(hard if count == 1 else few), np.append(scattered.view(dtype), circle)
    columns = [hard] if count == 1 else pairs(hard, hard)
    return [np.concatenate([column, random.permutation(scattered)]) for column in columns]


def mismatches(name, args, found, expected):
    if expected.dtype.kind in "biu":
        return (found != expected) & ((name != "reciprocal") | (args[0] != 0))  # which varies with the processor
    info, is_complex = np.finfo(expected.dtype), expected.dtype.kind == "c"
    floor = info.smallest_subnormal / info.eps
    if name.startswith("logaddexp") or (is_complex and name in ("log1p", "expm1")):
        floor = 1 if name != "expm1" else np.minimum(abs(args[0]), 1) + floor  # sums that cancel
    if is_complex and name in PRODUCTS:
        growth = 1 + abs(args[1]) * (1 + abs(np.log(args[0]))) if "power" in name else 1
        floor = np.nan_to_num(abs(expected) * growth, posinf=0) + floor
    # Which of two equal zeros is the smaller is left open, and so is a sign that comes from a NaN or a lost angle.
    signed = np.full(len(found), "min" not in name and "max" not in name)
    if is_complex:
        signed &= ~np.isnan(expected) & ~np.isnan(args).any(axis=0)
    wrong = np.zeros(len(found), bool)
    for x, y in ((found.real, expected.real), (found.imag, expected.imag)):
        close = np.isfinite(y) & (abs(x - y) <= ULPS * info.eps * np.maximum(abs(y), floor))
        same = (x == y) | (~signed & np.isinf(y) & np.isnan(args).any(axis=0) & (x == -y))
        wrong |= ~(close | same | (np.isnan(x) & np.isnan(y)))
        wrong |= signed & (x == 0) & (y == 0) & (np.signbit(x) != np.signbit(y))
    if is_complex and name == "square":  # Whether a part that overflows is NaN turns on which product is fused.
        wrong &= np.isfinite(expected)
    return wrong


def check(load, dtype, count):
    """One kernel applies all the ufuncs of `count` operands that work in this dtype, each in a loop of its own."""
    args = operands(dtype, count)
    expected = {}
    with np.errstate(all="ignore"):
        for name, ufunc in UFUNCS.items():
            if ufunc.nin == count and any(loop[:count] == (dtype,) * count for loop in loops(ufunc, [dtype])):
                whole_power = name == "power" and np.dtype(dtype).kind == "i"  # NumPy refuses a negative one
                expected[name] = ufunc(args[0], args[1] & 63) if whole_power else standard_values.evaluate(ufunc, *args)
    lines = ["import numpy as np", f"def table(_, x, y, {', '.join(f'out_{wanted}' for wanted in expected)}):"]
    for name in expected:
        second = "" if count == 1 else ", y[i] & 63" if name == "power" and args[0].dtype.kind == "i" else ", y[i]"
        lines += ["    for i in range(len(x)):", f"        out_{name}[i] = np.{name}(x[i]{second})"]
    outs = [tp.zeros(len(wanted), wanted.dtype) for wanted in expected.values()]
    tp.parallel_for(1, load("\n".join(lines)).table, tp.asarray(args[0]), tp.asarray(args[-1]), *outs)
    report = []
    for (name, wanted), found in zip(expected.items(), map(tp.to_numpy, outs), strict=True):
        with np.errstate(all="ignore"):
            wrong = np.flatnonzero(mismatches(name, args, found, wanted))
        for at in wrong[:: len(wrong) // 6 + 1]:
            given = ", ".join(str(arg[at]) for arg in args)
            report.append(f"{name}({given}) is {found[at]!s}, not {wanted[at]!s} (one of {len(wrong)})")
    assert not report, "\n".join(report)


def test_every_loop_of_every_ufunc_is_available():
    for ufunc in UFUNCS.values():
        for *given, result in set(loops(ufunc, DTYPES)):
            assert arithmetic.call(ufunc, *(ir.Var("a", Scalar(operand)) for operand in given)).type == Scalar(result)


@pytest.mark.parametrize(("dtype", "count"), [("int8", 2), ("float32", 2), ("complex64", 1), ("complex128", 2)])
def test_values_on_the_cpu(cpu, load, dtype, count):
    check(load, dtype, count)


@needs_gpu
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("dtype", DTYPES)
def test_values_of_every_dtype(load, dtype, count):
    tp.init("cuda:0")
    check(load, dtype, count)


def test_the_array_standard_overrules_numpy_at_infinity(device):
    inf, nan = np.inf, np.nan
    z = tp.asarray([complex(inf, 0), complex(-inf, inf), complex(nan, 0), complex(-0.0, 0), complex(inf, 2)])
    grown, flattened = tp.expm1(z), tp.tanh(z)
    tp.evaluate(grown, flattened)
    assert str(grown.tolist()) == "[(inf+0j), (-1+0j), (nan+0j), 0j, (-inf+infj)]"
    assert str(flattened.tolist()) == "[(1+0j), (-1+0j), (nan+0j), (-0+0j), (1+0j)]"


@pytest.mark.parametrize("mode", ["", "1"], ids=["compiled", "interpreted"])
def test_ldexp_takes_any_exponent(device, monkeypatch, mode):
    def scale(i, out, x, n):
        out[0, i], out[1, i], out[2, i] = np.ldexp(x[i], n[i]), np.ldexp(np.float32(x[i]), n[i]), np.ldexp(0.5, i)

    monkeypatch.setenv("TOWPATH_INTERPRET", mode)
    x, n = pairs([0.0, -1.5, 5e-324, 1e30, np.inf, np.nan], [0, 3, -140, -1075, 2090, 2**32, -(2**63)])
    out = tp.zeros((3, len(x)))
    tp.parallel_for(len(x), scale, out, tp.asarray(x), tp.asarray(n))
    with np.errstate(all="ignore"):
        expected = [np.ldexp(x, n), np.ldexp(x.astype("f4"), n), np.ldexp(0.5, np.arange(len(x)))]
    np.testing.assert_array_equal(out, expected)


def test_long_integers_are_rounded_to_floats_once(device):
    def convert(i, out, n):
        unsigned = np.uint64(n[i])
        out[0, i], out[1, i], out[2, i], out[3, i] = n[i], np.float32(n[i]), unsigned, np.float32(unsigned)

    ties = [(1 << top) + (odd << top - bits) for top in range(53, 64) for bits in (24, 53) for odd in (0, 1, 3)]
    n = np.array([magnitude + step for magnitude in (1, 2**24, 2**32, *ties) for step in (-1, 0, 1)], np.uint64)
    n = np.concatenate([n, -n]).view(np.int64)
    out = tp.zeros((4, len(n)))
    tp.parallel_for(len(n), convert, out, tp.asarray(n))
    np.testing.assert_array_equal(out, [exponents.astype(to) for exponents in (n, n.view("u8")) for to in ("f8", "f4")])


def test_rare_functions_are_included_only_where_they_are_called(cpu, monkeypatch):
    def multiply(i, z):
        z[i] = z[i] * z[i] / abs(z[i])

    def invert(i, z):
        z[i] = np.arcsin(z[i])

    sources, write = [], targets.cpu_source
    monkeypatch.setattr(targets, "cpu_source", lambda *args: sources.append(write(*args)) or sources[-1])
    for function in (multiply, invert):
        tp.parallel_for(1, function, tp.ones(1, tp.complex128))
    assert [("tp_arcsin_" in source, "tp_lcm_" in source) for source in sources] == [(False, False), (True, False)]
