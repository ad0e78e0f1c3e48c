"""The little that the shared SQL needs from a database driver."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple


class Values(NamedTuple):
    """Rows that a statement can read as the table `v`, so that one statement serves them all.

    `columns` reads like "key text, sequence int, payload blob".
    """

    columns: str
    rows: Sequence[Sequence[Any]]


def names(columns: str) -> str:
    return ", ".join(column.split()[0] for column in columns.split(","))


def marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values)) or "NULL"


class Sql(ABC):
    """One connection. Its errors are raised as `StoreUnavailable` or `WriteRefused`."""

    def insert(self, table: str, columns: str, rows: Iterable[Sequence[Any]]) -> None:
        """Add rows in order. `columns` reads as it does in `Values`."""
        sql = f"INSERT INTO {table} ({names(columns)}) SELECT * FROM v"
        self.run(sql, values=Values(columns, list(rows)))

    @abstractmethod
    def run(self, sql: str, params: Sequence[Any] = (), values: Values | None = None) -> None:
        """Execute a statement whose parameters are written `?`."""

    @abstractmethod
    def fetch(
        self, kinds: str, sql: str, params: Sequence[Any] = (), values: Values | None = None
    ) -> Sequence[Sequence[Any]]:
        """Execute a query. `kinds` has a character per column: `b` for a blob, else a dot."""
