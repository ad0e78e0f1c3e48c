"""The queries and statements that SQLite has in a form of its own."""

from collections.abc import Sequence

from sagacity.journal.queries import IN_SPAN, SPANS, Session, Span
from sagacity.journal.records import Heads, History
from sagacity.journal.sql import Values
from sagacity.journal.sqlite.connection import SqliteConnection
from sagacity.journal.writes import Transaction


class SqliteSession(Session):
    sql: SqliteConnection

    def heads(self) -> Heads:
        version, position, backlog = self.sql.execute(
            "SELECT version, (SELECT coalesce(max(position), 0) FROM events), "
            "EXISTS (SELECT 1 FROM inbox) FROM partitions"
        )
        return Heads([version + position], [position], bool(backlog))

    def histories(self, spans: Sequence[Span]) -> list[History]:
        # A subquery gives one value, so its three are joined. A GROUP BY would sort every event.
        found = self.sql.fetch(
            str,
            "SELECT (SELECT v.span || ' ' || group_concat(type) || ' ' || "
            "hex(group_concat(payload, '')) || ' ' || max(sequence) FROM (SELECT type, payload, "
            f"sequence FROM events t WHERE {IN_SPAN} ORDER BY t.sequence)) FROM v",
            values=Values(f"span int, {SPANS}", [(n, *span) for n, span in enumerate(spans)]),
        )
        histories = []
        for text in filter(None, found):
            span, _, rest = text.partition(" ")
            types, payloads, last = rest.rsplit(" ", 2)
            address = spans[int(span)][:2]
            histories.append(History(*address, types, bytes.fromhex(payloads), int(last)))
        return histories


class SqliteTransaction(Transaction):
    """The last event's position counts towards the version, so appending needs no other page."""

    def __init__(self, session: Session, now: int) -> None:
        super().__init__(session, (0,), session.heads(), now)
        self._first_head = self.heads.positions[0]

    def reserve_positions(self, count: int) -> int:
        return self.heads.positions[0] + 1

    def seal(self) -> None:
        appended = self.heads.positions[0] - self._first_head
        self.heads.versions[0] += appended or 1
        if not appended:
            self._sql.run("UPDATE partitions SET version = version + 1")
