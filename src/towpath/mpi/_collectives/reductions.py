"""Reductions. Those of large device arrays run on the device, and the rest in MPI."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, cast

import numpy as np

from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array
from towpath.mpi._core import library
from towpath.mpi._core.channel import Channel
from towpath.mpi._core.library import IN_PLACE, MPI
from towpath.mpi._data import layouts
from towpath.mpi._data.buffers import NO_BUFFER, Buffer
from towpath.mpi._data.memory import BYTES, Data, as_mpi_buffer, copy, empty_beside, empty_on_host, flat, part
from towpath.mpi._data.type_labels import label_of
from towpath.runtime.core.views import View

from . import agreement, movement, operations
from .agreement import CHECKSUM, MOST_SUMS, SUMS, USE_MESSAGES, Ballot
from .exchanges import exchange, failing_alone
from .movement import call_mpi, on_host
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


def ballot(channel: Channel, source: Buffer, found: ReduceOp | None, use_messages: bool, *alike: int) -> Ballot:
    # The checksum adds up to 0 if every rank has the first one's size and operation, and the same numbers in `alike`.
    own, label = agreement.fingerprint(source.size, found.number if found else 0, *alike), label_of(source.dtype)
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
    is_short = fits_in_ballot(channel, source, found)
    is_plain = is_short or (
        source.is_whole_on_host and (target is None or target.is_whole_on_host) and source.size <= library.LARGEST
    )
    try:  # What can fail comes before the vote.
        votes = ballot(channel, source, found, use_messages)
        if not (is_plain or use_messages):
            results = empty_on_host(source.size, target is not None and target.on_gpu)
            values = on_host(source.packed())
    except Exception as error:
        agreement.refuse(channel, call, error)
    agreement.vote(channel, call, votes, label, label)
    if votes[CHECKSUM]:
        raise disagreement(call, source.size // source.unit, dtype)
    if found and is_short:
        if target is not None:
            store_from_ballot(channel, target, found, votes)
    # With one rank MPI only copies, where a logical operation must give 0 or 1.
    elif found and (votes[USE_MESSAGES] or (channel.size == 1 and found.is_logical)):
        _by_segments(channel, source, target, found, root)
    elif is_plain:
        _in_mpi_without_copies(channel, source.data, target and target.data, *for_mpi(source, op, found), root)
    else:
        _in_mpi(channel, source, values, results, *for_mpi(source, op, found), root)
        if target is not None:
            target.store(results)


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
    channel: Channel, source: Buffer, values: Data, results: Data, datatype: MPI.Datatype, op: MPI.Op, root: int | None
) -> None:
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
    ranks, dtype = range(channel.size), found.dtype
    edges = [source.size // dtype.itemsize * rank // len(ranks) * dtype.itemsize for rank in range(len(ranks) + 1)]

    def segments(run: Data) -> dict[int, Data]:
        return dict(enumerate(part(run, start, stop - start) for start, stop in itertools.pairwise(edges)))

    # A rank that fails takes part in both rounds all the same, and sends its error in place of data.
    receivers, senders = ranks if root is None else [root], () if target is None else ranks
    with ExitStack() as storing:
        with failing_alone(channel, receivers, senders):
            with failing_alone(channel, ranks, ranks):
                outgoing = segments(source.packed())
                own = outgoing[channel.rank]
                terms = {rank: own if rank == channel.rank else empty_beside(own, own.shape, BYTES) for rank in ranks}
            exchange(channel, outgoing, terms)
            if isinstance(own, View) and not own.engine.target.is_gpu:
                terms[channel.rank] = np.empty(own.size, BYTES)  # like the other terms, so that NumPy combines them
                copy(terms[channel.rank], own)
            results = dict.fromkeys(receivers, combined(terms, found))
            incoming = {} if target is None else segments(storing.enter_context(target.written(target.size)))
        exchange(channel, results, incoming)


def room_for_terms(channel: Channel, target: Buffer, found: ReduceOp | None) -> dict[int, Data]:
    """A run for each rank's term, where the operation can combine them."""
    beside = target.data if found and found.runs_on_devices else NO_BUFFER.data
    return {rank: empty_beside(beside, (target.size,), BYTES) for rank in range(channel.size)}


def store_combined(target: Buffer, terms: dict[int, Data], op: MPI.Op) -> None:
    if not target.size:
        return
    if found := operations.find(op, target.dtype):
        target.store(combined(terms, found))
        return
    *earlier, total = map(as_mpi_buffer, terms.values())
    for term in reversed(earlier):
        op.Reduce_local([term, target.datatype], [total, target.datatype])
    target.store(total)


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
