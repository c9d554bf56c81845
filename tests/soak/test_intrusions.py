"""Ctrl-C, and handlers or finalisers that call Towpath, at each point of a small program in turn, on sim.

Steps share most of their code, so a point is tried in the first step that reaches it, and only in modules that keep
state. An exhaustive run tries every point in every step, at its first and last visit.
"""

import contextlib
import itertools
import os
import threading

import pytest
from soak.intrusions import PACKAGE, Intruder, places_of
from soak.operations import PRIME, SIZE, mix
from soak.small_program import VALUES, SmallProgram, add, bytes_in_use, noted
from support.common import EXHAUSTIVE
from support.libraries import Mock

import towpath as tp
from towpath.runtime.core import state
from towpath.runtime.memory import addresses
from towpath.runtime.submission.queues import current_recording
from towpath.support import locks

STATEFUL = tuple(
    os.path.join(PACKAGE, part) for part in ("runtime", "backends", "arrays/core/fusion", "arrays/interop/host")
)


def points_of(program):
    tried = set()
    for name in program.STEPS[: None if EXHAUSTIVE else -1]:
        step = getattr(program, name)
        for _ in range(2):  # until its kernels are loaded
            step()
            program.check_older_arrays()
        for place, visits in places_of(step).items():
            if EXHAUSTIVE or (place not in tried and place.file.startswith(STATEFUL)):
                tried.add(place)
                for visit in {1, visits} if EXHAUSTIVE else {visits}:
                    yield step, place, visit


def some(points, stride):
    return itertools.islice(points, 0, None, 1 if EXHAUSTIVE else stride)


def interrupt():
    raise KeyboardInterrupt


def is_interrupted(function, place, visit):
    intruder = Intruder(place, visit, interrupt)
    try:
        intruder.run(function)
    except KeyboardInterrupt:
        SmallProgram.check_nothing_is_held()
        return True
    assert not intruder.has_acted, "Ctrl-C was swallowed"
    return False


def test_ctrl_c_anywhere_leaves_nothing_held_and_a_rerun_works(driver):
    program, interrupted = SmallProgram(), 0
    in_use = bytes_in_use()
    for step, place, visit in points_of(program):
        with noted(f"after Ctrl-C in the step {step.__name__}, at visit {visit} to {place}"):
            interrupted += is_interrupted(step, place, visit)
            program.check_older_arrays()
            step()
    assert interrupted > 1000 and bytes_in_use() == in_use
    assert {tp.locate(start).kind for start in list(addresses._starts)} <= {"host", "pinned", "device"}


def test_ctrl_c_while_starting_loading_or_finalizing_allows_a_rerun(driver):
    def life():
        program = SmallProgram()
        program.kernels()
        program.host()
        program.blas()
        program.check_older_arrays()
        tp.finalize()

    life()
    places = [place for place in places_of(life) if place.file.startswith(STATEFUL)]
    interrupted = 0
    for place in some(places, stride=47):
        with noted(f"after Ctrl-C at {place}"):
            interrupted += is_interrupted(life, place, 1)
            life()
    assert interrupted > 15


def test_ctrl_c_anywhere_in_finalize_allows_a_new_start(driver):
    tp.init("sim:0")
    places = [place for place in places_of(tp.finalize) if place.file.endswith("lifecycle.py")]
    interrupted = 0
    for place in places:
        with noted(f"after Ctrl-C at {place}"):
            tp.init("sim:0")
            interrupted += is_interrupted(tp.finalize, place, 1)
            assert (tp.to_numpy(tp.asarray(VALUES, device="sim:0")) == VALUES).all()
    assert interrupted > 30


def test_a_handler_that_calls_towpath_anywhere_works_or_is_refused(driver):
    program, worked, refused = SmallProgram(), [], []
    own, queue = tp.asarray(0 * VALUES), tp.Queue()

    def launch():
        add(own, program.older)

    def launch_elsewhere():
        with queue:
            launch()

    def allocate_and_read():
        assert (tp.to_numpy(program.older.copy()) == VALUES).all()

    def handle():
        assert tp.counters().bytes_in_use > 0
        for use in () if current_recording() else (launch, launch_elsewhere, allocate_and_read):
            try:
                use()
                worked.append(use)
            except RuntimeError as error:
                assert "signal handler" in str(error) or "lent out" in str(error)
                refused.append(use)

    for step, place, visit in some(points_of(program), stride=2):
        with noted(f"after a handler ran in the step {step.__name__}, at visit {visit} to {place}"):
            Intruder(place, visit, handle).run(step)
            program.check_nothing_is_held()
            program.check_older_arrays()
    launches = len(worked) - worked.count(allocate_and_read)
    assert (tp.to_numpy(own) == launches * VALUES % PRIME).all()
    assert len(worked) > 1000 and len(refused) > 100


def test_ctrl_c_anywhere_in_a_wait_for_another_thread(driver):
    program, lent = SmallProgram(), threading.Semaphore(0)
    copy = tp.empty(SIZE)

    def lend_until_awaited(has_ended):
        with tp.host_view(program.pinned):
            lent.release()
            while not (state.sleepers or has_ended.wait(1e-4)):
                pass

    def wait_for_it(run):
        state.sleepers.clear()
        thread = threading.Thread(target=lend_until_awaited, args=(has_ended := threading.Event(),))
        thread.start()
        lent.acquire()
        try:
            return run(lambda: copy.__setitem__(..., program.pinned))
        finally:
            has_ended.set()
            thread.join()

    places = [place for place in wait_for_it(places_of) if place.file.startswith(STATEFUL)]
    interrupted = 0
    for place in places:
        with noted(f"after Ctrl-C at {place}"):
            try:
                wait_for_it(Intruder(place, 1, interrupt).run)
            except KeyboardInterrupt:
                interrupted += 1
            program.check_nothing_is_held()
    assert interrupted > 30


def test_after_ctrl_c_another_library_still_follows_a_launch_on_its_array(driver):
    program = SmallProgram()
    with contextlib.closing(Mock()) as library:
        theirs = library.full(0)
        ours = tp.from_dlpack(theirs)

        def launch():
            tp.parallel_for(len(ours), mix, ours, tp.zeros(len(ours), ours.dtype), 1, 0)

        launch()
        places = [place for place in places_of(launch) if place.file.startswith(os.path.join(PACKAGE, "runtime"))]
        for place, visit in itertools.product(places, (1, 2)):
            with noted(f"after Ctrl-C at visit {visit} to {place}"):
                is_interrupted(launch, place, visit)
                library.fill(theirs, place.line)
                assert library.get(theirs) == place.line
                program.check_older_arrays()
    assert len(places) > 20


@pytest.mark.parametrize("depth", [0, 1])
def test_ctrl_c_in_taking_the_lock_of_newer_pythons_leaves_it_as_it_was(depth):
    lock = locks._GuardedLock()
    for _ in range(depth):
        lock.acquire()

    def hold():
        with lock:
            assert lock.depth == depth + 1

    places = places_of(hold)
    for place in places:
        assert is_interrupted(hold, place, 1) and lock.depth == depth
    assert len(places) > 3
