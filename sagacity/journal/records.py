"""Rows of the store, as the rest of Sagacity sees them. Times are in microseconds."""

from contextlib import suppress
from typing import Final

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from sagacity.codec.shapes import Shape
from sagacity.errors import CorruptRecord
from sagacity.journal.checksums import of_event, of_outcome, sealed, unsealed
from sagacity.model import SIGNAL, Message

Cursor = list[int]
"""The last position consumed in each partition."""
Queue = tuple[str, int]
"""A component's stored name and a partition: the unit in which due work is looked for."""

ACCEPTED: Final = "accepted"
REJECTED: Final = "rejected"
DEAD: Final = "dead"
"""Not a final outcome: the message is a dead letter. Also the hold on that letter's lane."""
WAITING: Final = "waiting"
GRANTED: Final = "granted"
LAPSED: Final = "lapsed"
RUNNING: Final = "running"
SPENT: Final = "spent"
DAMAGED: Final = "(damaged)"
"""The type of a message or event, or the status of an outcome, that fails its checksum."""
REMOVED: Final = b"\x92\x00\xc0"
"""In place of a payload that was erased or has expired: no shape, and no data."""
ERASED: Final = -1
EXPIRED: Final = -2
"""As an edition, each is a tombstone."""
IMPORTED: Final = -1
"""The `hops` of an event that another system recorded."""

_UNREADABLE = b"\xc1"
_encode_message = msgspec.msgpack.Encoder().encode
_decode_message = msgspec.msgpack.Decoder(Message).decode


def encode_message(message: Message) -> bytes:
    return sealed(_encode_message(message))


def decode_message(body: bytes) -> Message:
    try:
        return _decode_message(unsealed(body))
    except (msgspec.DecodeError, UnicodeError, CorruptRecord) as error:
        raise CorruptRecord(f"a stored message is damaged ({error})") from error


def readable_message(component: str, key: str, body: bytes) -> Message:
    """Decode a stored message. One that is damaged, or is in another's lane, can only fail."""
    with suppress(CorruptRecord):
        message = decode_message(body)
        if not component or message.address == (component, key):
            return message
    return Message(component, key, SIGNAL, DAMAGED, DAMAGED, body, DAMAGED, 0)


def is_before(cursor: Cursor, head: Cursor) -> bool:
    return any(seen < last for seen, last in zip(cursor, head, strict=True))


class Heads(Struct):
    """Where each partition stands. Every commit raises the versions of those that it locked."""

    versions: list[int]
    positions: Cursor
    backlog: bool
    """Whether the inbox holds any row."""


class EventRow(Struct, gc=False):
    position: int
    """0 until it is written."""
    part: int
    component: str
    key: str
    sequence: int | None
    """None for a notice, which is listed with a stream but is no part of its history. Nor is
    the audit event of an edit, whose sequence is negative."""
    type: str
    payload: bytes
    correlation_id: str
    causation_id: str
    at: int
    hops: int
    trace: str | None
    checksum: int | None = None
    metadata: str | None = None

    @property
    def is_history(self) -> bool:
        return self.sequence is not None and self.sequence >= 0

    def check(self) -> "EventRow":
        """If it is damaged, make it one that no reader can take for an event."""
        if self.checksum is not None and self.checksum != of_event(self):
            self.type, self.payload, self.metadata = DAMAGED, _UNREADABLE, None
        return self


class JournalRow(EventRow, gc=False):
    """An event's whole row. The first event of a command may hold that too: `outcomes.py`."""

    command_type: str | None = None
    command: bytes | None = None
    command_events: int | None = None
    command_cause: str | None = None
    command_issuer: str | None = None
    command_checksum: int | None = None


class Outcome(Struct, array_like=True, gc=False):
    """The answer to one command. Its events are `first_sequence` up to `next_sequence`."""

    id: str
    component: str
    key: str
    type: str
    payload: bytes
    correlation_id: str
    cause: str | None
    at: int
    status: str
    first_sequence: int
    next_sequence: int
    issuer: str | None = None
    code: str | None = None
    reason: str | None = None
    refusal: str | None = None
    """The class and attributes of a subclass of `Rejected`."""
    checksum: int | None = None
    metadata: str | None = None

    def check(self) -> "Outcome":
        """If it is damaged, make it one that no reader can take for an answer."""
        if self.checksum not in (None, of_outcome(replace(self, checksum=None))):
            self.status, self.type, self.payload = DAMAGED, DAMAGED, _UNREADABLE
            self.metadata = None
        return self


class History(Struct, gc=False):
    """The events of a `Span`, in the form that is quickest to replay."""

    span: int
    """Its index among those that were asked for."""
    edition: int
    last: int
    """The last sequence of the whole stream, which may lie past the span."""
    widest: int
    """The size of the largest payload."""
    too_wide: int
    """The sequence of the first that is larger than the span allows, and was left out; or -1."""
    checked: int
    checksum: int
    """How many of them have a checksum, and the sum of the content of those."""
    types: str
    """Joined by commas."""
    payloads: bytes
    """End to end."""


class InboxRow(Struct, gc=False):
    """A stored message. `journal/inbox.py` defines its states, and makes every change of state."""

    id: int
    """0 until it is written."""
    part: int
    component: str
    key: str
    position: int | None
    body: bytes
    """Empty when it was read and is large: `Connection.fill` reads it."""
    due: int | None
    owner: str | None = None
    hold: str | None = None
    note: str | None = None
    discarded: int = 0
    attempts: int = 0
    first_failed: int = 0
    starts: int = 0
    """How far it is suspected of killing the process. See `engine/guards/poison.py`."""
    deadline: int = 0
    """When its job times out."""

    @classmethod
    def of(cls, message: Message, part: int, due: int | None) -> "InboxRow":
        body = encode_message(message)
        address = message.address
        return cls(0, part, *address, message.position, body, due, note=message.note)


class TimerRow(Struct, gc=False):
    component: str
    key: str
    name: str
    part: int
    due: int | None
    """None once it has fired, until its turn has run."""
    id: str
    body: bytes
    is_pause: int = 0
    """1 for a short wait of Sagacity's own, which is a span and no date."""


class LetterRow(Struct, gc=False):
    id: str
    part: int
    domain: str
    root: str
    component: str
    key: str
    message_id: str
    type: str
    correlation_id: str
    holds: int
    """1 if the message is still at the head of its lane, which waits behind it."""
    error: str
    traceback: str
    attempts: int
    first_failed: int
    last_failed: int
    body: bytes
    group_id: str = ""
    """The same for those of one component and one cause: `causes.py`."""


class WithdrawalRow(Struct, gc=False):
    """The dead letters that an actor has filed, and has no more use for."""

    domain: str
    root: str
    type: str
    data: bytes
    """A part of their payload."""


class ResolutionRow(Struct, gc=False):
    """The decision to replay a dead letter, or to discard it."""

    id: str
    discarded: int


class CursorRow(Struct, gc=False):
    component: str
    positions: Cursor | None
    """None while a rebuild waits to start. An empty list is written as the journal's start."""


class StoredCursor(Struct):
    component: str
    positions: str | None


class SnapshotRow(Struct, gc=False):
    component: str
    key: str
    next_sequence: int
    fingerprint: str
    state: bytes


class StatusRow(Struct, gc=False):
    """A label that instances can be listed by."""

    key: str
    component: str
    status: str
    awaits: str | None = None
    """What it has waited for longest."""
    since: int | None = None
    """When that wait began, or when it ended for good."""


class EditionRow(Struct, gc=False):
    """A stream that was rewritten so many times, or that is gone."""

    key: str
    component: str
    edition: int
    status: str | None
    """The last one of a run that has expired."""


class ComponentRow(Struct, gc=False):
    name: str
    stored_name: str
    kind: str
    current: int


class RevisionRow(Struct, gc=False):
    component: str
    digest: str
    place: int
    beat: int
    """It changes whenever a process with this revision shows that it is alive."""


class PermitRow(Struct, gc=False):
    """What one job has of one key of a limit."""

    component: str
    key: str
    job_component: str
    job_key: str
    part: int
    state: str
    place: int
    """Among those that wait."""
    since: int
    """When it was granted, or once it runs, when that was heard of."""


class ClockRow(Struct, gc=False):
    """How far a partition's stored waits have been moved, in all, for steps of the clock."""

    part: int
    back: int = 0
    forward: int = 0
    newest: int = 0
    """The time of the newest message when they were last moved back."""


class CommitCountRow(Struct, gc=False):
    """How many commits the application's database is known to have: `actors/transactions.py`."""

    component: str
    slot: int
    generation: int
    commits: int


TABLES: dict[type[Struct], tuple[str, int]] = {
    EventRow: ("stored_events", 1),
    JournalRow: ("stored_events", 1),
    Outcome: ("outcomes", 3),
    InboxRow: ("inbox", 1),
    TimerRow: ("timers", 3),
    LetterRow: ("letters", 1),
    StoredCursor: ("cursors", 1),
    SnapshotRow: ("snapshots", 2),
    StatusRow: ("statuses", 2),
    ComponentRow: ("components", 1),
    Shape: ("shapes", 3),
    RevisionRow: ("revisions", 2),
    PermitRow: ("permits", 4),
    ClockRow: ("clocks", 1),
    CommitCountRow: ("marks", 2),
    EditionRow: ("editions", 2),
}
"""The table of each row type, and how many of its first fields are the key."""
WHOLE_ROWS = {kind: table for kind, (table, _) in TABLES.items() if kind is not EventRow}
"""For each table, the one type that has all of its columns."""

Row = (
    ResolutionRow
    | WithdrawalRow
    | CursorRow
    | SnapshotRow
    | StatusRow
    | ComponentRow
    | Shape
    | RevisionRow
    | ClockRow
    | CommitCountRow
    | EditionRow
)
"""A row that replaces any earlier one with its key."""


class Changes(Struct):
    """All that one round of turns writes."""

    events: list[EventRow] = []
    outcomes: list[Outcome] = []
    new_ids: set[str] = set()
    """Of those, the ids that were made for their commands, and that no one else can know."""
    queued: list[InboxRow] = []
    amended: list[InboxRow] = []
    """Their messages stay as they are."""
    quieted: list[int] = []
    """The ids of messages that are no longer due, as they wait behind another."""
    consumed: list[int] = []
    letters: list[LetterRow] = []
    timers: dict[tuple[str, str, str], TimerRow | None] = {}
    """By component, key and name. None deletes."""
    rows: list[Row] = []

    def __bool__(self) -> bool:
        return any(astuple(self))

    def leaves_work(self) -> bool:
        """Whether a message or a timer may be due once this is written."""
        resolves = self.rows and any(isinstance(row, ResolutionRow) for row in self.rows)
        return bool(self.queued or self.amended or self.timers or resolves)
