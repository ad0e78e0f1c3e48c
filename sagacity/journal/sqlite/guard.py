"""Keeping the application's `sqlite3` from writing to a store's file.

It is another copy of SQLite, and two copies in one process do not see each other's locks, so one
would write over the other's commits. But all connections of one copy share one mapping of the
file's shared memory. If the first of them maps it read-only, none of them can write.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

from sagacity.errors import StoreUnavailable


def bar_other_writers(path: str) -> sqlite3.Connection:
    """Call this while holding the write lock. It lasts until the result is closed."""
    uri = f"{Path(path).as_uri()}?mode=ro&readonly_shm=1"
    guard = sqlite3.connect(uri, uri=True, check_same_thread=False)
    try:
        guard.execute("PRAGMA schema_version").fetchall()
        with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as writer:
            writer.executescript("BEGIN IMMEDIATE; ROLLBACK")
    except sqlite3.OperationalError as error:
        # It is busy where the two are one library, or where locks belong to a file handle.
        if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_BUSY):
            return guard
        why = f"sqlite3 cannot read it ({error})"
    else:
        why = (
            "this process has it open through sqlite3, whose writes would destroy commits. Keep "
            "your own tables in another file. To read this one, connect after the runtime opens"
        )
    guard.close()
    raise StoreUnavailable(f"store {path}: {why}")
