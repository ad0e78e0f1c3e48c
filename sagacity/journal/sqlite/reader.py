"""Reads a SQLite store of any format, without changing its file or leaving other files behind."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import apsw

from sagacity.errors import StoreUnavailable
from sagacity.journal.sqlite import files
from sagacity.journal.sqlite.connection import SqliteConnection, connect, unavailable
from sagacity.journal.sqlite.queries import SqliteSession


class SqliteReader:
    """One connection that only reads a store.

    `unlocked` is the path of a file that the connection reads without locks. A snapshot then fails
    if another process has changed that file.
    """

    def __init__(self, sql: SqliteConnection, location: str, unlocked: str | None = None) -> None:
        self._session, self.location = SqliteSession(sql), location
        self._unlocked, self._stamp = unlocked, _stamp(unlocked)
        sql.execute("PRAGMA query_only = ON; PRAGMA cache_size = -65536")
        self.found_format = files.format_of(sql, location)

    @contextmanager
    def snapshot(self) -> Iterator[SqliteSession]:
        sql = self._session.sql
        sql.execute("BEGIN; PRAGMA user_version")  # SQLite takes the snapshot at the first read.
        try:
            yield self._session
        finally:
            if sql.driver.in_transaction:
                sql.execute("ROLLBACK")
            if _stamp(self._unlocked) != self._stamp:
                raise StoreUnavailable(
                    f"store {self.location} was opened and changed while it was being read; "
                    "try again"
                )

    def close(self) -> None:
        self._session.sql.driver.close()


def read_file(path: str) -> SqliteReader:
    """Open a store's file for reading, whether or not it is in use or may be written to."""
    location = os.path.realpath(path)
    try:
        with ExitStack() as on_failure:
            files.check_path(location, must_exist=True)
            if not os.access(location, os.R_OK):
                raise StoreUnavailable(f"store {location}: this user may not read the file")
            options = _open_options(location)
            sql = connect(location, f"{Path(location).as_uri()}?{options}")
            on_failure.enter_context(closing(sql.driver))
            reader = SqliteReader(sql, location, location if "immutable" in options else None)
            if not reader.found_format:
                raise files.not_a_store(location)
            files.check_is_whole(sql, location)
            on_failure.pop_all()
            return reader
    except (apsw.Error, OSError) as error:
        raise unavailable(location, error) from error


def _open_options(location: str) -> str:
    """Choose the URI parameters with which SQLite leaves the store's files as it found them."""
    may_write = all(os.access(each, os.W_OK) for each in (location, os.path.dirname(location)))
    if os.path.exists(f"{location}-wal"):
        # The store is in use, or its last process was killed. A connection that can write would
        # move the log into the file when it closes.
        return "mode=ro" if may_write else "mode=ro&readonly_shm=1"
    # To take locks, SQLite creates a -wal and a -shm file. Only a connection that can write removes
    # them again, and read-only leftovers would stop the application.
    return "mode=rw" if may_write else "mode=ro&immutable=1"


def _stamp(path: str | None) -> tuple[int, int] | None:
    """Return a file's size and the time of its last change."""
    if path is None or not os.path.exists(path):
        return None
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns
