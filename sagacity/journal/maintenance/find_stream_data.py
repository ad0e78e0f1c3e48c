"""The queries that find where a stream's data has been copied to."""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec import Struct

from sagacity.codec.packing import pack
from sagacity.journal import outcomes
from sagacity.journal.queries import Session
from sagacity.journal.records import TABLES, EventRow, InboxRow, LetterRow, Outcome
from sagacity.journal.sql import Values, placeholders, select
from sagacity.model import Address

_OF_STREAM = "component = $1 AND key = $2"
_BY_CAUSE = "correlation_id text, id text"


class Command(Struct, gc=False):
    """What tells an outcome's place among causes and effects."""

    id: str
    component: str
    key: str
    cause: str | None
    issuer: str | None
    first_sequence: int
    next_sequence: int


def stream_in(id: str | None) -> str:
    """The id of an event's delivery, or of a run's operation, is this and a number."""
    stream, _, number = (id or "").rpartition("/")
    return stream if number.isdecimal() else ""


class Copies:
    def __init__(self, session: Session, address: Address) -> None:
        self._sql, self._address, self._name = session.sql, address, "/".join(address)
        self._ids = f"{self._name}/", f"{self._name}0"
        """The range of the ids that begin with its name."""

    def commands(self, issuers: Collection[str]) -> list[Command]:
        """Its own, and those that it caused. A process manager's names are `issuers`.

        This scans: an index would tax every command.
        """
        turns = (
            f"SELECT causation_id FROM stored_events WHERE {_OF_STREAM} "
            f"UNION SELECT id FROM outcomes WHERE {_OF_STREAM}"
        )
        is_issued = f"issuer IN ({placeholders([*issuers], 5)}) AND cause IN ({turns})"
        found = self._sql.fetch(
            Command,
            f"SELECT {select(Command, 'o')} FROM {outcomes.ALL} o WHERE {_OF_STREAM} "
            f"OR cause > $3 AND cause < $4{f' OR {is_issued}' if issuers else ''}",
            [*self._address, *self._ids, *issuers],
        )
        return [
            each
            for each in found
            if (each.component, each.key) == self._address
            or stream_in(each.cause) == self._name
            or each.issuer in issuers
        ]

    def rejections(self, refused: Sequence[Outcome]) -> list[Outcome]:
        """Those of the messages that took these refusals back to their issuers."""
        sql = outcomes.caused(self._sql)
        return [row.check() for row in self._sql.fetch(Outcome, sql, (), _by_cause(refused))]

    def notices(self, refused: Sequence[Outcome]) -> list[int]:
        """The positions of the notices that tell of these refusals."""
        match = "t.correlation_id = v.correlation_id AND t.causation_id = v.id"
        sql = f"SELECT t.position FROM {self._sql.joined(EventRow, match)} WHERE t.sequence IS NULL"
        return self._sql.fetch(int, sql, (), _by_cause(refused))

    def reactions(self) -> set[Address]:
        """The streams in which its events, and no command between, have caused events."""
        correlations = f"SELECT correlation_id FROM stored_events WHERE {_OF_STREAM}"
        found = self._sql.fetch(
            tuple[str, str, str],
            "SELECT component, key, causation_id FROM stored_events WHERE sequence >= 0 AND "
            f"correlation_id IN ({correlations}) AND causation_id > $3 AND causation_id < $4",
            [*self._address, *self._ids],
        )
        return {
            Address(component, key) for component, key, by in found if stream_in(by) == self._name
        }

    def types_past(self, position: int) -> list[str]:
        """Those of its events past a position, but for imported ones."""
        test = f"{_OF_STREAM} AND sequence >= 0 AND position + 0 > $3 AND hops >= 0"
        sql = f"SELECT DISTINCT type FROM stored_events WHERE {test}"
        return self._sql.fetch(str, sql, [*self._address, position])

    def count(self, table: str) -> int:
        """Its events, or its timers."""
        test = _OF_STREAM + (" AND sequence >= 0" if table == "stored_events" else "")
        return self._sql.fetch(int, f"SELECT count(*) FROM {table} WHERE {test}", self._address)[0]

    def queued(self) -> list[InboxRow]:
        """The stored messages that name it, and perhaps others."""
        return self._naming(InboxRow)

    def letters(self) -> list[LetterRow]:
        return self._naming(LetterRow)

    def _naming(self, kind: Any) -> list[Any]:
        test = " OR ".join(self._sql.contains("t.body", each) for each in ("$3", "$4"))
        return self._sql.fetch(
            kind,
            f"SELECT {select(kind, 't')} FROM {TABLES[kind][0]} t "
            f"WHERE {_OF_STREAM} OR {test} ORDER BY t.id",
            [*self._address, pack(self._address.key), self._ids[0].encode()],
        )

    def events_with(self, address: Address, texts: Collection[str]) -> list[EventRow]:
        """Those of another stream that have a field of one of these texts."""
        has = self._sql.contains("t.payload", "v.text")
        sql = (
            f"SELECT {select(EventRow, 't')} FROM stored_events t WHERE {_OF_STREAM} "
            f"AND EXISTS (SELECT 1 FROM v WHERE {has})"
        )
        values = Values("text blob", [(pack(each),) for each in texts])
        return [row.check() for row in self._sql.fetch(EventRow, sql, address, values)]


def _by_cause(refused: Sequence[Outcome]) -> Values:
    return Values(_BY_CAUSE, [(each.correlation_id, each.id) for each in refused])
