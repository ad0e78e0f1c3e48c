"""Finding a message that kills the process.

Such a message leaves no trace: its batch never commits. But it is still first in line at the next
start, so for its first few batches a process commits a mark on stored work before running it.
A message found with another's mark is marked and run by itself, and in the end dead-lettered.
"""

from collections.abc import Callable

from sagacity.engine.lanes import Lane
from sagacity.model import SECOND, Address

_BATCHES = 20


class PoisonDetector:
    def __init__(self, process: str, *, active: bool) -> None:
        self._process = process
        self.batches_left = _BATCHES if active else 0
        self.marked: list[Address] = []
        """Lanes that are not due for other processes, and that the next batch must run."""
        self._has_suspect = False

    def next_batch(self, is_locked: Callable[[Address], bool]) -> list[Address]:
        self.batches_left = max(self.batches_left - 1, 0)
        marked, self._has_suspect = self.marked, False
        self.marked = [address for address in marked if not is_locked(address)]
        return marked

    def admits(self, lane: Lane, now: int) -> bool:
        """Whether the lane's next message, which has no caller here, may run now."""
        entry = lane.entries[lane.done]
        if entry.row and entry.row.owner == self._process:
            return True
        if not entry.is_due(now):
            return False
        if not (self.batches_left or entry.message.starts):
            return True
        if entry.message.starts:
            if self._has_suspect:
                return False
            self._has_suspect, group = True, [entry]
        else:
            rest = lane.runnable()[lane.done :]
            group = [each for each in rest if each.reply is None and not each.message.starts]
            group = [each for each in group if each.is_due(now)]
        for each in group:
            each.message.starts += 1
            each.stay(now + SECOND * each.message.starts if each is entry else None, self._process)
        self.marked.append(lane.address)
        return False
