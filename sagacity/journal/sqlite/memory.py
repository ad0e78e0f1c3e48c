"""A store for simulations: in memory, for one thread, with any number of partitions.

With several partitions it behaves like the PostgreSQL store: a transaction locks only some
partitions, positions come from a counter that is never rolled back, and transactions overlap.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager

import apsw

from sagacity.errors import StoreUnavailable
from sagacity.journal.appends import Guard, Miss, News
from sagacity.journal.queries import Session
from sagacity.journal.records import Changes
from sagacity.journal.sqlite.appends import append_in, read_news
from sagacity.journal.sqlite.connection import SqliteConnection, connect
from sagacity.journal.sqlite.queries import SqliteSession, SqliteTransaction
from sagacity.journal.sqlite.store import MEMORY, tables
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction
from sagacity.model import Address

# Closed stores' connections are reused, because preparing their statements again would take as long
# as a short test.
_spares: list[SqliteConnection] = []


class _Session(SqliteSession):
    """A session for several partitions, which reads their heads as PostgreSQL's session does."""

    heads = Session.heads


class _Transaction(Transaction):
    """A transaction on some of several partitions, with positions from the store's counter."""

    def __init__(self, store: "MemoryStore", session: Session, parts: Collection[int]) -> None:
        super().__init__(session, parts, session.heads(), store.now())
        self._store = store

    def reserve_positions(self, count: int) -> Sequence[int]:
        self._store.last_position += count
        return range(self._store.last_position - count + 1, self._store.last_position + 1)


class MemoryStore(Store):
    """The in-memory store of a simulation, which supplies the store's clocks."""

    location = MEMORY

    def __init__(self, partitions: int, now: Callable[[], int], ticks: Callable[[], int]) -> None:
        self.partitions, self.now, self.ticks = partitions, now, ticks
        self.last_position = 0
        self.locked: set[int] = set()
        try:
            self._sql = _spares.pop()
        except IndexError:
            self._sql = connect(MEMORY)
            self._sql.execute(tables(serial="INTEGER PRIMARY KEY AUTOINCREMENT"))
            self._sql.execute("ALTER TABLE partition_heads ADD writer")
        rows = [(part, 0, 0) for part in range(partitions)]
        self._sql.insert("partition_heads", "part int, version int, position int", rows)
        self._session = (SqliteSession if partitions == 1 else _Session)(self._sql)
        self._recorders: list[apsw.Session] = []

    @contextmanager
    def read(self) -> Iterator[Session]:
        yield self._session

    snapshot = read

    def news(self, address: Address, first: int, stop: int) -> News:
        return read_news(self._sql, address.component, address.key, first, stop)

    def append(self, guards: Sequence[Guard], changes: Changes) -> Miss | None:
        with self.transaction({guard.part for guard in guards}) as tx:
            return self.append_in(tx, guards, changes)

    def append_in(self, tx: Transaction, guards: Sequence[Guard], changes: Changes) -> Miss | None:
        """Do what `append` does, in a transaction that has asked for the streams' partitions."""
        if any(guard.part not in tx.parts for guard in guards):
            raise StoreUnavailable("another transaction holds the partition")
        return append_in(tx, self._sql, guards, changes)

    @contextmanager
    def transaction(
        self, wanted: Collection[int] | None = None, needed: Collection[int] = (), spare: int = 0
    ) -> Iterator[Transaction]:
        if wanted is None and self.locked:
            raise StoreUnavailable("another transaction holds a partition")
        parts = sorted({*(range(self.partitions) if wanted is None else wanted)} - self.locked)
        self.locked.update(parts)
        self._begin()
        try:
            if self.partitions == 1:
                tx: Transaction = SqliteTransaction(self._session, self.now())
            else:
                tx = _Transaction(self, self._session, parts)
            yield tx
            if tx.wrote:
                tx.seal()
            self._sql.execute("COMMIT")
        finally:
            self.locked.difference_update(parts)
            if self._recorders:
                self._recorders.pop().close()
            if self._sql.driver.in_transaction:
                self._sql.execute("ROLLBACK")

    def _begin(self) -> None:
        self._sql.execute("BEGIN")
        if self.partitions > 1:
            self._recorders.append(apsw.Session(self._sql.driver, "main"))
            self._recorders[-1].attach()

    @contextmanager
    def overlap(self) -> Iterator[None]:
        """Let other transactions run in the middle of the open transaction, which keeps its locks.

        SQLite allows one writer, so the open transaction's changes are recorded, rolled back, and
        applied again afterwards.
        """
        with closing(self._recorders.pop()) as recorder:
            rows = recorder.changeset()
        ids = self._sql.fetch(int, "SELECT seq FROM sqlite_sequence")
        self._sql.execute("ROLLBACK; DELETE FROM sqlite_sequence")
        self._sql.insert("sqlite_sequence", "name text, seq int", [("inbox", id) for id in ids])
        try:
            yield
        finally:
            self._begin()
        if rows:  # Applying even no rows makes SQLite prepare every statement again.
            apsw.Changeset.apply(rows, self._sql.driver)

    def close(self) -> None:
        for table in self._sql.fetch(str, "SELECT name FROM sqlite_schema WHERE type = 'table'"):
            self._sql.run(f"DELETE FROM {table}")
        _spares.append(self._sql)
