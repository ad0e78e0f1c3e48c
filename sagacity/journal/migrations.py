"""Migrates an older store to this code's format. The store runs all migrations in one
transaction."""

import re
from collections.abc import Callable
from itertools import takewhile
from traceback import FrameSummary
from typing import Annotated, Any, ClassVar

import msgspec

from sagacity.codec.packing import readable
from sagacity.errors import StoreUnavailable
from sagacity.journal import outcomes
from sagacity.journal.causes import group_of
from sagacity.journal.checksums import sealed
from sagacity.journal.error_sites import ErrorSite, encode_site, site_of
from sagacity.journal.records import (
    QUEUES,
    InboxRow,
    LetterRow,
    StatusRow,
    Table,
    TimerRow,
    resolution_links,
)
from sagacity.journal.run_listings import label_rows
from sagacity.journal.schema import COMMAND_COLUMNS, FORMAT_VERSION, SINCE_FORMAT_2, SINCE_FORMAT_3
from sagacity.journal.sql import Connection
from sagacity.journal.step_lanes import return_attempts_to_runs

PATIENCE = 2.0
"""How many seconds a process that opens an old store waits for older processes to close it."""

_decode_fields = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
_decode_count = msgspec.msgpack.Decoder(Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]).decode
_CHAINED = re.compile(r"\n\n(?:The above exception was|During handling of the above).*:\n\n")
_PRINTED_FRAME = re.compile(r'  File "(.*)", line (\d+), in (.+)(?:\n    (.*))?')


class _LetterBody(msgspec.Struct):
    """A dead letter's message. `LetterRow` has a column that a store before format 3 lacks."""

    table: ClassVar[Table] = Table("letters", 1)
    id: str
    body: bytes


def _to_format_2(sql: Connection) -> None:
    # A format 1 process checks the format only when it opens the store. Renaming these two tables
    # makes any such process that is still running fail.
    sql.run("ALTER TABLE partitions RENAME TO partition_heads")
    sql.run("ALTER TABLE events RENAME TO stored_events")
    sql.run("ALTER TABLE stored_events ADD checksum BIGINT")
    sql.run(f"ALTER TABLE outcomes ADD refusal {sql.types['text']}")
    sql.run("ALTER TABLE outcomes ADD checksum BIGINT")
    for table in ("stored_events", "outcomes"):
        sql.run(f"ALTER TABLE {table} ADD metadata {sql.types['text']}")
    for column in COMMAND_COLUMNS.format(**sql.types).split(", "):
        sql.run(f"ALTER TABLE stored_events ADD {column}")
    for column in ("attempts", "first_failed", "starts", "deadline"):
        sql.run(f"ALTER TABLE inbox ADD {column} BIGINT NOT NULL DEFAULT 0")
    sql.run("ALTER TABLE timers ADD is_pause BIGINT NOT NULL DEFAULT 0")
    workflows = "SELECT stored_name FROM components WHERE kind = 'workflow'"
    sql.run(f"UPDATE timers SET is_pause = 1 WHERE component IN ({workflows})")
    sql.run(f"ALTER TABLE statuses ADD awaits {sql.types['text']}")
    sql.run("ALTER TABLE statuses ADD since BIGINT")
    last = "stored_events WHERE key = statuses.key AND component = statuses.component"
    latest = f"SELECT at FROM {last} AND sequence >= 0 ORDER BY sequence DESC LIMIT 1"
    sql.run(f"UPDATE statuses SET since = ({latest})")
    has_letter = (
        "EXISTS (SELECT 1 FROM letters WHERE root = statuses.key AND domain = statuses.component)"
    )
    awaits = f"CASE WHEN {has_letter} THEN 'dead letter' ELSE 'step' END"
    sql.run(f"ALTER TABLE letters ADD group_id {sql.types['text']} NOT NULL DEFAULT ''")
    sql.run("ALTER TABLE cursors DROP note")
    for statement in SINCE_FORMAT_2.format(**sql.types).split(";")[:-1]:
        sql.run(statement)
    sql.run("CREATE INDEX permits_by_state ON permits (component, key, state, place)")
    sql.run("CREATE INDEX permits_by_expiry ON permits (component, part, state, since)")
    sql.run(f"UPDATE statuses SET awaits = {awaits} WHERE status IN ('running', 'compensating')")
    sql.run("DELETE FROM snapshots")
    for kind in (InboxRow, TimerRow):
        for page in sql.pages(kind):
            for row in page:
                _seal_message(row)
            sql.put(page)
    for page in sql.pages(_LetterBody):
        for letter in page:
            _seal_message(letter)
            sql.run("UPDATE letters SET body = $1 WHERE id = $2", [letter.body, letter.id])


def _seal_message(row: Any) -> None:
    """Convert a row's message from format 1: add a checksum, and move the delivery state from the
    end of the message to the inbox's new columns."""
    try:
        *fields, attempts, first_failed, starts, deadline = _decode_fields(row.body)
        state = list(map(_decode_count, (attempts, first_failed, starts, deadline)))
    except (msgspec.DecodeError, ValueError):
        return  # The message stays damaged, and will become a dead letter.
    row.body = sealed(msgspec.msgpack.encode(fields))
    if isinstance(row, InboxRow):
        row.attempts, row.first_failed, row.starts, row.deadline = state


def _to_format_3(sql: Connection) -> None:
    """Add tables, and give runs their attempts. On PostgreSQL, `postgres/schema.py` also replaces
    the stored functions."""
    for index in ("permits_by_state", "permits_by_expiry"):
        sql.run(f"DROP INDEX IF EXISTS {index}")
    for statement in SINCE_FORMAT_3.format(**sql.types).split(";")[:-1]:
        sql.run(statement)
    return_attempts_to_runs(sql)
    _index_runs(sql)
    _link_commands(sql)
    _group_letters(sql)


def _group_letters(sql: Connection) -> None:
    """Give each dead letter the site of its error, and the group that a new letter would get."""
    for page in sql.pages(LetterRow):
        for letter in page:
            letter.site = encode_site(_printed_site(letter.traceback)) if letter.traceback else None
            letter.group_id = group_of(letter)
        sql.put(page)


def _printed_site(traceback: str) -> ErrorSite:
    """Read the site of a traceback's last error from the text, which is all that formats 1 and 2
    kept. An error whose message quotes a chain of errors is mistaken for the last of that chain."""
    last = _CHAINED.split(traceback)[-1]
    # An exception group is printed with a margin.
    lines = [line.removeprefix("  | ") for line in last.split("\n")]
    stack = [*takewhile(lambda line: line.startswith(("Traceback ", " ")), lines)]
    error_class = "".join(lines[len(stack) :][:1]).partition(":")[0]
    frames = [
        FrameSummary(path, int(line), function, line=source)
        for path, line, function, source in _PRINTED_FRAME.findall("\n".join(stack))
    ]
    return site_of(error_class.rpartition(".")[2], frames)


def _index_runs(sql: Connection) -> None:
    """Copy what the filters of runs need from each run's events to its status and its labels."""
    own = "FROM stored_events e WHERE e.key = statuses.key AND e.component = statuses.component"
    start = f"{own} AND e.type = 'RunStarted' ORDER BY e.sequence LIMIT 1"
    sql.run(
        f"UPDATE statuses SET started = coalesce((SELECT e.at {start}), 0), "
        f"metadata = (SELECT e.metadata {start}), "
        f"is_cancelled = coalesce((SELECT 1 {own} AND e.type = 'RunCancelled' LIMIT 1), 0)"
    )
    for page in sql.pages(StatusRow):
        sql.add([label for run in page for label in label_rows(run)])


def _link_commands(sql: Connection) -> None:
    """Link the resolutions of dead letters, and the commands that process managers sent.

    The instance that sent a command is known only if its turn stored an event or an outcome.
    """
    managers = "SELECT name, stored_name FROM components WHERE kind = 'process manager'"
    for name, stored in sql.fetch(tuple[str, str], managers):
        turns = (
            "SELECT causation_id AS id, key FROM stored_events WHERE component = $2 "
            "UNION SELECT id, key FROM outcomes WHERE component = $2"
        )
        sql.run(
            "INSERT INTO links SELECT $2 || '/' || turn.key, o.id, o.component, o.key "
            f"FROM {outcomes.ALL} o JOIN ({turns}) turn ON turn.id = o.cause WHERE o.issuer = $1 "
            "ON CONFLICT DO NOTHING",
            [name, stored],
        )
    audit = "SELECT causation_id, key, payload FROM stored_events WHERE component = $1"
    links = []
    for id, domain, payload in sql.fetch(tuple[str, str, bytes], audit, [QUEUES]):
        if (data := readable(payload)) and data.get("error"):
            links += resolution_links(id, domain, data["root"], data["message_id"])
    if links:
        sql.put(links)


_MIGRATIONS: dict[int, Callable[[Connection], None]] = {2: _to_format_2, 3: _to_format_3}
"""Each migration, by the format that it produces."""


def migrate(sql: Connection, version: int, to: int = FORMAT_VERSION) -> None:
    for following in range(version + 1, to + 1):
        _MIGRATIONS[following](sql)


def journal_tables(version: int) -> tuple[str, str]:
    """Return the names that the tables of the partitions' heads and of events have in a format."""
    return ("partitions", "events") if version == 1 else ("partition_heads", "stored_events")


def refusal(location: str, version: int, *, in_use: bool) -> StoreUnavailable:
    """Return the error for an old store that this process will not migrate."""
    why = "another program has it open" if in_use else "this program does not change that"
    return StoreUnavailable(
        f"store {location} has format {version}, this Sagacity needs format {FORMAT_VERSION}, and "
        f"{why}. First run `sagacity backup` and `sagacity check`, which leave the store as it is. "
        "Then run `sagacity migrate`, after which no older Sagacity can use the store"
    )
