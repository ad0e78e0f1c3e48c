"""A store in memory that is used again: preparing its SQL costs as much as a short test does."""

from collections.abc import Callable

from sagacity.journal.sqlite.store import MEMORY, SqliteStore

_spares: list["ReusedStore"] = []


class ReusedStore(SqliteStore):
    @classmethod
    def borrow(cls, clock: Callable[[], int]) -> "ReusedStore":
        try:
            store = _spares.pop()
        except IndexError:
            store = cls(MEMORY)
        store.now = clock
        return store

    def give_back(self) -> None:
        with self.read() as session:
            tables = session.sql.fetch(str, "SELECT name FROM sqlite_schema WHERE type = 'table'")
            for table in tables:
                if table != "partitions":
                    session.sql.run(f"DELETE FROM {table}")
            session.sql.run("UPDATE partitions SET version = 0, position = 0")
        self.now = int  # The old clock would keep its whole simulation alive.
        _spares.append(self)
