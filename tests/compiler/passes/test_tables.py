"""A NumPy table is part of the code until its values change, and data from then on."""

import gc

import numpy as np
import pytest

import towpath as tp
from towpath.parallel import versions


@pytest.fixture
def loaded(monkeypatch):
    kernels, program = [], versions.Program
    monkeypatch.setattr(versions, "Program", lambda engine, kernel: kernels.append(kernel) or program(engine, kernel))
    return kernels


@pytest.fixture
def model(load):
    return load("""
        import numpy as np

        WIND, TURN, SCALE = np.zeros(3), np.eye(3, dtype=np.float32), np.ones(4096, np.int8)

        def push(i, x):
            x[i] += TURN @ WIND * SCALE[i - 1]
    """)


def expected_after(model, x):
    for i in range(len(x)):
        model.push(i, x)
    return x


def test_new_values_compile_at_most_twice(device, model, loaded):
    x, expected = tp.zeros((5, 3)), np.zeros((5, 3))
    for step in range(21):
        model.WIND[:] = step, 1, -step
        if step > 5:
            model.TURN = np.asfortranarray(np.roll(model.TURN, 1, axis=0))
        if step > 10:
            model.SCALE[-1] = step
        tp.parallel_for(5, model.push, x)
        expected_after(model, expected)
    np.testing.assert_array_equal(tp.to_numpy(x), expected)
    assert [len(kernel.arrays) for kernel in loaded] == [1, 2, 4]


def test_a_new_shape_or_dtype_is_a_new_table(cpu, model):
    x, expected = tp.zeros((5, 3)), np.zeros((5, 3))
    model.WIND[:] = 1
    for model.SCALE in (np.ones(4), np.full(4, 2.0), np.arange(7.0), np.arange(7), np.arange(7) * 3, (1, 2, 3, 4)):
        tp.parallel_for(5, model.push, x)
        np.testing.assert_array_equal(tp.to_numpy(x), expected_after(model, expected))


def test_launches_on_two_queues_keep_their_values(gpu, model):
    queues, arrays = [tp.Queue(), tp.Queue()], [tp.zeros((2, 3)), tp.zeros((2, 3))]
    for step in range(40):
        model.WIND[:] = step // 2
        with queues[step % 2]:
            tp.parallel_for(2, model.push, arrays[step % 2])
    assert [x.tolist() for x in arrays] == [[[190] * 3] * 2] * 2


def test_a_recording_keeps_the_values_that_it_saw(device, model):
    x = tp.zeros((2, 3))
    for model.WIND[:] in (1, 2):
        tp.parallel_for(2, model.push, x)
    with tp.record() as steps:
        for model.WIND[:] in (2, 10, 100):
            tp.parallel_for(2, model.push, x)
    gc.collect()
    for model.WIND[:] in range(20):
        tp.parallel_for(2, model.push, tp.zeros((2, 3)))
    steps.replay(3)
    assert x.tolist() == [[3 + 3 * 112] * 3] * 2
