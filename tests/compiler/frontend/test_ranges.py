"""Policies of several ranges cover each point once, in an order that suits the arrays."""

import numpy as np
import pytest
from support.common import run_script

import towpath as tp
from towpath.compiler.frontend.lowering import lower
from towpath.compiler.passes.loop_order import nesting

KERNELS = {
    2: lambda a, b, x: tp.atomic_add(x, (a, b), 1) + 1,
    3: lambda a, b, c, x: tp.atomic_add(x, (a, b, c), 1) + 1,
    6: lambda a, b, c, d, e, f, x: tp.atomic_add(x, (a, b, c, d, e, f), 1) + 1,
}
SHAPES = [
    (1, 1),
    (3, 1000),
    (1000, 3),
    (65, 129),
    (70_001, 1),
    (5, 6, 70),
    (130, 1, 2),
    (2, 300, 3),
    (3, 2, 5, 1, 7, 4),
]


@pytest.mark.parametrize("transposed", [False, True])
def test_each_point_is_visited_once(device, transposed):
    for shape in SHAPES:
        x = tp.zeros(shape[::-1], np.int32).T if transposed else tp.zeros(shape, np.int32)
        assert int(tp.parallel_reduce(shape, KERNELS[len(shape)], x)) == x.size
        tp.parallel_for(shape, KERNELS[len(shape)], x)
        assert (tp.to_numpy(x) == 2).all(), shape
    assert int(tp.parallel_reduce((3, 0), KERNELS[2], x[0, 0, 0, 0])) == 0


def straight(i, j, k, x):
    x[i, j, k] = 1


def shuffled(i, j, k, x):
    middle = j + 1
    x[k, i, middle] = 1


@pytest.mark.parametrize(
    ("kernel", "transposed", "order"), [(straight, 0, "012"), (straight, 1, "210"), (shuffled, 0, "021")]
)
def test_the_range_that_indexes_neighbouring_elements_varies_fastest(kernel, transposed, order):
    x = tp.empty((4, 4, 4), device="cpu")
    lowered = lower(kernel, (x.T if transposed else x,), [True] * 3, None, True, lambda a: a._view.signature.type)
    assert "".join(dimension.counter.name[-1] for dimension in nesting(lowered.kernel)) == order


def test_assert_faults_with_its_message_and_line(device, tmp_path):
    # In a script, as pytest rewrites the asserts of test files.
    program = """
        import towpath as tp
        def checked(i, x):
            assert x[i] < 3, "too {large}"
        tp.parallel_for(3, checked, tp.arange(5))
        tp.wait()
        print("sound")
        tp.parallel_for(5, checked, tp.arange(5))
        tp.wait()
    """
    result = run_script(tmp_path, program, TOWPATH_DEVICE=str(device))
    assert result.stdout == "sound\n" and "AssertionError: too {large}\n" in result.stderr
    assert "line 4, in checked" in result.stderr
