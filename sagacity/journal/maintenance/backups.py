"""Copies a store of any format to SQLite: as a backup, or to read it as a migration would leave it.

The store is only read, in one snapshot, so its processes carry on, whichever release they are of.
"""

from contextlib import ExitStack, closing

import apsw

from sagacity.journal import migrations
from sagacity.journal.maintenance.copy_store import copy_in_old_format, copying_rows
from sagacity.journal.opening import ReadOnlyStore, open_to_read
from sagacity.journal.queries import Session
from sagacity.journal.schema import FORMAT_VERSION
from sagacity.journal.sqlite.connection import SqliteConnection, connect, unavailable
from sagacity.journal.sqlite.reader import SqliteReader


def back_up(source: str, file: str) -> int:
    """Copy a store to an empty SQLite file, and return the format of both."""
    with closing(open_to_read(source)) as store, store.snapshot() as session:
        version = _format(session)
        if version == FORMAT_VERSION and not isinstance(session.sql, SqliteConnection):
            with copying_rows(session, file):
                return version
        with closing((target := connect(file)).driver):
            _copy(session, target, is_backup=True)
    return version


def migrated_copy(store: ReadOnlyStore) -> ReadOnlyStore:
    """Copy a store of an older format to a temporary database, migrate the copy, and return it.

    SQLite deletes the database's file as soon as it has opened it, so that not even a killed
    process leaves a copy of the data behind.
    """
    location = f"{store.location} (its temporary copy; TMPDIR sets the folder)"
    with ExitStack() as on_failure:
        on_failure.enter_context(closing((copy := connect(location, "")).driver))
        copy.execute("PRAGMA cache_size = -65536")
        with store.snapshot() as session:
            version = _format(session)
            _copy(session, copy, is_backup=False)
        copy.execute("BEGIN")
        migrations.migrate(copy, version)
        copy.execute(f"PRAGMA user_version = {FORMAT_VERSION}; COMMIT")
        reader = SqliteReader(copy, store.location)
        on_failure.pop_all()
        return reader


def _format(session: Session) -> int:
    """Return the format that a snapshot has. Another process may just have migrated the store."""
    if isinstance(session.sql, SqliteConnection):
        return int(session.sql.execute("PRAGMA user_version"))
    return session.sql.fetch(int, "SELECT version FROM sagacity_format")[0]


def _copy(source: Session, target: SqliteConnection, *, is_backup: bool) -> None:
    if not isinstance(source.sql, SqliteConnection):
        copy_in_old_format(source, _format(source), target, renumbers=is_backup)
        return
    try:
        with target.driver.backup("main", source.sql.driver, "main") as copying:
            copying.step()
    except apsw.Error as error:
        raise unavailable(target.location, error) from error
