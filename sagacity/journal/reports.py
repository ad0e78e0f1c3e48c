"""The queries that answer people: listings, counts and backlogs."""

from collections.abc import Sequence
from typing import Any

from sagacity.journal.reads import ADDRESSES, EVENT_COLUMNS, EVENT_KINDS, OUTCOME_KINDS, Reads
from sagacity.journal.records import DEAD, Cursor, EventRow, LetterRow, Outcome
from sagacity.journal.sql import Values, marks

Conditions = dict[str, object]
"""SQL conditions, each with its parameter. One whose parameter is None is left out."""


def where(conditions: Conditions) -> tuple[str, list[object]]:
    given = {sql: value for sql, value in conditions.items() if value is not None}
    return " AND ".join(given) or "1 = 1", list(given.values())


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
        rows = self.fetch(
            EVENT_KINDS,
            "SELECT e.* FROM v CROSS JOIN events e WHERE e.key = v.key AND "
            "e.component = v.component AND e.sequence >= v.first AND e.sequence < v.stop",
            values=Values(f"{ADDRESSES}, first int, stop int", spans),
        )
        return [EventRow(*row) for row in rows]

    def correlated_outcomes(self, correlation_id: str) -> list[Outcome]:
        # A command that starts its own correlation shares its id, and needs no second index.
        rows = self.fetch(
            OUTCOME_KINDS,
            "SELECT * FROM outcomes WHERE id = ? AND correlation_id = id UNION ALL "
            "SELECT * FROM outcomes WHERE correlation_id = ? AND correlation_id <> id",
            [correlation_id, correlation_id],
        )
        return [Outcome(*row) for row in rows]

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
        among = "" if components is None else f" AND e.component IN ({marks(components)})"
        rows = self.fetch(
            ".",
            "SELECT count(*) FROM v CROSS JOIN events e "
            f"WHERE e.part = v.part AND e.position > v.seen AND e.sequence IS NOT NULL{among}",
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

    def status_counts(self) -> Sequence[Sequence[Any]]:
        """Component, status and number of instances."""
        sql = "SELECT component, status, count(*) FROM statuses GROUP BY status, component"
        return self.fetch("...", sql)
