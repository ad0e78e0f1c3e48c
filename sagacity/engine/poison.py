"""Poison detection: finding the messages that must not run, or that take others down with them.

A message that kills the process leaves no trace, as its batch never commits. But it is still first
in line at the next start. So for up to 20 batches after a start, each stored message is marked: its
`starts` is raised, and that commits before it runs. One that is found with another process's mark
runs by itself, and in the end is dead-lettered.
"""

from collections.abc import Callable

from sagacity import limits
from sagacity.engine.lanes import Lane
from sagacity.errors import Undeliverable, WriteRefused
from sagacity.journal.records import DAMAGED
from sagacity.journal.writes import TurnId
from sagacity.model import SECOND, Address, Message

_CAREFUL_BATCHES = 20


class PoisonDetector:
    def __init__(self, process: str, max_crashes: int, careful: bool) -> None:
        self._process = process
        self._max_crashes = max_crashes
        self._batches_left = _CAREFUL_BATCHES if careful else 0
        self.unwritable: dict[TurnId, WriteRefused] = {}
        """Turns whose rows the store would not take. They fail, so that the others can commit."""
        self.marked: list[Address] = []
        """Lanes that are not due for other processes, and that the next batch must run."""
        self._has_suspect = False

    def screen(self, message: Message) -> None:
        """Raise for a message that must not reach its handler."""
        if message.hops > limits.HOPS:
            raise Undeliverable(f"its causal chain passed {limits.HOPS:,} hops; is there a loop?")
        if message.starts > self._max_crashes + 1:
            raise Undeliverable("the process died each time that it ran this message")
        if message.type == DAMAGED:
            raise Undeliverable("the stored message is damaged and cannot be read")
        if error := self.unwritable.get((message.component, message.key, message.id)):
            raise error

    def blame(self, refused: dict[TurnId, WriteRefused]) -> bool:
        """Return whether any of these is news."""
        is_news = not refused.keys() <= self.unwritable.keys()
        self.unwritable.update(refused)
        return is_news

    def forgive(self) -> None:
        """A batch has committed."""
        self.unwritable.clear()

    def relax(self) -> None:
        """The work that was stored at the start has all run."""
        self._batches_left = 0

    def is_wary(self) -> bool:
        """Whether what a message causes, or is caused by, must commit apart from it."""
        return bool(self._batches_left or self.marked or self.unwritable)

    def next_batch(self, is_locked: Callable[[Address], bool]) -> list[Address]:
        self._batches_left = max(self._batches_left - 1, 0)
        marked, self._has_suspect = self.marked, False
        self.marked = [address for address in marked if not is_locked(address)]
        return marked

    def admit_or_mark(self, lane: Lane, now: int) -> bool:
        """Whether the lane's next message, which has no caller here, may run now."""
        entry = lane.entries[lane.done]
        if entry.row and entry.row.owner == self._process:
            return True
        if not entry.is_due(now):
            return False
        if not (self._batches_left or entry.message.starts):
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
