"""A short run of the stress program, and twins that show its checks failing. `make soak` is the long run."""

import contextlib
from unittest import mock

import pytest
from soak import footprint
from soak.operations import WrongValue
from soak.stress import Stress
from support.common import writes_overtaking_expressions

import towpath as tp
from towpath.runtime.core.lanes import Lane


def test_it_gives_the_sequential_answer_and_keeps_no_array(gpu):
    stress = Stress(seed=1)
    stress.run(2000)
    warm = footprint.measure()
    stress.run(2000)
    assert footprint.measure().array_bytes == warm.array_bytes
    assert stress.counts.total() == 4000 and len(stress.counts) == len(stress.operations.weights)


GUARDS = {
    "waits between queues": lambda: mock.patch.object(Lane, "follow", lambda *_: None),
    "submitting an expression before its operand is written": writes_overtaking_expressions,
}


@pytest.mark.parametrize("guard", GUARDS)
def test_twin_without_ordering_it_goes_wrong(gpu, guard):
    stress = Stress(seed=1)
    operations = stress.operations
    for kind in (operations.make_blocks, operations.multiply_blocks):
        del operations.weights[kind]  # A race on their indexes could be fatal to CUDA.
    tp.wait()
    with GUARDS[guard](), pytest.raises((WrongValue, tp.DeviceError), match=r"sequential run|a race"):
        stress.run(3000)
    with contextlib.suppress(tp.DeviceError):  # more races, in the work that was left
        tp.finalize()


def test_twin_arrays_that_are_never_freed_are_noticed(gpu):
    stress = Stress(seed=1)
    kept, before = [], footprint.measure()
    for _ in range(4):
        kept += stress.operations.ours.values()
        stress.run(200)
    with pytest.raises(AssertionError, match="array_bytes grew"):
        footprint.check_flat(before, footprint.measure())
