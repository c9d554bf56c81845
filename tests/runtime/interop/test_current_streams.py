"""Shared memory is used like CuPy's or PyTorch's own operation, on the stream that is current at that moment."""

import sys

import numpy as np
import pytest
from support.common import counted, in_new_thread, needs_gpu, slow_fill
from support.libraries import SIZE, NamedMock, add, goes_wrong, last, zeros

import towpath as tp
from towpath import blas
from towpath.runtime.core import neighbours


def imported(library):
    theirs = library.full(0)
    return tp.from_dlpack(theirs), theirs


def exported(library):
    return (x := zeros()), library.take(x)


def exported_by_interface(library):
    return (x := zeros()), library.take_by_interface(x)


def lent_and_kept(library):
    x = zeros()
    with tp.foreign([x]):
        return x, library.take(x)


def imported_in_a_block(library):
    with tp.foreign(contract="stream"):
        return imported(library)


def as_argument(library):
    return (theirs := library.full(0)), theirs


def kernel(x):
    return lambda: tp.parallel_for(SIZE, add, x, x, 10)


def expression(x):
    return lambda: x.__setitem__(..., x * 2 + 9)


def copies(x):
    spare = zeros()

    def run():
        spare[...] = x
        tp.parallel_for(SIZE, add, spare, spare, 10)
        x[...] = spare

    return run


def through_the_host(x):
    return lambda: x.__setitem__(..., tp.to_numpy(x) + 10)


def replay(x):
    with tp.record() as step:
        tp.parallel_for(SIZE, add, x, x, 5)
    return lambda: step.replay(2)


def on_the_default_stream(x):
    queue = tp.Queue.from_external(0)

    def run():
        with queue:
            tp.parallel_for(SIZE, add, x, x, 10)

    return run


def used_in_a_stream_block(library, share, prepare):
    """Each side is slow before its write, so 11 needs both orderings."""
    x, theirs = share(library)
    use, unrelated = prepare(x), zeros()
    use()  # Compiling would give slow work the time to finish.
    library.get(theirs)
    with library.other_stream():
        library.delay()
        library.fill(theirs, 1)
        use()
        first = library.get(library.copy(theirs))
        library.fill(theirs, 1)
        library.get(theirs)
        slow_fill(unrelated, 0)
        use()
        return first, library.get(library.copy(theirs))


SHARES = imported, exported, exported_by_interface, lent_and_kept, imported_in_a_block, as_argument
CASES = [(share, kernel) for share in SHARES]
CASES += [(imported, use) for use in (expression, copies, through_the_host, replay, on_the_default_stream)]


@pytest.mark.parametrize(("share", "use"), CASES)
def test_a_use_follows_the_current_stream_and_precedes_its_next_work(neighbour, share, use):
    assert used_in_a_stream_block(neighbour, share, use) == (11, 11)


@pytest.mark.parametrize(("share", "use"), CASES)
def test_twin_the_default_stream_is_not_enough(neighbour, monkeypatch, share, use):
    monkeypatch.setattr(neighbours, "current_streams", lambda device: [])
    assert goes_wrong(lambda: used_in_a_stream_block(neighbour, share, use), (11, 11))


def product_in_a_stream_block(library):
    theirs, ones = library.full(0), tp.ones((1, 1))
    a = tp.from_dlpack(theirs).view(np.float64).reshape(SIZE, 1)
    blas.gemm(a, ones, out=a * 0)
    library.get(theirs)
    with library.other_stream():
        library.delay()
        library.fill(theirs, int(np.float64(3).view(np.int64)))
        return float(blas.gemm(a, ones)[-1, 0])


def test_a_blas_operand(neighbour, monkeypatch):
    assert product_in_a_stream_block(neighbour) == 3
    monkeypatch.setattr(neighbours, "current_streams", lambda device: [])
    assert goes_wrong(lambda: product_in_a_stream_block(neighbour), 3)


def test_an_array_interface_is_ready_on_the_current_stream(neighbour):
    x = zeros()
    slow_fill(x, 4)
    with neighbour.other_stream():
        assert neighbour.get(neighbour.copy(neighbour.take_by_interface(x))) == 4


def test_the_last_work_of_a_dropped_export_is_followed(neighbour):
    x, theirs = exported(neighbour)
    with neighbour.other_stream():
        neighbour.delay()
        neighbour.fill(theirs, 1)
        del theirs
        tp.parallel_for(SIZE, add, x, x, 1)
    assert last(x) == 2


def test_a_stream_costs_two_waits_a_launch_and_only_for_shared_arrays(neighbour):
    (x, _), (y, _), own = imported(neighbour), imported(neighbour), zeros()

    def waits(*arrays):
        with counted() as count:
            tp.parallel_for(SIZE, add, *arrays, 1)
        return count.queue_waits, count.host_waits

    assert waits(x, y) == (2, 0)
    with neighbour.other_stream():
        assert (waits(x, y), waits(own, own)) == ((4, 0), (0, 0))


@pytest.mark.parametrize("name", ["cupy", "torch"])
def test_streams_may_be_destroyed_after_their_use(driver, monkeypatch, name):
    tp.init("sim:0")
    library = NamedMock(name, monkeypatch)
    (x, theirs), objects = imported(library), []
    for _ in range(300):
        with library.on(stream := library.call("create_stream")):
            tp.parallel_for(SIZE, add, x, x, 1)
        library.call("destroy_stream", stream)
        last(x)
        objects.append(driver.live_objects())
    tp.finalize()
    assert library.get(theirs) == 300 and objects[-1] == objects[10]
    library.close()


@needs_gpu
def test_cupy_streams_may_be_destroyed_after_their_use_on_cuda():
    cupy = pytest.importorskip("cupy")
    tp.init("cuda:0")
    x = tp.from_dlpack(theirs := cupy.zeros(SIZE, np.int64))
    for _ in range(100):
        with cupy.cuda.Stream(non_blocking=True):
            tp.parallel_for(SIZE, add, x, x, 1)
    tp.finalize()
    assert theirs.tolist() == [100] * SIZE


@pytest.mark.parametrize("name", ["cupy", "torch"])
def test_the_stream_is_that_of_the_arrays_gpu(driver, monkeypatch, name):
    """In a new thread, with no context, where a library's current device is the first."""
    tp.init("sim:2")
    library = NamedMock(name, monkeypatch, ordinal=2)

    def use():
        return used_in_a_stream_block(library, as_argument, kernel), driver.current_context()

    assert in_new_thread(use) == ((11, 11), 0) and driver.devices_with_context() == [2]
    library.close()


def test_a_library_that_is_still_being_imported_has_no_stream(monkeypatch):
    module = type(sys)("cupy")
    module.__spec__ = type("Spec", (), {"_initializing": True})
    for name in ("cupy", "torch"):
        monkeypatch.setitem(sys.modules, name, module)
    assert neighbours.current_streams(type(tp.device("cpu"))("cuda", 0)) == []


WAYS_IN = {
    "asarray": tp.asarray,
    "no copy": lambda tensor: tp.asarray(tensor, copy=False),
    "from_dlpack": tp.from_dlpack,
    "from_dlpack, copied": lambda tensor: tp.from_dlpack(tensor, copy=True),
    "assignment": lambda tensor: tp.zeros(1, complex).__setitem__(..., tensor),
    "kernel": lambda tensor: tp.parallel_reduce(1, lambda i, x: x[i], tensor),
    "foreign": lambda tensor: tp.foreign([tensor]),
    "blas": lambda tensor: blas.gemm(tensor[None], tensor[None]),
}


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=needs_gpu)], ids="{}, beside cuda".format)
@pytest.mark.parametrize("way", WAYS_IN.values(), ids=WAYS_IN)
def test_pytorchs_lazy_views_are_refused(way, place):
    torch = pytest.importorskip("torch")
    tp.init(place)
    conjugated = torch.tensor([1 + 2j], device=place).conj()
    for tensor, method, value in ((conjugated, "resolve_conj", 1 - 2j), (conjugated.imag, "resolve_neg", -2)):
        with pytest.raises(BufferError, match=method):
            way(tensor)
        assert tp.asarray(getattr(tensor, method)()).tolist() == [value]


@pytest.mark.parametrize("way", list(WAYS_IN.values())[:-1], ids=list(WAYS_IN)[:-1])
def test_a_mock_of_a_negated_view_is_refused(driver, monkeypatch, way):
    tp.init("sim:0")
    library = NamedMock("torch", monkeypatch)
    tensor = library.full(1)
    tensor.is_neg = lambda: True
    with pytest.raises(BufferError, match="lazily negated"):
        way(tensor)
    library.close()
