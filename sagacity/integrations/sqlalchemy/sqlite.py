"""What the application's SQLite transactions need from Sagacity, and Sagacity from them.

A transaction that opens with a plain BEGIN and reads cannot wait for the write lock later: if
another connection has it, SQLite fails the write at once. An application with one thread never
meets that until Sagacity writes beside it. So within a process, the two take turns.
"""

import asyncio
import os
import re
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.util import await_only

from sagacity import clock
from sagacity.errors import UsageError

_OPENED_BY_SAVEPOINT = "sagacity.opened_by_savepoint"
_DEFERRED_BEGIN = re.compile(r"\s*BEGIN(\s+DEFERRED)?(\s+TRANSACTION)?[\s;]*", re.IGNORECASE)
_LONGEST_WAIT = 2.0
"""The seconds for which either side waits for its turn. The other side may be waiting for it."""


class WriteTurns:
    """Keeps Sagacity's writes to one file apart from this process's deferred transactions."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._deferred: weakref.WeakKeyDictionary[Any, float] = weakref.WeakKeyDictionary()
        """The connections that are in a deferred transaction, and since when."""
        self._waiting_writers = 0
        self._writers: list[int] = []
        """The threads that are in one of Sagacity's transactions."""

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Wait for the open deferred transactions, and hold off new ones during the block."""
        with self._changed:
            newest = max(self._deferred.values(), default=0.0)
            self._waiting_writers += 1
            patience = newest + _LONGEST_WAIT - clock.seconds()
            self._changed.wait_for(lambda: not self._deferred, max(patience, 0))
            self._waiting_writers -= 1
            self._writers.append(threading.get_ident())
        try:
            yield
        finally:
            with self._changed:
                self._writers.remove(threading.get_ident())
                self._changed.notify_all()

    def begin_deferred(self, connection: sa.Connection) -> None:
        if threading.get_ident() in self._writers or self._enter(connection, patience=0):
            return
        if connection.dialect.is_async:
            await_only(asyncio.to_thread(self._enter, connection, _LONGEST_WAIT))
        else:
            self._enter(connection, _LONGEST_WAIT)

    def _enter(self, connection: sa.Connection, patience: float) -> bool:
        def is_free() -> bool:
            # A waiting writer goes next, but delays nobody while it waits for someone else.
            return not self._writers and bool(self._deferred or not self._waiting_writers)

        with self._changed:
            if has_entered := self._changed.wait_for(is_free, patience):
                self._deferred[connection] = clock.seconds()
            return has_entered

    def end(self, connection: sa.Connection) -> None:
        with self._changed:
            if self._deferred.pop(connection, None) is not None:
                self._changed.notify_all()


_turns: weakref.WeakValueDictionary[str, WriteTurns] = weakref.WeakValueDictionary()
"""By file, since several engines, sync and async, may open the same one."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_turns.clear)


def turns_for(engine: sa.Engine) -> WriteTurns:
    return _turns.setdefault(os.path.realpath(engine.url.database or ""), WriteTurns())


def _note_statement(connection: sa.Connection, cursor: Any, statement: str, *_: Any) -> None:
    if connection.dialect.name == "sqlite" and _DEFERRED_BEGIN.fullmatch(statement):
        _begin_deferred(connection)


def _note_begin(connection: sa.Connection) -> None:
    """With `autocommit=False`, `sqlite3` itself keeps a deferred transaction open."""
    if connection.dialect.name == "sqlite":
        driver = connection.connection.driver_connection
        if getattr(driver, "autocommit", None) is False:
            _begin_deferred(connection)


def _begin_deferred(connection: sa.Connection) -> None:
    if turns := _turns.get(os.path.realpath(connection.engine.url.database or "")):
        vars(connection)["_sagacity_turns"] = turns
        turns.begin_deferred(connection)


def _note_end(connection: sa.Connection) -> None:
    if turns := vars(connection).pop("_sagacity_turns", None):
        turns.end(connection)


def _note_savepoint(connection: sa.Connection, name: str) -> None:
    if connection.dialect.name == "sqlite" and not connection.in_nested_transaction():
        driver: Any = connection.connection.driver_connection
        connection.info[_OPENED_BY_SAVEPOINT] = not driver.in_transaction


LISTENERS: dict[str, Callable[..., None]] = {
    "savepoint": _note_savepoint,
    "begin": _note_begin,
    "before_cursor_execute": _note_statement,
    "commit": _note_end,
    "rollback": _note_end,
}
"""The listeners that track transactions and savepoints on every engine, by SQLAlchemy event."""


def is_autocommit(connection: sa.Connection) -> bool:
    """Whether each write commits at once. Raise if releasing a savepoint would commit it."""
    if connection.in_nested_transaction() and connection.info.get(_OPENED_BY_SAVEPOINT):
        raise UsageError(
            "sqlite3 has not begun a transaction around this savepoint, so its rows would outlive "
            "a rollback. Write something before begin_nested(), or have the engine emit "
            "BEGIN IMMEDIATE"
        )
    driver: Any = connection.connection.driver_connection
    return not driver.in_transaction and (
        driver.isolation_level is None or getattr(driver, "autocommit", None) is True
    )
