"""The queries that the engine uses to load actors and find their work."""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from sagacity.codec.packing import pack
from sagacity.codec.shapes import Shape
from sagacity.journal import checksums, outcomes
from sagacity.journal.inbox import FOR_CODE
from sagacity.journal.records import (
    DAMAGED,
    DEAD,
    ClockRow,
    CommitCountRow,
    ComponentRow,
    Cursor,
    EditionRow,
    EventRow,
    Heads,
    History,
    InboxRow,
    LetterRow,
    Outcome,
    ProjectorRow,
    Queue,
    RevisionRow,
    SnapshotRow,
    StatusRow,
    StoredCursor,
    TimerRow,
    readable_message,
)
from sagacity.journal.sql import Connection, Row, Values, placeholders, select
from sagacity.model import Address, SourceEvent

ADDRESSES = "component text, key text"
SAME_ADDRESS = "t.component = v.component AND t.key = v.key"
SPANS = f"{ADDRESSES}, first int, stop int"
IN_SPAN = f"{SAME_ADDRESS} AND t.sequence >= v.first AND t.sequence < v.stop"
EVENT = select(EventRow, "e", paged=True)
_OF_NO_COMPONENT = "e.component NOT IN (SELECT stored_name FROM components)"
"""Matches an event whose `component` is damaged. Any subscriber may have been meant to get it."""
_AFTER_CODE_HOLDS = FOR_CODE[:-1] + chr(ord(FOR_CODE[-1]) + 1)
"""The first text that sorts after every hold that begins with `FOR_CODE`."""
_QUEUES = "component text, part int"
_SAME_QUEUE = "t.component = v.component AND t.part = v.part"

HISTORY_SPANS = f"span int, {SPANS}, widest int"
LAST_SEQUENCE = f"SELECT max(t.sequence) FROM stored_events t WHERE {SAME_ADDRESS}"
EDITION = f"SELECT t.edition FROM editions t WHERE {SAME_ADDRESS}"
_FIRST_SEQUENCE = (
    "coalesce((SELECT e.first_sequence FROM editions e "
    "WHERE e.component = v.component AND e.key = v.key), 0)"
)
HISTORY_ROWS = (
    "SELECT type, length(payload) AS size, "
    "CASE WHEN length(payload) > v.widest THEN sequence END AS too_wide, "
    "CASE WHEN length(payload) <= v.widest THEN payload END AS payload, "
    f"CASE WHEN length(payload) <= v.widest THEN checksum & {checksums.CONTENT} END AS checksum "
    f"FROM stored_events t WHERE {IN_SPAN} ORDER BY t.sequence"
)


class Span(NamedTuple):
    """A range of a stream's events to read, from the sequence `first` to just before `stop`.

    Payloads of more than `widest` bytes are left out.
    """

    component: str
    key: str
    first: int
    stop: int
    widest: int


class Earliest(Struct, gc=False):
    """When a queue's first message and its first timer are due."""

    component: str
    part: int
    message: int | None
    timer: int | None


class DueMessage(Struct, gc=False):
    """The id and address of an inbox row that is due."""

    id: int
    component: str
    key: str


class Correlation(Struct, gc=False):
    """The correlation id of a stream's first event, or None if the stream has no event."""

    component: str
    key: str
    id: str | None


class Session(ABC):
    """The engine's queries, run on one connection to the store."""

    def __init__(self, sql: Connection) -> None:
        self.sql = sql

    def heads(self) -> Heads:
        heads = "partition_heads ORDER BY part"
        sql = f"SELECT version, position, EXISTS (SELECT 1 FROM inbox) FROM {heads}"
        rows = self.sql.fetch(tuple[int, int, int], sql)
        versions, positions, backlog = zip(*rows, strict=True)
        return Heads(list(versions), list(positions), bool(backlog[0]))

    def horizon(self) -> int:
        """Return a position at or past every committed event. No event will later commit at or
        below that position."""
        return max(self.heads().positions)

    @abstractmethod
    def histories(self, spans: Sequence[Span]) -> list[History]:
        """Read the events of each span. The results come in any order.

        A span has no result if its stream ends before the span begins and has no `EditionRow`.
        """

    def feed(
        self, cursor: Cursor, heads: Cursor, components: Sequence[str], limit: int
    ) -> tuple[list[EventRow], Cursor]:
        """Return these components' next events, causes before effects, and the cursor after them.

        Rejection notices are left out. `heads` is where the partitions stood at one instant. An
        event past its own partition's head is left for the next call, even if its position is below
        the head of another partition.
        """
        behind = [(part, seen) for part, seen in enumerate(cursor) if seen < heads[part]]
        if not behind:
            return [], list(cursor)
        start, last = min(seen for _, seen in behind), max(heads[part] for part, _ in behind)
        # Skip the gap that removed events may have left.
        if last - start > limit and len(cursor) == 1:
            following = (
                "SELECT coalesce(min(position) - 1, $2) FROM stored_events WHERE position > $1"
            )
            (start,) = self.sql.fetch(int, following, [start, last])
        elif last - start > limit:
            # Skip to the next event: the cursor of a long-idle partition may be far below it.
            (start,) = self.sql.fetch(
                int,
                "SELECT coalesce(min((SELECT position FROM stored_events e "
                "WHERE (e.part, e.position) > (v.part, v.seen) "
                "ORDER BY e.part, e.position LIMIT 1)) - 1, $1) FROM v",
                [last],
                Values("part int, seen int", behind),
            )
        end = min(last, start + limit)
        seen, head = self.sql.element("$3", "e.part"), self.sql.element("$4", "e.part")
        rows = self.sql.fetch(
            EventRow,
            f"SELECT {EVENT} FROM stored_events e WHERE e.position > $1 AND e.position <= $2 "
            f"AND (e.component IN ({placeholders(components, 5)}) OR {_OF_NO_COMPONENT}) "
            "AND e.sequence IS NOT NULL "
            f"AND e.position > {seen} AND e.position <= {head} ORDER BY e.position",
            [start, end, list(cursor), list(heads), *components],
        )
        events = [row.check() for row in self.sql.page(rows)]
        if len(events) < len(rows):
            end = events[-1].position
        events = [row for row in events if row.component in components or row.type == DAMAGED]
        return events, [max(at, min(top, end)) for at, top in zip(cursor, heads, strict=True)]

    def event_at(self, position: int) -> EventRow | None:
        sql = f"SELECT {select(EventRow, 'e')} FROM stored_events e WHERE e.position = $1"
        return next(map(EventRow.check, self.sql.fetch(EventRow, sql, [position])), None)

    def events_of(self, outcomes: Sequence[Outcome]) -> list[EventRow]:
        """Return the events that these commands produced."""
        spans = [(o.component, o.key, o.first_sequence, o.next_sequence) for o in outcomes]
        sql = f"SELECT {select(EventRow, 't')} FROM {self.sql.joined(EventRow, IN_SPAN)}"
        return [row.check() for row in self.sql.fetch(EventRow, sql, values=Values(SPANS, spans))]

    def last_sequences(self, addresses: Sequence[Address]) -> set[tuple[str, str, int | None]]:
        """Each stream's address with the sequence of its last event, or None if it has no event."""
        sql = f"SELECT v.component, v.key, ({LAST_SEQUENCE}) FROM v"
        values = Values(ADDRESSES, addresses)
        return set(self.sql.fetch(tuple[str, str, int | None], sql, values=values))

    def correlations(self, addresses: Sequence[Address]) -> list[Correlation]:
        """The correlation id of each stream's first event, or None if it has no event."""
        first = f"stored_events t WHERE {SAME_ADDRESS} AND t.sequence = ({_FIRST_SEQUENCE})"
        # Without the cast, a value that damage has turned into a blob would fail the whole batch.
        id = f"SELECT CAST(t.correlation_id AS TEXT) FROM {first}"
        sql = f"SELECT v.component, v.key, ({id}) FROM v"
        return self.sql.fetch(Correlation, sql, values=Values(ADDRESSES, addresses))

    def snapshots(self, wanted: Sequence[tuple[str, str, str]]) -> list[SnapshotRow]:
        """Return the snapshots that match each (component, key, fingerprint).

        A large state is left empty, for `fill` to read.
        """
        match = f"{SAME_ADDRESS} AND t.fingerprint = v.fingerprint"
        snapshots = self.sql.joined(SnapshotRow, match)
        values = Values(f"{ADDRESSES}, fingerprint text", wanted)
        sql = f"SELECT {select(SnapshotRow, 't', paged=True)} FROM {snapshots}"
        return self.sql.fetch(SnapshotRow, sql, values=values)

    def outcomes(self, wanted: Sequence[tuple[str, str, str]]) -> list[Outcome]:
        """Return the outcomes of each (id, component, key), including commands that are dead
        letters.

        A dead letter appears as a `DEAD` outcome with the letter's id as `code`, its error as
        `reason` and its body as `payload`. Final outcomes come after all the `DEAD` ones.
        """
        letters = self.sql.joined(LetterRow, f"t.message_id = v.id AND {SAME_ADDRESS}")
        final, values = outcomes.named(self.sql, wanted)
        rows = self.sql.fetch(
            Outcome,
            "SELECT t.message_id, t.component, t.key, t.type, t.body, t.correlation_id, NULL, "
            f"t.last_failed, '{DEAD}', 0, 0, NULL, t.id, t.error, NULL, NULL, NULL FROM {letters} "
            f"UNION ALL {final}",
            values=values,
        )
        return sorted(map(Outcome.check, rows), key=lambda each: each.status != DEAD)

    def last_inbox_id(self) -> int:
        return self.sql.fetch(int, "SELECT coalesce(max(id), 0) FROM inbox")[0]

    def final_outcomes(self, wanted: Sequence[tuple[str, str, str]]) -> list[Outcome]:
        sql, values = outcomes.named(self.sql, wanted)
        return [row.check() for row in self.sql.fetch(Outcome, sql, values=values)]

    def editions(self, addresses: Sequence[Address]) -> list[EditionRow]:
        """Return the edition rows of the streams, among these, that have one."""
        sql = f"SELECT {select(EditionRow, 't')} FROM {self.sql.joined(EditionRow, SAME_ADDRESS)}"
        return self.sql.fetch(EditionRow, sql, values=Values(ADDRESSES, addresses))

    def earliest(self, queues: Sequence[Queue]) -> list[Earliest]:
        # Unlike min(), ORDER BY holds PostgreSQL's planner to the index on `due`.
        first = f"t WHERE {_SAME_QUEUE} AND t.due IS NOT NULL ORDER BY due LIMIT 1"
        return self.sql.fetch(
            Earliest,
            "SELECT v.component, v.part, "
            f"(SELECT due FROM inbox {first}), (SELECT due FROM timers {first}) FROM v",
            values=Values(_QUEUES, queues),
        )

    def due_messages(self, queues: Sequence[Queue], now: int, limit: int) -> list[DueMessage]:
        """Return up to `limit` due messages of each queue, oldest first."""
        match = f"{_SAME_QUEUE} AND t.due <= $1"
        due = self.sql.first_rows(InboxRow, match, "t.due, t.id", limit)
        sql = f"SELECT {select(DueMessage, 'i')} FROM {due} ORDER BY i.due, i.id"
        return self.sql.fetch(DueMessage, sql, [now], Values(_QUEUES, queues))

    def due_timers(self, queues: Sequence[Queue], now: int, limit: int) -> list[TimerRow]:
        """Return up to `limit` due timers of each queue, oldest first, and at most one page."""
        match = f"{_SAME_QUEUE} AND t.due <= $1"
        due = self.sql.first_rows(TimerRow, match, "t.due", limit)
        sql = f"SELECT {select(TimerRow, 'i', paged=True)} FROM {due} ORDER BY i.due, i.id"
        return self.sql.page(self.sql.fetch(TimerRow, sql, [now], Values(_QUEUES, queues)))

    def timer_ids(self, wanted: Sequence[tuple[str, str, str]]) -> set[str]:
        """The ids of the timers that are set under these (component, key, name)."""
        timers = self.sql.joined(TimerRow, f"{SAME_ADDRESS} AND t.name = v.name")
        values = Values(f"{ADDRESSES}, name text", wanted)
        return set(self.sql.fetch(str, f"SELECT t.id FROM {timers}", values=values))

    def holding_letters(self, lanes: Sequence[Address]) -> list[LetterRow]:
        """The dead letters that hold these lanes."""
        match = "t.root = v.key AND t.domain = v.component AND t.component = v.component"
        sql = f"SELECT {select(LetterRow, 't')} FROM {self.sql.joined(LetterRow, match)}"
        return self.sql.fetch(
            LetterRow, f"{sql} WHERE t.holds = 1", values=Values(ADDRESSES, lanes)
        )

    def _lanes(self, limit: int) -> str:
        # If this were ordered by id alone, PostgreSQL might walk its whole primary key to find the
        # lane. BETWEEN, unlike =, keeps the key in the ordering.
        match = "t.component = v.component AND t.key BETWEEN v.key AND v.key"
        return self.sql.first_rows(InboxRow, match, "t.key, t.id", limit)

    def lanes(self, addresses: Sequence[Address], limit: int) -> list[InboxRow]:
        """The first `limit` messages of each lane, in order."""
        sql = f"SELECT {select(InboxRow, 'i', paged=True)} FROM {self._lanes(limit)}"
        rows = self.sql.fetch(InboxRow, sql, values=Values(ADDRESSES, addresses))
        return sorted(rows, key=lambda row: row.id)

    def fill(self, row: InboxRow | SnapshotRow) -> int:
        return self.sql.fill(row)

    def held_for_other_code(self, components: Sequence[str], hold: str) -> set[int]:
        """Return the partitions that have a lane which another version of the code could not run.

        `hold` is the hold that this process's code would set.
        """
        sql = f"SELECT DISTINCT part FROM inbox WHERE {other_code(components)}"
        return set(self.sql.fetch(int, sql, [hold, *components]))

    def has_in_hand(self, component: str, parts: int, count: int) -> bool:
        """Whether a component has at least `count` messages in lanes that are neither failing nor
        held indefinitely. `parts` is the number of partitions."""
        heads = self.sql.first_rows(
            InboxRow, f"{_SAME_QUEUE} AND t.due IS NOT NULL", "t.due", count
        )
        lane = "SELECT 1 FROM inbox m WHERE m.component = i.component AND m.key = i.key"
        sizes = f"SELECT (SELECT count(*) FROM ({lane} LIMIT {count}) n) AS size FROM {heads}"
        sql = f"SELECT size FROM ({sizes} WHERE i.attempts = 0 LIMIT {count}) lanes"
        queues = Values(_QUEUES, [(component, part) for part in range(parts)])
        return sum(self.sql.fetch(int, sql, values=queues)) >= count

    def is_pending(self, component: str, position: int) -> bool:
        """Whether a subscriber still holds, in its inbox, an event at or before `position`."""
        sql = "SELECT 1 FROM inbox WHERE component = $1 AND position <= $2 LIMIT 1"
        return bool(self.sql.fetch(int, sql, [component, position]))

    def has_earlier(self, subscriber: str, source: Address, position: int) -> bool:
        """Whether a subscriber's inbox holds an event of the stream `source` before `position`."""
        test = f"component = $1 AND position < $2 AND {self.sql.contains('body', '$3')}"
        params = subscriber, position, b"".join(map(pack, source))
        return bool(self.sql.fetch(int, f"SELECT 1 FROM inbox WHERE {test} LIMIT 1", params))

    def has_settled(self, address: Address, final: Collection[str]) -> bool:
        """Whether an instance has a final status, and no stored message that can run."""
        found = self.sql.fetch(
            str,
            f"SELECT t.status FROM {self.sql.joined(StatusRow, SAME_ADDRESS)} "
            f"WHERE (SELECT count(*) FROM {self._lanes(1)} "
            "WHERE i.hold IS NULL OR i.due IS NOT NULL) = 0",
            values=Values(ADDRESSES, [address]),
        )
        return any(status in final for status in found)

    def rows(self, kind: type[Row]) -> Iterator[list[Row]]:
        """All the rows of a table, a page at a time."""
        return self.sql.pages(kind)

    def newest_message_time(self) -> int:
        """Return the time of the message that was last added to the inbox, or 0 if it is empty."""
        sql = f"SELECT {select(InboxRow, 'i')} FROM inbox i ORDER BY id DESC LIMIT 1"
        return sum(readable_message("", "", row.body).at for row in self.sql.fetch(InboxRow, sql))

    def clocks(self) -> dict[int, ClockRow]:
        rows = self.sql.fetch(ClockRow, f"SELECT {select(ClockRow, 'c')} FROM clocks c")
        return {row.part: row for row in rows}

    def has_pauses(self, components: Sequence[str]) -> bool:
        """Whether any of these components has a pending timer with `TimerRow.is_pause` set."""
        among = f"component IN ({placeholders(components)}) AND is_pause = 1 AND due + 0 > 0"
        return bool(self.sql.fetch(int, f"SELECT 1 FROM timers WHERE {among} LIMIT 1", components))

    def overdue_claims(self, queues: Sequence[Queue], now: int, limit: int) -> list[DueMessage]:
        """Return up to `limit` rows of each queue that have an owner whose time has run out."""
        match = f"{_SAME_QUEUE} AND t.due <= $1 AND t.owner IS NOT NULL"
        due = self.sql.first_rows(InboxRow, match, "t.due, t.id", limit)
        sql = f"SELECT {select(DueMessage, 'i')} FROM {due}"
        return self.sql.fetch(DueMessage, sql, [now], Values(_QUEUES, queues))

    def revisions(self) -> list[RevisionRow]:
        sql = f"SELECT {select(RevisionRow, 'r')} FROM revisions r ORDER BY component, digest"
        return self.sql.fetch(RevisionRow, sql)

    def commit_counts(self, component: str) -> list[CommitCountRow]:
        sql = f"SELECT {select(CommitCountRow, 'm')} FROM marks m WHERE component = $1"
        return self.sql.fetch(CommitCountRow, sql, [component])

    def missing_events(self, wanted: Sequence[SourceEvent]) -> list[SourceEvent]:
        """Return the wanted events that the store lacks.

        Events that erasure, expiry or `continue_as_new` removed do not count as missing.
        """
        event = f"stored_events t WHERE {SAME_ADDRESS} AND t.sequence = v.sequence AND t.at = v.at"
        test = f"(SELECT 1 FROM {event}) = 1 OR ({EDITION}) < 0 OR v.sequence < {_FIRST_SEQUENCE}"
        sql = f"SELECT component, key, sequence, at FROM v WHERE ({test}) IS NOT TRUE"
        values = Values(f"{ADDRESSES}, sequence int, at int", wanted)
        return [
            SourceEvent(*row) for row in self.sql.fetch(tuple[str, str, int, int], sql, (), values)
        ]

    def cursors(self) -> dict[str, Cursor | None]:
        rows = self.sql.fetch(StoredCursor, "SELECT component, positions FROM cursors")
        return {row.component: json.loads(row.positions or "null") for row in rows}

    def projectors(self) -> dict[str, ProjectorRow]:
        """The rows of the durable projectors that have not been retired, by stored name."""
        rows = f"SELECT {select(ProjectorRow, 'p')} FROM projectors p"
        sql = f"{rows} WHERE component IN (SELECT component FROM cursors)"
        return {row.component: row for row in self.sql.fetch(ProjectorRow, sql)}

    def shapes(self) -> list[Shape]:
        return self.sql.fetch(Shape, f"SELECT {select(Shape, 's')} FROM shapes s")

    def count_shapes(self) -> int:
        return self.sql.fetch(int, "SELECT count(*) FROM shapes")[0]

    def components(self) -> list[ComponentRow]:
        """Every name of every component that ever opened the store."""
        return self.sql.fetch(ComponentRow, f"SELECT {select(ComponentRow, 'c')} FROM components c")


def other_code(components: Sequence[str]) -> str:
    """Return the SQL condition for the inbox rows that `Session.held_for_other_code` looks for.

    The condition's parameters are `hold` and then the components.
    """
    among = f"component IN ({placeholders(components, 2)})"
    # A range lets the index skip the rows that are held as dead letters.
    return f"{among} AND hold > '{FOR_CODE}' AND hold < '{_AFTER_CODE_HOLDS}' AND hold <> $1"
