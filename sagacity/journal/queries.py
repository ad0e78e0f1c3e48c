"""The queries that run actors."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from sagacity.journal.records import DEAD, Cursor, EventRow, Heads, InboxRow, Outcome
from sagacity.journal.sql import Sql, Values, marks
from sagacity.model import Address

HISTORY_PAGE = 5_000
PAGE_BYTES = 8 * 1024 * 1024


def if_small(column: str) -> str:
    """Read large blobs as empty, so that a page of many rows has a bounded size."""
    return f"CASE WHEN length({column}) <= 8192 THEN {column} ELSE substr({column}, 1, 0) END"


EVENT_KINDS = "......b....."
EVENT_COLUMNS = (
    f"e.position, e.part, e.component, e.key, e.sequence, e.type, {if_small('e.payload')}, "
    "e.correlation_id, e.causation_id, e.at, e.hops, e.trace"
)
OUTCOME_KINDS = "....b........."
INBOX_COLUMNS = (
    f"i.id, i.component, i.key, i.due, i.owner, i.hold, i.note, i.discarded, {if_small('i.body')}"
)
ADDRESSES = "component text, key text"
SAME_ADDRESS = "t.component = v.component AND t.key = v.key"
QUEUES = "component text, part int"


class Reads(Sql):
    def heads(self) -> Heads:
        rows = self.fetch(
            "...",
            "SELECT version, position, EXISTS (SELECT 1 FROM inbox) FROM partitions ORDER BY part",
        )
        return Heads([row[0] for row in rows], [row[1] for row in rows], bool(rows[0][2]))

    @abstractmethod
    def histories(self, spans: Sequence[tuple[str, str, int, int]]) -> Sequence[Sequence[Any]]:
        """For each (component, key, first, end) that has events, in any order: component, key,
        the events' types joined by commas, their payloads end to end, and the last sequence."""

    @abstractmethod
    def feed(
        self, cursor: Cursor, heads: Cursor, components: Sequence[str], limit: int
    ) -> tuple[list[EventRow], Cursor]:
        """The next events of these components, causes before effects, and the cursor after them.

        Notices are left out. `heads` is where the partitions stood at one instant.
        """

    def snapshots(self, wanted: Sequence[tuple[str, str, str]]) -> Sequence[Sequence[Any]]:
        """Component, key, next sequence and state, for those whose fingerprint matches."""
        snapshots = self.joined("snapshots", f"{SAME_ADDRESS} AND t.fingerprint = v.fingerprint")
        return self.fetch(
            "...b",
            f"SELECT t.component, t.key, t.next_sequence, t.state FROM {snapshots}",
            values=Values(f"{ADDRESSES}, fingerprint text", wanted),
        )

    def outcomes(self, wanted: Sequence[tuple[str, str, str]]) -> list[Outcome]:
        """The answers to (id, component, key). A final outcome comes after a dead letter's,
        which has the letter's id as `code`, its error as `reason` and its body as `payload`."""
        letters = self.joined("letters", f"t.message_id = v.id AND {SAME_ADDRESS}")
        outcomes = self.joined("outcomes", f"t.id = v.id AND {SAME_ADDRESS}")
        rows = self.fetch(
            OUTCOME_KINDS,
            "SELECT t.message_id, t.component, t.key, t.type, t.body, t.correlation_id, NULL, "
            f"t.last_failed, '{DEAD}', 0, 0, NULL, t.id, t.error FROM {letters} "
            f"UNION ALL SELECT t.* FROM {outcomes}",
            values=Values(f"id text, {ADDRESSES}", wanted),
        )
        return sorted((Outcome(*row) for row in rows), key=lambda each: each.status != DEAD)

    def earliest(self, queues: Sequence[tuple[str, int]]) -> Sequence[Sequence[Any]]:
        """Component, partition, and when its first message and its first timer are due."""
        # Unlike min(), ORDER BY holds PostgreSQL's planner to the index on `due`.
        first = (
            "(SELECT due FROM {} t WHERE t.component = v.component AND t.part = v.part "
            "AND t.due IS NOT NULL ORDER BY due LIMIT 1)"
        )
        return self.fetch(
            "....",
            f"SELECT v.component, v.part, {first.format('inbox')}, {first.format('timers')} FROM v",
            values=Values(QUEUES, queues),
        )

    def _due_in(self, table: str, order: str, limit: int) -> str:
        match = "t.component = v.component AND t.part = v.part AND t.due <= ?"
        return self.first_rows(table, match, order, limit)

    def due(
        self, queues: Sequence[tuple[str, int]], now: int, limit: int
    ) -> Sequence[Sequence[Any]]:
        """Id, component and key of up to `limit` due messages of each queue, oldest first."""
        source = self._due_in("inbox", "t.due, t.id", limit)
        sql = f"SELECT i.id, i.component, i.key FROM {source} ORDER BY i.due, i.id"
        return self.fetch("...", sql, [now], Values(QUEUES, queues))

    def due_timers(
        self, queues: Sequence[tuple[str, int]], now: int, limit: int
    ) -> list[tuple[str, str, str, str, bytes]]:
        """Component, key, name, id and message of due timers, oldest first."""
        rows = self.fetch(
            "....b",
            f"SELECT i.component, i.key, i.name, i.id, {if_small('i.body')} "
            f"FROM {self._due_in('timers', 't.due', limit)} ORDER BY i.due, i.id",
            [now],
            Values(QUEUES, queues),
        )
        timers, size = [], 0
        for component, key, name, id, body in rows:
            if not body:
                sql = "SELECT body FROM timers WHERE component = ? AND key = ? AND name = ?"
                body = self.fetch("b", sql, [component, key, name])[0][0]
            timers.append((component, key, name, id, body))
            if (size := size + len(body)) > PAGE_BYTES:
                break
        return timers

    def timer_ids(self, wanted: Sequence[tuple[str, str, str]]) -> set[str]:
        """The ids of the timers that are set under these (component, key, name)."""
        timers = self.joined("timers", f"{SAME_ADDRESS} AND t.name = v.name")
        values = Values(f"{ADDRESSES}, name text", wanted)
        rows = self.fetch(".", f"SELECT t.id FROM {timers}", values=values)
        return {row[0] for row in rows}

    def lanes(self, addresses: Sequence[Address], limit: int) -> list[InboxRow]:
        """The first `limit` messages of each lane, in order."""
        sql = f"SELECT {INBOX_COLUMNS} FROM {self.first_rows('inbox', SAME_ADDRESS, 't.id', limit)}"
        rows = self.fetch("........b", sql, values=Values(ADDRESSES, addresses))
        return [InboxRow(*row) for row in sorted(rows, key=lambda row: row[0])]

    def body(self, row: int) -> bytes:
        body: bytes = self.fetch("b", "SELECT body FROM inbox WHERE id = ?", [row])[0][0]
        return body

    def held_for_other_code(self, components: Sequence[str], hold: str) -> set[int]:
        """The partitions with a lane that code other than `hold` could not read."""
        sql = f"SELECT DISTINCT part FROM inbox WHERE {other_code(components)}"
        return {row[0] for row in self.fetch(".", sql, [*components, hold])}

    def cursors(self) -> dict[str, tuple[Cursor | None, str | None]]:
        """Each subscriber's cursor (None while it awaits a reset), and why it is stalled."""
        rows = self.fetch("...", "SELECT component, positions, note FROM cursors")
        return {name: (at and json.loads(at), note) for name, at, note in rows}

    def components(self) -> Sequence[Sequence[Any]]:
        """Name, stored name, kind, and whether the name is current, of all that ever opened it."""
        return self.fetch("....", "SELECT name, stored_name, kind, current FROM components")

    def whole_events(self, rows: Sequence[Sequence[Any]]) -> list[EventRow]:
        """Fill in large payloads. The list is cut short once they pass the size of a page."""
        events = [EventRow(*row) for row in rows]
        size = 0
        for index, event in enumerate(events):
            if not event.payload:
                if size > PAGE_BYTES:
                    return events[:index]
                sql = "SELECT payload FROM events WHERE position = ?"
                event.payload = self.fetch("b", sql, [event.position])[0][0]
                size += len(event.payload)
        return events


def other_code(components: Sequence[str]) -> str:
    # Holds for code are "code:" and a fingerprint; the range keeps dead letters out of the scan.
    return f"component IN ({marks(components)}) AND hold > 'code:' AND hold < 'code;' AND hold <> ?"
