"""Handing memory to other libraries, and taking theirs."""

from __future__ import annotations

from typing import NamedTuple

from towpath.backends.contract import LEGACY_STREAM, PyOpenClObjects
from towpath.backends.gpu.device import Gpu
from towpath.compiler.ir.arguments import byte_range
from towpath.compiler.ir.types import DType
from towpath.errors import DeviceError
from towpath.runtime.core import neighbours
from towpath.runtime.core.buffers import Buffer
from towpath.runtime.core.claims import wait_for_conflicts, wait_for_lane
from towpath.runtime.core.deferred import submit_readers
from towpath.runtime.core.devices import CPU, Device
from towpath.runtime.core.lanes import Lane
from towpath.runtime.core.state import lock, refuse_reentry
from towpath.runtime.core.views import View
from towpath.runtime.devices import streams
from towpath.runtime.devices.lifecycle import engine_of
from towpath.runtime.memory import addresses
from towpath.runtime.memory.exports import hold
from towpath.runtime.memory.imports import Origin
from towpath.runtime.submission.queues import Queue, current_device, refuse_in_recording
from towpath.runtime.submission.transfers import on_host

from .foreign import ForeignBlock, open_blocks, submit_marker


class ForeignMemory(NamedTuple):
    owner: object  # keeps it alive
    address: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    writable: bool
    device: Device


def export(view: View, holder: object, stream: int | None, consumer_waits: bool = False) -> int | None:
    """Lets another library use the view for as long as `holder` lives.

    `stream` is made to wait for the work so far. None asks for no ordering. Returns a stream on which
    the data is ready, or None if it is ready now. If the `consumer_waits` for that, any stream will do.
    """
    refuse_in_recording("Exporting an array")
    refuse_reentry()
    engine = view.engine
    engine.check_open()
    lender = next((block for block in open_blocks() if block.lends(view)), None)
    if lender:
        lender.lend(view, holder)
        return _order_loan(lender, view, None if consumer_waits else stream)
    submit_readers((view,), whole_blocks=True)
    ready_on = _share(view, holder, stream, consumer_waits)
    submit_readers((view,), whole_blocks=True)  # what another thread wrote before it could see the export
    return ready_on


def _share(view: View, holder: object, stream: int | None, consumer_waits: bool) -> int | None:
    engine = view.engine
    if not engine.target.is_gpu:
        on_host("export", engine, (), (view,), lambda: hold(view, holder, shares=True))
        return None
    default = engine.foreign_lane(LEGACY_STREAM)
    with lock:
        if stream is not None:
            # Everything that is shared passes through the default stream, so waiting for that is enough.
            adopted = engine.adopted_lane(stream)
            wait_for_conflicts((), (view,))
            submit_marker(Queue._on(engine, default), "export", (), (view,), claimed=True)
            _order_stream_after(stream, default)
            if adopted:
                submit_marker(Queue._on(engine, adopted), "export", (), (view,), claimed=True)
            elif stream != LEGACY_STREAM:
                view.block.used_by_unknown_stream = True
            # PyTorch does not wait for the stream that an array interface names.
            for current in neighbours.current_streams(engine.device) if consumer_waits else ():
                _order_stream_after(current, default)
                view.block.used_by_unknown_stream = True
        hold(view, holder, shares=True)
    return LEGACY_STREAM


def _order_loan(block: ForeignBlock, view: View, stream: int | None) -> int | None:
    lane = block.queue._lane
    if lane is None or not block.on_stream:
        return None
    if not view.engine.target.is_gpu:  # pinned memory, for a consumer on the host
        wait_for_lane(block.queue._engine, lane, lane.end(), view)
        return None
    if stream is not None:
        with lock:
            _order_stream_after(stream, lane)
        block.used_default_stream |= stream == LEGACY_STREAM
    return lane.stream.handle


def _order_stream_after(stream: int, lane: Lane) -> None:
    if stream != lane.stream.handle:
        lane.hand_to(stream)


def lend_to_pyopencl(queue: Queue) -> tuple[Gpu, PyOpenClObjects, int]:
    """The queue's GPU, driver and stream. From now on, each use of shared memory is ordered against that stream."""
    engine, lane = queue._engine, queue._lane
    gpu = engine.gpu
    if not (gpu and lane and isinstance(gpu.driver, PyOpenClObjects)):
        raise DeviceError(f'to_pyopencl: this is on {engine.device}, and PyOpenCL needs an "opencl" device.')
    handle = queue.handle
    with lock:
        engine.check_open()
        if engine.device not in neighbours.pyopencl_streams:
            gpu.at_close(neighbours.pyopencl_streams.__delitem__, engine.device)
        lent = neighbours.pyopencl_streams.setdefault(engine.device, [])
        if handle not in (LEGACY_STREAM, *lent):
            lane.stream.hold_batching(1)  # PyOpenCL may keep the queue past a foreign block.
            lent.append(handle)
    return gpu, gpu.driver, handle


def receiving_stream(ordinal: int) -> int:
    """The stream before which another library should order its work, when it hands over memory on that CUDA GPU."""
    on_streams = (block for block in open_blocks() if block.on_stream and block.queue.device.index == ordinal)
    receivers = (block for block in on_streams if not block.queue._engine.offers(PyOpenClObjects))
    return next((block.queue.handle for block in receivers), LEGACY_STREAM)


def adopt(memory: ForeignMemory, producer_stream: int | None) -> View:
    """A view of another library's memory. Its work so far is before `receiving_stream`, or on `producer_stream`."""
    if memory.device == CPU:
        refuse_in_recording("Using NumPy data")
    if producer_stream not in (None, LEGACY_STREAM):
        streams.device_of(producer_stream or 0, memory.device, current_device)
    engine = engine_of(memory.device)
    engine.imports.release_finished(bounded=True)
    receiver = next((call for call in open_blocks() if call.on_stream and call.queue._engine is engine), None)
    lanes = {
        engine.foreign_lane(stream) for stream in (producer_stream, LEGACY_STREAM) if stream and engine.target.is_gpu
    }
    span = byte_range(memory.address, memory.dtype.itemsize, memory.shape, memory.strides)
    own, owner = addresses.own_block(memory.address) or (None, None)
    block = own if own and owner is engine else engine.imports.block
    # Our own block is not reused before its last use, so its importer need not be held for that.
    origin = Origin(memory.owner, None if own else engine.imports.retire(memory.owner, *span))
    layout = memory.dtype, memory.shape, memory.strides
    view = View(engine, Buffer(block, 0, origin=origin), *layout, memory.address - block.address, memory.writable)
    if receiver:
        receiver.receive(view, lanes)
    origin.sharers.update(lanes or [None])
    return view


def share_with_host(view: View) -> None:
    """Makes the host wait for each use of an import, whose library may then go on with it on any stream."""
    if view.buffer.origin:
        view.buffer.origin.sharers.add(None)
