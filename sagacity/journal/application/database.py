"""What an integration provides: transactions and connections in the application's database."""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ClassVar, NamedTuple, Protocol

from sagacity.config import ConfigError
from sagacity.journal.application.forks import holding_off_forks
from sagacity.model import Address

VENDORS = "postgresql", "sqlite"
_OLDEST_SQLITE = (3, 32)
"""Earlier versions take only 999 parameters in a statement."""
_CONFLICTS = "40001", "40P01"
"""PostgreSQL's codes for a serialization failure and a deadlock."""
_TIMEOUTS = "55P03", "57014"
"""PostgreSQL's codes for a lock timeout and a statement timeout."""


class ConnectionLost(Exception):
    """A transaction failed because its own connection broke. The cause is the original error."""


class Result(NamedTuple):
    """What a statement gave."""

    rows: list[Any]
    changed: int
    """How many rows it inserted, updated or deleted."""


Run = Callable[[str, Sequence[Any]], Result]
"""Runs a statement. In its text, `{}` stands for each parameter, and `{schema}` precedes each of
Sagacity's tables."""


class Transaction(NamedTuple):
    """An open transaction in the application's database."""

    handle: Any
    """What users' code gets as `ctx.transaction` or `self.transaction`."""
    run: Run
    is_postgres: bool
    flush: Callable[[], None] = lambda: None
    """Writes what users' code has left pending in an ORM."""
    is_savepoint: bool = False
    """Whether it is only a part of a longer transaction, such as a test's."""


class Reader(NamedTuple):
    """A connection outside the application's pool, whose statements take no write lock."""

    run: Run
    close: Callable[[], None]


class OutboxRow(NamedTuple):
    """An encoded message in the table `sagacity_outbox`."""

    component: str
    key: str
    body: bytes

    @property
    def address(self) -> Address:
        return Address(self.component, self.key)


class SendersTransaction(Protocol):
    """The application's transaction that wrote an outbox row. Any thread may inspect it."""

    @property
    def is_active(self) -> bool:
        """True until its commit or rollback has finished."""


class OutboxObserver(Protocol):
    """What an integration calls as it writes outbox rows, to keep their senders' order."""

    def wait_for_earlier(self, address: Address) -> None:
        """Call this before writing a row, so that the row overtakes no earlier message."""

    async def await_earlier(self, address: Address) -> None:
        """As `wait_for_earlier`, for a row that is written on an event loop."""

    def written(self, address: Address, transaction: SendersTransaction) -> None:
        """A row for `address` is now part of `transaction`."""

    def committing(self) -> None:
        """A transaction with such rows is about to commit, or just has."""


class Database(ABC):
    """The application's database, as one library reaches it."""

    errors: ClassVar[tuple[type[Exception], ...]]
    """The exceptions in which the library wraps those of its driver."""
    most_jobs: int
    """How many transactional jobs a process runs at a time."""

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Leaving the block commits, and an exception rolls back."""
        with holding_off_forks(), self._transaction() as transaction:
            yield transaction

    @abstractmethod
    def _transaction(self) -> AbstractContextManager[Transaction]:
        """Must raise `ConnectionLost` in place of any error, if the connection has broken."""

    @abstractmethod
    def open_reader(self) -> Reader:
        """Make a connection for the relay. One thread uses it at a time, but not always the same.

        Callers may wait for the relay while they hold all of the pool, or SQLite's write lock.
        """

    @abstractmethod
    def add_to_outbox(self, within: Any, row: OutboxRow, observer: OutboxObserver) -> None:
        """Write a row in the caller's transaction."""

    @abstractmethod
    def prepare_for_threads(self) -> None:
        """Get ready for a real runtime's threads, or raise `ConfigError` if they could not work."""

    def disconnect(self) -> None:  # noqa: B027
        """Give back any connection that the library keeps for this thread."""

    def is_passing(self, error: BaseException, is_from_user: bool) -> bool:
        """Whether a transaction failed through no fault of its work, and so should be repeated.

        `is_from_user` says that users' code raised the error, and not Sagacity's own statements.
        """
        if not isinstance(error, self.errors):
            return isinstance(error, ConnectionLost)
        cause = error.__cause__
        if isinstance(cause, sqlite3.Error):
            code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
            # A job holds the write lock. If its own code waits for that lock, it always will.
            return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED) and not is_from_user
        return _sqlstate(cause) in _CONFLICTS + (() if is_from_user else _TIMEOUTS)


def _sqlstate(error: BaseException | None) -> object:
    """PostgreSQL's code for an error of psycopg, psycopg2 or pg8000."""
    fields = error.args[0] if error and error.args else None
    if isinstance(fields, dict):
        return fields.get("C")
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)


def check_supported(vendor: str, driver: Any) -> None:
    """Raise `ConfigError` for an unsupported database. `driver` is its DB-API module."""
    if vendor not in VENDORS:
        raise ConfigError(
            f"the application's database must be PostgreSQL or SQLite, not {vendor}; give "
            "Sagacity a database of one of those kinds"
        )
    if vendor == "sqlite" and (found := driver.sqlite_version_info) < _OLDEST_SQLITE:
        raise ConfigError(
            "the application's database needs SQLite {}.{} or later, but this Python has {}.{}; "
            "upgrade the system's SQLite library".format(*_OLDEST_SQLITE, *found)
        )


def most_jobs(vendor: str, pool_size: int | None) -> int:
    """How many transactional jobs may run at once and leave the application most of its pool."""
    if vendor == "sqlite":
        return 1
    return 16 if pool_size is None else max(pool_size // 3, 1)
