"""A fault inside a kernel is raised once in each thread that it concerns, at the first wait that covers it."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.common import counted, in_new_thread, run_script, slow_fill

import towpath as tp
from towpath.compiler.ir import nodes as ir
from towpath.runtime.core import faults


@tp.kernel
def shifted(i, out, x, shift):
    out[i] = x[i + shift]


def test_the_error_gives_the_line_and_the_next_call_works(device):
    x, out = tp.ones(4), tp.zeros(4)
    with pytest.raises(IndexError, match=r"index 4 .* 'x' with size 4\n.*test_faults.py\", line 15.*\n +out\[i\] = "):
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


def faulty_output():
    out = tp.zeros(4)
    tp.parallel_for(4, shifted, out, tp.ones(4), 1)
    return out


def outcome(function):
    try:
        return function()
    except IndexError:
        return IndexError


@pytest.fixture
def elsewhere():
    """Calls a function in one other thread, which is running already and stays."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        yield lambda function: pool.submit(outcome, function).result()


UNRELATED = {
    "sum": lambda older: float(tp.ones(4).sum()),
    "older array": lambda older: sum(older.tolist()),
    "its kernel": lambda older: float(tp.parallel_reduce(4, lambda i, x: x[i], older)),
}


@pytest.mark.parametrize("read", UNRELATED.values(), ids=UNRELATED)
def test_a_fault_goes_to_its_own_thread_and_not_to_an_unrelated_one(gpu, elsewhere, read):
    older = tp.ones(4)
    out = faulty_output()
    tp.zeros(4)  # Its memory goes to the other thread, with a stamp from behind the fault.
    assert [elsewhere(lambda: read(older)) for _ in range(2)] == [4, 4]
    assert outcome(out.tolist) is IndexError
    assert elsewhere(lambda: read(older)) == 4
    tp.wait()


def copied_on_a_queue(x):
    with tp.Queue():
        return x.copy().tolist()


DEPENDENT = {
    "values": lambda x: x.tolist(),
    "sum": lambda x: float(x.sum()),
    "expression": lambda x: (x + 1).tolist(),
    "queue": copied_on_a_queue,
}


@pytest.mark.parametrize("owner_first", [False, True])
@pytest.mark.parametrize("read", DEPENDENT.values(), ids=DEPENDENT)
def test_a_thread_that_reads_the_output_gets_the_fault_too_and_each_gets_it_once(gpu, elsewhere, read, owner_first):
    out = faulty_output()
    derived = out.copy()
    readers = [lambda: elsewhere(lambda: read(derived)), lambda: outcome(out.tolist)][:: -1 if owner_first else 1]
    assert [reader() is IndexError for reader in readers * 2] == [True, True, False, False]
    tp.wait()


def test_a_use_that_has_been_made_before_still_brings_the_fault(gpu, elsewhere):
    x, out, copy = tp.ones(4), tp.zeros(4), tp.zeros(4)
    for shift in (0, 0, 1):
        tp.parallel_for(4, shifted, out, x, shift)
        elsewhere(lambda: tp.parallel_for(4, shifted, copy, out, 0))
    assert outcome(tp.wait) is IndexError
    assert elsewhere(copy.tolist) is IndexError


def test_another_threads_wait_for_everything_does_not_take_the_fault_away(gpu, elsewhere):
    out = faulty_output()
    assert [elsewhere(tp.wait), elsewhere(tp.wait), outcome(out.tolist)] == [IndexError, None, IndexError]


def test_a_thread_that_starts_after_the_fault_was_raised_does_not_get_it(gpu):
    out = faulty_output()
    assert outcome(tp.wait) is IndexError
    assert len(in_new_thread(out.tolist)) == 4  # as on the CPU, where the launch raises


def test_the_fault_of_a_thread_that_has_ended_goes_to_its_reader(gpu):
    out = in_new_thread(faulty_output)
    assert in_new_thread(lambda: float(tp.ones(4).sum())) == float(tp.ones(4).sum()) == 4
    assert outcome(out.tolist) is IndexError
    with counted() as count:
        tp.wait()
        tp.wait()
    assert count.host_waits <= 1


def test_a_fault_that_found_the_mailbox_full_is_not_silent(gpu, elsewhere):
    for _ in range(40):
        faulty_output()
    theirs = elsewhere(faulty_output)
    assert [outcome(tp.wait), elsewhere(theirs.tolist)] == [IndexError, IndexError]


def test_a_fault_that_nobody_waited_for_fails_the_process(gpu, tmp_path):
    program = """
        import atexit
        atexit.register(print, "earlier handler")
        import towpath as tp
        atexit.register(print, "later handler")
        def shifted(i, x):
            x[i + 1] = 1
        tp.parallel_for(4, shifted, tp.zeros(4))
        unclosed = open(__file__ + ".txt", "w")
        unclosed.write("kept")
        print("buffered")
    """
    ended = run_script(tmp_path, program, TOWPATH_DEVICE=str(gpu))
    assert (ended.returncode, ended.stdout) == (1, "buffered\nlater handler\nearlier handler\n")
    assert "nobody waited" in ended.stderr and "IndexError" in ended.stderr
    assert (tmp_path / "script.py.txt").read_text() == "kept"


def test_a_fault_that_another_thread_dealt_with_does_not_fail_the_process(gpu, tmp_path):
    program = """
        from concurrent.futures import ThreadPoolExecutor
        import towpath as tp
        def shifted(i, x):
            x[i + 1] = 1
        x = tp.zeros(4)
        tp.parallel_for(4, shifted, x)
        print(type(ThreadPoolExecutor().submit(x.tolist).exception()).__name__)
    """
    ended = run_script(tmp_path, program, TOWPATH_DEVICE=str(gpu))
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "IndexError\n", "")


def test_the_sites_of_dropped_kernels_are_forgotten_and_the_others_kept(device):
    x, out, indexes = tp.ones(4), tp.zeros(4), tp.asarray([0, 7, 1, 2])
    tp.parallel_for(4, shifted, out, x, 0)
    with tp.record() as gather:
        out[...] = x[indexes]
    for line in range(8000):
        faults.numbered((ir.Site(IndexError, "never", f"line {line}"),))
    assert len(faults._known) < 7000 and len(faults._alive()) < 4000
    for launch, index in (lambda: tp.parallel_for(4, shifted, out, x, 1), 4), (gather.replay, 7):
        with pytest.raises(IndexError, match=f"index {index} "):
            launch()
            tp.wait()
