"""Finds the rows of a store that do not match their checksums."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from types import GenericAlias
from typing import Any, NamedTuple

from sagacity.errors import CorruptRecord
from sagacity.journal import checksums
from sagacity.journal.queries import Session
from sagacity.journal.records import (
    ACCEPTED,
    DAMAGED,
    TABLES,
    InboxRow,
    JournalRow,
    LetterRow,
    Outcome,
    SnapshotRow,
    TimerRow,
    readable_message,
)
from sagacity.journal.sql import key_of, key_values


class DamagedRow(NamedTuple):
    """A row that does not match its checksum."""

    component: str
    key: str
    table: str
    row: dict[str, Any]
    """The values of the table's key, by column."""
    what: str
    """Which stored value is damaged, such as "event 4"."""


def _in_event(row: Any) -> str | None:
    if row.checksum not in (None, checksums.of_event(row)):
        return "a rejection notice" if row.sequence is None else f"event {row.sequence}"
    if row.command_type is None and row.command_checksum is None:
        return None
    command = Outcome(
        id=row.causation_id,
        component=row.component,
        key=row.key,
        type=row.command_type,
        payload=row.command,
        correlation_id=row.correlation_id,
        cause=row.command_cause,
        at=row.at,
        status=ACCEPTED,
        first_sequence=row.sequence,
        next_sequence=row.sequence + row.command_events,
        issuer=row.command_issuer,
    )
    is_sound = row.command_checksum == checksums.of_outcome(command)
    return None if is_sound else f"the command of event {row.sequence}"


def _in_outcome(row: Outcome) -> str | None:
    return "the outcome of a command" if row.check().status == DAMAGED else None


def _in_message(what: str) -> Callable[[InboxRow | TimerRow | LetterRow], str | None]:
    return lambda row: (
        what if readable_message(row.component, row.key, row.body).type == DAMAGED else None
    )


def _in_snapshot(row: SnapshotRow) -> str | None:
    try:
        checksums.unsealed(row.state, row.component, row.key, row.next_sequence, row.fingerprint)
    except CorruptRecord:
        return "the snapshot"
    return None


_TESTS: dict[Any, Callable[[Any], str | None]] = {
    JournalRow: _in_event,
    Outcome: _in_outcome,
    InboxRow: _in_message("a queued message"),
    TimerRow: _in_message("a timer"),
    LetterRow: _in_message("a dead letter"),
    SnapshotRow: _in_snapshot,
}
"""For each row type that has a checksum, a function that says what is damaged in a row, if any."""


def damaged_rows(
    snapshot: Callable[[], AbstractContextManager[Session]], advance: Callable[[int], None]
) -> Iterator[DamagedRow]:
    """Test every checksum in the store. `advance` is told how many more rows have been read.

    Each page of rows is read in a snapshot of its own, because a long snapshot would keep a live
    store from reusing space.
    """
    for kind, test in _TESTS.items():
        with snapshot() as session:
            stray = session.sql.has_stray_blob(kind)
            unreadable = _unreadable(session, kind, stray) if stray else []
        yield from unreadable
        last: tuple[Any, ...] = ()
        while True:
            with snapshot() as session:
                page = session.sql.page_after(kind, last, f"NOT ({stray or '1 = 0'})")
            if not page:
                break
            last = key_values(page[-1])
            for row in page:
                try:
                    what = test(row)
                except (TypeError, ValueError):  # A column holds a value of the wrong type.
                    what = "a row"
                if what:
                    yield _named(kind, row.component, row.key, key_values(row), what)
            advance(len(page))


def _unreadable(session: Session, kind: Any, condition: str) -> list[DamagedRow]:
    """Name the SQLite rows that meet `condition`, reading only their addresses and keys."""
    columns = ["component", "key", *key_of(kind).split(", ")]
    cells = [f"iif(typeof({each}) = 'blob', CAST({each} AS TEXT), {each})" for each in columns]
    row: Any = GenericAlias(tuple, (str,) * len(cells))
    query = f"SELECT {', '.join(cells)} FROM {TABLES[kind].name} WHERE {condition}"
    found = session.sql.fetch(row, query)
    return [_named(kind, component, key, values, "a row") for component, key, *values in found]


def _named(kind: Any, component: str, key: str, values: Sequence[Any], what: str) -> DamagedRow:
    row = dict(zip(key_of(kind).split(", "), values, strict=True))
    return DamagedRow(component, key, TABLES[kind].name, row, what)
