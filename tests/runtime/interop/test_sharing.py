"""Shared arrays are ordered both ways, with no waits written by hand."""

import contextlib
import gc
import weakref
from contextlib import nullcontext

import numpy as np
import pytest
from support.common import counted, needs_gpu, run_script, slow_fill
from support.libraries import SIZE, NamedMock, add, goes_wrong, last, unshared, with_interface, zeros

import towpath as tp
from towpath.runtime.memory.imports import Imports


def there_and_back(library, take):
    """Each side reads and writes in place behind the other's slow work, on the default stream."""
    x, y = zeros(), zeros()
    slow_fill(x, 1)
    theirs = take(x)
    seen = [library.copy(theirs)]
    with counted() as count:
        for value in (2, 4):
            library.delay()
            library.fill(theirs, value)
            with tp.Queue():
                tp.parallel_for(SIZE, add, y, x, 0)
                slow_fill(x, value + 1)
            seen.append(library.copy(theirs))
    assert count.host_waits == 0
    library.delay()
    library.fill(theirs, 6)
    return [last(x), last(y), *map(library.get, seen)]


@pytest.mark.parametrize("protocol", ["take", "take_by_interface"])
def test_an_export_is_ordered_both_ways_for_as_long_as_it_is_held(library, protocol):
    assert there_and_back(library, getattr(library, protocol)) == [6, 4, 1, 3, 5]


def test_twin_a_bare_address_is_not(library):
    assert goes_wrong(lambda: there_and_back(library, lambda x: library.take_address(x.data_ptr())), [6, 4, 1, 3, 5])


IMPORTS = {
    "from_dlpack": lambda library, theirs: tp.from_dlpack(theirs),
    "asarray": lambda library, theirs: tp.asarray(theirs, copy=False),
    "interface": lambda library, theirs: tp.asarray(with_interface(library.address(theirs), theirs), copy=False),
    "kernel argument": lambda library, theirs: theirs,
}


@pytest.mark.parametrize("share", IMPORTS.values(), ids=IMPORTS)
def test_an_import_is_ordered_both_ways(library, share):
    theirs = library.full(0)
    x, seen = share(library, theirs), []
    for value in (1, 2):
        library.delay()
        library.fill(theirs, value)
        slow_fill(zeros(), 0)
        with counted() as count:
            tp.parallel_for(SIZE, add, x, x, 10)
        seen.append(library.copy(theirs))
    assert [*map(library.get, seen), count.host_waits] == [11, 12, 0]


def on_another_stream(library, take, give):
    x = zeros()
    slow_fill(x, 1)
    with library.other_stream():
        theirs = take(x)
        seen = library.copy(theirs)
        library.delay()
        library.fill(theirs, 2)
        back = give(x, theirs)
    tp.parallel_for(SIZE, add, back, back, 1)
    result = last(x)
    with library.other_stream():
        return library.get(seen), result


def test_each_hand_over_orders_another_stream(library):
    assert on_another_stream(library, library.take, lambda x, theirs: tp.from_dlpack(theirs)) == (1, 3)


def test_twin_another_stream_without_the_hand_overs(library):
    take = lambda x: library.take_address(x.data_ptr())  # noqa: E731
    assert goes_wrong(lambda: on_another_stream(library, take, lambda x, theirs: x), (1, 3))


def test_an_array_interface_orders_its_stream_both_ways(library):
    with library.other_stream() as stream:
        theirs = library.full(0)
        library.delay()
        library.fill(theirs, 1)
        x = tp.asarray(with_interface(library.address(theirs), stream=stream.__cuda_stream__()[1]), copy=False)
        slow_fill(zeros(), 0)
        tp.parallel_for(SIZE, add, x, x, 1)
        assert library.get(theirs) == 2


def through_an_external_queue(library, adopt):
    x, y, z = zeros(), zeros(), zeros()
    theirs = library.take_address(x.data_ptr())
    slow_fill(x, 1)
    with library.other_stream() as stream, adopt(stream):
        tp.parallel_for(SIZE, add, y, x, 0)
    results = [last(y)]
    for value in (2, 3):  # Towpath only read x there, and has since waited for that.
        with library.other_stream():
            library.delay()
            library.fill(theirs, value)
        tp.parallel_for(SIZE, add, z, x, 0)
        results.append(last(z))
    return results


def test_an_external_queue_covers_the_librarys_own_work(library):
    assert through_an_external_queue(library, tp.Queue.from_external) == [1, 2, 3]


def test_twin_an_ordinary_queue_does_not(library):
    assert goes_wrong(lambda: through_an_external_queue(library, lambda stream: tp.Queue()), [1, 2, 3])


@pytest.mark.parametrize("which", ["other", "default"])
def test_an_external_queue_is_a_queue(library, which):
    with library.other_stream() if which == "other" else nullcontext(0) as stream:
        queue, theirs = tp.Queue.from_external(stream), library.full(0)
        x = zeros()
        with tp.record() as step:
            tp.parallel_for(SIZE, add, x, x, 1)
        with queue:
            step.replay(3)
            assert int(tp.parallel_reduce(SIZE, lambda i, x: x[i], x)) == 3 * SIZE
        library.delay()
        library.fill(theirs, 7)
    queue.wait()
    assert queue.done() and queue.device == x.device and library.get(theirs) == 7
    assert queue.__cuda_stream__() == (stream.__cuda_stream__() if stream else (0, 1))


def test_an_external_queue_records_events_only_when_needed(mock):
    x, y = zeros(), zeros()
    queue = tp.Queue.from_external(mock.other)
    before = mock.driver.calls["record_event"]
    for _ in range(10):
        with queue:
            tp.parallel_for(SIZE, add, x, x, 1)
        tp.parallel_for(SIZE, add, y, y, 1)
    assert mock.driver.calls["record_event"] == before


def with_a_temporary(library):
    """Its stream is not current at the launch, or that would wait for the kernel and hide a missing hold."""
    y = zeros()
    with library.other_stream():
        temporary = library.full(1)
        library.get(temporary)
    slow_fill(zeros(), 0)
    slow_fill(y, 0)
    tp.parallel_for(SIZE, add, y, temporary, 0)
    del temporary
    with library.other_stream():
        usurper = library.full(9)
        library.get(usurper)
    return last(y)


def test_a_temporary_is_held_until_the_kernel_has_read_it(library):
    assert with_a_temporary(library) == 1


def test_twin_a_temporary_that_is_let_go_is_overwritten(library, monkeypatch):
    monkeypatch.setattr(Imports, "retire", lambda *args: None)
    assert goes_wrong(lambda: with_a_temporary(library), 1)


@pytest.mark.parametrize("name", ["cupy", "torch"])
def test_twin_following_the_current_stream_does_not_protect_a_temporary(name, monkeypatch):
    tp.init("sim:0")
    with contextlib.closing(NamedMock(name, monkeypatch)) as library:
        assert with_a_temporary(library) == 1
        monkeypatch.setattr(Imports, "retire", lambda *args: None)
        assert goes_wrong(lambda: with_a_temporary(library), 1)


def test_imports_are_let_go_once_used_and_never_pile_up(mock):
    mock.driver.capacity, capacity = 8 * 64 * 10, mock.driver.capacity
    try:
        held = Imports(mock.driver.capacity)
    finally:
        mock.driver.capacity = capacity
    y = zeros()
    y._view.engine.imports = held
    alive = weakref.WeakSet()
    for _ in range(100):
        alive.add(theirs := mock.full(1))
        tp.parallel_for(SIZE, add, y, theirs, 0)
        assert len(alive) <= 13
    del theirs
    tp.wait()
    assert not alive


def test_overlap_is_judged_by_address(library):
    theirs, x = library.full(1), zeros()
    library.get(theirs)
    first, second = unshared(tp.from_dlpack(theirs)), unshared(tp.from_dlpack(theirs))
    round_trip = unshared(tp.asarray(with_interface(x.data_ptr() + 8, shape=(SIZE - 1,)), copy=False))
    tp.wait()
    slow_fill(first, 5)
    slow_fill(x, 6)
    with tp.Queue():
        assert (last(second.copy()), last(round_trip.copy())) == (5, 6)
    first[...] = np.arange(SIZE)
    first[1:] = second[:-1]
    assert second.tolist() == [0, *range(SIZE - 1)]


def test_sharing_ends_with_the_last_holder_but_covers_its_last_work(library):
    x = zeros()
    theirs = library.take(x)
    library.delay()
    library.fill(theirs, 1)
    del theirs
    tp.parallel_for(SIZE, add, x, x, 1)
    with counted() as count:
        tp.parallel_for(SIZE, add, x, x, 1)
    assert (last(x), count.queue_waits) == (3, 0)


def test_memory_is_not_reused_under_a_dropped_exports_work(library):
    theirs = library.take(zeros())
    library.delay()
    library.fill(theirs, 1)
    del theirs
    reused = [tp.full(SIZE, 2) for _ in range(4)]
    library.get(library.full(0))
    assert [last(array) for array in reused] == [2] * 4


def test_a_replay_is_ordered_against_a_later_export(library):
    x = zeros()
    with tp.record() as step:
        tp.parallel_for(SIZE, add, x, x, 1)
    step.replay()
    theirs = library.take(x)
    library.delay()
    library.fill(theirs, 10)
    step.replay(2)
    assert library.get(theirs) == 12


def test_an_export_keeps_its_memory_past_the_array_and_finalize(library):
    theirs = library.take(tp.full(SIZE, 7))
    others = [tp.full(SIZE, 0) for _ in range(4)]
    tp.finalize()
    tp.init(others[0].device)
    others = [tp.full(SIZE, 0) for _ in range(4)]
    tp.wait()
    assert library.get(theirs) == 7 and tp.trim() >= 0
    assert last(tp.from_dlpack(theirs)) == 7


@pytest.mark.parametrize("export", [lambda x: x.__dlpack__(), lambda x: (x, x.__cuda_array_interface__)])
def test_the_context_is_released_after_the_last_export(driver, export):
    tp.init("sim:2")
    held = export(tp.zeros(4))
    tp.finalize()
    assert (driver.devices_with_context(), driver.live_objects()) == ([2], 1)
    del held
    gc.collect()
    tp.finalize()
    assert (driver.devices_with_context(), driver.live_objects()) == ([], 0) and driver.retains == driver.releases


def test_an_exception_in_flight_survives_the_release(library):
    def fail():
        return [zeros().__dlpack__(), library.take(zeros()), tp.from_dlpack(library.full(0)), 1 / 0]

    with pytest.raises(ZeroDivisionError):
        fail()


@pytest.mark.parametrize(
    "name", ["Mock", pytest.param("CuPy", marks=needs_gpu), pytest.param("PyTorch", marks=needs_gpu)]
)
def test_exit_with_arrays_shared_and_work_in_flight(tmp_path, name):
    program = f"""
        import numpy as np, towpath as tp
        from support import common, libraries
        library = libraries.{name}()
        kept = library.take(libraries.zeros()), libraries.zeros().__dlpack__(), np.from_dlpack(tp.pinned(3))
        common.slow_fill(imported := tp.from_dlpack(library.full(0)), 1)
        common.slow_fill(tp.from_dlpack(library.full(0)), 1)
    """
    result = run_script(tmp_path, program, TOWPATH_DEVICE="sim" if name == "Mock" else "cuda")
    assert (result.returncode, result.stderr) == (0, "")


def test_asarray_and_assignment_copy(library):
    theirs, assigned = library.full(0), zeros()
    library.delay()
    library.fill(theirs, 1)
    copied, converted = tp.asarray(theirs), tp.asarray(theirs, np.float32, device="cpu")
    assigned[...] = theirs
    library.fill(theirs, 2)
    assert (last(copied), last(assigned), last(converted), converted.dtype) == (1, 1, 1, np.float32)
    assert tp.zeros_like(theirs).shape == (SIZE,)


def test_an_external_queue_remembers_sums_and_many_slices(library):
    rows = tp.zeros((12, SIZE), np.int64)
    with library.other_stream() as stream:
        with tp.Queue.from_external(stream) as queue:
            total = tp.parallel_reduce(SIZE, lambda i: 1)
            for row in rows:
                row[...] = 1
                queue.wait()
        library.delay()
        library.fill(library.take_address(rows.data_ptr()), 5)
        library.fill(library.take_address(total.data_ptr()), 9)  # within its block of 256 bytes
    assert (int(total), last(rows[0])) == (9, 5)


def test_memory_that_went_to_another_stream_is_not_reused_under_it(library):
    with library.other_stream():
        theirs = library.take(zeros())
        library.delay()
        library.fill(theirs, 9)
    del theirs
    fresh = [tp.full(SIZE, 2) for _ in range(6)]
    assert tp.trim() > 0 and [last(array) for array in fresh] == [2] * 6


def test_a_round_trip_that_is_dropped_ends_the_sharing(library):
    x = zeros()
    tp.from_dlpack(library.take(x))[...] = 1
    x[...] = 2
    with counted() as count:
        x[...] = 3
    assert (count.queue_waits, last(x)) == (0, 3)
