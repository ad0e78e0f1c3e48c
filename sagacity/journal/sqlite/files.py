"""Tells whether a file is a whole SQLite store, and of which format."""

import os

import apsw

from sagacity import limits
from sagacity.errors import StoreUnavailable
from sagacity.journal import schema
from sagacity.journal.sqlite.connection import SqliteConnection

APPLICATION_ID = int.from_bytes(b"Saga")


def not_a_store(location: str) -> StoreUnavailable:
    return StoreUnavailable(f"store {location}: the file is not a Sagacity store")


def check_path(location: str, *, must_exist: bool) -> None:
    """Refuse a path that SQLite cannot open, or that it would take for an empty database."""
    if location != limits.storable_text(location, len(location)):
        raise StoreUnavailable(f"store {location!r}: SQLite needs a path in UTF-8")
    if must_exist and not os.path.exists(location):
        raise StoreUnavailable(f"there is no store at {location}")
    if _size(location) == 1:
        raise not_a_store(location)


def check_is_whole(sql: SqliteConnection, location: str) -> None:
    """Raise `apsw.CorruptError` if the file's last page is cut short.

    SQLite silently pads such a page with zeros. The file is damaged, unless there is a write-ahead
    log that could complete the page.
    """
    if _size(location) % sql.driver.pragma("page_size") and not _size(f"{location}-wal"):
        raise apsw.CorruptError


def format_of(sql: SqliteConnection, location: str) -> int:
    """Return the store's format version, or 0 for an empty file. Refuse any other database."""
    application, version, tables = sql.driver.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) "
        "FROM pragma_application_id, pragma_user_version"
    ).get
    if (application or version or tables) and not (application == APPLICATION_ID and version):
        raise not_a_store(location)
    schema.check_version(version, location)
    return int(version)


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.exists(path) else 0
