"""G3: a foreign call gets exactly the waits that its contract needs."""

import asyncio
import threading
import weakref
from contextlib import nullcontext

import numpy as np
import pytest
from support.common import assert_still_busy, counted, exported, in_new_thread, slow_fill
from support.libraries import SIZE, add, goes_wrong, last, unshared, zeros

import towpath as tp
from towpath.backends import registry


def test_the_stream_contract_waits_on_the_device_alone_and_leaves_no_mark(library):
    a, b, y = zeros(), zeros(), zeros()
    slow_fill(a, 1)
    with counted() as count:
        with tp.Queue(), tp.foreign([a], [b], "stream") as queue, library.following(queue):
            seen = library.copy(library.take(a))
            library.delay()
            library.fill(library.take(b), 2)
        tp.parallel_for(SIZE, add, y, b, 0)
        a[...] = 7
    assert (count.host_waits, count.queue_waits) == (0, 2)
    assert (last(y), library.get(seen)) == (2, 1)
    with counted() as count:
        for operand in (a, b):
            tp.parallel_for(SIZE, add, operand, operand, 1)
    assert count.queue_waits == 0


def test_an_import_inside_the_block_covers_the_rest_of_it(library):
    with tp.Queue(), tp.foreign(contract="stream") as queue, library.following(queue):
        theirs = library.full(0)
        x = tp.from_dlpack(theirs)
        library.delay()
        library.fill(theirs, 3)
    assert last(x) == 3


def test_a_loan_to_a_library_that_stays_on_the_default_stream(mock):
    x = zeros()
    slow_fill(x, 1)
    with tp.foreign(writes=[x], contract="stream"):
        seen = mock.copy(theirs := mock.take(x))
        mock.fill(theirs, 2)
    assert (last(x), mock.get(seen)) == (2, 1)


def call_that_ignores_streams(library, guard, finishes):
    a, b = zeros(), zeros()
    with tp.Queue():
        slow_fill(a, 1)
    with guard(a, b), library.other_stream():
        seen = library.get(library.take_address(a.data_ptr()))
        library.delay()
        library.fill(theirs := library.take_address(b.data_ptr()), 2)
        if finishes:
            library.get(theirs)
    return seen, last(b)


@pytest.mark.parametrize(("contract", "host_waits"), [("blocking", 1), ("unknown", 2)])
def test_the_other_contracts_wait_on_the_host(library, contract, host_waits):
    class Counted:
        def __init__(self, a, b):
            self.blocks = counted(), tp.foreign([a], [b], contract)

        def __enter__(self):
            self.count, _ = (block.__enter__() for block in self.blocks)

        def __exit__(self, *details):
            for block in reversed(self.blocks):
                block.__exit__(*details)
            assert (self.count.host_waits, self.count.queue_waits) == (host_waits, 0)

    assert call_that_ignores_streams(library, Counted, finishes=contract == "blocking") == (1, 2)


def test_twin_without_the_block_the_input_is_stale(library):
    assert goes_wrong(lambda: call_that_ignores_streams(library, lambda a, b: nullcontext(), True), (1, 2))


def test_twin_a_library_that_does_not_block_needs_the_unknown_contract(library):
    blocking = lambda a, b: tp.foreign([a], [b], "blocking")  # noqa: E731
    assert goes_wrong(lambda: call_that_ignores_streams(library, blocking, finishes=False), (1, 2))


def test_blocking_does_not_wait_for_unrelated_work(gpu):
    a, unrelated, other = zeros(), zeros(), tp.Queue()
    slow_fill(a, 1)
    with other:
        for _ in range(200 if gpu.kind == "sim" else 10):
            slow_fill(unrelated, 1)
    with tp.foreign([a], contract="blocking"):
        assert_still_busy(other)


@pytest.mark.parametrize("contract", ["stream", "blocking", "unknown"])
def test_operands_are_claimed_until_the_block_ends_even_by_an_exception(device, contract):
    a, b, free = zeros(), zeros(), zeros()
    writer = threading.Thread(target=lambda: a.__setitem__(..., 5))
    with pytest.raises(ZeroDivisionError), tp.foreign([a], [b[:4]], contract) as queue:
        writer.start()
        writer.join(0.05)
        assert writer.is_alive() and queue.device == device
        free[...] = 1
        for use in (lambda: last(a), lambda: b.__setitem__(7, 1), lambda: exported(b)):
            with pytest.raises(RuntimeError, match="lent out"):
                use()
        raise ZeroDivisionError
    writer.join()
    assert (last(a), last(b), last(free)) == (5, 0, 1)


@pytest.mark.parametrize("contract", ["stream", "blocking", "unknown"])
def test_the_operands_context_is_current_in_the_block_only(gpu, contract):
    x, driver = zeros(), registry.driver_for(gpu.kind)

    def call():
        with tp.foreign([x], contract=contract):
            inside = driver.current_context()
        return inside, driver.current_context()

    assert in_new_thread(call) == (x._view.engine.gpu.context, 0)


def test_numpy_borrows_cpu_arrays(gpu):
    x, staged = zeros(), tp.pinned(SIZE, np.int64)
    slow_fill(x, 4)
    staged[...] = x
    with tp.foreign(writes=[staged], contract="blocking"):
        np.from_dlpack(staged)[...] += 1
    with counted() as count:
        x[...] = staged
    assert (count.host_waits, last(x)) == (0, 5)


def test_mistakes_are_named_and_claim_nothing():
    tp.init("sim:0")
    x = zeros()
    mistakes = [
        ({"contract": "async"}, ValueError, "'async'"),
        ({"writes": x}, TypeError, r"writes=\[x\]"),
        ({"reads": [3]}, TypeError, "list of arrays"),
        ({"writes": [x[0]]}, ValueError, "read-only"),
        ({"writes": [tp.zeros(1, device="sim:1")]}, tp.DeviceError, "sim:0 and on sim:1"),
        ({"writes": [np.zeros(1)], "contract": "stream"}, tp.DeviceError, "tp.pinned"),
    ]
    for options, error, message in mistakes:
        with pytest.raises(error, match=message), tp.foreign(**{"reads": [x], **options}):
            pass
    for use in (lambda: tp.foreign([x]).__enter__(), x.__dlpack__, lambda: x.__cuda_array_interface__):
        with pytest.raises(RuntimeError, match=r"inside tp.record"), tp.record():
            use()
    with counted() as count:
        x[...] = 1
    assert (last(x), count.queue_waits) == (1, 0)


@pytest.mark.parametrize("contract", ["stream", "blocking"])
def test_a_kernel_argument_inside_a_block_is_still_ordered_against_the_default_stream(library, contract):
    theirs, earlier = library.full(0), library.full(0)
    library.delay()
    library.fill(theirs, 7)
    library.fill(earlier, 1)
    with tp.Queue(), tp.foreign(contract=contract) as queue, library.following(queue):
        imported = tp.from_dlpack(earlier).copy()
        slow_fill(zeros(), 0)
        tp.parallel_for(SIZE, add, theirs, theirs, 1)
    assert (library.get(theirs), last(imported)) == (8, 1)


def test_a_block_on_the_default_stream(library):
    x = zeros()
    slow_fill(x, 1)
    with tp.Queue.from_external(0), tp.foreign(writes=[x], contract="stream"):
        seen = library.copy(theirs := library.take(x))
        library.delay()
        library.fill(theirs, 2)
    assert (last(x), library.get(seen)) == (2, 1)


def test_a_block_does_not_hoard_its_imports(mock):
    y, alive = zeros(), weakref.WeakSet()
    with tp.foreign(contract="stream") as queue, mock.following(queue):
        for _ in range(20):
            alive.add(theirs := mock.full(1))
            tp.parallel_for(SIZE, add, y, tp.from_dlpack(theirs), 0)
        del theirs
        assert last(y) == 1 and not alive


def test_a_block_belongs_to_its_task(mock):
    a, theirs = zeros(), mock.full(0)

    async def lend():
        with tp.Queue(), tp.foreign([a], contract="stream"):
            await asyncio.sleep(0)

    async def meanwhile():
        tp.from_dlpack(theirs)[...] = 3
        with pytest.raises(RuntimeError, match="lent out"):
            mock.take(a)
        return mock.get(theirs)

    async def both():
        return await asyncio.gather(lend(), meanwhile())

    assert asyncio.run(both()) == [None, 3]


def test_the_host_waits_to_borrow_pinned_memory_from_a_stream(gpu):
    x, staged = zeros(), tp.pinned(SIZE, np.int64)
    slow_fill(x, 6)
    staged[...] = x
    with tp.foreign([staged], contract="stream"):
        assert np.from_dlpack(staged)[-1] == 6


def test_unrelated_imports_do_not_wait_for_each_other(mock):
    arrays = sorted((unshared(tp.from_dlpack(mock.full(0))) for _ in range(21)), key=tp.Array.data_ptr)
    tp.wait()
    for overwritten in arrays[::2]:
        overwritten[...] = 1
    with counted() as count, tp.foreign(arrays[1::2], contract="blocking"):
        pass
    assert count.host_waits == 0
