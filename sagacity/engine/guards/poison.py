"""Poison detection: finding the messages that must not run, or that take others down with them.

A message that kills the process leaves no trace, as its batch never commits. But it is still first
in line at the next start. So for up to 20 batches after a start, each stored message is marked: its
`starts` is raised, and that commits before it runs. Those that are found with another process's
mark run in small groups, then each by itself, and the one that goes on killing is dead-lettered.

An exception that escapes a batch, and is not the store's, is hunted in the same way.
"""

from collections.abc import Callable, Mapping
from itertools import takewhile

from sagacity import limits
from sagacity.components.letters import describe
from sagacity.engine.lanes.lanes import Entry, Lane
from sagacity.errors import CorruptRecord, Undeliverable
from sagacity.journal.records import DAMAGED
from sagacity.journal.writes import TurnId
from sagacity.model import SECOND, Address

# The values of `starts`. Each above `ALONE` is one death while the message ran by itself.
IN_CROWD, IN_GROUP, ALONE = 1, 2, 3

_CAREFUL_BATCHES = 20
_GROUP = 64
_FEW = 4


class PoisonDetector:
    def __init__(self, new_id: Callable[[], str], max_crashes: int, careful: bool) -> None:
        self._new_id, self._process = new_id, new_id()
        self._max_crashes = max_crashes
        self._batches_left = _CAREFUL_BATCHES if careful else 0
        self._escaped = ""
        self.stores_callers = False
        """Whether callers' messages must be stored before they run, so that they can be marked."""
        self.blamed: dict[TurnId, BaseException] = {}
        """Turns that fail in place of their next run, as they would not let a batch commit."""
        self._spent: list[TurnId] = []
        self._has_new_blame = False
        self.marked: list[Address] = []
        """Lanes that are not due for other processes, and that the next batch must run."""
        self._suspects: list[Entry] = []

    def verdict(self, entry: Entry) -> BaseException | None:
        """Why a message must not reach its handler, if it must not."""
        message = entry.message
        if message.hops > limits.HOPS:
            return Undeliverable(f"its causal chain passed {limits.HOPS:,} hops; is there a loop?")
        if entry.row and entry.row.starts >= ALONE + self._max_crashes:
            ending = f"its batch raised {self._escaped}" if self._escaped else "the process died"
            return Undeliverable(f"each time that this message ran, {ending}")
        if message.type == DAMAGED:
            return CorruptRecord("the stored message or event is damaged and cannot be read")
        return self.blamed.get((message.component, message.key, message.id))

    def screen(self, entry: Entry) -> None:
        if (error := self.verdict(entry)) is not None:
            self._spent.append((entry.message.component, entry.message.key, entry.message.id))
            raise error

    def blame(self, turns: Mapping[TurnId, BaseException]) -> bool:
        """Return whether any of these is news."""
        is_news = not turns.keys() <= self.blamed.keys()
        self.blamed.update(turns)
        self._has_new_blame |= bool(turns)
        return is_news

    def suspect_all(self, error: BaseException) -> None:
        """A batch broke off for no fault of the store's. Go on as a new process would."""
        self._process, self._batches_left = self._new_id(), _CAREFUL_BATCHES
        self._escaped, self.stores_callers = describe(error)[0], True

    def committed(self) -> None:
        self.stores_callers = self._has_new_blame = False
        while self._spent:
            self.blamed.pop(self._spent.pop(), None)

    def relax(self) -> None:
        """The work that was stored at the start has all run."""
        self._batches_left = 0

    def is_careful(self) -> bool:
        return self._batches_left > 0 or self._has_new_blame

    def is_wary(self) -> bool:
        """Whether what a message causes, or is caused by, must commit apart from it."""
        return bool(self._batches_left or self.marked or self._has_new_blame)

    def batch_size(self, usual: int) -> int:
        """Few suspects can run at a time, so reading many for each batch would be quadratic."""
        return min(usual, _GROUP) if self._suspects else usual

    def next_batch(self, is_locked: Callable[[Address], bool]) -> list[Address]:
        self._batches_left = max(self._batches_left - 1, 0)
        # A caller's message that killed the process would be counted against the suspect.
        self.stores_callers |= any(each.starts >= ALONE for each in self._suspects)
        marked, self._suspects, self._spent = self.marked, [], []
        self.marked = [address for address in marked if not is_locked(address)]
        return marked

    def admit_or_mark(self, lane: Lane, now: int) -> bool:
        """Whether the lane's next message, which has no caller here, may run now."""
        entry = lane.entries[lane.done]
        if entry.row and entry.row.owner == self._process:
            return True
        if not entry.is_due(now):
            return False
        starts = entry.starts
        if not (self._batches_left or starts):
            return True
        alike = lambda e: e.reply is None and e.starts == starts and e.is_due(now)  # noqa: E731
        group = list(takewhile(alike, lane.runnable()[lane.done :]))
        if starts:
            is_taken = self._suspects and (starts > IN_CROWD or self._suspects[0].starts > IN_GROUP)
            if is_taken or len(self._suspects) == _GROUP:
                return False
            group = group[: _GROUP - len(self._suspects) if starts == IN_CROWD else 1]
            self._suspects += group
        for each in group:
            each.stay(now + SECOND * (starts + 1) if each is entry else None, self._process)
            each.stored().starts += 1
        self.marked.append(lane.address)
        return False

    def end_marking(self, now: int) -> None:
        """A group of a few would only cost one more death, so its first runs alone instead."""
        if 0 < len(self._suspects) <= _FEW and self._suspects[0].starts == IN_GROUP:
            self._suspects[0].stored().starts = ALONE
            for each in self._suspects[1:]:
                each.stay(now)

    def keep_mark(self, lane: Lane, now: int) -> None:
        """The lane waits for an actor to load. Other processes must not take that for a death."""
        entry = lane.entries[lane.done]
        if entry.row and entry.row.owner == self._process and not entry.changed:
            self.marked.append(lane.address)
            if (entry.row.due or 0) < now + SECOND // 2:
                entry.stay(now + 2 * SECOND, self._process)
