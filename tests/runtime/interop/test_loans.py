"""What is lent in a `foreign` or `host_view` block cannot change earlier results, however long it is kept."""

import weakref

import numpy as np
import pytest
from support.common import counted, slow_fill
from support.libraries import SIZE, add, goes_wrong, last, zeros

import towpath as tp
from towpath.arrays.interop import host
from towpath.runtime.interop import foreign

CONTRACTS = ["stream", "blocking", "unknown"]


def kept_loan(library, role, contract, take):
    x, seen = zeros(), zeros()
    last(x + 1)
    with tp.Queue(), tp.foreign(**{role: [x]}, contract=contract) as queue, library.following(queue):
        lent = getattr(library, take)(x)
    y = x + 1
    slow_fill(zeros(), 0)
    tp.parallel_for(SIZE, add, seen, x, 1)
    library.fill(lent, 5)
    return last(y), last(seen), last(x)


@pytest.mark.parametrize("take", ["take", "take_by_interface"])
@pytest.mark.parametrize("contract", CONTRACTS)
@pytest.mark.parametrize("role", ["reads", "writes"])
def test_a_gpu_loan_that_is_kept_is_shared(library, role, contract, take):
    if take == "take_by_interface" and contract != "stream" and hasattr(library, "driver"):
        library.take_by_interface = lambda x: library.take_address(x.__cuda_array_interface__["data"][0])
    assert kept_loan(library, role, contract, take) == (1, 1, 5)


def test_twin_a_loan_that_stays_a_loan(library, monkeypatch):
    monkeypatch.setattr(foreign, "hold", lambda *args, **options: None)
    assert goes_wrong(lambda: kept_loan(library, "reads", "blocking", "take"), (1, 1, 5))


@pytest.mark.parametrize("contract", CONTRACTS)
@pytest.mark.parametrize("role", ["reads", "writes"])
def test_a_cpu_loan_that_is_kept_is_shared(role, contract):
    x = tp.zeros(4, device="cpu")
    with tp.foreign(**{role: [x]}, contract=contract):
        lent = np.from_dlpack(x)[1:]
    y = x + 1
    lent[:] = 5
    assert (y.tolist(), x.tolist()) == ([1] * 4, [0, 5, 5, 5])


def written_though_in_reads(library, contract):
    x, earlier, later = zeros(), zeros(), zeros()
    first, second = tp.Queue(), tp.Queue()
    slow_fill(zeros(), 0)
    tp.parallel_for(SIZE, add, earlier, x, 1)
    with first, tp.foreign([x], contract=contract) as queue, library.following(queue):
        library.fill(library.take(x), 2)
        library.delay()
        library.fill(library.take(x), 5)
        if contract == "blocking":
            library.get(library.take(x))
    with second:
        tp.parallel_for(SIZE, add, later, x, 1)
    return last(earlier), last(later)


@pytest.mark.parametrize("contract", CONTRACTS)
def test_a_write_through_the_loan_of_a_read_operand_is_ordered(library, contract):
    assert written_though_in_reads(library, contract) == (1, 6)


@pytest.mark.parametrize("contract", ["stream", "blocking"])
def test_twin_a_loan_that_counts_as_read(library, monkeypatch, contract):
    monkeypatch.setattr(foreign.ForeignBlock, "_order_as_written", lambda *args: None)
    assert goes_wrong(lambda: written_though_in_reads(library, contract), (1, 6))


def test_a_dropped_loan_does_not_tie_its_array_to_later_sharing(mock):
    """Otherwise, in a pipeline on two queues, each upload would wait for the other queue's work."""
    arrays, queues = [zeros(), zeros()], [tp.Queue(), tp.Queue()]
    for x, queue in zip(arrays, queues, strict=True):
        with queue, tp.foreign(writes=[x], contract="stream"), mock.following(queue):
            lent = mock.take(x)
            mock.fill(lent, 1)
        del lent
    with queues[0]:
        arrays[0][...] = 2
        queues[0].wait()
    assert not queues[1].done()


ALIASES = {"slice": lambda values: values[1:], "memoryview": memoryview, "dlpack": np.from_dlpack}


@pytest.mark.parametrize("alias", ALIASES.values(), ids=ALIASES)
@pytest.mark.parametrize("rebinds", [False, True])
def test_what_outlives_a_host_view_is_shared(alias, rebinds):
    x = tp.zeros(4, device="cpu")
    if rebinds:
        with tp.host_view(x) as kept:
            kept = alias(kept)
    else:
        with tp.host_view(x) as values:
            kept = alias(values)
    y = x + 1
    kept[-1] = 5.0
    assert (y.tolist(), x.tolist()) == ([1] * 4, [0, 0, 0, 5])


def upload_beside_a_slice():
    x, staged = zeros(), tp.pinned(SIZE, np.int64)
    with tp.host_view(staged) as values:
        values[...] = 1
        tail = values[1:]
    slow_fill(x, 0)
    x[...] = staged
    tail[...] = 5
    return last(x)


def test_a_kept_slice_cannot_change_an_upload(gpu, monkeypatch):
    assert upload_beside_a_slice() == 1
    monkeypatch.setattr(host, "hold", lambda *args, **options: None)
    assert goes_wrong(upload_beside_a_slice, 1)


def test_the_variable_of_a_host_view_shares_nothing_and_keeps_no_other(gpu):
    x, staged, temporary = zeros(), tp.pinned(SIZE, np.int64), np.ones(SIZE)
    with tp.host_view(staged) as values:
        values[1:] = temporary[1:]
    alive = weakref.ref(temporary)
    del temporary
    with counted() as count:
        x[...] = staged
    assert (count.host_waits, last(x), alive(), values.flags.writeable) == (0, 1, None, False)
