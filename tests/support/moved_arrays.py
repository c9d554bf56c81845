"""Random chains of slices, rolls, joins and reductions on pending arrays, with axes of one element and mixed dtypes."""

import math
import random

import numpy as np

import towpath as tp

DTYPES = ["bool", "int8", "uint16", "int64", "float32", "float64", "complex64"]


def _leaf(choices, shape):
    values = np.reshape([choices.randrange(4) for _ in range(math.prod(shape))], shape).tolist()
    dtype, order = choices.choice(DTYPES), choices.choice("CF")
    leaves = [f"xp.array({values}, '{dtype}', order='{order}')"] * 3
    return choices.choice([*leaves, f"xp.arange({math.prod(shape)}).reshape({shape})", f"xp.ones({shape}, '{dtype}')"])


def _key(choices, extent):
    start, step = choices.randrange(extent), choices.choice([1, 1, 2, -1, -2])
    return choices.choice([":", ":", f"{start}", f"{start}::{step}", f":{start + 1}", f"None, ::{step}"])


def _step(choices, x):
    axis, shape = choices.randrange(x.ndim), x.shape
    other = _leaf(choices, tuple(choices.choice([1, extent, extent]) for extent in shape)[choices.randint(0, axis) :])
    part = _leaf(choices, (*shape[:axis], choices.randint(1, 3), *shape[axis + 1 :]))
    key = ", ".join(_key(choices, extent) for extent in shape)
    fold = "sum" if x.dtype.kind == "c" else choices.choice(["sum", "max", "any"])
    steps = [f"x[{key}, ...]", f"xp.roll(x, {choices.randint(-4, 4)}, {axis})"] * 3
    steps += [f"x.transpose({choices.sample(range(x.ndim), x.ndim)})", f"x.reshape({choices.sample(shape, x.ndim)})"]
    steps += [f"x + {other}", f"xp.where({other}, x, 2)", "x * 1", f"xp.broadcast_to(x, {(2, *shape)})"]
    steps += [f"xp.concatenate([x, {part}], {axis})", f"xp.concatenate([{part} * 1, x, x], {axis})"]
    steps += [f"xp.stack([x, x * 1], {axis})", f"x + x.{fold}({axis}, keepdims=True)", f"x.{fold}({axis})"]
    widths = [(choices.choice([0, 0, 2]), choices.choice([0, 0, 1])) for _ in shape]
    steps += [f"xp.pad(x, {widths}, constant_values={choices.choice(['1', '(2, 3)', 'x.any()'])})"]
    return choices.choice([*steps, f"x + xp.roll(x, 1, {axis})", f"x + xp.flip(x, {axis})", "x.reshape(-1)"])


def check_chain(seed):
    choices = random.Random(seed)
    shape = tuple(choices.choice([1, 2, 3, 4]) for _ in range(choices.randint(1, 4)))
    lines, theirs, ours = [], {"xp": np}, {"xp": tp}
    line = f"{_leaf(choices, shape)} * 1"
    for _ in range(choices.randint(2, 9)):
        lines.append(line)
        for names in (theirs, ours):
            names["x"] = eval(line, names)
        if not theirs["x"].ndim or theirs["x"].size > 300:
            break
        line = _step(choices, theirs["x"])
    np.testing.assert_array_equal(tp.to_numpy(ours["x"]), theirs["x"], "\n".join(lines), strict=True)
