"""Groups: commands to several aggregates that are accepted together or not at all.

A group is never stored as a message. It waits in its caller's process until the earlier messages of
all its aggregates have run, and later messages for those aggregates wait behind it. All of this
waiting is in one queue, in order of arrival, so two groups can never wait for each other.
"""

from collections.abc import Callable, Container, Iterator
from operator import attrgetter
from typing import Any

from msgspec import Struct

from sagacity.engine.callers.answers import Receipt
from sagacity.engine.callers.futures import Future
from sagacity.engine.lanes.lanes import Entry
from sagacity.errors import Rejected
from sagacity.model import Address

REFUSED_WITH_GROUP = "group_refused"
"""The code in the outcome of each command that was dropped because its group was refused."""
Answer = list[Receipt] | BaseException
"""What a group's caller gets: a receipt for each command, or an error."""
_AT_ONCE = 1
"""A time long past. As a group's `waits_until`, it has the next batch try the group again."""
_NOTE = "From the group's command "


class MemberReply(Struct, eq=False):
    """Stands for the `Reply` of one command in a group, whose caller waits only for the group."""

    of_group: Any

    @property
    def is_new(self) -> bool:
        is_new: bool = self.of_group.is_new
        return is_new


class Group(Entry, kw_only=True, eq=False):
    """The commands of one `ask_all`. Its own `message` is that of the first command."""

    members: list[Entry]
    targets: list[Address]
    """The address of each member."""
    last_earlier_row: int | None = None
    """The id of the newest inbox row when a batch first tried the group. The group waits for no
    later row, so that a steady stream of messages cannot hold it up for ever."""
    waits_until: int = 0
    """If the group waits for a stored message that is not due, when that message is due."""
    is_over: bool = False

    @property
    def addresses(self) -> list[Address]:
        return self.targets

    def name_command(self, error: BaseException, index: int, aggregate: str) -> None:
        """Say on an error which of the group's commands was refused, or has failed."""
        message = self.members[index].message
        note = f"{_NOTE}{index}, {message.type} to {aggregate}/{message.key}"
        # A handler may raise the same exception object each time, so replace any earlier note.
        notes = [each for each in getattr(error, "__notes__", ()) if not each.startswith(_NOTE)]
        # An exception may be a frozen dataclass, on which `add_note` would fail.
        vars(error)["__notes__"] = [*notes, note]
        if isinstance(error, Rejected):
            vars(error)["command_index"] = index


def weight_of(entry: Entry) -> int:
    """How much mailbox capacity a message uses: one unit, plus one for each 4 KiB of payload."""
    if type(entry) is Group:
        return sum(map(weight_of, entry.members))
    return 1 + (len(entry.message.payload) >> 12)


class GroupQueue:
    """The unanswered groups, and the messages behind them. The mailbox's lock guards it."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.entries: list[Entry] = []
        self.addresses: set[Address] = set()
        """A new message for any of these addresses must join the queue."""
        self.weight = 0
        self.may_advance = False
        """Whether `advance` might find something new to run."""
        self._admissions: dict[int, Future[None]] = {}
        """For each entry that waits for room, by its `id()`, the future of its admission."""

    def is_full(self) -> bool:
        return self.weight >= self._capacity

    def add(self, entry: Entry) -> Future[None] | None:
        """Queue an entry. If the queue is full, return a future of the entry's admission."""
        is_full = self.is_full()
        self.addresses.update(entry.addresses)
        self.entries.append(entry)
        self.weight += weight_of(entry)
        return self._admissions.setdefault(id(entry), Future()) if is_full else None

    def remove(self, entry: Entry) -> None:
        if len(self.entries) == 1 and self.entries[0] is entry:  # The usual case for a lone group.
            self.entries, self.addresses, self.weight, self.may_advance = [], set(), 0, False
        else:
            self._keep([each for each in self.entries if each is not entry])

    def withdraw(self, entry: Entry) -> Future[None] | None:
        """Remove an entry if it still waits for room, and return the future of its admission."""
        if (admission := self._admissions.pop(id(entry), None)) is not None:
            self.remove(entry)
        return admission

    def take_overdue(self, stored: Container[Address]) -> list[Group]:
        """End, and return, the groups whose callers' time has run out behind a stored message.

        That message may wait for hours, and the group would hold up its other aggregates for as
        long. `stored` has the aggregates at which a caller's command waits in the store.
        """
        overdue, stalled = list[Group](), set[Address]()
        for entry in self._unanswered():
            is_stalled = any(each in stalled or each in stored for each in entry.addresses)
            if type(entry) is Group and (is_stalled := is_stalled or bool(entry.waits_until)):
                entry.is_over = entry.reply.is_overdue() and id(entry) not in self._admissions
                if entry.is_over:
                    overdue.append(entry)
                    continue
            if is_stalled:
                stalled.update(entry.addresses)
        return overdue

    def advance(
        self, is_busy: Callable[[Address], bool], admit: Callable[[Address, Entry], bool]
    ) -> tuple[list[Group], list[Future[None]]]:
        """Offer `admit` each message that no longer has a group ahead of it.

        Return the groups that a batch can run, in order, and the admissions that are now due.
        Groups that wait for a stored message come last, so that they keep no other out of a batch.
        `is_busy` says whether an aggregate still has an earlier message from this process.
        """
        kept, ready, admitted = list[Entry](), list[Group](), []
        behind_ready, blocked, room = set[Address](), set[Address](), self._capacity
        for entry in self._unanswered():
            addresses = entry.addresses
            if room > 0 and (admission := self._admissions.pop(id(entry), None)):
                entry.reply.withdraw = None
                admitted.append(admission)
            is_next = id(entry) not in self._admissions and blocked.isdisjoint(addresses)
            if type(entry) is Group:
                if is_next := is_next and not any(map(is_busy, addresses)):
                    ready.append(entry)
                (behind_ready if is_next and not entry.waits_until else blocked).update(addresses)
            elif is_next and addresses[0] not in behind_ready and admit(addresses[0], entry):
                continue
            else:
                blocked.update(addresses)
            kept.append(entry)
            room -= weight_of(entry)
        self._keep(kept)
        self.may_advance = any(group.waits_until <= _AT_ONCE for group in ready)
        return sorted(ready, key=attrgetter("waits_until")), admitted

    def end_waits(self) -> None:
        """Have the waiting groups tried again, because the store has changed. It needs no lock."""
        for entry in self.entries.copy():
            if type(entry) is Group and entry.waits_until:
                entry.waits_until = _AT_ONCE

    def _unanswered(self) -> Iterator[Entry]:
        for entry in self.entries:
            is_over = entry.reply.done or (type(entry) is Group and entry.is_over)
            if not is_over or id(entry) in self._admissions:
                yield entry

    def _keep(self, entries: list[Entry]) -> None:
        self.entries, self.may_advance = entries, bool(entries)
        self.addresses = {address for entry in entries for address in entry.addresses}
        self.weight = sum(map(weight_of, entries))
