"""Reductions. Those of large device arrays run on the device, and the rest in MPI."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from towpath.arrays.array import Array
from towpath.compiler.types import C_NAMES
from towpath.runtime.views import View

from . import _collectives, _library
from ._buffers import Buffer
from ._channel import Channel
from ._collectives import any_rank, apart_from, call_mpi, exchange, on_host, start_exchange
from ._library import MPI
from ._memory import BYTES, Data, copy, empty_beside, empty_on_host, exposed, flat, part, settled
from ._requests import Joined, Posted, Request

# Up to this many, each rank of an Iallreduce sends its whole array to the others. A second round, as in Allreduce,
# would stall while any rank was busy outside MPI.
_FEW_RANKS = 4

# With the kinds of dtype for which MPI defines each.
_UFUNCS = [
    (MPI.SUM, np.add, "iufc"),
    (MPI.PROD, np.multiply, "iufc"),
    (MPI.MAX, np.maximum, "iuf"),
    (MPI.MIN, np.minimum, "iuf"),
    (MPI.BAND, np.bitwise_and, "iu"),
    (MPI.BOR, np.bitwise_or, "iu"),
    (MPI.BXOR, np.bitwise_xor, "iu"),
    (MPI.LAND, np.logical_and, "biu"),
    (MPI.LOR, np.logical_or, "biu"),
    (MPI.LXOR, np.logical_xor, "biu"),
]


def _check_alike(call: str, source: Buffer, target: Buffer) -> None:
    named = source.given_type is not None or target.given_type is not None
    if source.size != target.size or not (
        source.unit == target.unit if named else source.data.dtype == target.data.dtype
    ):
        sent, received = (f"{each.size // each.unit} of {each.data.dtype}" for each in (source, target))
        raise ValueError(f"{call}: the send buffer has {sent}, and the receive buffer {received}. They must agree.")


def reduce(channel: Channel, source: Buffer, target: Buffer | None, op: MPI.Op, root: int | None) -> None:
    """With no root, every rank gets the result."""
    if target is not None:
        _check_alike("Allreduce" if root is None else "Reduce", source, target)
    if source.size >= _collectives.LARGE:
        found = _as_ufunc(source, op)
        if found and any_rank(channel, source.on_gpu):
            _by_segments(channel, source, target, *found, root)
            return
    if target is None:
        _in_mpi(channel, source, empty_on_host(source.size, False), op, root)
        return
    with target.written(target.size) as run:
        _in_mpi(channel, source, results := on_host(run, with_values=False), op, root)
        if results is not run:
            copy(run, results)


def _in_mpi(channel: Channel, source: Buffer, results: Data, op: MPI.Op, root: int | None) -> None:
    values = apart_from(results, on_host(source.packed()))

    def call() -> None:
        for sent, received in _chunks(source, values, results):
            if root is None:
                channel.private.Allreduce(sent, received, op)
            else:
                channel.private.Reduce(sent, received, op, root)

    call_mpi([values], [results], call)


def start_allreduce(channel: Channel, source: Buffer, target: Buffer, op: MPI.Op) -> Request:
    _check_alike("Iallreduce", source, target)
    # Ranks cannot ask each other where their arrays are without blocking, so the choice cannot depend on that.
    found = source.size >= _collectives.LARGE and channel.size <= _FEW_RANKS and _as_ufunc(source, op)
    if found and _rounds_alike_everywhere(*found):
        run = source.packed()
        terms = {rank: empty_beside(target.data, run.shape, BYTES) for rank in range(channel.size)}
        messages = start_exchange(channel, dict.fromkeys(terms, run), terms)
        return Joined(messages, lambda: target.store(_combined(terms, *found)))
    values, results = empty_on_host(source.size, source.on_gpu), empty_on_host(source.size, target.on_gpu)
    copy(values, source.packed())
    settled(values)
    settled(results)
    requests = [channel.private.Iallreduce(sent, into, op) for sent, into in _chunks(source, values, results)]
    return Request(Posted(requests, values, results), lambda: target.store(results))


def _chunks(like: Buffer, *runs: Data) -> Iterator[list[Any]]:
    datatype, step = like.datatype, _library.LARGEST // like.unit * like.unit
    for start in range(0, like.size, step):
        yield [[exposed(part(run, start, step)), datatype] for run in runs]


def _as_ufunc(source: Buffer, op: MPI.Op) -> tuple[np.ufunc, np.dtype[Any]] | None:
    """It depends only on the datatype and the operation, which all ranks share."""
    try:
        dtype = np.dtype(source.datatype.typestr)
    except TypeError:  # such as the pairs of MINLOC
        return None
    found = (ufunc for known, ufunc, kinds in _UFUNCS if known == op and dtype.kind in kinds and dtype in C_NAMES)
    return next(((ufunc, dtype) for ufunc in found), None)


def _rounds_alike_everywhere(ufunc: np.ufunc, dtype: np.dtype[Any]) -> bool:
    """Only some processors and compilers fuse the multiplications and additions of a complex product."""
    return not (ufunc is np.multiply and dtype.kind == "c")


def _by_segments(
    channel: Channel, source: Buffer, target: Buffer | None, ufunc: np.ufunc, dtype: np.dtype[Any], root: int | None
) -> None:
    """Each rank combines one segment, in the order of the ranks, and passes it on. So all get the same bits."""
    ranks, values = range(channel.size), source.packed()
    edges = [source.size // dtype.itemsize * rank // len(ranks) * dtype.itemsize for rank in range(len(ranks) + 1)]

    def segments(run: Data) -> dict[int, Data]:
        return dict(enumerate(part(run, start, stop - start) for start, stop in itertools.pairwise(edges)))

    outgoing = segments(values)
    own = outgoing[channel.rank]
    terms = {rank: own if rank == channel.rank else empty_beside(own, own.shape, BYTES) for rank in ranks}
    exchange(channel, outgoing, terms)
    if isinstance(own, View) and not own.engine.gpu:
        terms[channel.rank] = np.empty(own.size, BYTES)  # like the other terms, so that NumPy combines them
        copy(terms[channel.rank], own)
    results = dict.fromkeys(ranks if root is None else [root], _combined(terms, ufunc, dtype))
    if target is None:
        exchange(channel, results, {})
    else:
        with target.written(target.size) as run:
            exchange(channel, results, segments(run))


def _combined(terms: dict[int, Data], ufunc: np.ufunc, dtype: np.dtype[Any]) -> Data:
    typed = [flat(each, dtype) for each in terms.values()]
    operands: list[Any] = [Array(each) if isinstance(each, View) else each for each in typed]
    with np.errstate(all="ignore"):
        total = functools.reduce(ufunc, operands).astype(dtype, copy=len(terms) == 1)
    return flat(total._view if isinstance(total, Array) else total)
