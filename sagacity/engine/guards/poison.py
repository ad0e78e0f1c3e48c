"""Poison detection: finding a message that crashes the process, so that it can be dead-lettered.

A message that kills the process leaves no trace, because its batch never commits. But the message
is still first in line at the next start. So for up to 20 batches after a start, each stored message
is put on trial: its crash counter (the column `starts`) is raised, and that commits before the
message runs. A message that is later found with a raised counter may have been running when a
process died, and is a suspect. Suspects run in small groups, and then one by one. A suspect that
keeps killing the process when it runs alone becomes a dead letter.

A job needs no trial, since its claim commits before it runs. Its counter rises if it is lost and
has to run again: see `jobs/leases.py`.

The same search finds the cause of an exception that ends a batch and does not come from the store.
"""

from collections.abc import Callable, Mapping
from itertools import takewhile

from sagacity import limits
from sagacity.components.letters import summarize
from sagacity.engine.lanes.lanes import Entry, Lane
from sagacity.errors import CorruptRecord, Undeliverable
from sagacity.journal import inbox
from sagacity.journal.records import DAMAGED
from sagacity.journal.writes import TurnId
from sagacity.model import SECOND, Address

# The crash counter says how a message last ran: among all others, in a group of suspects, or alone.
# Each count above `ALONE` is one crash that happened while the message ran alone.
IN_CROWD, IN_GROUP, ALONE = 1, 2, 3

_CAREFUL_BATCHES = 20
_GROUP = 64
_FEW = 4


class PoisonDetector:
    """Puts stored messages on trial after a start, and says which messages must not run."""

    def __init__(self, new_id: Callable[[], str], max_crashes: int, careful: bool) -> None:
        self._new_id, self._process = new_id, new_id()
        self._max_crashes = max_crashes
        self.batches_left = _CAREFUL_BATCHES if careful else 0
        """The number of further batches in which every stored message is put on trial."""
        self._escaped = ""
        """The text of the last exception that ended a batch and did not come from the store."""
        self.stores_callers = False
        """Whether callers' messages must be stored and put on trial before they run. This is set
        after an unexplained exception, and while a suspect runs alone, until the next commit."""
        self.blamed: dict[TurnId, BaseException] = {}
        """The turns that kept a batch from committing, because they hung or the store refused their
        rows. When such a turn next comes up, it fails with its error instead of running."""
        self._failed: list[TurnId] = []
        """The turns that `screen` has failed in this batch. They leave `blamed` at its commit."""
        self._has_new_blame = False
        self.on_trial: list[Address] = []
        """The lanes that this process has put on trial, and that its next batch must run."""
        self._suspects: list[Entry] = []
        """The suspects of an earlier crash that this batch has put on trial."""

    def verdict(self, entry: Entry) -> BaseException | None:
        """The reason why a message must not reach its handler, or None if it may."""
        message = entry.message
        if message.hops > limits.HOPS:
            return Undeliverable(f"its causal chain passed {limits.HOPS:,} hops; is there a loop?")
        if entry.crash_count >= ALONE + self._max_crashes:
            ending = f"its batch raised {self._escaped}" if self._escaped else "the process died"
            return Undeliverable(f"each time that this message ran, {ending}")
        if message.type == DAMAGED:
            return CorruptRecord("the stored message or event is damaged and cannot be read")
        return self.blamed.get((message.component, message.key, message.id))

    def screen(self, entry: Entry) -> None:
        """Give the entry the error from `verdict`, if the message must not reach its handler."""
        if (error := self.verdict(entry)) is not None:
            self._failed.append((entry.message.component, entry.message.key, entry.message.id))
            entry.error, entry.failed_on = error, None

    def blame(self, turns: Mapping[TurnId, BaseException]) -> bool:
        """Add turns and their errors to `blamed`. Return whether any turn was not there already."""
        is_news = not turns.keys() <= self.blamed.keys()
        self.blamed.update(turns)
        self._has_new_blame |= bool(turns)
        return is_news

    def suspect_all(self, error: BaseException) -> None:
        """Treat an exception that ended a batch as a crash, and go on as a new process would."""
        self._process, self.batches_left = self._new_id(), _CAREFUL_BATCHES
        self._escaped, self.stores_callers = summarize(error), True

    def committed(self) -> None:
        self.stores_callers = self._has_new_blame = False
        while self._failed:
            self.blamed.pop(self._failed.pop(), None)

    def relax(self) -> None:
        """Stop putting every stored message on trial, because no work is due. Suspects are still
        tried when they come up."""
        self.batches_left = 0

    def is_careful(self) -> bool:
        """Whether an event must be stored, so that it can be put on trial, before a subscriber's
        `key=` code runs on it."""
        return self.batches_left > 0 or self._has_new_blame

    def is_wary(self) -> bool:
        """Whether a batch must stop after one round, so that a crash points to few messages."""
        return bool(self.batches_left or self.on_trial or self._has_new_blame)

    def has_lone_suspect(self) -> bool:
        return bool(self._suspects) and any(each.crash_count >= ALONE for each in self._suspects)

    def batch_size(self, usual: int) -> int:
        """How many stored messages to read: fewer than usual while suspects are being tried."""
        return min(usual, _GROUP) if self._suspects else usual

    def begin_batch(self, is_locked: Callable[[Address], bool]) -> list[Address]:
        """Return the lanes on trial. The batch runs each lane whose partition it has locked."""
        self.batches_left = max(self.batches_left - 1, 0)
        # This batch runs a suspect alone. Keep callers' messages from running beside it: if one of
        # them killed the process, the suspect would be blamed.
        self.stores_callers |= self.has_lone_suspect()
        on_trial, self._suspects, self._failed = self.on_trial, [], []
        self.on_trial = [address for address in on_trial if not is_locked(address)]
        return on_trial

    def admit(self, lane: Lane, now: int) -> bool:
        """Whether the lane's next stored message may run now.

        A message that needs a trial does not run now. This records the trial, for the next batch to
        run, unless this batch has enough suspects already.
        """
        entry = lane.entries[lane.done]
        if entry.row and inbox.is_on_trial_in(entry.row, self._process):
            return True
        if not entry.is_due(now):
            return False
        if not (self.batches_left or entry.crash_count):
            return True
        self._begin_trial(lane, entry, now)
        return False

    def _begin_trial(self, lane: Lane, entry: Entry, now: int) -> None:
        """Put a lane's next messages on trial, unless this batch has enough suspects already."""
        count = entry.crash_count

        def is_alike(other: Entry) -> bool:
            return other.reply is None and other.crash_count == count and other.is_due(now)

        group = list(takewhile(is_alike, lane.runnable()[lane.done :]))
        if count:
            suspects = self._suspects
            is_taken = suspects and (count > IN_CROWD or suspects[0].crash_count > IN_GROUP)
            if is_taken or len(suspects) == _GROUP:
                return
            group = group[: _GROUP - len(suspects) if count == IN_CROWD else 1]
            suspects += group
        for each in group:
            row, until = each.row_to_write(), now + SECOND * (count + 1)
            inbox.put_on_trial(row, self._process, until if each is entry else None)
            row.starts += 1
        self.on_trial.append(lane.address)

    def end_round(self, now: int) -> None:
        """If this batch's group of suspects is very small, try only the first of them, alone.

        The others are made ready again, to be tried alone later. That saves the crash which a trial
        of the whole group would cost.
        """
        if 0 < len(self._suspects) <= _FEW and self._suspects[0].crash_count == IN_GROUP:
            self._suspects[0].row_to_write().starts = ALONE
            for each in self._suspects[1:]:
                inbox.make_ready(each.row_to_write(), now)

    def extend_trial(self, lane: Lane, now: int) -> None:
        """Extend a lane's trial while its actor loads, or other processes would suspect a crash."""
        entry = lane.entries[lane.done]
        if entry.row and inbox.is_on_trial_in(entry.row, self._process) and not entry.changed:
            self.on_trial.append(lane.address)
            if (entry.row.due or 0) < now + SECOND // 2:
                inbox.put_on_trial(entry.row_to_write(), self._process, now + 2 * SECOND)
