"""Rearranging, joining and repeating arrays, against NumPy."""

import numpy as np
import pytest
from support.common import CUDA, OPENCL, counted

import towpath as tp

on_real_devices = pytest.mark.parametrize("device", ["cpu", CUDA, OPENCL], indirect=True)


def operands(xp):
    shapes = {"s": (), "v": (4,), "m": (3, 4), "c": (2, 3, 4), "none": (0, 4)}
    values = {name: np.arange(1.0, 1 + np.prod(shape)).reshape(shape) ** 2 for name, shape in shapes.items()}
    return {name: xp.asarray(array) for name, array in values.items()}


def results(call, xp, arrays):
    result = eval(call, {"xp": xp, "np": np, **arrays})
    return list(result) if isinstance(result, tuple | list) else [result]


def assert_acts_as_numpy(call):
    """In values and dtypes, and in whether a later write to the operands shows."""
    our_operands, their_operands = operands(tp), operands(np)
    pairs = list(zip(results(call, tp, our_operands), results(call, np, their_operands), strict=True))
    for _ in range(2):
        for ours, theirs in pairs:
            assert isinstance(ours, tp.Array)
            np.testing.assert_array_equal(np.asarray(ours), theirs, strict=True)
        for name, array in their_operands.items():
            array[...] = our_operands[name][...] = -array


CALLS = """
xp.permute_dims(c, (2, -3, 1))
xp.transpose(c)
xp.swapaxes(c, 0, -1)
xp.moveaxis(c, (0, 1), (-1, 0))
xp.expand_dims(m, (0, -1))
xp.expand_dims(s, 0)
xp.squeeze(c[:1, :, :1])
xp.squeeze(c[:1, :, :1], -1)
xp.atleast_1d(s, v)
xp.atleast_2d(s, v, c)
xp.atleast_3d(s, v, m, c)
xp.reshape(c[:, :, ::2], (6, -1))
xp.reshape(c.T, -1)
xp.reshape(c, (4, 6), copy=True)
xp.reshape(c.T, (4, 6), order="F")
xp.reshape(c, (4, 6), order="F")
xp.ravel(m)
xp.ravel(v[::2])
xp.ravel(m, "F")
xp.ravel(m.T, "A")
xp.ravel(xp.swapaxes(c, 0, 1), "K")
xp.broadcast_to(m[:, :1], (2, 3, 5))
xp.broadcast_arrays(s, v, m)
xp.diagonal(c, 1, 2, 0)
xp.diagonal(m, -2)
xp.diagonal(m, 9)
xp.flip(c)
xp.flip(c, (0, -1))
xp.flip(none)
xp.fliplr(m), xp.flipud(m)
[xp.rot90(c, k, (2, 0)) for k in range(-1, 4)]
xp.unstack(c, axis=1)
xp.split(m, 2, axis=1)
xp.split(v, [3, 1, 9])
xp.split(v, xp.asarray([1, -1]))
xp.array_split(v, 3)
xp.array_split(m, 5)
xp.concat([m])
xp.concat([m, none, m * 2])
xp.concatenate((m, [[1], [2], [3]]), -1)
xp.concatenate((s, m.T), axis=None, dtype=xp.float32)
xp.concatenate(c)
xp.concatenate((v[2:], v[:2]), out=m[0]), m
xp.stack([m, m > 9], axis=-1)
xp.stack([s, s])
xp.hstack([s, v, 1]), xp.hstack([m, m])
xp.vstack([v, m]), xp.vstack([v, v])
xp.dstack([v, v]), xp.dstack([m, m])
xp.column_stack([v, m.T]), xp.column_stack([v, v])
xp.append(m, 1j), xp.append(m, [v], axis=0)
xp.roll(c, 5)
xp.roll(c, (1, -2, 7), (0, 2, 2))
xp.roll(c, 1, (0, 1))
xp.roll(m, 0, 0), xp.roll(none, 1, 0), xp.roll(s, 1)
xp.tile(m, (2, 1, 3))
xp.tile(c.T, 2)
xp.tile(v, 1), xp.tile(v, 0), xp.tile(s, ())
xp.repeat(m, 2)
xp.repeat(c, 3, axis=1)
xp.repeat(s, 2), xp.repeat(none, [], axis=0)
xp.repeat(m, [0, 2, 0, 3], axis=-1)
xp.repeat(m, xp.asarray([2, 0, 1], xp.uint8), axis=0)
xp.repeat(v, xp.asarray([2])), xp.repeat(v, [0, 0, 0, 0])
xp.pad(m, 1)
xp.pad(m, ((1, 0), (2, 3)), constant_values=((7, 8), (9, 10)))
xp.pad(v, (1, 2), constant_values=s)
xp.pad(none, 1), xp.pad(none, ((0, 0), (1, 1)), "edge")
[xp.pad(m, ((2, 11), (9, 0)), mode) for mode in ("edge", "wrap", "reflect", "symmetric")]
[xp.pad(m[:1], 2, mode) for mode in ("edge", "wrap", "reflect", "symmetric")]
xp.diff(c), xp.diff(c, 2, 1), xp.diff(v, 9), xp.diff(v, 0)
xp.diff(m > 9, axis=0)
xp.diff(m, prepend=0, append=m[:, :2])
""".strip().splitlines()


@on_real_devices
@pytest.mark.parametrize("call", CALLS)
def test_calls_act_as_numpy(device, call):
    assert_acts_as_numpy(call)


@pytest.mark.parametrize(
    "call", ["xp.roll(m, 1, 1)", "xp.pad(v, 5, 'reflect')", "xp.repeat(v, xp.asarray([1, 0, 3, 2]))"]
)
def test_compiled_calls_act_as_numpy(gpu, call):
    assert_acts_as_numpy(call)


def test_views_cost_nothing(gpu):
    c = tp.empty((2, 3, 4))
    with counted() as grown:
        views = tp.unstack(tp.rot90(tp.broadcast_to(tp.squeeze(tp.diagonal(c)[None]), (5, 4, 2))))
    assert (len(views), grown.launches, grown.bytes_in_use) == (4, 0, 0)


def test_joined_expressions_are_computed_into_place(gpu):
    v = tp.asarray([1.0, 2.0])
    with counted() as grown:
        joined = tp.vstack([v * 2 + 1, v * 3 + 1])
    assert (grown.launches, grown.host_waits, joined.tolist()) == (1, 0, [[3, 5], [4, 7]])


def test_broadcast_shapes():
    assert tp.broadcast_shapes() == () and tp.broadcast_shapes((2, 1, 0), 1, (3, 1)) == (2, 3, 0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("xp.permute_dims(c, (0, 1))", ValueError, "each axis once"),
        ("xp.permute_dims(m, (0, 0))", ValueError, "repeated"),
        ("xp.swapaxes(m, 0, 2)", np.exceptions.AxisError, "axis2"),
        ("xp.moveaxis(c, (0, 1), 2)", ValueError, "names 2 axes"),
        ("xp.expand_dims(m, 3)", IndexError, "out of bounds"),
        ("xp.squeeze(m, 0)", ValueError, "length 1"),
        ("xp.reshape(m.T, -1, copy=False)", ValueError, "takes a copy"),
        ("xp.broadcast_to(m, (4,))", ValueError, "cannot be broadcast"),
        ("xp.broadcast_shapes((2,), (3,))", ValueError, "not be broadcast"),
        ("xp.broadcast_to(v, (2, 4)).__setitem__(0, 1)", ValueError, "read-only"),
        ("xp.diagonal(m).__setitem__(0, 1)", ValueError, "read-only"),
        ("xp.fliplr(v)", ValueError, "out of bounds"),
        ("xp.split(v, 3)", ValueError, "array_split"),
        ("xp.array_split(v, 0)", ValueError, "0 pieces"),
        ("xp.concat([])", ValueError, "no arrays"),
        ("xp.concat([s, s])", ValueError, "Use stack"),
        ("xp.concat([m, m[:, :1]])", ValueError, "only axis 0"),
        ("xp.concat([m, v[:3]], axis=1)", ValueError, "only axis 1"),
        ("xp.concat([v], dtype=int)", TypeError, "astype"),
        ("xp.stack([v, v[:1]])", ValueError, "one shape"),
        ("xp.stack(row for row in m)", TypeError, "list or a tuple"),
        ("xp.roll(c, (1, 2), (0, 1, 2))", ValueError, "2 shifts for 3 axes"),
        ("xp.tile(v, -1)", ValueError, "negative"),
        ("xp.repeat(v, xp.asarray([1, -1, 1, 1]))", ValueError, "negative"),
        ("xp.repeat(v, [1, 2])", ValueError, "do not fit"),
        ("xp.repeat(v, v)", TypeError, "integers"),
        ("xp.pad(v, -1)", ValueError, "negative"),
        ("xp.pad(v, 1.5)", TypeError, "integer"),
        ("xp.pad(v, (1, 2, 3))", ValueError, "a pair"),
        ("xp.pad(v, 1, 'mirror')", ValueError, "no mode"),
        ("xp.pad(none, 1, 'wrap')", ValueError, "empty axis"),
        ("xp.diff(v, -1)", ValueError, "negative"),
        ("xp.diff(s)", ValueError, "out of bounds"),
    ],
)
def test_bad_calls_raise_what_numpy_raises(call, error, message):
    tp.init("cpu")
    with pytest.raises(error):
        results(call, np, operands(np))
    with pytest.raises(error, match=message):
        results(call, tp, operands(tp))
