"""A fault inside a kernel is raised once, at the first wait that covers it."""

import pytest
from support import slow_fill

import towpath as tp


@tp.kernel
def shifted(i, out, x, shift):
    out[i] = x[i + shift]


def test_the_error_gives_the_line_and_the_next_call_works(device):
    x, out = tp.ones(4), tp.zeros(4)
    with pytest.raises(IndexError, match=r"index 4 .* 'x' with size 4\n.*test_faults.py\", line 11.*\n +out\[i\] = "):
        tp.parallel_for(4, shifted, out, x, 1)
        tp.wait()
    tp.parallel_for(4, shifted, out, x, 0)
    assert out.tolist() == [1] * 4


def test_only_waits_that_cover_the_fault_raise_it(gpu):
    x, bad, derived, sound = (tp.ones(4) for _ in range(4))
    failing, following = tp.Queue(), tp.Queue()
    with failing:
        tp.parallel_for(4, shifted, bad, x, 1)
    while not failing.done():
        pass
    tp.parallel_for(4, shifted, sound, x, 0)
    assert sound.tolist() == [1] * 4
    with following:
        tp.parallel_for(4, shifted, derived, bad, 0)
    while not following.done():
        pass
    with pytest.raises(IndexError):
        tp.to_numpy(derived)
    tp.wait()


def test_a_later_fault_is_not_lost_with_an_earlier_one(gpu):
    x, first, second, delay = (tp.ones(4) for _ in range(4))
    tp.parallel_for(4, shifted, first, x, 0)
    slow_fill(delay, 0.0)
    with tp.Queue():
        tp.parallel_for(4, shifted, first, x, 1)
        tp.parallel_for(1, shifted, second, x, 9)
    with pytest.raises(IndexError, match="index 4"):
        tp.to_numpy(first)
    with pytest.raises(IndexError, match="index 9"):
        tp.to_numpy(second)


def test_of_many_faults_the_first_is_raised(gpu):
    x, out = tp.ones(4), tp.zeros(1 << 20)
    for shift in range(100):
        tp.parallel_for(1 << 20 if shift else 1, shifted, out, x, 10 + shift)
    with pytest.raises(IndexError, match="index 10 "):
        tp.wait()
    tp.wait()


def test_each_replay_reports_its_fault(device):
    x, out = tp.ones(4), tp.zeros(4)
    with tp.record() as recording:
        tp.parallel_for(4, shifted, out, x, 1)
    for _ in range(3):
        with pytest.raises(IndexError, match="index 4"):
            recording.replay(2)
            tp.to_numpy(out)


def test_finalize_raises_the_fault_and_still_finalizes(gpu):
    tp.parallel_for(4, shifted, tp.zeros(4), tp.ones(4), 1)
    with pytest.raises(IndexError):
        tp.finalize()
    tp.init("cpu")


def test_faults_of_replays_are_told_apart(gpu):
    x, outs, recordings = tp.ones(4), [tp.zeros(4) for _ in range(3)], []
    for out, shift in zip(outs, (0, 5, 9), strict=True):
        with tp.record() as recording:
            tp.parallel_for(1, shifted, out, x, shift)
        recordings.append(recording)
    with tp.Queue() as queue:
        for recording in recordings:
            recording.replay()
    while not queue.done():
        pass
    assert float(outs[0][:1].item()) == 1
    for out, shift in zip(outs[1:], (5, 9), strict=True):
        with pytest.raises(IndexError, match=f"index {shift} "):
            tp.to_numpy(out)
