"""The journal: how values become bytes, and where those are kept."""

import os

from sagacity.errors import StoreUnavailable
from sagacity.extras import needs_extra
from sagacity.journal.sqlite import SqliteStore
from sagacity.journal.store import Store

__all__ = ["Store", "is_postgres", "open_store"]


def is_postgres(location: str | os.PathLike[str]) -> bool:
    return os.fspath(location).startswith(("postgresql://", "postgres://"))


def open_store(location: str | os.PathLike[str], *, create: bool = True) -> Store:
    """Open the store at a path or a postgresql:// URL, or one in memory for ":memory:"."""
    text = os.fspath(location)
    if not text:
        raise StoreUnavailable('store= is empty; give a path, ":memory:" or a postgresql:// URL')
    if is_postgres(text):
        with needs_extra("postgres", "A PostgreSQL store"):
            from sagacity.journal.postgres import PostgresStore
        return PostgresStore(text, create=create)
    if "://" in text:
        raise StoreUnavailable(
            f"{text.partition('://')[0]}:// is not a kind of store; "
            'give a path, ":memory:" or a postgresql:// URL'
        )
    if text.startswith(("postgresql:/", "postgres:/")):
        # Taken for a file's name, its password would appear in messages.
        raise StoreUnavailable("give a postgresql:// URL as a str; a Path drops one of its slashes")
    return SqliteStore(os.path.expanduser(text), create=create)
