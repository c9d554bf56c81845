"""Reductions. Those of large device arrays run on the device, and the rest in MPI."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array
from towpath.mpi._core import library
from towpath.mpi._core.channel import Channel
from towpath.mpi._core.library import IN_PLACE, MPI
from towpath.mpi._data import layouts
from towpath.mpi._data.buffers import Buffer
from towpath.mpi._data.memory import BYTES, Data, as_mpi_buffer, copy, empty_beside, empty_on_host, flat, part
from towpath.mpi._data.type_labels import label_of
from towpath.runtime.core.views import View

from . import agreement, movement, operations
from .agreement import CHECKSUM, MOST_SUMS, SUMS, USE_MESSAGES, Ballot
from .movement import apart_from, call_mpi, exchange, on_host
from .operations import ReduceOp

_FLOAT64 = np.dtype(np.float64)
_EXTREMES = np.maximum, np.minimum


def check_alike(call: str, source: Buffer, target: Buffer) -> None:
    if source is not target and (source.size != target.size or source.dtype != target.dtype):
        sent, received = (f"{buffer.size // buffer.unit} of {buffer.dtype}" for buffer in (source, target))
        raise ValueError(f"{call}: the send buffer has {sent}, and the receive buffer {received}. They must agree.")
    if source.rows != target.rows and layouts.differ(source.rows, target.rows):
        raise layouts.mismatch(f"{call}: the send buffer", "the receive buffer")


def disagreement(call: str, count: int, dtype: np.dtype[Any]) -> ValueError:
    return ValueError(
        f"{call}: the ranks differ in the dtype, the number of elements or the operation. This one has {count} of "
        f"{dtype}.\nGive the same on every rank."
    )


def fits_in_ballot(channel: Channel, source: Buffer, found: ReduceOp | None) -> bool:
    """Whether the values fit in the vote itself. A sum's terms share places. For min and max each rank has its own."""
    if source.size > 8 * MOST_SUMS or found is None or found.dtype != _FLOAT64:
        return False
    return found.ufunc is np.add or (found.ufunc in _EXTREMES and source.size * channel.size <= 8 * MOST_SUMS)


def ballot(channel: Channel, source: Buffer, found: ReduceOp | None, use_messages: bool) -> Ballot:
    # The checksum adds up to 0 if every rank has the first one's size and operation.
    own, label = agreement.fingerprint(source.size, found.number if found else 0), label_of(source.dtype)
    votes = agreement.ballot(use_messages, -own if channel.rank else own * (channel.size - 1), label, label)
    if found and fits_in_ballot(channel, source, found):
        place = 0 if found.ufunc is np.add else channel.rank * source.size
        source.load(np.frombuffer(votes, BYTES, source.size, 8 * SUMS + place))
    return votes


def store_from_ballot(channel: Channel, target: Buffer, found: ReduceOp, votes: Ballot) -> None:
    if found.ufunc is np.add:
        target.store(np.frombuffer(votes, BYTES, target.size, 8 * SUMS))
    else:
        terms = np.ndarray((channel.size, target.size // 8), _FLOAT64, votes, 8 * SUMS)
        target.store(found.ufunc.reduce(terms).view(BYTES))


def for_mpi(source: Buffer, op: MPI.Op, found: ReduceOp | None) -> tuple[MPI.Datatype, MPI.Op]:
    return (found.datatype, found.op) if found else (source.datatype, op)


def reduce(channel: Channel, source: Buffer, target: Buffer | None, op: MPI.Op, root: int | None) -> None:
    """Reduce, or Allreduce if `root` is None."""
    call, dtype = "Allreduce" if root is None else "Reduce", source.dtype
    found, label = operations.find(op, dtype), label_of(dtype)
    use_messages = source.size >= movement.LARGE and found is not None and found.runs_on_devices and source.on_gpu
    agreement.vote(channel, call, votes := ballot(channel, source, found, use_messages), label, label)
    if votes[CHECKSUM]:
        raise disagreement(call, source.size // source.unit, dtype)
    if found and fits_in_ballot(channel, source, found):
        if target is not None:
            store_from_ballot(channel, target, found, votes)
        return
    # With one rank MPI only copies, where a logical operation must give 0 or 1.
    if found and (votes[USE_MESSAGES] or (channel.size == 1 and found.is_logical)):
        _by_segments(channel, source, target, found, root)
        return
    datatype, op = for_mpi(source, op, found)
    if source.is_whole_on_host and (target is None or target.is_whole_on_host) and source.size <= library.LARGEST:
        _in_mpi_without_copies(channel, source.data, target and target.data, datatype, op, root)
    elif target is None:
        _in_mpi(channel, source, empty_on_host(source.size, False), datatype, op, root)
    else:
        with target.written(target.size) as run:
            _in_mpi(channel, source, results := on_host(run, with_values=False), datatype, op, root)
            if results is not run:
                copy(run, results)


def _in_mpi_without_copies(
    channel: Channel, source: Data, target: Data | None, datatype: MPI.Datatype, op: MPI.Op, root: int | None
) -> None:
    def call() -> None:
        values, results = as_mpi_buffer(source), None if target is None else as_mpi_buffer(target)
        if source is target and root is None:
            sent: Any = IN_PLACE
        else:  # MPI forbids an alias.
            sent = [values.copy() if target is not None and np.may_share_memory(values, results) else values, datatype]
        if root is None:
            channel.private.Allreduce(sent, [results, datatype], op)
        else:
            channel.private.Reduce(sent, [results, datatype], op, root)

    call_mpi([source], [] if target is None else [target], call)


def _in_mpi(
    channel: Channel, source: Buffer, results: Data, datatype: MPI.Datatype, op: MPI.Op, root: int | None
) -> None:
    values = apart_from(results, on_host(source.packed()))

    def call() -> None:
        for sent, received in chunks(source, datatype, values, results):
            if root is None:
                channel.private.Allreduce(sent, received, op)
            else:
                channel.private.Reduce(sent, received, op, root)

    call_mpi([values], [results], call)


def chunks(like: Buffer, datatype: MPI.Datatype, *runs: Data) -> Iterator[list[Any]]:
    step = library.LARGEST // like.unit * like.unit
    for start in range(0, like.size, step):
        yield [[as_mpi_buffer(part(run, start, step)), datatype] for run in runs]


def _by_segments(channel: Channel, source: Buffer, target: Buffer | None, found: ReduceOp, root: int | None) -> None:
    """Each rank combines one segment, in the order of the ranks, and passes it on. So all get the same bits."""
    ranks, values, dtype = range(channel.size), source.packed(), found.dtype
    edges = [source.size // dtype.itemsize * rank // len(ranks) * dtype.itemsize for rank in range(len(ranks) + 1)]

    def segments(run: Data) -> dict[int, Data]:
        return dict(enumerate(part(run, start, stop - start) for start, stop in itertools.pairwise(edges)))

    outgoing = segments(values)
    own = outgoing[channel.rank]
    terms = {rank: own if rank == channel.rank else empty_beside(own, own.shape, BYTES) for rank in ranks}
    exchange(channel, outgoing, terms)
    if isinstance(own, View) and not own.engine.target.is_gpu:
        terms[channel.rank] = np.empty(own.size, BYTES)  # like the other terms, so that NumPy combines them
        copy(terms[channel.rank], own)
    results = dict.fromkeys(ranks if root is None else [root], combined(terms, found))
    if target is None:
        exchange(channel, results, {})
    else:
        with target.written(target.size) as run:
            exchange(channel, results, segments(run))


@np.errstate(all="ignore")
def combined(terms: dict[int, Data], found: ReduceOp) -> Data:
    dtype = found.dtype
    operands: list[Any] = [
        Array(cast(View, flat(run, dtype))) if isinstance(run, View) else run.view(dtype) for run in terms.values()
    ]
    total = functools.reduce(found.ufunc, operands)
    if found.is_logical or len(terms) == 1:
        total = (total != 0 if found.is_logical else total).astype(dtype)
    return flat(view_of(total) if isinstance(total, Array) else total)
