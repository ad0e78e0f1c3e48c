"""The queries that answer people: listings, counts and backlogs."""

from collections.abc import Collection, Sequence
from typing import Any

from sagacity.codec.packing import pack
from sagacity.journal.queries import (
    ADDRESSES,
    EVENT_COLUMNS,
    EVENT_KINDS,
    OUTCOME_KINDS,
    SAME_ADDRESS,
    Reads,
)
from sagacity.journal.records import DEAD, Cursor, EventRow, LetterRow, Outcome
from sagacity.journal.sql import Values, marks
from sagacity.model import Address

Conditions = dict[str, object]
"""SQL conditions, each with its parameter or a tuple of them. One with None is left out."""


def where(conditions: Conditions) -> tuple[str, list[object]]:
    given = {sql: value for sql, value in conditions.items() if value is not None}
    params = [p for each in given.values() for p in (each if isinstance(each, tuple) else [each])]
    return " AND ".join(given) or "1 = 1", params


class Reports(Reads):
    def events(self, conditions: Conditions, order: str, limit: int) -> list[EventRow]:
        test, params = where(conditions)
        sql = f"SELECT {EVENT_COLUMNS} FROM events e WHERE {test} ORDER BY {order} LIMIT ?"
        return self.whole_events(self.fetch(EVENT_KINDS, sql, [*params, limit]))

    def notices(self, component: str, key: str) -> list[int]:
        """The positions of a stream's notices."""
        sql = "SELECT position FROM events WHERE key = ? AND component = ? AND sequence IS NULL"
        return sorted(row[0] for row in self.fetch(".", sql, [key, component]))

    def events_of(self, outcomes: Sequence[Outcome]) -> list[EventRow]:
        spans = [(o.component, o.key, o.first_sequence, o.next_sequence) for o in outcomes]
        match = f"{SAME_ADDRESS} AND t.sequence >= v.first AND t.sequence < v.stop"
        rows = self.fetch(
            EVENT_KINDS,
            f"SELECT t.* FROM {self.joined('events', match)}",
            values=Values(f"{ADDRESSES}, first int, stop int", spans),
        )
        return [EventRow(*row) for row in rows]

    def correlated_outcomes(self, correlation_id: str, limit: int) -> list[Outcome]:
        # A command that starts its own correlation shares its id, and needs no second index.
        rows = self.fetch(
            OUTCOME_KINDS,
            "SELECT * FROM outcomes WHERE id = ? AND correlation_id = id UNION ALL "
            "SELECT * FROM outcomes WHERE correlation_id = ? AND correlation_id <> id "
            "ORDER BY at LIMIT ?",
            [correlation_id, correlation_id, limit],
        )
        return [Outcome(*row) for row in rows]

    def queued_with(self, text: str, limit: int) -> Sequence[Sequence[Any]]:
        """Body, owner, note, and the hold on the lane, of stored messages with a field of `text`.

        A dead letter's own row is left out. This scans: an index would tax every message.
        """
        return self.fetch(
            "b...",
            "SELECT t.body, t.owner, t.note, (SELECT h.hold FROM inbox h WHERE "
            "h.component = t.component AND h.key = t.key ORDER BY h.id LIMIT 1) FROM inbox t "
            f"WHERE {self.body_holds} AND coalesce(t.hold, '') <> '{DEAD}' ORDER BY t.id LIMIT ?",
            [pack(text), limit],
        )

    def timers_with(self, text: str, limit: int) -> list[bytes]:
        """The bodies of pending timers with a field of `text`."""
        sql = f"SELECT t.body FROM timers t WHERE t.due IS NOT NULL AND {self.body_holds} LIMIT ?"
        return [row[0] for row in self.fetch("b", sql, [pack(text), limit])]

    def times_at(self, positions: Sequence[int]) -> dict[int, int | None]:
        """When the first event at or past each position was recorded."""
        rows = self.fetch(
            "..",
            "SELECT v.position, (SELECT e.at FROM events e WHERE e.position >= v.position "
            "ORDER BY e.position LIMIT 1) FROM v",
            values=Values("position int", [(each,) for each in positions]),
        )
        return {row[0]: row[1] for row in rows}

    def streams(self, after: tuple[str, str], limit: int) -> Sequence[Sequence[Any]]:
        """Key, component, number of events and last sequence of the streams past `after`."""
        return self.fetch(
            "....",
            "SELECT key, component, count(sequence), max(sequence) FROM events "
            "WHERE (key, component) > (?, ?) GROUP BY key, component "
            "ORDER BY key, component LIMIT ?",
            [*after, limit],
        )

    def snapshot_marks(self, addresses: Sequence[tuple[str, str]]) -> Sequence[Sequence[Any]]:
        """Component, key, next sequence and fingerprint of these streams' snapshots."""
        return self.fetch(
            "....",
            "SELECT t.component, t.key, t.next_sequence, t.fingerprint "
            f"FROM {self.joined('snapshots', SAME_ADDRESS)}",
            values=Values(ADDRESSES, addresses),
        )

    def snapshots_without_events(self) -> Sequence[Sequence[Any]]:
        """Component and key of snapshots whose stream is gone."""
        return self.fetch(
            "..",
            "SELECT s.component, s.key FROM snapshots s WHERE NOT EXISTS (SELECT 1 FROM events e "
            "WHERE e.key = s.key AND e.component = s.component AND e.sequence IS NOT NULL)",
        )

    def count_until(self, component: str, key: str, at: int) -> int:
        """How many events a stream had at a time."""
        sql = "SELECT max(sequence) FROM events WHERE key = ? AND component = ? AND at <= ?"
        last = self.fetch(".", sql, [key, component, at])[0][0]
        return 0 if last is None else int(last) + 1

    def letters(self, conditions: Conditions, limit: int) -> list[tuple[LetterRow, int]]:
        """Dead letters, oldest first, each with the number of messages held behind it."""
        test, params = where(conditions)
        rows = self.fetch(
            "...............b.",
            "SELECT l.*, CASE WHEN l.holds = 1 THEN (SELECT count(*) - 1 FROM inbox i "
            "WHERE i.component = l.component AND i.key = l.key) ELSE 0 END "
            f"FROM letters l WHERE {test} ORDER BY l.id LIMIT ?",
            [*params, limit],
        )
        return [(LetterRow(*row[:-1]), row[-1]) for row in rows]

    def letter_counts(self) -> dict[str, int]:
        rows = self.fetch("..", "SELECT domain, count(*) FROM letters GROUP BY domain")
        return {row[0]: row[1] for row in rows}

    def letter_groups(self, conditions: Conditions, limit: int) -> Sequence[Sequence[Any]]:
        """Domain, component, error, count, first and last failure and oldest id, most first."""
        test, params = where(conditions)
        return self.fetch(
            ".......",
            "SELECT l.domain, l.component, l.error, count(*), min(l.first_failed), "
            f"max(l.last_failed), min(l.id) FROM letters l WHERE {test} "
            "GROUP BY l.domain, l.component, l.error ORDER BY 4 DESC, 7 LIMIT ?",
            [*params, limit],
        )

    def backlogs(self) -> Sequence[Sequence[Any]]:
        """Component, stored messages, lanes that wait for code, and one such lane's reason."""
        return self.fetch(
            "....",
            f"SELECT component, count(*), count(CASE WHEN hold <> '{DEAD}' THEN 1 END), "
            "max(note) FROM inbox GROUP BY component",
        )

    def timer_counts(self, now: int) -> Sequence[Sequence[Any]]:
        """Component, pending timers, and how many of them are overdue."""
        return self.fetch(
            "...",
            "SELECT component, count(*), count(CASE WHEN due < ? THEN 1 END) FROM timers "
            "WHERE due IS NOT NULL GROUP BY component",
            [now],
        )

    def lag(self, cursor: Cursor, components: Sequence[str] | None) -> int:
        """How many events lie past a cursor: of these components, or of any."""
        among = "" if components is None else f" AND t.component IN ({marks(components)})"
        match = f"t.part = v.part AND t.position > v.seen AND t.sequence IS NOT NULL{among}"
        rows = self.fetch(
            ".",
            f"SELECT count(*) FROM {self.joined('events', match)}",
            components or (),
            Values("part int, seen int", list(enumerate(cursor))),
        )
        return int(rows[0][0])

    def is_pending(self, component: str, position: int) -> bool:
        """Whether a subscriber still holds, in its inbox, an event at or before `position`."""
        sql = "SELECT 1 FROM inbox WHERE component = ? AND position <= ? LIMIT 1"
        return bool(self.fetch(".", sql, [component, position]))

    def statuses(self, conditions: Conditions, limit: int) -> Sequence[Sequence[Any]]:
        """Key, component and status of labelled instances, ordered by key and component."""
        test, params = where(conditions)
        sql = f"SELECT key, component, status FROM statuses WHERE {test} ORDER BY key, component"
        return self.fetch("...", f"{sql} LIMIT ?", [*params, limit])

    def has_settled(self, address: Address, final: Collection[str]) -> bool:
        """Whether an instance has a final status, and no stored message that can run."""
        head = self.first_rows("inbox", SAME_ADDRESS, "t.id", 1)
        rows = self.fetch(
            "..",
            f"SELECT t.status, (SELECT count(*) FROM {head} WHERE i.hold IS NULL) "
            f"FROM {self.joined('statuses', SAME_ADDRESS)}",
            values=Values(ADDRESSES, [address]),
        )
        return any(status in final and not runnable for status, runnable in rows)

    def status_counts(self) -> Sequence[Sequence[Any]]:
        """Component, status and number of instances."""
        sql = "SELECT component, status, count(*) FROM statuses GROUP BY status, component"
        return self.fetch("...", sql)
