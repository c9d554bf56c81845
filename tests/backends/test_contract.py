"""Every backend does what backends/contract.py says. One that has only the required part still runs programs."""

import contextlib

import numpy as np
import pytest
from support.common import HAS_GPU, in_new_thread

import towpath as tp
from towpath import blas
from towpath.backends import contract, registry, sim
from towpath.backends.blas_call import BlasCall, ColumnMajor
from towpath.backends.contract import Copy, Driver, GpuBackend, PitchedCopy, Span
from towpath.backends.cpu.device import PAGE_BYTES, host_memory
from towpath.backends.fft_call import FftCall, FftLayout
from towpath.backends.gpu.device import Gpu
from towpath.runtime.devices.lifecycle import engine_of

VALUES = np.arange(1.0, 17.0)
REQUIRED_ONLY = "sim without its optional parts"


def required_part_of(driver):
    names = {*Driver.__abstractmethods__, "note_started"}
    parts = Driver, contract.MappedMemory  # which the simulator's own kernels need
    return type("RequiredOnly", parts, {name: staticmethod(getattr(driver, name)) for name in names})()


@pytest.fixture(params=[registry.HOST_KIND, *registry.GPU_BACKENDS, REQUIRED_ONLY])
def kind(request, monkeypatch):
    if request.param == REQUIRED_ONLY:
        driver = required_part_of(sim.driver())
        monkeypatch.setitem(registry.GPU_BACKENDS, "sim", GpuBackend(lambda: driver, lambda: driver))
        return "sim"
    try:
        tp.device(request.param)
    except contract.NoGpu:
        assert request.param != "opencl", "`make test` installs PoCL"
        pytest.skip("no GPU")
    return request.param


on_gpus = pytest.mark.parametrize("kind", [*registry.GPU_BACKENDS, REQUIRED_ONLY], indirect=True)
with_parts = pytest.mark.parametrize("kind", registry.GPU_BACKENDS, indirect=True)


class Session:
    """A driver with its first device's context current, a stream, and memory that is given back at the end."""

    def __init__(self, driver, context, cleanup):
        self.driver, self.context, self._cleanup = driver, context, cleanup
        self.stream = self.create(driver.create_stream, driver.destroy_stream)

    def create(self, create, destroy, *args):
        created = create(*args)
        self._cleanup.callback(destroy, created)
        return created

    def pinned(self, values):
        address, memory = host_memory(PAGE_BYTES, PAGE_BYTES)
        array = memory.view(np.float64)[: len(values)]
        array[:] = values
        self.driver.register(address, PAGE_BYTES)
        self._cleanup.callback(lambda: self.driver.unregister(array.ctypes.data))
        return array

    def upload(self, values):
        address = self.create(self.driver.allocate, self.driver.free, values.nbytes)
        self.driver.copy(Copy("upload", address, self.pinned(values).ctypes.data, values.nbytes), self.stream)
        return address

    def start_download(self, address, stream):
        values = self.pinned(np.zeros_like(VALUES))
        self.driver.copy(Copy("download", values.ctypes.data, address, values.nbytes), stream)
        return values

    def download(self, address):
        values = self.start_download(address, self.stream)
        self.driver.wait_for_stream(self.stream)
        return values

    def need(self, part):
        if not isinstance(self.driver, part):
            pytest.skip(f"it does not offer {part.__name__}")


@pytest.fixture
def session(kind):
    driver = registry.driver_for(kind)
    with contextlib.ExitStack() as cleanup:
        context = driver.retain(0)
        cleanup.callback(driver.release, 0)
        driver.push_context(context)
        cleanup.callback(driver.pop_context)
        yield Session(driver, context, cleanup)
        driver.wait_for_device()


def double(i, x):
    x[i] *= 2


def test_an_open_device_describes_itself(kind):
    with contextlib.closing(registry.open_device(kind, 0)) as opened:
        target = opened.target
        assert opened.description and opened.memory > 1 << 20 and target == registry.target(kind, 0)
    assert target.is_gpu == isinstance(opened, Gpu)
    assert target.warp_width >= 1 and target.resident_threads % target.warp_width == 0


def test_kernels_run_and_report_faults(kind):
    tp.init(kind)
    x = tp.asarray(VALUES, copy=True)
    tp.parallel_for(len(x), double, x)
    assert tp.parallel_reduce(len(x), lambda i, x: x[i], x) == 272
    with pytest.raises(IndexError):
        tp.parallel_for(len(x) + 1, double, x)
        tp.wait()


def test_recordings_replay_with_or_without_graphs(kind):
    tp.init(kind)
    x, y = tp.asarray(VALUES, copy=True), tp.zeros(len(VALUES))
    with tp.record() as recording:
        tp.parallel_for(len(x), double, x)
        y[...] = x
    x[...] = VALUES
    recording.replay(3)
    np.testing.assert_array_equal(tp.to_numpy(y), 8 * VALUES)


@pytest.mark.parametrize("kind", [REQUIRED_ONLY], indirect=True)
def test_what_is_optional_is_done_without_or_named(kind):
    tp.init(kind)
    x = tp.asarray(VALUES.reshape(4, 4))
    assert not engine_of(x.device).offers(contract.Graphs)
    np.testing.assert_array_equal(tp.to_numpy(x.to_device("sim:1")), VALUES.reshape(4, 4))
    np.testing.assert_array_equal(tp.to_numpy(blas.gemm(x, x)), VALUES.reshape(4, 4) @ VALUES.reshape(4, 4))
    with pytest.warns(tp.HostFallbackWarning, match="has no library for"):
        assert tp.linalg.inv(2 * tp.eye(1)).item() == 0.5


@pytest.mark.skipif(not HAS_GPU, reason="no GPU")
def test_nvidias_target_is_read_from_the_driver():
    target = registry.target("cuda", 0)
    assert target.warp_width == 32 and target.resident_threads in (1024, 1536, 2048)


@on_gpus
def test_a_call_leaves_the_threads_context_as_it_was(session):
    driver = session.driver

    def in_thread():
        inside = driver.call_in(session.context, driver.current_context)
        with pytest.raises(ZeroDivisionError):
            driver.call_in(session.context, lambda: 1 / 0)
        return inside, driver.current_context()

    assert in_new_thread(in_thread) == (session.context, 0) and driver.has_context(0)


@on_gpus
def test_memory_is_aligned_and_running_out_is_a_memory_error(session):
    total = session.driver.devices()[0].memory
    assert 0 < session.driver.free_memory() <= total
    with pytest.raises(MemoryError):
        session.driver.allocate(2 * total)
    assert session.upload(VALUES) % 256 == 0


@on_gpus
def test_copies_run_in_order_and_take_offsets(session):
    source, destination = session.upload(VALUES), session.upload(np.zeros_like(VALUES))
    session.driver.copy(Copy("device", destination + 8, source + 16, 16), session.stream)
    assert session.download(destination).tolist() == [0, 3, 4, *[0] * 13]


@on_gpus
def test_pitched_copies_go_each_way(session):
    first, second = (session.upload(np.zeros_like(VALUES)) for _ in range(2))
    given, found = session.pinned(VALUES), session.pinned(np.zeros_like(VALUES))
    for copy in (
        PitchedCopy("upload", first + 56, given.ctypes.data + 8, 16, 3, 24, 32),
        PitchedCopy("device", second + 24, first + 56, 16, 3, 32, 24),
        PitchedCopy("download", found.ctypes.data, second + 24, 16, 3, 40, 32),
    ):
        session.driver.copy_pitched(copy, session.context, session.context, session.stream)
    session.driver.wait_for_stream(session.stream)
    assert found.tolist() == [2, 3, 0, 0, 0, 6, 7, 0, 0, 0, 10, 11, 0, 0, 0, 0]


@on_gpus
def test_a_pitched_copy_may_start_anywhere_and_end_at_the_last_byte(session):
    values, found = np.arange(32.0), session.pinned(np.zeros(12))
    copy = PitchedCopy("download", found.ctypes.data, session.upload(values) + 8 * 8, 24, 4, 24, 56)
    wrapping = copy._replace(source=copy.source - 16)
    for each, first in (copy, 8), (wrapping, 6):
        session.driver.copy_pitched(each, session.context, session.context, session.stream)
        session.driver.wait_for_stream(session.stream)
        assert found.tolist() == [first + 7 * line + at for line in range(4) for at in range(3)]


@on_gpus
def test_an_event_orders_another_stream(session):
    driver = session.driver
    other = session.create(driver.create_stream, driver.destroy_stream)
    event = session.create(driver.create_event, driver.destroy_event)
    assert driver.event_done(event)
    address = session.upload(VALUES)
    driver.record_event(event, session.stream)
    driver.order_after(other, event)
    values = session.start_download(address, other)
    while not driver.stream_done(other):
        pass
    assert driver.event_done(event) and values.tolist() == VALUES.tolist()


@on_gpus
def test_timing_events_measure_in_both_directions(session):
    driver = session.driver
    first, second = (session.create(driver.create_timing_event, driver.destroy_event) for _ in range(2))
    driver.record_event(first, session.stream)
    session.upload(VALUES)
    driver.record_event(second, session.stream)
    driver.wait_for_event(second)
    assert driver.seconds_between(second, first) <= 0 <= driver.seconds_between(first, second)


@with_parts
def test_a_graph_runs_its_nodes_in_order(session):
    session.need(contract.Graphs)
    driver, (a, b, c) = session.driver, (session.upload(VALUES * scale) for scale in (1, 0, 0))
    nodes = [Copy("device", b, a, VALUES.nbytes), Copy("device", c, b, VALUES.nbytes)]
    graph = session.create(driver.create_graph, driver.destroy_graph, nodes)
    driver.write_word(a, 0, session.stream)
    driver.launch_graph(graph, session.stream)
    assert session.download(c).tolist() == [0, *VALUES[1:]]


@with_parts
def test_blas_multiplies(session):
    session.need(contract.Blas)
    driver, matrix = session.driver, VALUES.reshape(4, 4, order="F")
    a, c = (ColumnMajor(session.upload(VALUES), 4, 4, 4) for _ in range(2))
    handle = session.create(driver.create_blas, driver.destroy_blas, session.stream)
    driver.call_blas(handle, BlasCall("gemm", VALUES.dtype, a, a, c, 1, 0))
    np.testing.assert_array_equal(session.download(c.address).reshape(4, 4, order="F"), matrix @ matrix)


@with_parts
def test_a_transform_is_not_scaled(session):
    session.need(contract.Fft)
    driver, signal = session.driver, VALUES.view(complex)
    layout = FftLayout((4,), 2, signal.dtype, signal.dtype, is_interleaved=True)
    plan, size = session.create(driver.create_fft, lambda made: driver.destroy_fft(made[0]), layout, session.stream)
    source, result = session.upload(VALUES), session.upload(VALUES)
    workspace = size and session.create(driver.allocate, driver.free, size)
    driver.call_fft(plan, FftCall(layout, True, source, result, workspace))
    expected = 4 * np.fft.ifft(signal.reshape(4, 2), axis=0).ravel()
    np.testing.assert_allclose(session.download(result).view(complex), expected, atol=1e-12)


@with_parts
def test_addresses_and_streams_are_identified(session):
    session.need(contract.PointerQueries)
    driver, address = session.driver, session.upload(VALUES)
    assert driver.describe_pointer(address + 8) == ("device", 0, session.context)
    registered = "pinned" if isinstance(driver, contract.MappedMemory) else "host"
    assert driver.describe_pointer(session.pinned(VALUES).ctypes.data).kind == registered
    assert driver.allocation_at(address + 8) in {(address, VALUES.nbytes), (address, 256)}  # It may be rounded up.
    assert driver.owner_of_stream(session.stream) == (0, session.context)


@with_parts
def test_exported_memory_has_a_handle_that_its_owner_cannot_open(session):
    session.need(contract.Ipc)
    address, handle = session.driver.allocate_exported(1 << 21)
    assert len(handle) == 64
    with pytest.raises(tp.DeviceError):
        session.driver.open_exported(handle)
    session.driver.free(address)


@with_parts
def test_a_library_routine_runs_in_the_streams_order(session):
    session.need(contract.LibraryRoutines)
    address = session.upload(VALUES)

    def negate(memories):
        memories[0].view(np.float64)[:] *= -1

    session.driver.call_library("negate", [Span(address, address + VALUES.nbytes, True)], negate, session.stream)
    assert session.download(address).tolist() == (-VALUES).tolist()
