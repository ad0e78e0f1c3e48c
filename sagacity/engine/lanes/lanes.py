"""The lanes of one round: each actor's next messages in order, with stored messages first."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from sagacity.components.protocols import Behavior, RunsJobs
from sagacity.components.registry import Registry
from sagacity.engine.lanes.actor import Actor
from sagacity.journal import inbox
from sagacity.journal.queries import DueMessage, Session
from sagacity.journal.records import Changes, InboxRow, Outcome, readable_message
from sagacity.journal.sql import PAGE_BYTES
from sagacity.model import RECORDED, Address, Message
from sagacity.observability.reports import TurnReport

_FEWEST_ROWS = 8


class Entry(Struct):
    """A message in a lane, with its caller's reply and its inbox row if it has them."""

    message: Message
    reply: Any = None
    """The `Reply` that a caller in this process waits on, or None if there is no such caller."""
    value: Any = None
    """The payload as an object, if the caller supplied it, which saves decoding."""
    row: InboxRow | None = None
    """The message's inbox row, if it has one. The row's id is 0 until the row is written."""
    changed: bool = False
    """Whether this round has changed `row`, which must then be written."""
    error: BaseException | None = None
    """If set, the message's next turn fails with this error, and its handler is not called."""
    failed_on: tuple[int, int] | None = None
    """If a lone command has raised `error`, the edition and the sequence of the state that it ran
    on. That state may have been out of date, and the error counts only if it was not."""
    address: Address | None = None
    """The message's address, if the caller already had an `Address`. This saves an allocation."""

    @property
    def addresses(self) -> list[Address]:
        """The actors that it is for. Only a group has several."""
        return [self.address or self.message.address]

    def for_one_try(self) -> "Entry":
        """A copy for a turn whose result may be dropped.

        A handler may change its command object, so only the first copy gets the object that the
        caller supplied. Later turns decode the payload again.
        """
        copy, self.value = Entry(self.message, self.reply, self.value), None
        return copy

    def raise_error(self) -> None:
        if self.error is not None:
            raise self.error

    @property
    def crash_count(self) -> int:
        """How strongly the message is suspected of crashing the process: see `guards/poison.py`."""
        return self.row.starts if self.row else 0

    def row_to_write(self) -> InboxRow:
        """Return the message's inbox row, created if need be, and have this round write it.

        Change the row's state through `journal/inbox.py`.
        """
        self.row, self.changed = self.row or InboxRow.of(self.message, 0, None), True
        return self.row

    def is_due(self, now: int) -> bool:
        return self.row is None or inbox.is_due(self.row, now)


Requests = dict[Address, list[Entry]]
"""The messages of callers in this process, by actor."""


class Lane(Struct):
    """One address's next messages in a round, and how many of them the round has consumed."""

    address: Address
    behavior: Behavior
    part: int
    entries: list[Entry]
    beyond: InboxRow | None = None
    """The first stored message that this round did not load. New messages must queue behind it."""
    loaded: int = 0
    """How many of the entries came from the inbox."""
    polled: list[int] | None = None
    """The ids of the due inbox rows for which the scheduler added this lane."""
    done: int = 0
    """How many of the entries have been consumed."""
    actor: Actor | None = None
    outcomes: dict[str, Outcome] | None = None
    """The known outcomes of this lane's commands, by command id, to recognise repeats."""

    def runnable(self) -> list[Entry]:
        """The entries that may run in this round without overtaking an unloaded stored message."""
        return self.entries if self.beyond is None else self.entries[: self.loaded]

    def outcome_of(self, message: Message) -> Outcome | None:
        outcomes = self.outcomes or {}
        for id in (message.id, *message.former_ids):
            if id in outcomes:
                return outcomes[id]
        return None

    def is_emptied(self) -> bool:
        """Whether the round has consumed every message that the lane has."""
        return self.done == len(self.entries) and self.beyond is None

    def is_backed_up(self) -> bool:
        """Whether the lane's remaining messages must all be stored, to keep their order: the next
        message has an inbox row, or the inbox holds messages that this round did not load."""
        return self.beyond is not None or self.entries[self.done].row is not None

    def write_inbox(self, changes: Changes, now: int, kept: int) -> None:
        """Add to `changes` the inbox writes for this lane: delete the rows of consumed messages,
        update changed rows, and store the new messages that did not run.

        Entries from the index `kept` on are not stored, because they return to the mailbox.

        Only a lane's first message is marked as due. So a long lane that is waiting adds no cost to
        polling, and a long lane that has just run goes behind the other due lanes.
        """
        done, loaded = self.done, self.loaded
        stored = [entry.row for entry in self.entries[:loaded] if entry.row]
        changes.consumed += [row.id for row in stored[:done]]
        waiting = stored[done:] + ([self.beyond] if self.beyond else [])
        changed = {e.row.id for e in self.entries[done:loaded] if e.changed and e.row}
        changes.amended += [row for row in waiting if row.id in changed]
        if (
            waiting
            and (head := replace(waiting[0])).id not in changed
            and inbox.move_to_front(head, now, lane_has_run=done > 0)
        ):
            changes.amended.append(head)
        if self.polled and waiting:
            settled = {waiting[0].id, *changed, *(row.id for row in stored[:done])}
            changes.quieted += [id for id in self.polled if id not in settled]
        is_head = not waiting
        for entry in self.entries[max(done, loaded) : kept]:
            row = entry.row or InboxRow.of(entry.message, self.part, now if is_head else None)
            row.part, is_head = self.part, False
            changes.queued.append(row)


class Lanes(dict[Address, Lane]):
    """The lanes that one round runs, by address. The first `asked` lanes hold callers' messages."""

    def __init__(
        self,
        registry: Registry,
        partition: Callable[[str, str], int],
        requests: Requests,
        size: int,
    ) -> None:
        self.registry = registry
        self.partition = partition
        self.size = size
        """Roughly how many stored messages the round should read, over all its lanes."""
        self.changes = Changes()
        """The writes caused by gathering these lanes, such as moved cursors and fired timers."""
        self.reports: list[TurnReport] = []
        self.asked, known = len(requests), registry.by_stored
        for address, entries in requests.items():
            component, key = address
            behavior = known.get(component) or registry.get(component)
            self[address] = Lane(address, behavior, partition(component, key), entries)

    def add(self, address: Address) -> Lane:
        if (lane := self.get(address)) is None:
            behavior = self.registry.by_stored[address.component]
            lane = self[address] = Lane(address, behavior, self.partition(*address), [])
        return lane

    def add_due(self, rows: Iterable[DueMessage]) -> None:
        for row in rows:
            lane = self.add(Address(row.component, row.key))
            lane.polled = lane.polled or []
            lane.polled.append(row.id)

    def add_arrival(self, message: Message, value: Any = None) -> None:
        """Add a message that has no caller, such as an event or a timer. `value` is its payload as
        an object, if that is at hand.

        The message goes ahead of callers' messages, which can return to the mailbox if time runs
        out.
        """
        lane, arrival = self.add(message.address), Entry(message, None, value)
        if lane.entries and lane.entries[-1].reply is not None:
            # Build a new list: the batch keeps the old list as its record of callers' messages.
            index = next(n for n, entry in enumerate(lane.entries) if entry.reply is not None)
            lane.entries = [*lane.entries[:index], arrival, *lane.entries[index:]]
        else:
            lane.entries.append(arrival)

    def load_stored(self, session: Session) -> None:
        """Read each lane's first messages from the inbox, and put them before its new messages."""
        polled = sum(lane.polled is not None for lane in self.values())
        share = max(self.size // max(polled, 1), _FEWEST_ROWS)
        # Round down to a power of two, so that few distinct SQL statements need preparing.
        share = 1 << (share.bit_length() - 1)
        by_limit = defaultdict(list)
        for address, lane in self.items():
            limit = _FEWEST_ROWS if lane.polled is None else share
            if isinstance(lane.behavior, RunsJobs):
                limit = lane.behavior.job_size
            by_limit[limit].append(address)
        room = PAGE_BYTES
        for limit, addresses in by_limit.items():
            stored: dict[Address, list[InboxRow]] = defaultdict(list)
            for row in session.lanes(addresses, limit + 1):
                stored[Address(row.component, row.key)].append(row)
            for address in filter(stored.__contains__, addresses):
                room = _fill(session, self[address], stored[address], limit, room)

    def look_up(self, session: Session) -> list[Message]:
        """Do the store look-ups for the lanes' messages, and return the messages of fired timers.

        Each lane gets the stored outcomes of any ids that its messages repeat. A message whose
        reply has `joins_stream` gets the correlation id of its actor's first event.
        """
        commands, timers = [], []
        joining: dict[Address, list[Message]] = defaultdict(list)
        for lane in self.values():
            for entry in lane.entries:
                message, reply = entry.message, entry.reply
                if reply is not None and reply.joins_stream:
                    joining[lane.address].append(message)
                if reply is not None and reply.is_new:
                    continue
                if message.kind in RECORDED:
                    commands.append((message.id, message.component, message.key))
                    for id in message.former_ids:
                        commands.append((id, message.component, message.key))
                if message.timer is not None:
                    timers.append(message)
        for outcome in session.outcomes(commands) if commands else ():
            lane = self[Address(outcome.component, outcome.key)]
            lane.outcomes = lane.outcomes or {}
            lane.outcomes[outcome.id] = outcome
        for first in session.correlations(list(joining)) if joining else ():
            for message in joining[Address(first.component, first.key)]:
                message.correlation_id = first.id or message.correlation_id
        return timers


def _fill(session: Session, lane: Lane, rows: list[InboxRow], limit: int, room: int) -> int:
    """Put up to `limit` stored messages at the front of a lane. Return what is left of `room`.

    `room` is the number of bytes that may still be read for large messages.
    """
    # Load all of a claimed job's messages, however large: storing its report needs them.
    is_claimed = isinstance(lane.behavior, RunsJobs) and inbox.claim_token(rows[0])
    entries: list[Entry] = []
    for row in rows:
        if len(entries) == limit or (not row.body and room <= 0 and not is_claimed):
            lane.beyond = row
            break
        if not row.body:
            room -= session.fill(row)
        entries.append(Entry(readable_message(*lane.address, row.body), None, None, row))
    lane.loaded, lane.entries = len(entries), entries + lane.entries
    return room
