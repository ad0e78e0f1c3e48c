"""Rewrites a PostgreSQL store's tables, so that no removed data stays in their files.

The server silently keeps rows that an older snapshot can see, and skips tables that the role does
not own. So both cases are checked here.
"""

import time
from contextlib import closing
from typing import Any

from sagacity import clock
from sagacity.errors import StoreUnavailable
from sagacity.journal.postgres.connection import PostgresConnection, run_long
from sagacity.journal.postgres.statements import statement
from sagacity.journal.postgres.url import Target
from sagacity.journal.postgres.wire import Wire
from sagacity.journal.records import WHOLE_ROWS
from sagacity.journal.sql import columns_of

PATIENCE = 30.0
_LONGEST_STATEMENT = 86_400
_WITH_DATA = (
    "command",
    "payload",
    "body",
    "state",
    "error",
    "traceback",
    "note",
    "reason",
    "refusal",
    "metadata",
)
_OLDER = (
    "SELECT 'the session with process id ' || pid FROM pg_stat_activity "
    "WHERE coalesce(datname, current_database()) = current_database() AND pid <> pg_backend_pid() "
    "AND greatest(age(backend_xmin), age(backend_xid)) > age($1::xid) UNION ALL "
    "SELECT 'the replication slot ' || slot_name FROM pg_replication_slots "
    "WHERE age(xmin) > age($1::xid)"
)


def compact(target: Target) -> None:
    with closing(Wire(target)) as wire:

        def run(sql: str, *parameters: object) -> list[Any]:
            return run_long(wire, statement(sql, parameters), _LONGEST_STATEMENT)

        ((now,),) = run("SELECT (txid_snapshot_xmax(txid_current_snapshot()) % 4294967296)::text")
        deadline = clock.seconds() + PATIENCE
        while older := run(_OLDER, now):
            if clock.seconds() > deadline:
                raise StoreUnavailable(
                    f"store {target.location}: {older[0][0]} may still read what was removed, so "
                    "PostgreSQL would keep it; compact again once that has ended"
                )
            time.sleep(0.05)
        for kind, name in WHOLE_ROWS.items():
            table, file = (
                f'"{target.schema}".{name}',
                "SELECT pg_relation_filenode($1::regclass)::text",
            )
            before = run(file, table)
            run(f"VACUUM (FULL, ANALYZE) {table}")
            if run(file, table) == before:
                raise StoreUnavailable(f"store {target.location}: only its owner can compact it")
            if not run(f"SELECT 1 FROM {table} LIMIT 1"):
                # ANALYZE keeps an empty table's old samples. Setting a column's type drops them.
                for column, type in map(str.split, columns_of(kind).split(", ")):
                    if column in _WITH_DATA:
                        same = PostgresConnection.types[type]
                        run(f"ALTER TABLE {table} ALTER {column} TYPE {same}")
