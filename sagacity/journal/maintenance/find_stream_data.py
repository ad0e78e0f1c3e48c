"""The queries that find every row that may hold a stream's data, for erasure, rewriting and expiry.

Data leaves a stream in messages, and each message records where it came from. Its `cause` begins
with the stream's name if an event of the stream led to the message, or if the stream is a run that
sent it. Any other command that holds a stream's data gets a `LinkRow` in the turn that handles it.
"""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec import Struct

from sagacity.codec.packing import pack
from sagacity.journal import outcomes
from sagacity.journal.queries import ADDRESSES, SAME_ADDRESS, Session
from sagacity.journal.records import (
    QUEUES,
    TABLES,
    EventRow,
    InboxRow,
    LetterRow,
    LinkRow,
    Outcome,
    TimerRow,
)
from sagacity.journal.sql import Values, key_of, select
from sagacity.model import Address

_OF_STREAM = "component = $1 AND key = $2"
_BY_CAUSE = "correlation_id text, id text"


class Command(Struct, gc=False):
    """The fields of an outcome that link its command to its cause."""

    id: str
    component: str
    key: str
    correlation_id: str
    cause: str | None
    issuer: str | None
    status: str

    @property
    def name(self) -> outcomes.Name:
        return self.id, self.component, self.key


def stream_in(id: str | None) -> str:
    """Return the "component/key" that begins an id of the form "component/key/number", or "".

    The deliveries of a stream's events, and the operations of a run, have ids of this form.
    """
    stream, _, number = (id or "").rpartition("/")
    return stream if number.isdecimal() else ""


def links_from(session: Session, origins: Collection[str]) -> list[LinkRow]:
    sql = f"SELECT {select(LinkRow, 't')} FROM {session.sql.joined(LinkRow, 't.origin = v.origin')}"
    return session.sql.fetch(LinkRow, sql, values=Values("origin text", list(zip(origins))))


def commands_to(session: Session, streams: Sequence[Address]) -> list[Command]:
    """Return the commands that were sent to these streams, through indexes."""
    sql = f"SELECT {select(Command, 'o')} FROM ({outcomes.matching(session.sql, SAME_ADDRESS)}) o"
    return session.sql.fetch(Command, sql, values=Values(ADDRESSES, streams))


def rejections(session: Session, refused: Sequence[Command | Outcome]) -> list[Outcome]:
    """Return the outcomes of the messages that reported these refusals to their issuers."""
    sql = outcomes.caused(session.sql)
    return [row.check() for row in session.sql.fetch(Outcome, sql, (), _by_cause(refused))]


def notices(session: Session, refused: Sequence[Outcome]) -> list[int]:
    """Return the positions of the rejection notices for these refused commands."""
    match = "t.correlation_id = v.correlation_id AND t.causation_id = v.id"
    sql = f"SELECT t.position FROM {session.sql.joined(EventRow, match)} WHERE t.sequence IS NULL"
    return session.sql.fetch(int, sql, (), _by_cause(refused))


class StreamDataFinder:
    """Finds one stream's data, and the copies of it in commands, messages and other streams."""

    def __init__(self, session: Session, address: Address) -> None:
        self._session, self._sql = session, session.sql
        self._address, self._name = address, "/".join(address)
        self._id_prefix = f"{self._name}/"
        self._id_range = self._id_prefix, f"{self._name}0"
        """Exclusive bounds for the ids that begin with the prefix: "0" is the character after
        "/"."""

    def commands(self) -> list[Command]:
        """Return the commands that were sent to the stream, and the commands that it caused.

        This scans all outcomes, because an index of their causes would slow down every command.
        """
        fields, session = select(Command, "o"), self._session
        sql = f"SELECT {fields} FROM {outcomes.ALL} o WHERE cause > $1 AND cause < $2"
        found = self._sql.fetch(Command, sql, self._id_range)
        found = [each for each in found if stream_in(each.cause) == self._name]
        links = [each for each in links_from(session, [self._name]) if each.component != QUEUES]
        named, values = outcomes.named(self._sql, [(e.id, e.component, e.key) for e in links])
        found += self._sql.fetch(Command, f"SELECT {fields} FROM ({named}) o", values=values)
        found += commands_to(session, [self._address])
        return [*{each.name: each for each in found}.values()]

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

    def timers(self) -> list[TimerRow]:
        """Return the stream's timers, and those that mention it, as `queued` does."""
        return self._naming(TimerRow)

    def _naming(self, kind: Any) -> list[Any]:
        test = " OR ".join(self._sql.contains("t.body", each) for each in ("$3", "$4"))
        return self._sql.fetch(
            kind,
            f"SELECT {select(kind, 't')} FROM {TABLES[kind].name} t "
            f"WHERE {_OF_STREAM} OR {test} ORDER BY {key_of(kind)}",
            [*self._address, pack(self._address.key), self._id_prefix.encode()],
        )


def _by_cause(refused: Sequence[Command | Outcome]) -> Values:
    return Values(_BY_CAUSE, [(each.correlation_id, each.id) for each in refused])
