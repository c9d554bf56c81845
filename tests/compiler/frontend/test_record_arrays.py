"""Kernels on arrays of structured dtypes, against the plain function on NumPy's record arrays."""

import numpy as np
import pytest

import towpath as tp

PARTICLE = np.dtype([("x", "f8", 2), ("mass", "f4"), ("size", "i2"), ("spin", [("axis", "u1"), ("rate", "f2", 2)])])


def particles(shape):
    rng, made = np.random.default_rng(0), np.zeros(shape, PARTICLE)
    for field in (made["x"], made["mass"], made["size"], made["spin"]["axis"], made["spin"]["rate"]):
        field[...] = rng.uniform(0, 9, field.shape)
    return made


def assert_as_in_python(kernel, count, *args):
    found, expected = [tp.asarray(arg) for arg in args], [arg.copy().view(np.recarray) for arg in args]
    for i in range(count):
        kernel(i, *expected)
    tp.parallel_for(count, kernel, *found)
    for ours, pythons in zip(found, expected, strict=True):
        np.testing.assert_array_equal(tp.to_numpy(ours), np.asarray(pythons))


def push(p, dt):
    p.x += dt * p.spin.rate
    p["mass"] *= 0.1


def views(i, a, b):
    p = a[i]
    push(p, 0.5)
    p.spin.axis = i + len(a) + b.shape[1]
    a["size"][i] += a.mass[i] > 0.3
    a[i]["x"][1] = sum(q.mass for q in b[i, 1:])
    b[i, 0] = p
    b[i, 1] = (1, 2), 3.5, i, (4, p.x)
    b[i][2].spin = 7


def copies(i, a, b):
    kept = a[i].copy()
    a[i] = b[i, 0]
    kept.mass += 0.1
    kept["size"] = 2.9
    kept.x[0] = kept["mass"] * 3
    kept.spin.axis += 1
    for k in range(i % 3):
        if b[i, k].mass > kept.mass:
            kept = b[i, k].copy()
    b[i, 0] = kept


@pytest.mark.parametrize("kernel", [views, copies])
def test_compiled(device, kernel):
    assert_as_in_python(kernel, 6, particles(6), particles((6, 3))[::-1])


@pytest.mark.parametrize("kernel", [views, copies])
def test_interpreted(gpu, interpreted, kernel):
    assert_as_in_python(kernel, 6, particles(6), particles((6, 3))[::-1])


def test_updates_of_shared_fields_are_atomic(device):
    def deposit(i, cells):
        cell = cells[i % 3]
        cell.momentum += (1, i)
        cell["count"] += 1
        tp.atomic_max(cells.last, i % 3, i)

    cells = tp.zeros(3, [("momentum", "f8", 2), ("count", "i4"), ("last", "i8")])
    tp.parallel_for(3000, deposit, cells)
    assert cells["momentum"].tolist() == [[1000, sum(range(k, 3000, 3))] for k in range(3)]
    assert cells[["count", "last"]].tolist() == [(1000, 2997), (1000, 2998), (1000, 2999)]


def test_a_dependence_between_records_is_refused(cpu):
    def shift(i, a, b):
        a[i] = b[i]

    a = tp.asarray(particles(9))
    with pytest.raises(tp.DeviceError, match=r"a\['x'\]"):
        tp.parallel_for(8, shift, a[1:], a[:-1])


def test_each_launch_finds_its_own_fields(either_way):
    @tp.kernel
    def first(i, a, options):
        return a[i].copy()["p"] * options.scale

    options = tp.ones((), [("scale", "i8")])
    for dtype in ([("p", "i8"), ("q", "i8")], [("q", "i8"), ("p", "i8")], [("p", "f8"), ("r", "i1")]):
        a = np.array([(1, 2), (3, 4), (5, 6)], dtype)
        assert tp.parallel_reduce(2, first, tp.asarray(a)[::2], options).item() == a["p"][::2].sum()
    with pytest.raises(IndexError, match="index 3 is out of bounds for axis 0"):
        tp.parallel_reduce(4, tp.kernel(lambda i, a: a[i].p), tp.asarray(a)).item()


REFUSED = {
    "a[i].charge = 1": "a record",
    "y = a[i]['charge']": "no field 'charge'. The fields are x, mass",
    "y = a[i].size": r"Write \['size'\]",
    "y = a[i] + 1": "a record. Take one of its fields",
    "y = a * 2": "an array of records. Take one of its fields",
    "y = a.sum()": "an array of records has no attribute 'sum'",
    "y = np.sum(a)": "an array of records",
    "y = np.array([a[i]])": "cannot make an array of records",
    "a[:] = 0": "one record at a time",
    "a[i] = 1, 2": "2 values cannot be assigned to a record of 4",
    "a[i] += 1": "a record",
    "a[i].x = a[i]": "a record",
    "p = a[i].copy(); q = p; q.mass = 1; y = p.mass": "under another name",
    "print(a[i])": "a record",
    "print(a[i].copy())": "a record",
    "print(a)": "records",
    "tp.atomic_add(a, i, 1)": "works on arrays of",
}


@pytest.mark.parametrize(("code", "message"), REFUSED.items())
def test_mistakes_are_named(cpu, load, code, message):
    kernel = load(f"import numpy as np, towpath as tp\ndef kernel(i, a):\n    {code}").kernel
    with pytest.raises(tp.CompileError, match=message):
        tp.parallel_for(1, kernel, tp.zeros(3, PARTICLE))
