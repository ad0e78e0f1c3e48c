"""Rows of the store, as the rest of Sagacity sees them. Times are in microseconds."""

from contextlib import suppress
from typing import Final, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from sagacity.codec.shapes import Shape
from sagacity.errors import CorruptRecord
from sagacity.journal.checksums import of_event, of_outcome, sealed, unsealed
from sagacity.model import SIGNAL, Message

Cursor = list[int]
"""For each partition, the position of the last event that a reader has consumed."""


class Queue(NamedTuple):
    """A component's stored name and a partition: the unit in which due work is looked for."""

    component: str
    part: int


ACCEPTED: Final = "accepted"
REJECTED: Final = "rejected"
DEAD: Final = "dead"
"""The status of a command that is a dead letter, and so has no final outcome yet. Also the `hold`
of the inbox row that stops the letter's lane."""
# The states of a permit. `journal/permits.py` explains them.
WAITING: Final = "waiting"
GRANTED: Final = "granted"
LAPSED: Final = "lapsed"
RUNNING: Final = "running"
SPENT: Final = "spent"
DAMAGED: Final = "(damaged)"
"""Replaces the type of a message or event, or an outcome's status, if its checksum is wrong."""
REMOVED: Final = b"\x92\x00\xc0"
"""Replaces a payload that was erased or has expired. It encodes no shape and no data."""
ERASED: Final = -1
"""The `edition` of the tombstone that an erased stream leaves."""
EXPIRED: Final = -2
"""The `edition` of the tombstone that an expired run leaves."""
IMPORTED: Final = -1
"""The `hops` of an event that was imported from another system."""

QUEUES: Final = "sagacity.dlq"
"""The component whose events record how dead letters were resolved. Its keys are components."""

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
    """Decode a message that is stored in the lane of `component` and `key`, without raising.

    If the message is damaged, or is addressed to another lane, return a `DAMAGED` placeholder,
    whose handling can only fail. An empty `component` skips the check of the address.
    """
    with suppress(CorruptRecord):
        message = decode_message(body)
        if not component or message.address == (component, key):
            return message
    return Message(component, key, SIGNAL, DAMAGED, DAMAGED, body, DAMAGED, 0)


def is_before(cursor: Cursor, head: Cursor) -> bool:
    """Whether the cursor is behind the head in any partition."""
    return any(seen < last for seen, last in zip(cursor, head, strict=True))


class Heads(Struct):
    """Each partition's version and last event position. A commit raises the version of every
    partition that it locked."""

    versions: list[int]
    positions: Cursor
    backlog: bool
    """Whether the inbox holds any row."""


class EventRow(Struct, gc=False):
    """A stored event."""

    position: int
    """The event's position in the whole journal, or 0 until the event is written."""
    part: int
    component: str
    key: str
    sequence: int | None
    """The event's number in its stream, from 0. It is None for a rejection notice, and negative for
    the audit event of an erasure or a rewrite. Those two are listed with a stream, but are not part
    of its history."""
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
        """Verify the checksum and return the row. A damaged row gets the type `DAMAGED` and an
        unreadable payload, so that no reader mistakes it for an event."""
        if self.checksum is not None and self.checksum != of_event(self):
            self.type, self.payload, self.metadata = DAMAGED, _UNREADABLE, None
        return self


class JournalRow(EventRow, gc=False):
    """A whole row of `stored_events`. The row of a command's first event may also hold the command
    and its outcome: see `outcomes.py`."""

    command_type: str | None = None
    command: bytes | None = None
    command_events: int | None = None
    command_cause: str | None = None
    command_issuer: str | None = None
    command_checksum: int | None = None


class Outcome(Struct, array_like=True, gc=False):
    """The stored answer to one command. The command's events have the sequences from
    `first_sequence` to just before `next_sequence`."""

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
    """The exception's class and attributes, if a subclass of `Rejected` refused the command."""
    checksum: int | None = None
    metadata: str | None = None

    def check(self) -> "Outcome":
        """Verify the checksum and return the row. A damaged row gets the status `DAMAGED` and an
        unreadable payload, so that no reader mistakes it for an answer."""
        if self.checksum not in (None, of_outcome(replace(self, checksum=None))):
            self.status, self.type, self.payload = DAMAGED, DAMAGED, _UNREADABLE
            self.metadata = None
        return self


class LinkRow(Struct, gc=False):
    """Records where a command's data came from, if the command's `cause` does not say.

    Erasure, rewriting and expiry follow these links: see `maintenance/find_stream_data.py`.
    """

    origin: str
    """A stream as "component/key", or the id of a message."""
    id: str
    """Empty if `origin` is a correlation id, and the link says that an erased stream took part."""
    component: str
    key: str


def resolution_links(id: str, domain: str, root: str, message_id: str) -> list[LinkRow]:
    """Link the command that resolves a dead letter, and so quotes the letter's error, to the
    letter's stream and to the message that failed."""
    return [LinkRow(origin, id, QUEUES, domain) for origin in (f"{domain}/{root}", message_id)]


class History(Struct, gc=False):
    """The events of a `Span`, in the form that is quickest to replay."""

    span: int
    """The index of the span in the list that the caller asked for."""
    edition: int
    last: int
    """The last sequence of the whole stream, which may lie past the span."""
    widest: int
    """The size of the largest payload."""
    too_wide: int
    """The sequence of the first event whose payload was left out for exceeding the span's size
    limit, or -1."""
    checked: int
    """How many of the events have a checksum."""
    checksum: int
    """The sum of the `CONTENT` halves of the events' checksums."""
    types: str
    """The events' type names, joined by commas."""
    payloads: bytes
    """The events' payloads, concatenated."""


class InboxRow(Struct, gc=False):
    """A stored message. `journal/inbox.py` defines its states, and makes every change of state."""

    id: int
    """The row's id, which orders its lane, or 0 until the row is written."""
    part: int
    component: str
    key: str
    position: int | None
    body: bytes
    """The encoded message. Paged queries leave a large body empty, for `Connection.fill` to
    read."""
    due: int | None
    owner: str | None = None
    hold: str | None = None
    note: str | None = None
    discarded: int = 0
    attempts: int = 0
    first_failed: int = 0
    starts: int = 0
    """How strongly the message is suspected of crashing a process: `engine/guards/poison.py`."""
    deadline: int = 0
    """Above 0 once the message is claimed as a job, and -1 if it is a grant that is void."""

    @classmethod
    def of(cls, message: Message, part: int, due: int | None) -> "InboxRow":
        body = encode_message(message)
        address = message.address
        return cls(0, part, *address, message.position, body, due, note=message.note)


class TimerRow(Struct, gc=False):
    """A named timer of an actor, with the message that it delivers."""

    component: str
    key: str
    name: str
    part: int
    due: int | None
    """When the timer fires. It is None between the firing and the turn that handles the message."""
    id: str
    body: bytes
    is_pause: int = 0
    """1 for a short wait that Sagacity itself set. Such a wait is a duration and not a date, so it
    is moved when the clock jumps."""


class LetterRow(Struct, gc=False):
    """A dead letter: a message that has used up its attempts, with its last error."""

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
    """1 if the message is still the first of its lane, and blocks the messages behind it."""
    error: str
    traceback: str
    attempts: int
    first_failed: int
    last_failed: int
    body: bytes
    group_id: str = ""
    """An id shared by the letters that have the same component and cause: see `causes.py`."""
    site: str | None = None
    """Where the error was raised: an `ErrorSite` as JSON. None if the letter has no traceback."""


class WithdrawalRow(Struct, gc=False):
    """A request to delete dead letters that an actor filed and no longer needs."""

    domain: str
    root: str
    type: str
    data: bytes
    """The packed data that a letter's payload must have for the letter to be deleted."""


class ResolutionRow(Struct, gc=False):
    """The decision to replay a dead letter, or to discard it."""

    id: str
    discarded: int


class CursorRow(Struct, gc=False):
    """A subscriber's new cursor, to be written."""

    component: str
    positions: Cursor | None
    """The cursor, or None while a rebuild waits to start. An empty list means the journal's
    start."""


class StoredCursor(Struct):
    """A row of `cursors` as it is stored, with its positions as JSON."""

    component: str
    positions: str | None


class SnapshotRow(Struct, gc=False):
    """An actor's state just before `next_sequence`, valid for the code with `fingerprint`."""

    component: str
    key: str
    next_sequence: int
    fingerprint: str
    state: bytes


class StatusRow(Struct, gc=False):
    """The status of an instance, such as a workflow run, by which instances are listed."""

    key: str
    component: str
    status: str
    awaits: str | None = None
    """The kind of thing for which the instance has been waiting longest."""
    since: int | None = None
    """When that wait began or, for an instance that has finished, when it finished."""
    started: int = 0
    """When the run was started, or 0 if it has not been."""
    is_cancelled: int = 0
    metadata: str | None = None


class LabelRow(Struct, gc=False):
    """One name and value of a run's metadata, as a digest, by which the run can be found."""

    label: bytes
    started: int
    key: str
    component: str


class EditionRow(Struct, gc=False):
    """How many times a stream was rewritten or a run has continued as new, or a tombstone if it is
    `ERASED` or `EXPIRED`."""

    key: str
    component: str
    edition: int
    status: str | None
    """The final status of a run that has expired."""
    first_sequence: int = 0
    """The sequence at which a replay begins: the first of a run's current generation."""


class ReplyRow(Struct, gc=False):
    """The reply that an earlier generation of a run gave to the ask with this id."""

    component: str
    key: str
    id: str
    reply: bytes


class GenerationRow(Struct, gc=False):
    """A request to make a run's history begin at a generation: see `generations.py`."""

    component: str
    key: str
    generation: int
    first_sequence: int
    other_subscribers: frozenset[str]
    """The subscribers that are known not to follow the run's workflow."""
    own_signals: frozenset[str] = frozenset()
    """The types of the messages that only Sagacity sends, and never sends twice."""
    replies: dict[str, bytes] = {}
    """The encoded replies of the generation that is over, by the ids of their asks."""
    tombstones: tuple[str, str, str] | None = None
    """For a cron: its workflow, and the exclusive bounds of the ids whose tombstones are to go."""


class ComponentRow(Struct, gc=False):
    """A name that a component has had. `current` is 1 for the component's latest name."""

    name: str
    stored_name: str
    kind: str
    current: int


class RevisionRow(Struct, gc=False):
    """One revision of a workflow's definition, identified by its digest."""

    component: str
    digest: str
    place: int
    """The revision number: revisions are numbered in the order in which the store first saw
    them."""
    beat: int
    """A heartbeat, which processes that run this revision change to show that they are alive."""


class LeaseRow(Struct, gc=False):
    """A process's right to hold attempts of the runs in one partition."""

    holder: str
    part: int
    due: int
    """When the lease becomes overdue or, if it is overdue already, when it may be taken over."""
    term: int
    """The length of time for which the holder renews the lease."""
    is_overdue: int = 0


class HoldRow(Struct, gc=False):
    """What a process holds under a lease: the running attempts of one run, or one permit."""

    holder: str
    component: str
    key: str
    ticket: int
    """The ticket under which the run asked for the permit, or 0 in the row of a run's attempts."""
    part: int
    attempts: int = 0
    limit_name: str | None = None
    limit_key: str | None = None
    shift: int = 0
    """How far the clock has jumped forward since the row was added."""
    stopped: str | None = None
    """The tickets of the attempts that the run has withdrawn, separated by spaces."""
    beating: str | None = None
    """The tickets of the attempts whose heartbeats move their deadlines, separated by spaces."""


class ItemRow(Struct, gc=False):
    """A value that an attempt or a workflow's body has emitted to its run's stream."""

    component: str
    key: str
    position: int
    ticket: int
    step: str
    attempt: int
    """The number of the attempt, which is negative for an attempt of the step's compensation."""
    value: bytes


class EmissionRow(Struct, gc=False):
    """Values that a run's body has emitted. Writing this stores them as the run's next items."""

    component: str
    key: str
    values: list[bytes]


class ItemHeadRow(Struct, gc=False):
    """The position of a run's last item, and the version that its commit gave the partition."""

    component: str
    key: str
    part: int
    version: int
    position: int


class QueuedRunRow(Struct, gc=False):
    """A run's place in a queue, with the number of its attempts that wait there."""

    component: str
    key: str
    queue: str
    """Names what the attempts wait for: a worker (a name in `POOLS`), a time (`DELAY`), or a permit
    (`FOR_LIMIT` followed by the limit's name)."""
    part: int
    place: int
    """Orders the queue. It is about the time at which the run joined the queue."""
    attempts: int
    note: str | None
    """Why the first of the attempts has to wait, for `status()` to show."""
    revision: int
    """The number of the workflow revision that the run belongs to."""


class PermitRow(Struct, gc=False):
    """An attempt's permit, or its request for a permit, under one key of a limit."""

    component: str
    key: str
    job_component: str
    job_key: str
    part: int
    state: str
    place: int
    """The attempt's position in the queue, or the number of a start."""
    since: int
    """When the permit was asked for or granted, or when the limit learned of a start."""


class ClockRow(Struct, gc=False):
    """The total amounts by which a partition's stored waits were moved to offset clock jumps."""

    part: int
    back: int = 0
    forward: int = 0
    newest: int = 0
    """The time of the newest stored message when the waits were last moved back."""


DELETIONS_SLOT = -2
"""The `slot` of the row that counts the deletions of a workflow's step rows."""


class CommitCountRow(Struct, gc=False):
    """How many of a component's commits the application's database is known to have. See
    `components/transactions.py`."""

    component: str
    slot: int
    generation: int
    commits: int


class ProjectorRow(Struct, gc=False):
    """Which edits would leave a durable projector out of date. See `components/edits.py`."""

    component: str
    unhandled: str
    """A JSON list of the edits that it has no handler for, such as "account/Erased"."""
    missed: str | None
    """The latest such edit since the projector was last rebuilt."""


class Table(NamedTuple):
    """The table that stores a row type."""

    name: str
    key_length: int
    """How many of the row type's first fields form the table's key."""


TABLES: dict[type[Struct], Table] = {
    EventRow: Table("stored_events", 1),
    JournalRow: Table("stored_events", 1),
    Outcome: Table("outcomes", 3),
    InboxRow: Table("inbox", 1),
    TimerRow: Table("timers", 3),
    LetterRow: Table("letters", 1),
    StoredCursor: Table("cursors", 1),
    SnapshotRow: Table("snapshots", 2),
    StatusRow: Table("statuses", 2),
    ReplyRow: Table("past_replies", 3),
    LinkRow: Table("links", 4),
    LabelRow: Table("run_labels", 4),
    ComponentRow: Table("components", 1),
    Shape: Table("shapes", 3),
    RevisionRow: Table("revisions", 2),
    PermitRow: Table("permits", 4),
    ClockRow: Table("clocks", 1),
    CommitCountRow: Table("marks", 2),
    EditionRow: Table("editions", 2),
    ProjectorRow: Table("projectors", 1),
    LeaseRow: Table("leases", 1),
    HoldRow: Table("holds", 4),
    QueuedRunRow: Table("queued_runs", 3),
    ItemRow: Table("items", 3),
    ItemHeadRow: Table("item_heads", 2),
}
WHOLE_ROWS = {kind: table for kind, (table, _) in TABLES.items() if kind is not EventRow}
"""The row types that have all the columns of their table, each with the table's name."""

Row = (
    ResolutionRow
    | WithdrawalRow
    | CursorRow
    | SnapshotRow
    | StatusRow
    | LabelRow
    | LinkRow
    | GenerationRow
    | EmissionRow
    | ComponentRow
    | Shape
    | RevisionRow
    | ClockRow
    | CommitCountRow
    | EditionRow
    | ProjectorRow
    | LeaseRow
)
"""A row for `Changes.rows`. Writing it replaces any earlier row with the same key, except that a
resolution, a withdrawal, a generation or an emission is carried out instead of being stored."""


class Changes(Struct):
    """Everything that one round of turns writes to the store."""

    events: list[EventRow] = []
    outcomes: list[Outcome] = []
    new_ids: set[str] = set()
    """The ids in `outcomes` that were generated for their commands, so no one else can know
    them."""
    queued: list[InboxRow] = []
    amended: list[InboxRow] = []
    """Inbox rows whose delivery state has changed. Their bodies are not written again."""
    quieted: list[int] = []
    """The ids of inbox rows that are no longer due, because they now wait behind another row."""
    consumed: list[int] = []
    letters: list[LetterRow] = []
    timers: dict[tuple[str, str, str], TimerRow | None] = {}
    """The timers to set, by component, key and name. A value of None deletes the timer."""
    rows: list[Row] = []

    def __bool__(self) -> bool:
        return bool(self.events) or any(astuple(self))

    def leaves_work(self) -> bool:
        """Whether a message or a timer may be due once these changes are written."""
        resolves = self.rows and any(isinstance(row, ResolutionRow) for row in self.rows)
        return bool(self.queued or self.amended or self.timers or resolves)
