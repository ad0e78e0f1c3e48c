"""Keeps the application's `sqlite3` module from writing to a store's file.

`sqlite3` and APSW are separate copies of SQLite. Two copies in one process do not see each other's
locks, so one would overwrite the other's commits. But all connections of one copy share one mapping
of the file's shared memory. This module makes the first `sqlite3` connection map that memory
read-only, after which no `sqlite3` connection in the process can write.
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
    """Raise `StoreUnavailable` if this process already has the file open through `sqlite3`.

    Call this before APSW opens the file. Merely by opening and closing it, a second copy of SQLite
    resets the shared memory and deletes the write-ahead log that the first copy is using.
    """
    if not os.path.exists(f"{path}-shm"):
        return
    # The read fails if another process has locked the file exclusively, in which case this process
    # cannot have it open.
    with suppress(sqlite3.DatabaseError), closing(_map_read_only(path, timeout=0)):
        if _try_write(path) != sqlite3.SQLITE_READONLY:
            raise StoreUnavailable(f"store {path}: {_ALREADY_OPEN}")


def bar_other_writers(path: str) -> sqlite3.Connection:
    """Stop `sqlite3` from writing to the file, until the returned connection is closed.

    Call this while holding the store's write lock.
    """
    try:
        guard = _map_read_only(path, timeout=BUSY_SECONDS)
    except sqlite3.DatabaseError as error:
        raise StoreUnavailable(f"store {path}: sqlite3 cannot read it ({error})") from error
    # SQLITE_BUSY is safe too: `sqlite3` sees our write lock, because it shares its library with
    # APSW or because this system's locks belong to a file handle.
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
    """Try to begin a write transaction through `sqlite3`, and return SQLite's result code."""
    try:
        with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as writer:
            writer.executescript("BEGIN IMMEDIATE; ROLLBACK")
    except sqlite3.OperationalError as error:
        return error.sqlite_errorcode & 0xFF
    return sqlite3.SQLITE_OK
