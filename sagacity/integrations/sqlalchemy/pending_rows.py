"""Outbox rows that were given to an `AsyncSession`, and wait for it to reach the database.

`tell(within=session)` is not awaited, so it cannot write. The rows are kept here, and written when
the session next flushes, commits or begins a savepoint.
"""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from sqlalchemy import event, orm

_KEY = "sagacity.pending_rows"
_mapping = threading.Lock()


class _FlushTrigger:
    """Makes a session look changed, since a flush of a clean session calls no hook.

    It is taken out of the session before it could be written, and its table does not exist.
    """


def _new_trigger() -> _FlushTrigger:
    with _mapping:
        if sa.inspect(_FlushTrigger, raiseerr=False) is None:  # Also after `clear_mappers()`.
            id = sa.Column("id", sa.Integer, primary_key=True)
            table = sa.Table("sagacity_flush_trigger", sa.MetaData(), id)
            orm.registry().map_imperatively(_FlushTrigger, table)
    return _FlushTrigger()


class PendingRows:
    """One session's unwritten rows. They all belong to its innermost transaction."""

    def __init__(self, session: orm.Session) -> None:
        self._rows: deque[tuple[Any, Callable[[sa.Connection], None]]] = deque()
        """For each row, the bind of its database, and the function that writes it."""
        self._trigger: _FlushTrigger | None = None
        event.listen(session, "before_flush", lambda session, *_: self.write(session))
        event.listen(session, "before_commit", self.write)
        event.listen(session, "after_transaction_create", self._write_before_savepoint)
        event.listen(session, "after_transaction_end", self._discard)

    @classmethod
    def of(cls, session: orm.Session) -> "PendingRows":
        if _KEY not in session.info:
            session.info[_KEY] = cls(session)
        pending: PendingRows = session.info[_KEY]
        return pending

    def add(self, session: orm.Session, bind: Any, write: Callable[[sa.Connection], None]) -> None:
        if self._trigger is None or self._trigger not in session:
            self._trigger = _new_trigger()
            session.add(self._trigger)  # This also begins a transaction, if there is none.
        self._rows.append((bind, write))

    def write(self, session: orm.Session) -> None:
        self._write(lambda bind: session.connection(bind_arguments={"bind": bind}))
        if self._trigger is not None and self._trigger in session:
            session.expunge(self._trigger)
        self._trigger = None

    def _write_before_savepoint(self, _: orm.Session, transaction: orm.SessionTransaction) -> None:
        """Rows are left at this point only if the trigger was expunged before the flush."""
        if transaction.nested and (parent := transaction.parent):
            self._write(lambda bind: parent.connection(None, bind=bind))

    def _discard(self, _: orm.Session, transaction: orm.SessionTransaction) -> None:
        """Drop the rows of a transaction or a savepoint that has ended without writing them.

        A flush or a bulk write also ends a `SessionTransaction`, but the real transaction goes on.
        """
        if transaction.nested or transaction.parent is None:
            self._rows.clear()

    def _write(self, connect: Callable[[Any], sa.Connection]) -> None:
        while self._rows:
            bind, write = self._rows[0]
            write(connect(bind))
            self._rows.popleft()  # After a failure it stays, so that no commit goes without it.


def write_pending(session: orm.Session) -> None:
    """Write a session's earlier rows, so that a row which is written at once comes after them."""
    if _KEY in session.info:
        PendingRows.of(session).write(session)
