"""Arrays of structured dtypes do what NumPy's do, or raise."""

import copy
import io
import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.common import EXHAUSTIVE, counted

import towpath as tp

PACKED = np.dtype([("x", "f8", 3), ("mass", "f4")])  # 28 bytes, so every other record's x is misaligned
NESTED = np.dtype(
    [("alive", "?"), ("state", [("z", "c16"), ("F", "f2", (2, 2))]), ("bonds", [("to", "i4")], 2), ("mass", "i8")],
    align=True,
)


def sample(dtype, shape=(6,), seed=0):
    values, rng = np.zeros(shape, dtype), np.random.default_rng(seed)

    def fill(array):
        for name in array.dtype.names or ():
            fill(array[name])
        if not array.dtype.names:
            array[...] = rng.integers(0, 2 if array.dtype == bool else 100, array.shape)

    fill(values)
    return values


def assert_same(found, expected):
    assert isinstance(found, tp.RecordArray | tp.Array)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert np.all(tp.to_numpy(found) == expected)


EXPRESSIONS = """
    p; p[1]; p[1, 2]; p[::-2, 1:]; p[..., 0]; p[None, :, 1]; p[:0]; p["mass"]; p[1, 2]["mass"]; p[1, 2][0]
    p[[2, 0, 2]]; p[:, xp.asarray([1, 0])]; p[[0, 1], [2, 1]]; p[p["mass"] > 40]; p[p["mass"][:, 0] > 40]
    p[p["mass"] < 0]; xp.asarray([p[0, 1], q[1, 0]]); xp.flip(p, 1); xp.asarray(list(sample(p.dtype)))
    p[0][xp.argsort(p[0]["mass"])]; p[["mass"]]; p.copy(); p.reshape(2, -1); p[:, ::2].ravel(); p == q; p != p[0]
    xp.concatenate([p, q]); xp.concatenate((p, q[:, :1]), axis=-1); xp.concatenate([p, q[0]], axis=None)
    xp.stack([p, q], axis=-1); xp.append(p, q[0, 0]); xp.delete(p, 1, axis=1); xp.take(p, [5, 0]); xp.take(p, 1)
    xp.repeat(p, 2, axis=-1); xp.tile(p[0], 2); xp.zeros_like(p); xp.ones((2, 1), p.dtype); xp.zeros((), p.dtype)
    xp.full(2, p[0, 1], p.dtype); xp.zeros_like(p, float); xp.ones_like(p["mass"], p.dtype); xp.array(p, ndmin=3)
    np.concatenate([p, q]); np.take(p, [1], 0); np.zeros_like(p, shape=2); xp.asarray(p.tolist(), p.dtype)
    xp.reshape(p, (2, 6)); np.ravel(p); xp.roll(p, 1); np.roll(p, -1, 1); xp.hstack([p, q]); np.vstack([p, q[0]])
"""
STATEMENTS = """
    p["mass"] = 3; p["mass"] += 1; p[1:]["mass"][0] = 7; p[1, 2]["mass"] = 9; p[1, 2]["mass"] *= 2; p[0] = q[1]
    p[:] = q[0, 0]; p[1:] = p[:-1]; p[...] = p[[2, 0, 3, 1]]; p[[0, 2]] = q[:2]; p[p["mass"] > 40] = 0; p[0, 0] = 1
    p[p["mass"] > 40] = q[p["mass"] > 40]; p[["mass"]] = q[["mass"]]; p[2] = xp.arange(3); p[0] = sample(p.dtype, 3)
    p[0, 0], p[1, 1] = p[1, 1].copy(), p[0, 0].copy(); p[0, 0] = q[1, 1].item(); p[0] = q[1].tolist()
    p.ravel()[1] = 0; p.ravel()[::2].ravel()[1] = 0; xp.reshape(p, -1)[1] = 0
"""


def cases(text):
    """A sample on a GPU, where each needs kernels of its own."""
    found = [case.strip() for line in text.strip().splitlines() for case in line.split(";")]
    return found if EXHAUSTIVE or tp.device().kind == "cpu" else found[4::6]


def names(xp, dtype):
    p, q = (xp.asarray(sample(dtype, (4, 3), seed)) for seed in (0, 1))
    return {"xp": xp, "np": np, "p": p, "q": q, "sample": sample}


def dtypes():
    return [PACKED, NESTED] if EXHAUSTIVE or tp.device().kind == "cpu" else [PACKED]


def test_expressions(device):
    for text, dtype in itertools.product(cases(EXPRESSIONS), dtypes()):
        found, expected = (eval(text, names(xp, dtype)) for xp in (tp, np))
        try:
            assert_same(found, expected)
        except AssertionError as error:
            raise AssertionError(text) from error


def test_records_are_sorted_by_key(device):
    values = sample(PACKED)
    p = tp.asarray(values)
    _, found, places = tp.sort_by_key(p["mass"], p, tp.arange(6))
    assert_same(places, order := np.argsort(values["mass"], kind="stable"))
    assert_same(found, values[order])


def test_assignments(device):
    for text, dtype in itertools.product(cases(STATEMENTS), dtypes()):
        ours, theirs = names(tp, dtype), names(np, dtype)
        exec(text, ours), exec(text, theirs)
        assert np.all(tp.to_numpy(ours["p"]) == theirs["p"]), text


def test_a_key_or_a_value_may_be_a_field_that_is_assigned(device):
    p = tp.asarray([(True, 1.0, 2.0), (False, 3.0, 4.0)], [("lost", "?"), ("a", "f8"), ("b", "f8")])
    p[["a", "b"]] = p[["b", "a"]]
    assert p.tolist() == [(True, 2, 1), (False, 4, 3)]
    p[p["lost"]] = 0
    assert p.tolist() == [(False, 0, 0), (False, 4, 3)]


def test_a_record_is_a_view_and_its_numbers_are_copies(device):
    p = tp.zeros(2, PACKED)
    record, mass = p[1], p[1].mass
    p.mass = [1, 2]
    record.x[1] = 5
    x, new_mass = record
    assert (float(mass), float(new_mass), x.tolist()) == (0, 2, [0, 5, 0])
    assert (len(p), p.ndim, p.size, p.itemsize, p.nbytes, p.device) == (2, 1, 2, 28, 56, device)
    assert np.shares_memory(p, p[1:]) and tp.shares_memory(x, p) and not tp.shares_memory(p[:1], p[1:])
    assert tp.asarray(p) is p is p.to_device(device)


def test_conversions_match_fields_by_position(device):
    values, other = sample(PACKED), np.dtype([("r", "i4", 3), ("m", "f8")])
    assert_same(tp.asarray(values).astype(other), values.astype(other))
    assert_same(tp.asarray(values.astype(PACKED.newbyteorder())), values)
    assert_same(tp.asarray(values.view(np.recarray)[::2]), values.view(np.recarray)[::2])


def test_a_mask_is_counted_once(gpu):
    p = tp.asarray(sample(PACKED))
    mask = p["mass"] > 40
    with counted() as for_field:
        tp.evaluate(p["mass"][mask])
    with counted() as for_records:
        tp.evaluate(*(chosen := p[p["mass"] > 30], chosen["x"], chosen["mass"])[1:])
    assert for_records.host_waits <= for_field.host_waits


def test_copies_pickles_files_and_moves(device):
    p = tp.asarray(values := sample(PACKED))
    tp.save(file := io.BytesIO(), p)
    file.seek(0)
    copies = [copy.copy(p), copy.deepcopy(p), pickle.loads(pickle.dumps(p)), tp.load(file), tp.array(p, device="cpu")]
    record = pickle.loads(pickle.dumps(p[2]))
    assert_same(p.to_device("cpu").to_device(device), values)
    p[...] = 0
    for other in copies:
        assert_same(other, values)
    assert record.mass.item() == values[2]["mass"] and tp.isscalar(record.mass)
    assert b"towpath.arrays" not in pickle.dumps(p)
    assert not np.asarray(p).flags.writeable
    assert str(copies[0]) == str(values) and "('mass', '<f4')" in repr(p)


def test_a_recording_replays_work_on_records_and_notices_a_rebinding(gpu):
    p = tp.asarray(values := sample(PACKED))
    with tp.record() as step:
        p["mass"] += 1
    step.replay(2)
    assert_array_equal(tp.to_numpy(p["mass"]), values["mass"] + 2)
    q = p.copy()
    with pytest.raises(RuntimeError, match="even number of swaps"), tp.record():
        q[...] = p
        p, q = q, p


@pytest.mark.parametrize(
    ("text", "error", "words"),
    [
        ("p + 1", TypeError, "unsupported operand"),
        ("p['mass'] * p", TypeError, "unsupported operand"),
        ("tp.sum(p)", TypeError, "not records"),
        ("tp.sqrt(p)", TypeError, "not records"),
        ("tp.sort(p)", TypeError, "argsort"),
        ("tp.where(p['mass'] > 0, p, p)", TypeError, "not records"),
        ("np.sort(p, order='mass')", TypeError, "argsort"),
        ("tp.sort(p, order='mass')", TypeError, "argsort"),
        ("tp.sort(p['mass'], order='mass')", ValueError, "has none"),
        ("tp.squeeze(p)", AttributeError, "not records"),
        ("p.sum()", AttributeError, "Work on their fields"),
        ("p['speed']", ValueError, "x, mass"),
        ("p[0, 0]", IndexError, "(?i)too many"),
        ("p[6]", IndexError, "out of bounds"),
        ("p[tp.ones(5, bool)]", IndexError, "5"),
        ("p[0] = (1, 2, 3)", ValueError, "3 values"),
        ("p.speed = 1", AttributeError, "cannot be set"),
        ("p == 1", TypeError, "same fields"),
        ("bool(p)", TypeError, "neither"),
        ("p.astype(float)", TypeError, "cannot become float64"),
        ("tp.concatenate([p, p['mass']])", TypeError, "only with other records"),
        ("tp.append(p, 1)", TypeError, "only with other records"),
        ("tp.asarray(tp.to_numpy(p), copy=False)", TypeError, "tp.asarray"),
        ("tp.zeros(2, [('name', 'U4')])", TypeError, "cannot hold"),
        ("tp.zeros(2, [])", TypeError, "one or more fields"),
        ("tp.zeros(2, dict(names=['a', 'b'], formats=['f8', 'i8'], offsets=[0, 0]))", TypeError, "overlap"),
    ],
)
def test_what_records_lack_is_refused(text, error, words):
    tp.init("cpu")
    with pytest.raises(error, match=words):
        exec(text, {"tp": tp, "np": np, "p": tp.zeros(6, PACKED)})
