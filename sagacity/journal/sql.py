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
    """One connection. Its errors are raised as `StoreUnavailable` or `WriteRefused`.

    The phrases of SQL here are SQLite's. A store that needs other words overrides them.
    """

    body_holds = "instr(t.body, ?) > 0"
    """Whether the blob `t.body` contains the bytes of a parameter."""

    def joined(self, table: str, match: str) -> str:
        """`v`, joined to the rows `t` of a table that match each of its rows."""
        return f"v CROSS JOIN {table} t ON {match}"

    def first_rows(self, table: str, match: str, order: str, limit: int) -> str:
        """`v`, joined as `i` to the first rows `t` of a table that match each of its rows."""
        first = f"SELECT t.rowid FROM {table} t WHERE {match} ORDER BY {order} LIMIT {limit}"
        return f"v CROSS JOIN {table} i ON i.rowid IN ({first})"

    def listed(self, table: str, key: str) -> str:
        """Whether the key of a table's row is a row of `v`."""
        return f"({key}) IN (SELECT * FROM v)"

    def probe(self, column: str, value: str) -> str:
        """Whether an indexed column has a value that comes from `v`."""
        return f"{column} = {value}"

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
