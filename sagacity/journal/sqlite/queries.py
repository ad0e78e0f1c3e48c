"""The queries and statements that are specific to SQLite."""

from collections.abc import Sequence
from typing import Any

from sagacity.journal.queries import (
    EDITION,
    HISTORY_ROWS,
    HISTORY_SPANS,
    LAST_SEQUENCE,
    Session,
    Span,
)
from sagacity.journal.records import Heads, History
from sagacity.journal.sql import Values
from sagacity.journal.sqlite.connection import SqliteConnection
from sagacity.journal.writes import Transaction


class SqliteSession(Session):
    """A session on a SQLite store, which has a single partition."""

    sql: SqliteConnection

    def heads(self) -> Heads:
        version, position, backlog = self.sql.execute(
            "SELECT version, "
            "max(position, (SELECT coalesce(max(position), 0) FROM stored_events)), "
            "EXISTS (SELECT 1 FROM inbox) FROM partition_heads"
        )
        return Heads([version + position], [position], bool(backlog))

    def histories(self, spans: Sequence[Span]) -> list[History]:
        # A scalar subquery returns one value, so the fields are joined into one string. A GROUP BY
        # would avoid that, but would sort every event.
        found = self.sql.fetch(
            str,
            f"SELECT (SELECT concat_ws(' ', v.span, coalesce(({EDITION}), 0), "
            f"coalesce(({LAST_SEQUENCE}), -1), coalesce(max(size), 0), "
            "coalesce(min(too_wide), -1), count(checksum), coalesce(sum(checksum), 0), "
            "hex(group_concat(payload, '')), coalesce(group_concat(type), '')) "
            f"FROM ({HISTORY_ROWS})) FROM v "
            f"WHERE ({LAST_SEQUENCE}) >= v.first OR EXISTS ({EDITION})",
            values=Values(HISTORY_SPANS, [(n, *span) for n, span in enumerate(spans)]),
        )
        histories = []
        for text in found:
            *numbers, payloads, types = text.split(" ", 8)
            cells: list[Any] = [*map(int, numbers), types, bytes.fromhex(payloads)]
            histories.append(History(*cells))
        return histories


class SqliteTransaction(Transaction):
    """A write transaction on SQLite's single partition.

    The partition's version is its stored counter plus the last event's position. A commit that
    appends events therefore need not write the page that holds `partition_heads`.
    """

    def __init__(self, session: Session, now: int) -> None:
        super().__init__(session, (0,), session.heads(), now)
        self._first_head = self.heads.positions[0]

    def reserve_positions(self, count: int) -> Sequence[int]:
        return range(self.heads.positions[0] + 1, self.heads.positions[0] + 1 + count)

    def seal(self) -> None:
        appended = self.heads.positions[0] - self._first_head
        self.heads.versions[0] += appended or 1
        if not appended or self.may_lack_last_event:
            sql = "UPDATE partition_heads SET version = version + $1, position = $2"
            self._sql.run(sql, [int(not appended), self.heads.positions[0]])
