"""Where a command's outcome is stored, and the SQL that finds it there.

An accepted command is stored in the row of its first event, because that row already has most of
the outcome's fields. Every other outcome is a row of the table `outcomes`.

The index `events_by_command` finds a command in an event's row by the command's id, but omits
commands whose id is also their correlation id. Such a command is stored with its event only if
Sagacity generated its id, for an ask or for a small group. These commands are thus at the start of
their correlation, where the correlation index finds them, and their commit writes one index fewer.
Generated ids carry a tag, so that this extra look-up is skipped for all other ids.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import astuple

from sagacity.journal import checksums
from sagacity.journal.records import ACCEPTED, Changes, EventRow, JournalRow, Outcome
from sagacity.journal.sql import Connection, Values, select
from sagacity.model import ASK_TAG, has_generated_tag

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
"""A subquery that yields every outcome, wherever it is stored. Using it scans both tables."""
OF_CORRELATION = (
    f"SELECT {_IN_TABLE} FROM outcomes t WHERE id = $1 AND correlation_id = id UNION ALL "
    f"SELECT {_IN_TABLE} FROM outcomes t WHERE correlation_id = $1 AND correlation_id <> id "
    f"UNION ALL SELECT {_IN_EVENT} FROM stored_events t WHERE correlation_id = $1 AND {HAS_COMMAND}"
)
"""A query for the outcomes whose correlation id is `$1`."""
_NO_COMMAND = (None,) * (len(JournalRow.__struct_fields__) - len(EventRow.__struct_fields__))


def pair(changes: Changes) -> tuple[list[Outcome | None], list[Outcome]]:
    """Return the outcome, if any, that each event's row is to hold, and the rows of `outcomes`.

    This gives each event and each outcome its checksum.
    """
    held: list[Outcome | None] = []
    apart, new_ids = [], changes.new_ids
    with_events: list[Outcome] = []
    for each in changes.outcomes:
        is_findable = each.id != each.correlation_id or (
            each.id in new_ids and has_generated_tag(each.id)
        )
        if is_findable and each.next_sequence > each.first_sequence:
            each.metadata = None  # The event's row has the same metadata.
            with_events.append(each)
        else:
            apart.append(each)
        each.checksum = each.checksum or checksums.of_outcome(each)
    # Outcomes and events are both in the order of their turns.
    o = next(following := iter(with_events), None)
    for event in changes.events:
        event.checksum = checksums.of_event(event)
        if (
            o is not None
            and o.first_sequence == event.sequence
            and o.key == event.key
            and o.component == event.component
        ):
            held.append(o)
            o = next(following, None)
        else:
            held.append(None)
    return held, apart if o is None else [*apart, o, *following]


def journal_rows(pairs: Iterable[tuple[EventRow, Outcome | None]]) -> Iterator[tuple[Any, ...]]:
    """Yield rows of `stored_events`, as tuples of a `JournalRow`.

    A list of all the rows would make the garbage collector run more often.
    """
    for event, o in pairs:
        if o is None:
            yield astuple(event) + _NO_COMMAND
        else:
            count = o.next_sequence - o.first_sequence
            yield astuple(event) + (o.type, o.payload, count, o.cause, o.issuer, o.checksum)  # noqa: RUF005


def named(sql: Connection, wanted: Sequence[Name]) -> tuple[str, Values]:
    """Return a query for the outcomes of the `wanted` commands, and the table `v` that it reads.

    The first columns of `v` are `id`, `component` and `key`.
    """
    address = "t.component = v.component AND t.key = v.key"
    by_id = f"{HAS_COMMAND} AND t.causation_id = v.id AND {address}"
    by_id += " AND t.causation_id <> t.correlation_id"
    # If this were ordered by position alone, PostgreSQL might walk its whole primary key to find
    # the event. BETWEEN, unlike =, keeps the correlation id in the ordering.
    began = f"t.correlation_id BETWEEN v.tagged_id AND v.tagged_id AND {HAS_COMMAND}"
    began += " AND t.causation_id = t.correlation_id"
    # An ask's id has one such command, so the search ends there even if it is another stream's.
    is_ours = "t.component || '' = v.component AND t.key || '' = v.key"
    began += f" AND (substr(v.tagged_id, 14, 4) = '{ASK_TAG}' OR {is_ours})"
    first = sql.first_rows(JournalRow, began, "t.correlation_id, t.position", 1, name="t")
    query = (
        f"SELECT {_IN_TABLE} FROM {sql.joined(Outcome, f't.id = v.id AND {address}')} "
        f"UNION ALL SELECT {_IN_EVENT} FROM {sql.joined(JournalRow, by_id)} "
        f"UNION ALL SELECT {_IN_EVENT} FROM {first} WHERE {is_ours}"
    )
    rows = [
        (id, component, key, id if has_generated_tag(id) else None) for id, component, key in wanted
    ]
    return query, Values("id text, component text, key text, tagged_id text", rows)


def matching(sql: Connection, match: str) -> str:
    """Return a query for the outcomes whose row `t` matches a row of `v`, in either table."""
    apart, in_events = sql.joined(Outcome, match), sql.joined(JournalRow, match)
    return (
        f"SELECT {_IN_TABLE} FROM {apart} "
        f"UNION ALL SELECT {_IN_EVENT} FROM {in_events} WHERE {HAS_COMMAND}"
    )


def caused(sql: Connection) -> str:
    """Return a query for the outcomes of the commands that were sent by the messages in `v`.

    `v` must have the columns `correlation_id` and `id`.
    """
    same = "t.correlation_id = v.correlation_id"
    apart = sql.joined(Outcome, f"{same} AND t.correlation_id <> t.id AND t.cause = v.id")
    in_events = sql.joined(JournalRow, f"{same} AND t.command_cause = v.id")
    return f"SELECT {_IN_TABLE} FROM {apart} UNION ALL SELECT {_IN_EVENT} FROM {in_events}"
