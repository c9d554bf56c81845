"""Every operator and function, over special values, against plain Python and NumPy."""

import cmath
import itertools
import math

import numpy as np
import pytest
from support.common import assert_as_in_python
from support.random_kernels import DTYPES, INTEGERS

import towpath as tp
from towpath.compiler.frontend.lowering import lower

pytestmark = pytest.mark.filterwarnings("ignore:Bitwise inversion:DeprecationWarning")

NAMES = {"np": np, "math": math, "cmath": cmath}
WEAK = {"weak bool": "bool", "weak int": "int64", "weak float": "float64", "weak complex": "complex128"}


def calls(prefix, names, arguments):
    return [f"{prefix}{name}({arguments})" for name in names.split()]


OPERATORS = [f"a {op} b" for op in "+ - * / // % << >> & | ^ < <= > >= == !=".split()]
OPERATORS += ["-a", "+a", "~a", "not a", "abs(a)", "a.real", "a.imag", "a ** 2", "bool(a)", "a in (b, 1)"]
EXACT = [
    *OPERATORS,
    *calls("np.", "sign floor ceil trunc rint round fabs square conjugate real imag logical_not", "a"),
    *calls("np.", "isnan isinf isfinite signbit spacing bitwise_count reciprocal", "a"),
    *calls("np.", "heaviside lcm", "a, b"),
    *calls("np.", "minimum maximum fmin fmax fmod gcd copysign nextafter logical_and logical_or logical_xor", "a, b"),
    *calls("", "int float complex round", "a"),
    *calls("math.", "trunc fabs isnan isinf isfinite", "a"),
    *calls("math.", "floor ceil", "a / 4"),
    *calls("math.", "fmod copysign nextafter gcd", "a, b"),
    *calls("cmath.", "isnan isinf isfinite", "a"),
    *["divmod(a, b)[0]", "divmod(a, b)[1]", "np.where(a, a, b)", "np.clip(a, b, 100)", "complex(a.real, b.real)"],
]
SHARED = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh degrees radians"
ROUNDED = [
    *calls("np.", f"{SHARED} arcsin arccos arctan arcsinh arccosh arctanh deg2rad rad2deg angle", "a"),
    *calls("np.", "arctan2 hypot logaddexp logaddexp2", "a, b"),
    *["a ** b", "pow(a, b)", "a ** 3", "a ** 4", "a ** -1.5", "np.reciprocal(a * 1.0)"],
]
PYTHON_MATH = [
    *calls("math.", f"{SHARED} asin acos atan asinh acosh atanh erf erfc gamma lgamma", "a"),
    *calls("math.", "atan2 hypot pow log", "a, b"),
    "math.hypot(a, b, 2)",
]
COMPLEX_FUNCTIONS = "sqrt exp log sin cos tan sinh cosh tanh"
COMPLEX_EXACT = ["a + b", "a - b", "a * b", "a == b", "a != b", "-a", "not a", "a.real", "a.imag", "a.conjugate()"]
COMPLEX_EXACT += [*calls("np.", "isnan isinf isfinite square conj", "a"), "complex(a)", "np.complex64(a)", "a.conj()"]
COMPLEX_ROUNDED = ["a / b", "np.reciprocal(a + 5)", "a ** b", "a ** 3", "a ** -2", "abs(a)", "cmath.phase(a)"]
COMPLEX_ROUNDED += calls("np.", f"{COMPLEX_FUNCTIONS} sign angle", "a")
COMPLEX_ROUNDED += calls("cmath.", f"{COMPLEX_FUNCTIONS} log10 asin acos atan asinh acosh atanh", "a")


def special_values(dtype):
    kind = np.dtype(dtype).kind
    if kind == "b":
        return [False, True]
    if kind == "f":
        return [0.0, -0.0, 1.0, -1.0, 0.1, -0.75, 2.0, 2.5, -7.0, -1e-20, 2.0**63, math.inf, -math.inf, math.nan]
    if kind == "c":
        return [0j, 1 + 0j, -4 + 0j, 2.5j, 1.5 - 2j, -0.25 + 3j, complex(math.inf, 1), complex(1, math.nan)]
    low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).bits
    return sorted(number for number in {low, low + 1, -7, -1, 0, 1, 2, 7, bits - 1, bits, high} if number >= low)


def number(kind, value):
    typed = np.dtype(WEAK.get(kind, kind)).type(value)
    return typed.item() if kind in WEAK else typed


def is_unsigned(text, a):
    """Whether the expression makes a Python int of a uint64, which only a uint64 can store."""
    return isinstance(a, np.uint64) and text in ("int(a)", "round(a)")


def in_python(code, a, b):
    """None where Python raises, or gives an int that a kernel has no room for."""
    huge = type(a) is type(b) is int and abs(b) > 64 and any(op in code.co_filename for op in ("**", "pow", "<<"))
    try:
        result = None if huge else eval(code, NAMES, {"a": a, "b": b})
    except (ArithmeticError, AttributeError, TypeError, ValueError):
        return None
    end = 2**64 if is_unsigned(code.co_filename, a) else 2**63
    return None if type(result) is int and not -(2**63) <= result < end else result


def faults(code, a, b):
    """Whether Python raises on integers, or gives a fraction for a power of them, or an int beyond 64 bits."""
    text = code.co_filename
    makes_int = text.startswith(("int(", "round(", "math.trunc", "math.floor", "math.ceil"))
    if makes_int and isinstance(a, float | np.floating):
        return in_python(code, a, b) is None
    if not all(isinstance(number, int | np.integer | np.bool_) for number in (a, b)):
        return False
    if text in ("a ** b", "pow(a, b)") and (b < 0 or type(a) is type(b) is int):
        return b < 0
    try:
        eval(code, NAMES, {"a": a, "b": min(b, 99) if "<<" in text and type(a) is int else b})
    except (ArithmeticError, ValueError):
        return not text.startswith("math.")
    return False


def available(texts, left, right):
    """The expressions that plain Python has for these types, with a sample result of each."""
    samples = {text: in_python(compile(text, text, "eval"), number(left, 1), number(right, 1)) for text in texts}
    if "complex" in left + right:  # Python does not order complex numbers
        samples = {text: sample for text, sample in samples.items() if "<" not in text and ">" not in text}
    if left in ("bool", "weak bool", "int8", "uint8"):
        samples.pop("np.signbit(a)", None)  # by way of float16
    return {
        text: sample for text, sample in samples.items() if sample is not None and np.asarray(sample).dtype != "float16"
    }


def check_table(load, monkeypatch, texts, left, right, ulps=0, keep=lambda value: True):
    with np.errstate(all="ignore"):
        samples = available(texts, left, right)
    values = (filter(keep, special_values(WEAK.get(kind, kind))) for kind in (left, right))
    pairs = [(number(left, a), number(right, b)) for a, b in itertools.product(*values)]
    stored_as = {text: np.asarray(sample).dtype.name for text, sample in samples.items()}
    stored_as |= {text: "uint64" for text in samples if is_unsigned(text, number(left, 1))}
    dtypes = sorted(set(stored_as.values()))
    reads = [f"{kind[5:] if kind in WEAK else ''}({name}[i])" for kind, name in ((left, "x"), (right, "y"))]
    outputs = ", ".join(f"out_{dtype}" for dtype in dtypes)
    lines = ["import cmath, math, numpy as np", f"def table(i, x, y, runs, {outputs}):"]
    lines.append(f"    a, b = {', '.join(reads)}")
    for at, text in enumerate(samples):
        lines.append(f"    if runs[{at}, i]: out_{stored_as[text]}[{at}, i] = {text}")
    table = load("\n".join(lines)).table
    with np.errstate(all="ignore"):
        codes = [compile(text, text, "eval") for text in samples]
        runs = np.array([[not faults(code, a, b) for a, b in pairs] for code in codes])

    def run(runs):
        outs = {dtype: tp.zeros((len(samples), len(pairs)), dtype) for dtype in dtypes}
        inputs = (tp.asarray(np.array(column)) for column in zip(*pairs, strict=True))
        tp.parallel_for(len(pairs), table, *inputs, tp.asarray(runs), *outs.values())
        return {dtype: tp.to_numpy(out) for dtype, out in outs.items()}

    compiled = run(runs)
    for at, pair in np.argwhere(~runs)[::5]:
        alone = np.zeros_like(runs)
        alone[at, pair] = True
        with pytest.raises((ArithmeticError, ValueError)):
            run(alone)
    with monkeypatch.context() as patch:
        patch.setenv("TOWPATH_INTERPRET", "1")
        interpreted = run(runs)
    wrong = []
    with np.errstate(all="ignore"):
        for at, (text, sample) in enumerate(samples.items()):
            code, dtype = compile(text, text, "eval"), stored_as[text]
            for (a, b), found, second in zip(pairs, compiled[dtype][at], interpreted[dtype][at], strict=True):
                expected = in_python(code, a, b)
                # Python's ** changes type with its operands' values, where a kernel gives NumPy's result.
                known = type(expected) is type(sample)
                if not all(
                    agree(text, found, operand, ulps) for operand in ([second, expected] if known else [second])
                ):
                    wrong.append(f"{text} of {a!r}, {b!r}: {found!r}, interpreted {second!r}, Python {expected!r}")
    assert not wrong, "\n".join(wrong[:: len(wrong) // 12 + 1])


def agree(text, found, expected, ulps):
    expected = found.dtype.type(expected)
    if found.dtype.kind in "biu":
        return found == expected
    if ulps and np.isfinite(expected) and expected != 0:
        # Near their zeros, these two are accurate only beside 1.
        floor = 1 if "lgamma" in text or "logaddexp" in text else np.finfo(found.dtype).tiny
        return abs(found - expected) / max(abs(expected), floor) <= ulps * np.finfo(found.dtype).eps
    # NumPy leaves open which of two equal zeros is the smaller.
    signed = not any(name in text for name in ("min", "max", "clip")) and not (ulps and found.dtype.kind == "c")
    return all(
        (np.isnan(x) and np.isnan(y)) or (x == y and (not signed or np.signbit(x) == np.signbit(y)))
        for x, y in ((found.real, expected.real), (found.imag, expected.imag))
    )


@pytest.mark.parametrize("kind", ["bool", "int8", "uint16", "int32", "int64", "uint64", "float32", "float64"])
def test_exact_operations(device, load, monkeypatch, kind):
    check_table(load, monkeypatch, EXACT, kind, kind)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("weak int", "weak int"),
        ("weak int", "weak float"),
        ("weak bool", "weak bool"),
        ("uint8", "weak int"),
        ("weak float", "float32"),
        ("int64", "uint64"),
        ("uint32", "int16"),
    ],
)
def test_operators_on_mixed_and_python_numbers(device, load, monkeypatch, left, right):
    # Python divides huge ints before it rounds them.
    texts = [symbol for symbol in OPERATORS if symbol != "a / b" or left != right]
    check_table(
        load, monkeypatch, [*texts, *(["a ** b"] if "int" in left and right == "weak int" else [])], left, right
    )


@pytest.mark.parametrize(("texts", "kind"), [(ROUNDED, "float32"), (ROUNDED, "float64"), (PYTHON_MATH, "weak float")])
def test_library_functions(device, load, monkeypatch, texts, kind):
    check_table(load, monkeypatch, texts, kind, kind, ulps=10 if texts is PYTHON_MATH else 6)


@pytest.mark.parametrize("kind", ["complex64", "complex128"])
def test_complex_numbers(device, load, monkeypatch, kind):
    check_table(load, monkeypatch, COMPLEX_EXACT, kind, kind)
    texts = [text for text in COMPLEX_ROUNDED if kind == "complex128" or "cmath" not in text]
    check_table(load, monkeypatch, texts, kind, kind, ulps=24, keep=cmath.isfinite)


def test_results_have_the_types_that_numpy_gives(load):
    """Python numbers stay Python numbers, too. No code is built, so all pairs of types can be tried."""
    kinds, wrong, modules = [*DTYPES, *WEAK], [], {}
    binary = [f"a {op} b" for op in "+ / // ** << & <".split()] + ["np.maximum(a, b)", "np.hypot(a, b)"]
    cases = [(binary, left, right) for left, right in itertools.product(kinds, kinds)]
    cases += [([*EXACT, *ROUNDED, *PYTHON_MATH], kind, kind) for kind in kinds if "complex" not in kind]
    cases += [([*COMPLEX_EXACT, *COMPLEX_ROUNDED], kind, kind) for kind in kinds if "complex" in kind]
    for texts, left, right in cases:
        if "complex" in left + right and texts is binary:
            texts = texts[:-2]
        with np.errstate(all="ignore"):
            samples = available(texts, left, right)
        if not samples:
            continue
        source = f"import cmath, math, numpy as np\ndef terms(i, a, b): return {', '.join(samples)},"
        module = modules[source] = modules.get(source) or load(source)
        args = number(left, 1), number(right, 1)
        result = lower(module.terms, args, [True], None, True, lambda value: None).result
        for (text, sample), found in zip(samples.items(), result.items, strict=True):
            dtype = np.dtype(np.uint64) if is_unsigned(text, args[0]) else np.asarray(sample).dtype
            if (found.dtype, found.weak) != (dtype, type(sample) in (bool, int, float, complex)):
                wrong.append(f"{text} of {left}, {right}: {found}, not {type(sample).__name__}")
    assert not wrong, "\n".join(wrong)


def test_floor_division_and_zero_divisors(device):
    def divide(i, whole, real, a, b, zero):
        whole[0], whole[1], whole[2], whole[3], whole[4], whole[5] = a // b, a % b, -7 // 2, -7 % 2, a // zero, 1 % zero
        real[0], real[1], real[2], real[3] = a / zero, zero / zero, 1.0 // zero, 1.0 % zero

    whole, real = tp.ones(6, tp.int64), tp.ones(4)
    tp.parallel_for(1, divide, whole, real, -7, 2, np.int64(0))
    assert whole.tolist() == [-4, 1, -4, 1, 0, 0]
    np.testing.assert_array_equal(real, [-math.inf, math.nan, math.inf, math.nan])


def test_a_python_float_adopts_float32(device):
    def scale(i, x, weak, strong):
        return 0.5 * x[i], 0.1 * x[i], weak * x[i], strong * x[i]

    x = np.float32(1 / 3)
    sums = tp.parallel_reduce(1, scale, tp.asarray([x]), 0.1, np.float64(0.1))
    expected = scale(0, [x], 0.1, np.float64(0.1))
    assert [(total.dtype, total.item()) for total in sums] == [(wanted.dtype, wanted.item()) for wanted in expected]


@pytest.mark.parametrize("mode", ["", "1"], ids=["compiled", "interpreted"])
def test_a_python_int_is_not_wrapped_before_it_is_used(device, monkeypatch, mode):
    def use(i, out, byte, wide, n):
        out[0], out[1], out[2], out[3] = min(byte, n), max(byte, -1), min(300, byte, 400), max(wide, -n)
        out[4], out[5], out[6], out[7] = int(byte) % n, max(byte, n), min(wide, -1), byte / n * n
        out[8], out[9] = np.clip(byte, -n, n), np.clip(wide, -n, n)
        out[10] = 1 if byte and n else 0
        out[11] = not (n if byte else byte)
        out[12] = bool(byte and n)

    monkeypatch.setenv("TOWPATH_INTERPRET", mode)
    out = tp.zeros(13, tp.int64)
    tp.parallel_for(1, use, out, np.uint8(200), np.uint64(5), 256)
    assert out.tolist() == [200, 200, 200, 5, 200, 256, -1, 200, 200, 5, 1, 0, 1]


def test_conversions_of_floats_agree_on_all_devices(device, load, monkeypatch):
    stores = "; ".join(f"out[{at}, i] = np.int64(np.{dtype}(x[i]))" for at, dtype in enumerate(INTEGERS))
    convert = load(f"import numpy as np\ndef convert(i, x, out): {stores}").convert
    x = tp.asarray([0.9, 100.9, -1.5, 300.0, 2.0**31, -(2.0**40), 1.5 * 2.0**63, 1e30, math.inf, math.nan])
    compiled, interpreted = tp.zeros((8, 10), tp.int64), tp.zeros((8, 10), tp.int64)
    tp.parallel_for(10, convert, x, compiled)
    monkeypatch.setenv("TOWPATH_INTERPRET", "1")
    tp.parallel_for(10, convert, x, interpreted)
    assert compiled.tolist() == interpreted.tolist()
    assert compiled[:, :2].tolist() == [[0, 100]] * 8
    assert compiled[2:4, -1].tolist() == [-(2**31), -(2**63)]


def test_a_number_that_is_narrowed_and_widened_again_is_rounded(device):
    def narrowed(i, x, z, out):
        single = np.empty(4, np.float32)
        single[:] = x[i]
        out[i] = single * x[i]
        z[i] = np.complex64(z[i])

    x = np.random.default_rng(0).random((3, 4))
    assert_as_in_python(narrowed, 3, x, x[:, 0] + 1j * x[:, 1], np.zeros((3, 4)))
