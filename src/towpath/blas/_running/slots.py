"""Which tile each of a device's buffers holds."""

from __future__ import annotations

from collections import OrderedDict, deque

from towpath.blas._operands.matrix import Region
from towpath.runtime.core.views import View

_RESULTS_IN_FLIGHT = 2  # The latest results are probably still being written back, so their slots are the last resort.


class Slots:
    def __init__(self, buffers: list[View]) -> None:
        self.buffers = buffers
        self._unused = list(buffers)
        self._vacated: deque[View] = deque()
        self._results: dict[Region, View] = {}  # which cannot be evicted
        self._operands: OrderedDict[Region, View] = OrderedDict()  # the longest unused first

    def find(self, region: Region) -> View | None:
        if region in self._operands:
            self._operands.move_to_end(region)
        return self._operands.get(region) or self._results.get(region)

    def take(self, region: Region, for_result: bool = False) -> View:
        if self._unused:
            slot = self._unused.pop()
        elif (
            len(self._vacated) > _RESULTS_IN_FLIGHT or len(self._operands) < 2
        ):  # The latest may be this step's other operand.
            slot = self._vacated.popleft() if self._vacated else self._operands.popitem()[1]
        else:
            slot = self._operands.popitem(last=False)[1]
        (self._results if for_result else self._operands)[region] = slot
        return slot

    def release(self, region: Region, is_operand: bool) -> None:
        """Frees the slot of a result that has been written back, or keeps it cached if it is an operand too."""
        slot = self._results.pop(region)
        if is_operand:
            self._operands[region] = slot
        else:
            self._vacated.append(slot)
