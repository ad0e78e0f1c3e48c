"""Creates the empty SQLite store of an older format, to hold a copy of a PostgreSQL store."""

from typing import Any

from msgspec import defstruct

from sagacity.journal import migrations
from sagacity.journal.records import Table
from sagacity.journal.sqlite.connection import SqliteConnection
from sagacity.journal.sqlite.files import APPLICATION_ID

# This text never changes. The migrations make each later format from it.
_FORMAT_1 = """
CREATE TABLE partitions (
    part INTEGER PRIMARY KEY, version BIGINT NOT NULL, position BIGINT NOT NULL
);
CREATE TABLE components (
    name TEXT PRIMARY KEY, stored_name TEXT NOT NULL, kind TEXT NOT NULL, current INTEGER NOT NULL
);
CREATE TABLE events (
    position INTEGER PRIMARY KEY, part INTEGER NOT NULL, component TEXT NOT NULL, key TEXT NOT NULL,
    sequence BIGINT, type TEXT NOT NULL, payload BLOB NOT NULL, correlation_id TEXT NOT NULL,
    causation_id TEXT NOT NULL, at BIGINT NOT NULL, hops INTEGER NOT NULL, trace TEXT
);
CREATE UNIQUE INDEX events_by_stream ON events (key, component, sequence);
CREATE INDEX events_by_correlation ON events (correlation_id);
CREATE TABLE outcomes (
    id TEXT NOT NULL, component TEXT NOT NULL, key TEXT NOT NULL, type TEXT NOT NULL,
    payload BLOB NOT NULL, correlation_id TEXT NOT NULL, cause TEXT, at BIGINT NOT NULL,
    status TEXT NOT NULL, first_sequence BIGINT NOT NULL, next_sequence BIGINT NOT NULL,
    issuer TEXT, code TEXT, reason TEXT, PRIMARY KEY (id, component, key)
) WITHOUT ROWID;
CREATE INDEX outcomes_by_correlation ON outcomes (correlation_id) WHERE correlation_id <> id;
CREATE TABLE inbox (
    id INTEGER PRIMARY KEY, part INTEGER NOT NULL, component TEXT NOT NULL, key TEXT NOT NULL,
    due BIGINT, owner TEXT, hold TEXT, note TEXT, position BIGINT,
    discarded INTEGER NOT NULL DEFAULT 0, body BLOB NOT NULL
);
CREATE INDEX inbox_by_lane ON inbox (component, key, id);
CREATE INDEX inbox_by_due ON inbox (component, part, due, id) WHERE due IS NOT NULL;
CREATE INDEX inbox_by_hold ON inbox (component, hold) WHERE hold IS NOT NULL;
CREATE TABLE timers (
    component TEXT NOT NULL, key TEXT NOT NULL, name TEXT NOT NULL, part INTEGER NOT NULL,
    due BIGINT, id TEXT NOT NULL, body BLOB NOT NULL, PRIMARY KEY (component, key, name)
);
CREATE INDEX timers_by_due ON timers (component, part, due) WHERE due IS NOT NULL;
CREATE TABLE letters (
    id TEXT PRIMARY KEY, part INTEGER NOT NULL, domain TEXT NOT NULL, root TEXT NOT NULL,
    component TEXT NOT NULL, key TEXT NOT NULL, message_id TEXT NOT NULL, type TEXT NOT NULL,
    correlation_id TEXT NOT NULL, holds INTEGER NOT NULL, error TEXT NOT NULL,
    traceback TEXT NOT NULL, attempts INTEGER NOT NULL, first_failed BIGINT NOT NULL,
    last_failed BIGINT NOT NULL, body BLOB NOT NULL
);
CREATE INDEX letters_by_message ON letters (message_id);
CREATE INDEX letters_by_domain ON letters (domain, id);
CREATE INDEX letters_by_correlation ON letters (correlation_id, id);
CREATE TABLE cursors (component TEXT PRIMARY KEY, positions TEXT, note TEXT);
CREATE TABLE snapshots (
    component TEXT NOT NULL, key TEXT NOT NULL, next_sequence BIGINT NOT NULL,
    fingerprint TEXT NOT NULL, state BLOB NOT NULL, PRIMARY KEY (component, key)
);
CREATE TABLE statuses (
    key TEXT NOT NULL, component TEXT NOT NULL, status TEXT NOT NULL, PRIMARY KEY (key, component)
) WITHOUT ROWID;
CREATE INDEX statuses_by_status ON statuses (status, key, component);
INSERT INTO partitions VALUES (0, 0, 0);
"""
_TYPES = {"TEXT": str, "BLOB": bytes}


def create(sql: SqliteConnection, version: int) -> dict[str, Any]:
    """Create a store of that format in an empty database. Return a row type for each table."""
    sql.execute(_FORMAT_1)
    migrations.migrate(sql, 1, to=version)
    sql.execute(f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {version}")
    tables = sql.fetch(str, "SELECT name FROM sqlite_schema WHERE type = 'table'")
    return {table: _row_type(sql, table) for table in tables}


def _row_type(sql: SqliteConnection, table: str) -> Any:
    """Make a row type from a table's columns, with those of its primary key first."""
    columns = sql.fetch(
        tuple[str, str, int],
        "SELECT name, type, pk FROM pragma_table_info($1) ORDER BY pk = 0, pk, cid",
        [table],
    )
    fields = [(name, _TYPES.get(type, int)) for name, type, _ in columns]
    key_length = max(place for _, _, place in columns)
    return defstruct(table, fields, namespace={"table": Table(table, key_length)})
