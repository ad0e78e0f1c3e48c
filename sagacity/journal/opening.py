"""Opens the right kind of store for a path or a URL."""

import os
import re
from contextlib import AbstractContextManager
from typing import Protocol

from sagacity.errors import StoreUnavailable
from sagacity.extras import needs_extra
from sagacity.journal.queries import Session
from sagacity.journal.sqlite.reader import read_file
from sagacity.journal.sqlite.store import SqliteStore
from sagacity.journal.store import Store

_KINDS = 'give a path, ":memory:" or a postgresql:// URL'
_POSTGRES = re.compile(r"^postgres(ql)?(\+\w+)?://")
"""Matches a PostgreSQL URL, including SQLAlchemy's form, which also names a driver."""
_CONNECTION_STRING = re.compile(r"^[^/\\]*(=|:[^/\\]*@)|://|[\s;?&](password|pwd)\s*=", re.I)


class ReadOnlyStore(Protocol):
    """A store of any format that is open only for reading. `Store` describes the members."""

    location: str
    found_format: int

    def snapshot(self) -> AbstractContextManager[Session]: ...

    def close(self) -> None: ...


def is_postgres(location: str | os.PathLike[str]) -> bool:
    return bool(_POSTGRES.match(os.fspath(location)))


def open_store(
    location: str | os.PathLike[str], *, create: bool = True, migrate: bool = False
) -> Store:
    """Open the store at a path or a postgresql:// URL, or a store in memory for ":memory:".

    With `create`, a missing store is created, and a store of an older format is migrated if no
    other program seems to be using it. With `migrate`, it is migrated even while in use.
    """
    if is_postgres(location):
        return _open_postgres(os.fspath(location), create=create, migrate=migrate)
    return SqliteStore(_checked_path(location), create=create, migrate=migrate)


def open_to_read(location: str) -> ReadOnlyStore:
    """Open an existing store of any format, and change nothing. No right to write is needed."""
    if is_postgres(location):
        return _open_postgres(location, only_reads=True)
    return read_file(_checked_path(location))


def _open_postgres(url: str, **options: bool) -> Store:
    with needs_extra("postgres", "A PostgreSQL store"):
        from sagacity.journal.postgres.store import PostgresStore
    return PostgresStore(_POSTGRES.sub("postgresql://", url), **options)


def _checked_path(location: str | os.PathLike[str]) -> str:
    if not (text := os.fspath(location)):
        raise StoreUnavailable(f"store= is empty; {_KINDS}")
    check_is_path(text, "store=", _KINDS)
    return os.path.expanduser(text)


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
