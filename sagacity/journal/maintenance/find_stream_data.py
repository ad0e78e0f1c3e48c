"""The queries that find every row that may hold a stream's data, so that it can be erased."""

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
    """The fields of an outcome that link its command to its cause and to its events."""

    id: str
    component: str
    key: str
    cause: str | None
    issuer: str | None
    first_sequence: int
    next_sequence: int


def stream_in(id: str | None) -> str:
    """Return the "component/key" that begins an id of the form "component/key/number", or "".

    The deliveries of a stream's events, and the operations of a run, have ids of this form.
    """
    stream, _, number = (id or "").rpartition("/")
    return stream if number.isdecimal() else ""


class StreamDataFinder:
    """Finds one stream's data, and the copies of it in commands, messages and other streams."""

    def __init__(self, session: Session, address: Address) -> None:
        self._sql, self._address, self._name = session.sql, address, "/".join(address)
        self._id_prefix = f"{self._name}/"
        self._id_range = self._id_prefix, f"{self._name}0"
        """Exclusive bounds for the ids that begin with the prefix: "0" is the character after
        "/"."""

    def commands(self, issuers: Collection[str]) -> list[Command]:
        """Return the commands that were sent to the stream, and the commands that it caused.

        If the stream is a process manager's, `issuers` are that component's names. This scans all
        outcomes, because an index would slow down every command.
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
            [*self._address, *self._id_range, *issuers],
        )
        return [
            each
            for each in found
            if (each.component, each.key) == self._address
            or stream_in(each.cause) == self._name
            or each.issuer in issuers
        ]

    def rejections(self, refused: Sequence[Outcome]) -> list[Outcome]:
        """Return the outcomes of the messages that reported these refusals to their issuers."""
        sql = outcomes.caused(self._sql)
        return [row.check() for row in self._sql.fetch(Outcome, sql, (), _by_cause(refused))]

    def notices(self, refused: Sequence[Outcome]) -> list[int]:
        """Return the positions of the rejection notices for these refused commands."""
        match = "t.correlation_id = v.correlation_id AND t.causation_id = v.id"
        sql = f"SELECT t.position FROM {self._sql.joined(EventRow, match)} WHERE t.sequence IS NULL"
        return self._sql.fetch(int, sql, (), _by_cause(refused))

    def reactions(self) -> set[Address]:
        """Return the streams that recorded events directly in response to this stream's events,
        with no command in between."""
        correlations = f"SELECT correlation_id FROM stored_events WHERE {_OF_STREAM}"
        found = self._sql.fetch(
            tuple[str, str, str],
            "SELECT component, key, causation_id FROM stored_events WHERE sequence >= 0 AND "
            f"correlation_id IN ({correlations}) AND causation_id > $3 AND causation_id < $4",
            [*self._address, *self._id_range],
        )
        return {
            Address(component, key) for component, key, by in found if stream_in(by) == self._name
        }

    def partners(self) -> set[Address]:
        """Return the streams that recorded events in one group with this stream.

        The store has no record of a group. Its commands share a correlation id and a time, and no
        saga or run sent them; other commands that are alike in those ways are found too.
        """
        turns = f"SELECT correlation_id, at, hops FROM stored_events WHERE {_OF_STREAM}"
        is_asked = "command_type IS NOT NULL AND command_issuer IS NULL"
        found = self._sql.fetch(
            tuple[str, str],
            "SELECT component, key FROM stored_events WHERE sequence >= 0 "
            f"AND (causation_id = correlation_id OR {is_asked}) "
            f"AND (correlation_id, at, hops) IN ({turns})",
            self._address,
        )
        return {Address(*each) for each in found}

    def types_past(self, position: int) -> list[str]:
        """Return the types of the stream's events after a position, ignoring imported events."""
        test = f"{_OF_STREAM} AND sequence >= 0 AND position + 0 > $3 AND hops >= 0"
        sql = f"SELECT DISTINCT type FROM stored_events WHERE {test}"
        return self._sql.fetch(str, sql, [*self._address, position])

    def count(self, table: str) -> int:
        """Count the stream's rows in a table that has `component` and `key`."""
        test = _OF_STREAM + (" AND sequence >= 0" if table == "stored_events" else "")
        return self._sql.fetch(int, f"SELECT count(*) FROM {table} WHERE {test}", self._address)[0]

    def queued(self) -> list[InboxRow]:
        """Return the inbox rows that mention the stream. The result may include unrelated rows."""
        return self._naming(InboxRow)

    def letters(self) -> list[LetterRow]:
        return self._naming(LetterRow)

    def _naming(self, kind: Any) -> list[Any]:
        test = " OR ".join(self._sql.contains("t.body", each) for each in ("$3", "$4"))
        return self._sql.fetch(
            kind,
            f"SELECT {select(kind, 't')} FROM {TABLES[kind].name} t "
            f"WHERE {_OF_STREAM} OR {test} ORDER BY t.id",
            [*self._address, pack(self._address.key), self._id_prefix.encode()],
        )

    def events_with(self, address: Address, texts: Collection[str]) -> list[EventRow]:
        """Return the events of the stream at `address` in which some field equals one of
        `texts`."""
        has = self._sql.contains("t.payload", "v.text")
        sql = (
            f"SELECT {select(EventRow, 't')} FROM stored_events t WHERE {_OF_STREAM} "
            f"AND EXISTS (SELECT 1 FROM v WHERE {has})"
        )
        values = Values("text blob", [(pack(each),) for each in texts])
        return [row.check() for row in self._sql.fetch(EventRow, sql, address, values)]


def _by_cause(refused: Sequence[Outcome]) -> Values:
    return Values(_BY_CAUSE, [(each.correlation_id, each.id) for each in refused])
