"""The vote that starts a collective.

Buffers that disagree never reach MPI, which would hang, write past their ends or reinterpret their bits. A rank whose
own arguments are wrong, or whose data cannot be had, votes too.
So every rank raises, and none is left waiting.
"""

from __future__ import annotations

import array
import functools
import zlib
from typing import NoReturn, TypeAlias

from towpath.mpi._core import progress
from towpath.mpi._core.channel import Channel
from towpath.mpi._core.failures import Failure
from towpath.mpi._core.library import IN_PLACE, MPI, SUM
from towpath.mpi._data import type_labels
from towpath.mpi._data.type_labels import BYTES_LABEL

# Places in a ballot. The ranks' ballots are added up as float64, which is exact for these whole numbers.
_FAILED, USE_MESSAGES, CHECKSUM, COLUMN_MAJOR, _LABELS, _TOTAL, _SQUARES, SUMS = range(8)
MOST_SUMS = 8  # The last places are for the terms of a short reduction, which then takes no second round.
_NO_SUMS = (-0.0,) * MOST_SUMS  # Adding this changes no number, not even the sign of a zero.
Ballot: TypeAlias = "array.array[float]"


def ballot(use_messages: bool, checksum: int, sent: bytes, received: bytes) -> Ballot:
    """This rank's vote. It may ask for point-to-point messages. The checksums add up to 0 if all sizes agree."""
    votes = _blank_ballot(sent, received)[:]
    votes[USE_MESSAGES], votes[CHECKSUM] = use_messages, checksum
    return votes


def failed_ballot() -> Ballot:
    votes = ballot(False, 0, BYTES_LABEL, BYTES_LABEL)
    votes[_FAILED] = 1
    return votes


@functools.lru_cache(maxsize=256)
def _blank_ballot(*labels: bytes) -> Ballot:
    """Holds the count, sum and sum of squares of the labels' hashes. Their variance is 0 only if all agree."""
    numbers = [zlib.crc32(label) >> 16 for label in labels if label != BYTES_LABEL]
    moments = len(numbers), sum(numbers), sum(number**2 for number in numbers)
    return array.array("d", (0, 0, 0, 0, *moments, *_NO_SUMS))


def has_failed(votes: Ballot) -> bool:
    return votes[_FAILED] != 0


def needs_explaining(votes: Ballot) -> bool:
    """Whether a rank has made a mistake, or their types differ."""
    return votes[_FAILED] != 0 or int(votes[_LABELS]) * int(votes[_SQUARES]) != int(votes[_TOTAL]) ** 2


def fingerprint(*numbers: int) -> int:
    """A hash for a ballot's checksum, small enough to be added exactly as a float64."""
    return hash(numbers) % (2**31 - 1)


def vote(channel: Channel, call: str, votes: Ballot, sent: bytes, received: bytes) -> None:
    """Adds the other ranks' ballots. Raises on every rank if one has made a mistake, or if types do not match."""
    progress.blocking(channel.private.Allreduce, IN_PLACE, [votes, MPI.DOUBLE], SUM)
    if needs_explaining(votes):
        _compare(channel, call, None, sent, received)


def refuse(channel: Channel, call: str, mistake: Exception) -> NoReturn:
    """Takes the place of `vote` on a rank whose arguments are wrong."""
    progress.blocking(channel.private.Allreduce, IN_PLACE, [failed_ballot(), MPI.DOUBLE], SUM)
    _compare(channel, call, mistake, BYTES_LABEL, BYTES_LABEL)
    raise mistake


def _compare(channel: Channel, call: str, mistake: Exception | None, sent: bytes, received: bytes) -> None:
    reports = progress.blocking(channel.private.allgather, (mistake and Failure.of(mistake), sent, received))
    if mistake:
        return
    for rank, (theirs, _, _) in enumerate(reports):
        if theirs:
            raise theirs.raised_on(rank)
    # The first rank that has each label. Senders may differ among themselves, if the receiver asks for bytes.
    senders, receivers = ({reports[rank][at]: rank for rank in reversed(range(channel.size))} for at in (1, 2))
    for label, sender in senders.items():
        for other, receiver in receivers.items():
            if type_labels.differ(label, other):
                ends = f"{call}: rank {sender}'s send buffer", f"rank {receiver}'s receive buffer"
                raise type_labels.mismatch(ends[0], label, ends[1], other)
