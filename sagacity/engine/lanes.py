"""A lane: the messages of one actor in one round, stored ones first."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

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
        row = self.row = self.row or InboxRow.of(self.message, 0, None)
        row.due, row.owner, row.hold, row.note = due, owner, hold, note
        row.body = encode_message(self.message)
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
        changes.consumed += [row.id for row in stored[:done]]
        waiting = stored[done:] + ([self.beyond] if self.beyond else [])
        changed = {e.row.id for e in self.entries[done:loaded] if e.changed and e.row}
        for row in waiting:
            if row.id in changed:
                changes.amended.append(row)
            elif (
                row is waiting[0] and not row.hold and (row.due is None or (done and row.due < now))
            ):
                changes.amended.append(replace(row, due=now, note=None, body=b""))
        if self.polled and waiting:
            settled = {waiting[0].id, *changed, *(row.id for row in stored[:done])}
            changes.quieted += [id for id in self.polled if id not in settled]
        is_head = not waiting
        for entry in self.entries[max(done, loaded) : kept]:
            row = entry.row or InboxRow.of(entry.message, self.part, now if is_head else None)
            row.part, is_head = self.part, False
            changes.queued.append(row)
