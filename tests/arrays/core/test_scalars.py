"""Single numbers that the host works out itself, and its copies of elements that are on a GPU."""

import operator
import random

import numpy as np
import pytest
from support.common import counted, in_new_thread, slow_fill

import towpath as tp


def with_host_copy(values):
    x = tp.asarray(values)
    tp.wait()
    assert x[0].item() == values[0]
    return x


def test_a_loop_that_branches_on_elements_launches_nothing(gpu):
    values = np.arange(200, dtype=np.uint8)
    x = with_host_copy(values)
    with counted() as grown:
        odd = [int(v >> 1) for v in x if (v & 3) ^ 2 and x[v] > 7]
    assert odd == [v >> 1 for v in values if (v & 3) ^ 2 and v > 7]
    assert (grown.launches, grown.host_waits) == (0, 0)


def test_storing_known_numbers_does_not_make_the_next_read_wait(gpu):
    x = with_host_copy(np.ones(20, np.int32))
    with counted() as grown:
        for at in range(2, 20):
            x[at] = max(x[at], x[at - 1] + x[at - 2])
    assert grown.host_waits == 0 and x[19].item() == 6765 and tp.to_numpy(x)[-2:].tolist() == [4181, 6765]


def test_a_test_of_a_sum_takes_no_second_kernel(gpu):
    x = tp.asarray(np.arange(9.0))
    with counted() as grown:
        assert tp.sqrt(x.sum()) / 2 == 3
    assert (grown.launches, grown.host_waits) == (1, 1)


def _on_a_queue(x):
    with tp.Queue():
        slow_fill(x, 5.0)


def _by_replay(x):
    with tp.record() as recording:
        x[3] = 5.0
    assert x[3].item() == 0
    recording.replay()


WRITES = {
    "element": lambda x: x.__setitem__(3, 5.0),
    "converted element": lambda x: x.__setitem__(3, tp.asarray(5)),
    "slice": lambda x: x.__setitem__(slice(2, 6), 5.0),
    "in place": lambda x: x.__iadd__(5),
    "mask": lambda x: x.__setitem__(x == 0, 5.0),
    "indexes": lambda x: x.__setitem__([3], 5.0),
    "upload": lambda x: x.__setitem__(..., np.full(x.shape, 5.0)),
    "other dtype": lambda x: x.view(np.int64).__setitem__(3, np.float64(5).view(np.int64)),
    "kernel": lambda x: slow_fill(x, 5.0),
    "queue": _on_a_queue,
    "thread": lambda x: in_new_thread(lambda: x.__setitem__(3, 5.0)),
    "replay": _by_replay,
}


@pytest.mark.parametrize("size", [8, 200_000])
@pytest.mark.parametrize("write", WRITES)
def test_an_element_is_read_afresh_after_any_write(gpu, write, size):
    x = with_host_copy(np.zeros(size))
    before = x[3] + 1
    WRITES[write](x)
    assert (x[3].item(), before.item(), tp.to_numpy(x)[3]) == (5, 1, 5)


def test_a_recording_reads_elements_at_each_replay(gpu):
    x, total = with_host_copy(np.ones(4)), tp.zeros(1)
    with tp.record() as recording:
        total[0] += x[1] * 2
    x[1] = 10
    recording.replay()
    assert total[0].item() == 20


def test_reading_an_element_does_not_wait_for_its_neighbours(gpu):
    x = with_host_copy(np.zeros(64))
    with tp.Queue():
        slow_fill(x[8:], 1.0)
    with counted() as grown:
        assert x[1].item() == 0
    assert grown.host_waits == 0 and x[9].item() == 1


@pytest.mark.parametrize("dtype", [np.int8, np.uint64, np.float32, np.complex128])
def test_random_work_on_elements_is_numpys(device, dtype):
    choices, want = random.Random(0), np.arange(40_000).astype(dtype)
    got = tp.asarray(want)
    with np.errstate(all="ignore"):
        for _ in range(150):
            i, j, k = (choices.choice([0, 1, 2, 2047, 2048, 32767, 32768, -1]) for _ in range(3))
            function, step = choices.choice([operator.add, operator.sub]), choices.randrange(8)
            for x in (want, got):
                if step == 0:
                    x[:3] += 1
                elif step < 4 or x[j] != x[k]:
                    x[i] = function(x[j], x[k])
            assert got[k].item() == want[k]
    np.testing.assert_array_equal(tp.to_numpy(got), want)


@pytest.mark.parametrize("function", [tp.exp, tp.sin, lambda v: v**1.7, lambda v: (v * 1e30).astype(np.int32)])
def test_a_value_does_not_depend_on_what_the_host_has_read(gpu, function):
    x = with_host_copy(np.linspace(0.1, 9, 12))
    assert [function(v).item() for v in x] == function(x).tolist()


def test_single_elements_keep_their_checks(device):
    x = with_host_copy(np.arange(6, dtype=np.uint8))
    grid, three = x.reshape(2, 3)[::-1], x[3]
    doubled = grid * 2
    grid[-1, -1] = three
    assert x.tolist() == [0, 1, 3, 3, 4, 5] and doubled.tolist() == [[6, 8, 10], [0, 2, 4]]
    for _ in range(2):  # The second time, the operations are known.
        assert three < 1000 and three > -1 and (three * 100).item() == 44 and (-three).item() == 253
        with pytest.raises(OverflowError):
            three + 1000
    for key in [(2, 0), (0, -4), (0, 2**70)]:
        with pytest.raises(IndexError):
            grid[key]
        with pytest.raises(IndexError):
            grid[key] = three
    with pytest.raises(ValueError, match="read-only"):
        tp.broadcast_to(x, (2, 6))[0, 0] = three
    with pytest.raises(ValueError, match="read-only"):
        three[...] = 1
