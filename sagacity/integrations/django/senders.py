"""Tells when a Django transaction that wrote to the outbox has ended.

`on_commit` cannot: it is silent about rollbacks, never runs with autocommit off, and runs after
the project's earlier hooks, which may already send messages. Every transaction ends in the
connection's `commit`, `rollback` or `close`, so those three are wrapped.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from sagacity.journal.application.database import OutboxObserver


class OpenTransaction:
    """Stands for a connection's current transaction, for which Django has no object."""

    def __init__(self) -> None:
        self.is_active = True
        self.observers: set[OutboxObserver] = set()


class _TransactionWatch:
    """Follows the transactions of one connection."""

    def __init__(self, connection: Any) -> None:
        self.current: OpenTransaction | None = None
        for name in "commit", "rollback", "close":
            end = partial(self._end, getattr(connection, name), is_commit=name == "commit")
            setattr(connection, name, end)

    def _end(self, method: Callable[[], None], *, is_commit: bool) -> None:
        method()  # If it raises, the transaction may still be open, and another call will follow.
        if (transaction := self.current) is not None:
            self.current, transaction.is_active = None, False
            for observer in transaction.observers if is_commit else ():
                observer.committing()


def current_transaction(connection: Any, observer: OutboxObserver) -> OpenTransaction:
    """The connection's open transaction. `observer` will be told if it commits."""
    if not hasattr(connection, "_sagacity_watch"):
        connection._sagacity_watch = _TransactionWatch(connection)
    watch: _TransactionWatch = connection._sagacity_watch
    watch.current = watch.current or OpenTransaction()
    watch.current.observers.add(observer)
    return watch.current
