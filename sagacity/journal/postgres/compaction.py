"""Rewrites a PostgreSQL store's tables, so that no removed data stays in their files.

VACUUM FULL silently copies every removed row that some transaction might still read, and skips a
table that the role does not own. So this module waits for whatever the server's views show to be
holding rows back, and afterwards checks what each rewrite did.
"""

import re
import time
from contextlib import closing
from typing import Any

from sagacity import clock
from sagacity.errors import StoreUnavailable
from sagacity.journal import schema
from sagacity.journal.postgres.connection import run_long
from sagacity.journal.postgres.schema import DATA_COLUMNS
from sagacity.journal.postgres.statements import statement
from sagacity.journal.postgres.url import Target
from sagacity.journal.postgres.wire import Wire

PATIENCE = 30.0
"""For how many seconds the rewrite of each table waits for older transactions to end."""
_LONGEST_STATEMENT = 86_400
_TABLES = re.findall(r"CREATE TABLE (\w+)", schema.TABLES)

_NEXT_TRANSACTION = "SELECT (txid_snapshot_xmax(txid_current_snapshot()) % 4294967296)::text"
# Lists what keeps the rows that transactions before $1 have removed. A snapshot counts only in this
# database, or if a standby reports it, and a plain VACUUM's never does. A write counts in any
# database, because it is part of the snapshot that VACUUM FULL itself takes. Every role can see
# these columns of every session.
_HOLDERS = """
SELECT 'the open write of the session with process id ' || pid || coalesce(
    ' in the database ' || datname, '')
FROM pg_stat_activity WHERE age(backend_xid) > age($1::xid)
UNION ALL
SELECT 'the prepared transaction ' || quote_literal(gid) || ' in the database ' || database
FROM pg_prepared_xacts WHERE age(transaction) > age($1::xid)
UNION ALL
SELECT 'the replication slot ' || slot_name
FROM pg_replication_slots WHERE age(xmin) > age($1::xid)
UNION ALL
SELECT CASE WHEN pid IN (SELECT pid FROM pg_stat_replication)
    THEN 'the hot_standby_feedback of the standby that is served by process id '
    ELSE 'the snapshot of the session with process id ' END || pid
FROM pg_stat_activity WHERE age(backend_xmin) > age($1::xid) AND pid <> pg_backend_pid()
    AND coalesce(datname, current_database()) = current_database()
    AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
"""
_UNLISTED = (
    "something that the server does not list, such as the setting vacuum_defer_cleanup_age or a "
    "session that is hidden from this role,"
)
# VACUUM FULL sets `relfrozenxid` to the oldest transaction whose removed rows it kept.
_FILE = (
    "SELECT relfilenode::bigint, age(relfrozenxid) <= age($2::xid) "
    "FROM pg_class WHERE oid = $1::regclass"
)
_SAMPLED = (
    f"SELECT attname::text, definition FROM ({DATA_COLUMNS}) d WHERE tablename = $2 AND "
    "(tablename, attname) IN (SELECT tablename, attname FROM pg_stats WHERE schemaname = $1)"
)


def compact(target: Target) -> None:
    """Rewrite every table without the rows removed so far, or raise and say what keeps them."""
    with closing(Wire(target)) as wire:
        compaction = _Compaction(wire, target)
        for table in _TABLES:
            compaction.rewrite(table)
            compaction.drop_stale_samples(table)


class _Compaction:
    """Rewrites tables without the rows that had been removed when this object was made."""

    def __init__(self, wire: Wire, target: Target) -> None:
        self._wire, self._target = wire, target
        ((self._began,),) = self._run(_NEXT_TRANSACTION)

    def _run(self, sql: str, *parameters: object) -> list[Any]:
        return run_long(self._wire, statement(sql, parameters), _LONGEST_STATEMENT)

    def rewrite(self, name: str) -> None:
        table, location = f'"{self._target.schema}".{name}', self._target.location
        deadline, pause = clock.seconds() + PATIENCE, 0.025
        while True:
            holders = [holder for (holder,) in self._run(_HOLDERS, self._began)]
            if not holders:
                ((old_file, _),) = self._run(_FILE, table, self._began)
                self._run(f"VACUUM (FULL, ANALYZE) {table}")
                ((new_file, is_clean),) = self._run(_FILE, table, self._began)
                if new_file == old_file:
                    raise StoreUnavailable(f"store {location}: only its owner can compact it")
                if is_clean:
                    return
            if clock.seconds() > deadline:
                raise StoreUnavailable(
                    f"store {location}: {(holders or [_UNLISTED])[0]} makes PostgreSQL keep what "
                    "was removed; compact again once that has ended"
                )
            time.sleep(pause := min(2 * pause, 1))

    def drop_stale_samples(self, name: str) -> None:
        """Drop the planner's samples of a table that is now empty, which ANALYZE would keep."""
        table = f'"{self._target.schema}".{name}'
        if not self._run(f"SELECT 1 FROM {table} LIMIT 1"):
            for column, same in self._run(_SAMPLED, self._target.schema, name):
                # Setting a column's type drops its samples, even if the type stays the same.
                self._run(f"ALTER TABLE {table} ALTER {column} TYPE {same}")
