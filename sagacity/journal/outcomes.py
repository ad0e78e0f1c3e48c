"""Where a command's outcome is stored, and the SQL that finds it there.

An accepted command is kept in the row of its first event, which has most of its outcome already.
Every other outcome is a row of `outcomes`. An index finds the former by its id, unless that is
the correlation id too. Only an ask whose id was made for it is then kept with its event, so each
correlation has one at most, at its start. The mark in that id says that it is worth looking for.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import astuple

from sagacity.journal import checksums
from sagacity.journal.records import ACCEPTED, Changes, EventRow, JournalRow, Outcome
from sagacity.journal.sql import Connection, Values, columns_of, select
from sagacity.model import has_generated_tag

Name = tuple[str, str, str]
"""A command's id, component and key."""

HAS_COMMAND = "t.command_type IS NOT NULL"
_IN_TABLE = select(Outcome, "t")
_IN_EVENT = (
    "t.causation_id, t.component, t.key, t.command_type, t.command, t.correlation_id, "
    f"t.command_cause, t.at, '{ACCEPTED}', t.sequence, t.sequence + t.command_events, "
    "t.command_issuer, NULL, NULL, NULL, t.command_checksum, NULL"
)
ALL = (
    f"(SELECT {_IN_TABLE} FROM outcomes t "
    f"UNION ALL SELECT {_IN_EVENT} FROM stored_events t WHERE {HAS_COMMAND})"
)
"""As a table, to scan."""
OF_CORRELATION = (
    f"SELECT {_IN_TABLE} FROM outcomes t WHERE id = $1 AND correlation_id = id UNION ALL "
    f"SELECT {_IN_TABLE} FROM outcomes t WHERE correlation_id = $1 AND correlation_id <> id "
    f"UNION ALL SELECT {_IN_EVENT} FROM stored_events t WHERE correlation_id = $1 AND {HAS_COMMAND}"
)
_NO_COMMAND = (None,) * (len(JournalRow.__struct_fields__) - len(EventRow.__struct_fields__))


def append(sql: Connection, changes: Changes) -> None:
    """Write its events, and its outcomes."""
    events, by_event, apart = changes.events, {}, []
    for each in changes.outcomes:
        is_findable = each.id != each.correlation_id or (
            each.id in changes.new_ids and has_generated_tag(each.id)
        )
        if is_findable and each.next_sequence > each.first_sequence:
            each.metadata = None  # Its event has it.
            by_event[each.component, each.key, each.first_sequence] = each
        else:
            apart.append(each)
        each.checksum = each.checksum or checksums.of_outcome(each)
    if events:
        sql.insert("stored_events", columns_of(JournalRow), _journal_rows(events, by_event))
    sql.add([*apart, *by_event.values()])


def _journal_rows(events: Sequence[EventRow], by_event: dict[Any, Outcome]) -> Iterator[Any]:
    """It takes out of `by_event` those that it finds a place for."""
    for event in events:
        if (o := by_event.pop((event.component, event.key, event.sequence), None)) is None:
            yield astuple(event) + _NO_COMMAND
        else:
            count = o.next_sequence - o.first_sequence
            yield astuple(event) + (o.type, o.payload, count, o.cause, o.issuer, o.checksum)  # noqa: RUF005


def named(sql: Connection, wanted: Sequence[Name]) -> tuple[str, Values]:
    """A query for these, and its `v`, whose first columns are `id`, `component` and `key`."""
    address = "t.component = v.component AND t.key = v.key"
    by_id = f"{HAS_COMMAND} AND t.causation_id = v.id AND {address}"
    by_id += " AND t.causation_id <> t.correlation_id"
    # Ordered by position alone, it could be sought by walking PostgreSQL's whole primary key.
    began = f"t.correlation_id BETWEEN v.tagged_id AND v.tagged_id AND {HAS_COMMAND}"
    began += " AND t.causation_id = t.correlation_id"
    first = sql.first_rows(JournalRow, began, "t.correlation_id, t.position", 1, name="t")
    query = (
        f"SELECT {_IN_TABLE} FROM {sql.joined(Outcome, f't.id = v.id AND {address}')} "
        f"UNION ALL SELECT {_IN_EVENT} FROM {sql.joined(JournalRow, by_id)} "
        f"UNION ALL SELECT {_IN_EVENT} FROM {first} WHERE t.component || '' = v.component "
        "AND t.key || '' = v.key"
    )
    rows = [(*name, name[0] if has_generated_tag(name[0]) else None) for name in wanted]
    return query, Values("id text, component text, key text, tagged_id text", rows)


def caused(sql: Connection) -> str:
    """A query for those that the messages `v` have sent, by `correlation_id` and `id`."""
    same = "t.correlation_id = v.correlation_id"
    apart = sql.joined(Outcome, f"{same} AND t.correlation_id <> t.id AND t.cause = v.id")
    in_events = sql.joined(JournalRow, f"{same} AND t.command_cause = v.id")
    return f"SELECT {_IN_TABLE} FROM {apart} UNION ALL SELECT {_IN_EVENT} FROM {in_events}"
