"""Messages that a probe has taken from MPI.

Only a message's first bytes say how long its data is, and MPI shows them only by receiving them. So a probe that must
give a size keeps that first message, and receives look here before they ask MPI.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from towpath.mpi._core import progress
from towpath.mpi._core.channel import Channel
from towpath.mpi._core.context import in_context
from towpath.mpi._core.library import ANY_SOURCE, ANY_TAG, BYTE, MPI, Status
from towpath.mpi._data.type_labels import FAILED_LABEL, LABEL_SIZE, is_label

from .headers import ENDING, MARK, Header


class Probed(NamedTuple):
    status: Status
    first: Any  # its bytes: a header, labelled data or a pickle

    @property
    def size(self) -> int:
        label = self.first[-LABEL_SIZE:].tobytes()
        if label == MARK:
            return Header.unpack(self.first).size
        return 0 if label == FAILED_LABEL else int(self.first.size - ENDING * is_label(label))


def find(channel: Channel, source: int, tag: int) -> int | None:
    """The place in `channel.probed` of the earliest message that matches. The caller holds the lock."""
    for at, (status, _) in enumerate(channel.probed or ()):
        if source in (status.source, ANY_SOURCE) and tag in (status.tag, ANY_TAG):
            return at
    return None


def take(channel: Channel, source: int, tag: int) -> Probed | None:
    with progress.lock:
        at = find(channel, source, tag)
        return None if at is None or channel.probed is None else channel.probed.pop(at)


def look(channel: Channel, comm: MPI.Comm, source: int, tag: int) -> Probed | None:
    """The earliest message that matches, if one has come. It stays in `channel.probed`."""
    with progress.lock:
        while (at := find(channel, source, tag)) is None:
            if not in_context(comm.Iprobe, source, tag, status := Status()):
                return None
            channel.probed = channel.probed or []
            # That rank's earlier messages are taken first, or a receive of any tag would get them out of order.
            if message := in_context(comm.Improbe, status.source, ANY_TAG, status):
                in_context(message.Recv, [first := np.empty(status.Get_elements(BYTE), np.uint8), BYTE])
                channel.probed.append(Probed(status, first))
        assert channel.probed
        found: Probed = channel.probed[at]
        return found
