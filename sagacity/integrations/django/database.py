"""Transactions, connections and outbox rows on one of a Django project's databases."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from django.db import Error, connections, transaction

from sagacity.errors import UsageError
from sagacity.integrations.django.job_connections import close_connections
from sagacity.integrations.django.pools import guard_pools, pool_size
from sagacity.integrations.django.routing import confined_to
from sagacity.integrations.django.senders import current_transaction
from sagacity.integrations.django.sqlite import hold_off_forks_while_connected
from sagacity.journal.application import database, tables
from sagacity.journal.application.database import (
    ConnectionLost,
    OutboxObserver,
    OutboxRow,
    Reader,
    Result,
    Transaction,
)


def check_alias(alias: str) -> None:
    """Raise `ConfigError` if Sagacity cannot use that database. This does not connect to it."""
    connection = connections[alias]
    database.check_supported(connection.vendor, getattr(connection, "Database", None))


class Database(database.Database):
    """One of the project's `DATABASES`, for `Runtime(database=)`."""

    errors = (Error,)

    def __init__(self, alias: str = "default") -> None:
        check_alias(alias)
        self._alias, connection = alias, connections[alias]
        self.most_jobs = database.most_jobs(connection.vendor, pool_size(connection))

    def prepare_for_threads(self) -> None:
        guard_pools()

    @contextmanager
    def _transaction(self) -> Iterator[Transaction]:
        connection: Any = connections[self._alias]
        is_savepoint, is_postgres = connection.in_atomic_block, connection.vendor != "sqlite"
        hold_off_forks_while_connected()
        connection.ensure_connection()
        driver, was_closed_by_job = connection.connection, False
        try:
            with _autocommit(connection), transaction.atomic(self._alias), confined_to(self._alias):
                try:
                    run = partial(_run, connection)
                    yield Transaction(connection, run, is_postgres, is_savepoint=is_savepoint)
                finally:
                    was_closed_by_job = connection.closed_in_transaction
        except Exception as error:
            if getattr(driver, "closed", False) and not was_closed_by_job:
                raise ConnectionLost(str(error)) from error
            raise

    def open_reader(self) -> Reader:
        usual = connections[self._alias]
        options = {k: v for k, v in usual.settings_dict["OPTIONS"].items() if k != "pool"}
        settings = {**usual.settings_dict, "OPTIONS": options, "AUTOCOMMIT": True}
        connection = type(usual)(settings, self._alias)
        connection.inc_thread_sharing()
        try:
            connection.ensure_connection()
        finally:
            close_connections()  # A receiver of `connection_created` may have used the usual one.
        return Reader(partial(_run, connection), connection.close)

    def add_to_outbox(self, within: Any, row: OutboxRow, observer: OutboxObserver) -> None:
        if not hasattr(within, "in_atomic_block"):
            raise TypeError(f"within= takes django.db.connection, not a {type(within).__name__}")
        if within.alias != self._alias:
            raise UsageError(
                f"within= is of {within.alias!r}, but the outbox is in {self._alias!r}"
            )
        if not within.in_atomic_block and within.get_autocommit():
            raise UsageError(
                "within= needs a transaction to join; write `with transaction.atomic():` around it"
            )
        observer.wait_for_earlier(row.address)
        tables.add_to_outbox(partial(_run, within), row)
        observer.written(row.address, current_transaction(within, observer))

    def disconnect(self) -> None:
        close_connections()


@contextmanager
def _autocommit(connection: Any) -> Iterator[None]:
    """Turn autocommit on for the block. With it off, `atomic` only makes a savepoint."""
    if connection.in_atomic_block or connection.get_autocommit():
        yield
        return
    connection.commit()  # The mode cannot change within a transaction.
    connection.set_autocommit(True)
    try:
        yield
    finally:
        if connection.connection is not None:
            connection.set_autocommit(False)


def _run(connection: Any, sql: str, parameters: Sequence[Any]) -> Result:
    with connection.cursor() as cursor:
        cursor.execute(sql.format(*["%s"] * len(parameters), schema=""), parameters)
        return Result(list(cursor.fetchall()) if cursor.description else [], cursor.rowcount)
