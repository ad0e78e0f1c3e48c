"""Keeping the application's `sqlite3` from writing to a store's file.

It is another copy of SQLite, and two copies in one process do not see each other's locks, so one
would write over the other's commits. But all connections of one copy share one mapping of the
file's shared memory. If the first of them maps it read-only, none of them can write.
"""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from sagacity.errors import StoreUnavailable
from sagacity.journal.sqlite.connection import BUSY_SECONDS

_ALREADY_OPEN = (
    "this process has it open through sqlite3, whose writes would destroy commits. Keep your own "
    "tables in another file, and read this one from another process"
)


def refuse_if_open(path: str) -> None:
    """Call this before the process opens the file. A second copy that merely opens and closes it
    resets the shared memory and deletes the log, under the feet of the first."""
    if not os.path.exists(f"{path}-shm"):
        return
    # The read fails if another process has the file to itself, and then this one cannot have it.
    with suppress(sqlite3.DatabaseError), closing(_map_read_only(path, timeout=0)):
        if _try_write(path) != sqlite3.SQLITE_READONLY:
            raise StoreUnavailable(f"store {path}: {_ALREADY_OPEN}")


def bar_other_writers(path: str) -> sqlite3.Connection:
    """Call this while holding the write lock. It lasts until the result is closed."""
    try:
        guard = _map_read_only(path, timeout=BUSY_SECONDS)
    except sqlite3.DatabaseError as error:
        raise StoreUnavailable(f"store {path}: sqlite3 cannot read it ({error})") from error
    # It is busy where the two are one library, or where locks belong to a file handle.
    if _try_write(path) not in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_BUSY):
        guard.close()
        raise StoreUnavailable(f"store {path}: {_ALREADY_OPEN}")
    return guard


def _map_read_only(path: str, timeout: float) -> sqlite3.Connection:
    uri = f"{Path(path).as_uri()}?mode=ro&readonly_shm=1"
    connection = sqlite3.connect(uri, timeout=timeout, uri=True, check_same_thread=False)
    try:
        connection.execute("PRAGMA schema_version").fetchall()
    except BaseException:
        connection.close()
        raise
    return connection


def _try_write(path: str) -> int:
    """SQLite's result code."""
    try:
        with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as writer:
            writer.executescript("BEGIN IMMEDIATE; ROLLBACK")
    except sqlite3.OperationalError as error:
        return error.sqlite_errorcode & 0xFF
    return sqlite3.SQLITE_OK
