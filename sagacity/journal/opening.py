"""From a path or a URL to its store."""

import os
import re

from sagacity.errors import StoreUnavailable
from sagacity.extras import needs_extra
from sagacity.journal.sqlite.store import SqliteStore
from sagacity.journal.store import Store


def is_postgres(location: str | os.PathLike[str]) -> bool:
    return os.fspath(location).startswith(("postgresql://", "postgres://"))


def open_store(location: str | os.PathLike[str], *, create: bool = True) -> Store:
    """Open the store at a path or a postgresql:// URL, or one in memory for ":memory:"."""
    text = os.fspath(location)
    if not text:
        raise StoreUnavailable('store= is empty; give a path, ":memory:" or a postgresql:// URL')
    if is_postgres(text):
        with needs_extra("postgres", "A PostgreSQL store"):
            from sagacity.journal.postgres.store import PostgresStore
        return PostgresStore(text, create=create)
    if "://" in text:
        raise StoreUnavailable(
            f"{text.partition('://')[0]}:// is not a kind of store; "
            'give a path, ":memory:" or a postgresql:// URL'
        )
    # Taken for the name of a file, either of these would show its password in messages.
    if text.startswith(("postgresql:/", "postgres:/")):
        raise StoreUnavailable("give a postgresql:// URL as a str; a Path drops one of its slashes")
    if re.match(r"\s*(host|hostaddr|port|dbname|user|password|service)\s*=", text):
        raise StoreUnavailable("give a PostgreSQL store as a postgresql:// URL, not as name=value")
    return SqliteStore(os.path.expanduser(text), create=create)
