"""Opens the right kind of store for a path or a URL."""

import os
import re

from sagacity.errors import StoreUnavailable
from sagacity.extras import needs_extra
from sagacity.journal.sqlite.store import SqliteStore
from sagacity.journal.store import Store

_KINDS = 'give a path, ":memory:" or a postgresql:// URL'
_POSTGRES = re.compile(r"^postgres(ql)?(\+\w+)?://")
"""Matches a PostgreSQL URL, including SQLAlchemy's form, which also names a driver."""
_CONNECTION_STRING = re.compile(r"^[^/\\]*(=|:[^/\\]*@)|://|[\s;?&](password|pwd)\s*=", re.I)


def is_postgres(location: str | os.PathLike[str]) -> bool:
    return bool(_POSTGRES.match(os.fspath(location)))


def open_store(
    location: str | os.PathLike[str], *, create: bool = True, migrate: bool = False
) -> Store:
    """Open the store at a path or a postgresql:// URL, or a store in memory for ":memory:".

    With `create`, a missing store is created, and a store of an older format is migrated if no
    other program seems to be using it. With `migrate`, it is migrated even while in use.
    """
    text = os.fspath(location)
    if not text:
        raise StoreUnavailable(f"store= is empty; {_KINDS}")
    if is_postgres(text):
        with needs_extra("postgres", "A PostgreSQL store"):
            from sagacity.journal.postgres.store import PostgresStore
        return PostgresStore(_POSTGRES.sub("postgresql://", text), create=create, migrate=migrate)
    check_is_path(text, "store=", _KINDS)
    return SqliteStore(os.path.expanduser(text), create=create, migrate=migrate)


def check_is_path(text: str, what: str, remedy: str) -> None:
    """Raise `StoreUnavailable` if `text` looks like a URL or a connection string.

    If a connection string were used as a file name, error messages would show its password.
    """
    if scheme := re.match(r"\W*([\w+:.-]+)://", text):
        raise StoreUnavailable(f"{scheme[1]}:// is not a kind of store; {remedy}")
    if text.startswith(("postgresql:/", "postgres:/")):
        raise StoreUnavailable(f"{what} is a URL that lost a slash, as it does in a Path; {remedy}")
    has_credentials = re.search(":.*@", text) and not os.path.isdir(os.path.dirname(text))
    if has_credentials or _CONNECTION_STRING.search(text):
        raise StoreUnavailable(
            f"{what} looks like a connection string, with name=value or user:password@host; "
            f"{remedy}. If it is the name of a file, give its folder too"
        )
