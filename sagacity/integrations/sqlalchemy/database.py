"""Transactions, connections and outbox rows on an SQLAlchemy engine."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import lru_cache, partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy import event, orm
from sqlalchemy.util import await_only

from sagacity.config import ConfigError
from sagacity.errors import UsageError
from sagacity.integrations.sqlalchemy import sqlite
from sagacity.integrations.sqlalchemy.greenlets import can_await
from sagacity.integrations.sqlalchemy.pending_rows import PendingRows, write_pending
from sagacity.integrations.sqlalchemy.tables import metadata
from sagacity.journal.application import database, tables
from sagacity.journal.application.database import (
    ConnectionLost,
    OutboxObserver,
    OutboxRow,
    Reader,
    Result,
    Transaction,
)
from sagacity.journal.application.forks import at_each_fork

# The attributes that mark a connection which runs a job, or which has written to the outbox.
_IN_JOB, _OBSERVER = "_sagacity_in_job", "_sagacity_observer"


class Database(database.Database):
    """Pass it as `Runtime(database=)`. The engine is a sync one, also in an async application."""

    errors = (sa.exc.DBAPIError,)

    def __init__(self, engine: sa.Engine) -> None:
        if not isinstance(engine, sa.Engine):
            raise TypeError(
                f"Database takes a sync Engine, not a {type(engine).__name__}. In an async "
                "application, make one for the same database with create_engine(...)"
            )
        database.check_supported(engine.dialect.name, engine.dialect.dbapi)
        self._engine, pool = engine, engine.pool
        self._is_sqlite = engine.dialect.name == "sqlite"
        self._turns: sqlite.WriteTurns | None = None
        is_bounded = isinstance(pool, sa.QueuePool) and pool._max_overflow >= 0
        size = pool.size() + pool._max_overflow if is_bounded else None  # type: ignore[attr-defined]
        self.most_jobs = database.most_jobs(engine.dialect.name, size)
        # The relay reads through this engine, so its schema holds for every session's rows too.
        schema = (engine.get_execution_options().get("schema_translate_map") or {}).get(None)
        quote = engine.dialect.identifier_preparer.quote_schema
        self._schema_prefix = f"{quote(schema)}." if schema else ""
        _listen_on_all_engines({"begin": _refuse_in_job, "commit": _note_commit})
        if self._is_sqlite:
            _listen_on_all_engines(sqlite.LISTENERS)

    def create_tables(self) -> None:
        """Create those of Sagacity's tables that are missing."""
        with self._engine.connect() as connection:
            metadata.create_all(connection)
            connection.commit()

    def prepare_for_threads(self) -> None:
        engine = self._engine
        if isinstance(engine.pool, sa.pool.StaticPool | sa.pool.SingletonThreadPool):
            raise ConfigError(
                f"the relay and the jobs need connections of their own, which a "
                f"{type(engine.pool).__name__} cannot give; use a file, or a Simulation"
            )
        default_level = getattr(engine.dialect, "_on_connect_isolation_level", None)
        level = engine.get_execution_options().get("isolation_level", default_level)
        if self._is_sqlite:
            self._turns = sqlite.turns_for(engine)
        elif str(level).upper() == "AUTOCOMMIT":
            raise ConfigError(
                "the relay and the jobs need transactions, but this engine is in autocommit mode; "
                'give Database engine.execution_options(isolation_level="READ COMMITTED")'
            )
        # The jobs fill the engine's pool. Disposing of it closes only the idle connections, and
        # the child drops any that other threads have opened since.
        at_each_fork(
            engine, before=sa.Engine.dispose, in_child=partial(sa.Engine.dispose, close=False)
        )

    # Sagacity's own transactions

    @contextmanager
    def _transaction(self) -> Iterator[Transaction]:
        turn = self._turns.writing() if self._turns else nullcontext()
        with turn, self._engine.connect() as connection:
            driver = connection.connection
            try:
                # An `engine_connect` listener that runs a statement has begun the transaction.
                with (
                    connection.get_transaction() or connection.begin(),
                    _job_session(connection) as session,
                ):
                    run = partial(self._run, connection)
                    yield Transaction(session, run, not self._is_sqlite, flush=session.flush)
            except BaseException as error:
                # After a refused commit SQLAlchemy would not roll back, so the driver is told to.
                is_lost = connection.invalidated or not _rolls_back(driver)
                if is_lost and isinstance(error, Exception):
                    connection.invalidate()
                    raise ConnectionLost(str(error)) from error
                raise

    def _run(self, connection: sa.Connection, sql: str, parameters: Sequence[Any]) -> Result:
        named = {f"p{index}": value for index, value in enumerate(parameters)}
        result = connection.execute(_statement(sql, len(named), self._schema_prefix), named)
        changed = result.rowcount
        return Result([tuple(row) for row in result] if result.returns_rows else [], changed)

    def open_reader(self) -> Reader:
        pool = self._engine.pool.recreate()  # It connects as the engine's does, with its hooks.

        def query(sql: str, parameters: Sequence[Any]) -> Result:
            with sa.Connection(self._engine, pool.connect()) as connection:
                return self._run(connection, sql, parameters)

        def query_sqlite(sql: str, parameters: Sequence[Any]) -> Result:
            """Bypass the engine's `begin` hook, which may take the write lock."""
            text = sql.format(*"?" * len(parameters), schema=self._schema_prefix)
            with closing(pool.connect()) as driver, closing(driver.cursor()) as cursor:
                cursor.execute(text, parameters)
                return Result([*cursor.fetchall()], changed=0)

        return Reader(query_sqlite if self._is_sqlite else query, pool.dispose)

    # The application's transactions

    def add_to_outbox(self, within: Any, row: OutboxRow, observer: OutboxObserver) -> None:
        write = partial(self._write_row, row, observer)
        if hasattr(within, "session_factory"):  # A scoped session, sync or async.
            within = within()
        if isinstance(session := getattr(within, "sync_session", None), orm.Session):
            if not can_await():
                PendingRows.of(session).add(session, self._bind_of(session), write)
                return
            within = session
        if isinstance(within, orm.Session):
            write_pending(within)
            within = within.connection(bind_arguments={"bind": self._bind_of(within)})
        if not isinstance(within, sa.Connection):
            raise TypeError(
                "within= takes a Session, an AsyncSession or a Connection, and not a "
                f"{type(within).__name__}"
            )
        if not self._is_ours(within):
            raise self._of_another()
        write(within)

    def _write_row(
        self, row: OutboxRow, observer: OutboxObserver, connection: sa.Connection
    ) -> None:
        if connection.dialect.is_async:
            await_only(observer.await_earlier(row.address))
        else:
            observer.wait_for_earlier(row.address)
        transaction = connection.get_transaction() or connection.begin()
        _refuse_autocommit(connection)
        vars(connection)[_OBSERVER] = observer
        tables.add_to_outbox(partial(self._run, connection), row)
        observer.written(row.address, transaction)

    def _bind_of(self, session: orm.Session) -> sa.Engine | sa.Connection:
        """The bind of this database that the session uses, and so has its transaction on."""
        name = "binds" if hasattr(session, "binds") else "_Session__binds"  # Private before 2.1.
        binds = [session.bind, *getattr(session, name).values()]
        if not any(binds):
            binds = [session.get_bind()]
        found = next((each for each in binds if each and self._is_ours(each)), None)
        if found is None:
            raise self._of_another()
        return found

    def _is_ours(self, bind: sa.Engine | sa.Connection) -> bool:
        """Compare vendors and database names. A pooler changes the host, and async the driver."""
        names = [each.url.database for each in (bind.engine, self._engine)]
        same = os.path.realpath if self._is_sqlite else str
        is_alike = len({same(name) for name in names if name}) < 2
        return is_alike and bind.dialect.name == self._engine.dialect.name

    def _of_another(self) -> UsageError:
        return UsageError(f"within= is of another database than the outbox's, {self._engine.url}")


@lru_cache(maxsize=256)
def _statement(sql: str, parameters: int, schema_prefix: str) -> sa.TextClause:
    """Fill in a statement of `Run`, with parameters that are named `p0`, `p1` and so on."""
    schema = schema_prefix.replace("%%", "%").replace(":", r"\:")  # As `text` reads it.
    return sa.text(sql.format(*(f":p{index}" for index in range(parameters)), schema=schema))


@contextmanager
def _job_session(connection: sa.Connection) -> Iterator[orm.Session]:
    """A session whose `commit` only flushes. After its `rollback`, it can run nothing more."""
    _refuse_autocommit(connection)
    vars(connection)[_IN_JOB] = True
    with orm.Session(connection, join_transaction_mode="rollback_only") as session:
        yield session
    vars(connection)[_IN_JOB] = False


def _listen_on_all_engines(listeners: Mapping[str, Callable[..., None]]) -> None:
    """Add each listener to the class `Engine`, unless it is there already.

    `within=` also takes sessions of other engines, and SQLAlchemy 2.0 cannot listen on a single
    connection of an engine that came from `execution_options`.
    """
    for name, listener in listeners.items():
        if not event.contains(sa.Engine, name, listener):
            event.listen(sa.Engine, name, listener)


def _note_commit(connection: sa.Connection) -> None:
    _refuse_in_job(connection)
    if observer := vars(connection).get(_OBSERVER):
        observer.committing()


def _rolls_back(driver: sa.PoolProxiedConnection) -> bool:
    """Roll back, and return whether the connection still works."""
    try:
        if driver.dbapi_connection is not None:  # None once users' code has closed it.
            driver.rollback()
    except Exception:
        return False
    return True


def _refuse_autocommit(connection: sa.Connection) -> None:
    if connection.dialect.name == "sqlite":
        is_autocommit = sqlite.is_autocommit(connection)
    else:
        is_autocommit = getattr(connection.connection.dbapi_connection, "autocommit", False)
    if is_autocommit:
        raise UsageError("this connection is in autocommit mode, so it has no transaction to join")


def _refuse_in_job(connection: sa.Connection) -> None:
    if vars(connection).get(_IN_JOB):
        raise UsageError(
            "the transaction of a step or a projector ends with its job. To undo all of it, raise "
            "an error; for a part, use begin_nested()"
        )
