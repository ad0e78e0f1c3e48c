"""A lane: the messages of one actor in one round, stored ones first."""

from typing import Any

from msgspec import Struct

from sagacity.actors.protocols import Behavior
from sagacity.engine.actor import Actor
from sagacity.journal.records import Changes, InboxRow, Outcome, encode_message
from sagacity.model import Address, Message


class Entry(Struct):
    """A message in a lane."""

    message: Message
    reply: Any = None
    """The `Request` of a caller in this process."""
    value: Any = None
    row: InboxRow | None = None
    """Its place in the inbox. The id is 0 until it is written there."""
    changed: bool = False

    def stay(
        self,
        due: int | None,
        owner: str | None = None,
        hold: str | None = None,
        note: str | None = None,
    ) -> None:
        """Keep this message in the inbox, as it now is, on these terms."""
        id, discarded = (self.row.id, self.row.discarded) if self.row else (0, 0)
        message = self.message
        body = encode_message(message)
        self.row = InboxRow(
            id, message.component, message.key, due, owner, hold, note, discarded, body
        )
        self.changed = True

    def is_due(self, now: int) -> bool:
        row = self.row
        return row is None or (row.hold is None and (row.due is None or row.due <= now))


class Lane(Struct):
    address: Address
    behavior: Behavior
    part: int
    entries: list[Entry]
    beyond: InboxRow | None = None
    """The first stored message that was not loaded. Nothing unstored may pass it."""
    loaded: int = 0
    """How many of the entries came from the inbox."""
    polled: list[int] | None = None
    """The rows that made this lane look due."""
    done: int = 0
    """How many of the entries have been consumed."""
    actor: Actor | None = None
    outcomes: dict[str, Outcome] | None = None

    def runnable(self) -> list[Entry]:
        return self.entries if self.beyond is None else self.entries[: self.loaded]

    def is_backed_up(self) -> bool:
        """Whether a message of this lane stays in the inbox."""
        return self.beyond is not None or self.entries[self.done].row is not None

    def settle(self, changes: Changes, now: int, kept: int) -> None:
        """Write down what was consumed, and store what is left of the first `kept` entries.

        Only the head of a lane stays due, so a long lane that waits costs polling nothing, and
        a long lane that ran goes to the back of the queue.
        """
        done, loaded = self.done, self.loaded
        stored = [entry.row for entry in self.entries[:loaded] if entry.row]
        changes.consumed += [(row.id,) for row in stored[:done]]
        waiting = stored[done:] + ([self.beyond] if self.beyond else [])
        changed = {e.row.id for e in self.entries[done:loaded] if e.changed and e.row}
        for row in waiting:
            body = row.body if row.id in changed else None
            if row is waiting[0] and body is None and row.hold is None:
                if row.due is None or (done and row.due < now):
                    changes.amended.append((row.id, now, row.owner, None, None, None))
            elif body is not None:
                changes.amended.append((row.id, row.due, row.owner, row.hold, row.note, body))
        if self.polled and waiting:
            settled = {waiting[0].id, *changed, *(row.id for row in stored[:done])}
            changes.quieted += [(id,) for id in self.polled if id not in settled]
        is_head = not waiting
        for entry in self.entries[max(done, loaded) : kept]:
            if entry.row is None:
                changes.queue(self.part, entry.message, now if is_head else None)
            else:
                row = entry.row
                terms = row.due, row.owner, row.hold, row.note, entry.message.position
                changes.queued.append((self.part, *self.address, *terms, row.body))
            is_head = False
