"""Python ints that are masked to 64 bits have the values that they have in plain Python."""

import itertools

import numpy as np
import pytest

import towpath as tp

MASK = (1 << 64) - 1
GOLDEN = 0x9E3779B97F4A7C15


def splitmix(z):
    z = (z + GOLDEN) & MASK
    z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & 0xFFFFFFFFFFFFFFFF
    z = ((z ^ (z >> 27)) * 0x94D049BB133111EB) % 2**64
    return z ^ (z >> 31)


def rotated(x, k):
    return ((x << k) | (x >> (64 - k))) & MASK


def hashes(i, whole, real):
    z, fnv, best = splitmix(i), 0xCBF29CE484222325, 0
    for k in range(i % 4):
        fnv = ((fnv ^ (i + k)) * 0x100000001B3) & MASK
        best = max(best, splitmix(k + i))
    whole[i, :6] = z, fnv >> 7, best, rotated(z, i % 63 + 1), z % 1000, int(whole[i, 6]) // 3
    whole[i, 7], whole[i, 8] = divmod(z, 10**9 + 7)
    whole[i, 9] = (z & 0xFFFFFFFF) << 32 | abs(z) >> 32
    real[i, :5] = z / 2**64, z / MASK, float(z), (z >> 11) * 2.0**-53, np.float32(3) * (z >> 60)
    real[i, 5:] = z > fnv, z < 0.5 * 2**64, z % 3 - 1, z - 2**64 if z >= 2**63 else z, min(z, i - 5)


def assert_as_in_python(function, count, *arrays):
    on_device = [tp.asarray(array.copy()) for array in arrays]
    tp.parallel_for(count, function, *on_device)
    for i in range(count):
        function(i, *arrays)
    assert [array.tolist() for array in on_device] == [array.tolist() for array in arrays]


@pytest.mark.parametrize("interpret", ["0", "1"])
def test_hashes_give_pythons_values(device, monkeypatch, interpret):
    monkeypatch.setenv("TOWPATH_INTERPRET", interpret)
    assert_as_in_python(hashes, 70, np.full((70, 10), MASK - 5, np.uint64), np.zeros((70, 10)))


def test_each_operator_gives_pythons_value_wherever_that_fits(either_way, load):
    forms = [f"{a} {op} {b}" for op in "+ - * // % & | ^ < ==".split() for a, b in ("zn", "nz", "zw")]
    forms += ["z >> n % 70", "n >> z", "z << n % 3", "n << z % 2**64 // 2**63", "-z", "~z", "z ** (n % 3)"]
    forms += ["z < float(w)", "float(w) <= z", "z == float(w)", "max(z, n)", "min(z, n)"]
    quotients = ["z / n", "n / z", "z / w"]
    lines = ["def kernel(i, given, bits, negative, real):"]
    lines += ["z, w, n = int(given[i, 0]) & (2**64 - 1), int(given[i, 1]) % 2**64, int(given[i, 1])"]
    lines += [f"r = {form}; bits[i, {at}] = r % 2**64; negative[i, {at}] = r < 0" for at, form in enumerate(forms)]
    lines += [f"real[i, {at}] = {form}" for at, form in enumerate(quotients)]
    given = list(itertools.product([1, 3, -1, -7, 2**53 + 1, 2**63 - 1, -(2**63), 5 - 2**63, -(3**39)], repeat=2))
    bits, negative = (tp.zeros((len(given), len(forms)), dtype) for dtype in (np.uint64, bool))
    real = tp.zeros((len(given), len(quotients)))
    tp.parallel_for(len(given), load("\n    ".join(lines)).kernel, tp.asarray(given), bits, negative, real)
    for (first, n), *rows in zip(given, bits.tolist(), negative.tolist(), real.tolist(), strict=True):
        names = {"z": first & MASK, "w": n & MASK, "n": n}
        assert rows[2] == [eval(form, names) for form in quotients]
        for form, low_bits, is_negative in zip(forms, *rows[:2], strict=True):
            wanted = eval(form, names)
            assert low_bits == wanted & MASK, (form, first, n)
            assert is_negative == (wanted < 0) or not -(2**63) <= wanted <= MASK, (form, first, n)


def test_a_masked_term_is_reduced_as_a_uint64(either_way):
    def term(i):
        return splitmix(i) if i % 2 else 0

    assert tp.parallel_reduce(40, term, op="max").item() == max(map(term, range(40)))


def test_a_term_that_may_be_negative_is_an_int64_and_must_fit(either_way):
    def step(i, shift):
        return (splitmix(i) >> shift) * 2 - 1

    assert tp.parallel_reduce(41, step, 63).item() == sum(step(i, 63) for i in range(41))
    with pytest.raises(OverflowError):
        tp.parallel_reduce(41, step, 1, op="max").item()


@pytest.mark.parametrize("line", ["x[0] = z", "x[0] = x[0] + z", "x[0] = np.int64(z)", "x[0] = np.minimum(z, 5)"])
def test_a_masked_int_that_does_not_fit_raises_as_in_python(either_way, load, line):
    kernel = load(f"import numpy as np\ndef kernel(i, x):\n    z = (i - 1) % 2**64\n    {line}").kernel
    with pytest.raises(OverflowError):
        kernel(0, x := np.zeros(1, np.int64))
    with pytest.raises(OverflowError):
        tp.parallel_for(1, kernel, x := tp.asarray(x))
        x.tolist()


@pytest.mark.parametrize("term", ["x[i] & (2**64 - 1)", "np.where(i, z, 0)", "np.array([z])[0]"])
def test_what_has_no_one_dtype_is_refused(cpu, load, term):
    kernel = load(f"import numpy as np\ndef kernel(i, x):\n    z = i % 2**64\n    return {term}").kernel
    with pytest.raises(tp.CompileError, match=r"np\.uint64"):
        tp.parallel_reduce(1, kernel, tp.zeros(1, np.int64))


def test_a_new_value_of_a_large_global_is_seen(either_way, load):
    module = load("def term(i):\n    return (i - 1) & MASK")
    for module.MASK in (2**64 - 1, 2**64 - 16, 255):
        assert tp.parallel_reduce(1, module.term).item() == module.MASK
