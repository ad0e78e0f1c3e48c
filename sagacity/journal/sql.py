"""The interface between the shared SQL and a database driver, and helpers that build SQL.

Parameters are written `$1`, `$2` and so on.
"""

import functools
import typing
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import astuple, fields

from sagacity.journal.records import TABLES, Table

Row = TypeVar("Row")

PAGE_ROWS = 2_000
PAGE_BYTES = 8 * 1024 * 1024
_TYPES = {int: "int", str: "text", bytes: "blob"}


class Values(NamedTuple):
    """Rows that a statement can read as the table `v`, so that one statement serves many rows.

    `columns` declares the columns, as in "key text, sequence int, payload blob".
    """

    columns: str
    rows: Sequence[Sequence[Any]]

    @classmethod
    def of(cls, rows: Sequence[Struct]) -> "Values":
        return cls(columns_of(type(rows[0])), list(map(astuple, rows)))


@functools.cache
def columns_of(row: type[Any]) -> str:
    """Return a row type's fields as a column declaration for `Values`."""
    kinds = {f.name: (typing.get_args(f.type) or [f.type])[0] for f in fields(row)}
    return ", ".join(f"{name} {_TYPES[kind]}" for name, kind in kinds.items())


@functools.cache
def names(columns: str) -> str:
    """Strip the types from a column declaration: "key text, at int" becomes "key, at"."""
    return ", ".join(column.split()[0] for column in columns.split(","))


@functools.cache
def blobs_of(row: Any) -> list[str]:
    return [field.name for field in fields(row) if field.type in (bytes, bytes | None)]


def table_of(row: Any) -> Table:
    """Return a row type's table. A row type of an older format carries its table with it."""
    return TABLES.get(row) or row.table


def key_of(row: Any) -> str:
    return ", ".join(row.__struct_fields__[: table_of(row).key_length])


def key_values(row: Struct) -> tuple[Any, ...]:
    return astuple(row)[: table_of(type(row)).key_length]


@functools.cache
def select(row: Any, table: str, *, paged: bool = False) -> str:
    """Return the SELECT list for a row type.

    If `paged`, a large blob is read as empty, which bounds the size of the result.
    `Connection.fill` reads such a blob afterwards.
    """
    cells = {name: f"{table}.{name}" for name in row.__struct_fields__}
    for name in blobs_of(row) if paged else ():
        blob = cells[name]
        cells[name] = f"CASE WHEN length({blob}) > 8192 THEN substr({blob}, 1, 0) ELSE {blob} END"
    return ", ".join(cells.values())


@functools.cache
def _upsert(row: Any, updates: str) -> str:
    (table, length), columns = TABLES[row], names(columns_of(row))
    replaced = ", ".join(f"{name} = excluded.{name}" for name in columns.split(", ")[length:])
    action = f"UPDATE SET {updates or replaced}" if replaced else "NOTHING"
    return (
        f"INSERT INTO {table} ({columns}) SELECT {columns} FROM v WHERE true "
        f"ON CONFLICT ({key_of(row)}) DO {action}"
    )


def placeholders(values: Sequence[object], first: int = 1) -> str:
    return ", ".join(f"${n}" for n in range(first, first + len(values))) or "NULL"


def where(limit: int, conditions: dict[str, object]) -> tuple[str, list[object]]:
    """Build a WHERE condition and its parameters. The first parameter, `$1`, is `limit`.

    `conditions` maps the start of a comparison, such as "key =", to its value. A comparison whose
    value is None is left out.
    """
    tests, params = [], list[object]([limit])
    for comparison, value in conditions.items():
        if value is not None:
            values = value if isinstance(value, tuple) else (value,)
            tests.append(f"{comparison} ({placeholders(values, len(params) + 1)})")
            params += values
    return " AND ".join(tests) or "1 = 1", params


class Connection(ABC):
    """A database connection that runs the shared SQL, and supplies the phrases that differ between
    databases. Database errors are raised as `StoreUnavailable` or `WriteRefused`."""

    types: ClassVar[dict[str, str]]
    """This database's SQL for the column types "text" and "blob", and for a "clustered" table."""

    @abstractmethod
    def run(self, sql: str, params: Sequence[Any] = (), values: Values | None = None) -> None: ...

    @abstractmethod
    def fetch(
        self, row: type[Row], sql: str, params: Sequence[Any] = (), values: Values | None = None
    ) -> list[Row]:
        """Run a query. `row` is a Struct or a tuple with a type for each column, or one type."""

    @abstractmethod
    def insert(self, table: str, columns: str, rows: Iterable[Sequence[Any]]) -> None:
        """Insert rows in order. `columns` declares the columns as in `Values`."""

    def add(self, rows: Sequence[Struct]) -> None:
        if rows:
            kind = type(rows[0])
            self.insert(table_of(kind).name, columns_of(kind), map(astuple, rows))

    def put(self, rows: Sequence[Struct], updates: str = "") -> None:
        """Upsert rows of one type: each replaces any earlier row with the same key.

        If the SET clause `updates` is given, an earlier row is changed only as that clause says.
        """
        kind: Any = type(rows[0])
        length = TABLES[kind].key_length
        latest = {row[:length]: row for row in map(astuple, rows)}
        self.run(_upsert(kind, updates), values=Values(columns_of(kind), [*latest.values()]))

    def blob(self, sql: str, params: Sequence[Any]) -> bytes:
        """Read one blob that may be large. The result is empty if the row no longer exists."""
        return b"".join(self.fetch(bytes, sql, params))

    def fill(self, row: Any) -> int:
        """Read the blobs that a paged query left out of a row. Return their size."""
        kind: Any = type(row)
        size = 0
        for blob in blobs_of(kind):
            if getattr(row, blob) == b"":
                table, key = table_of(kind).name, key_values(row)
                sql = f"SELECT {blob} FROM {table} WHERE ({key_of(kind)}) = ({placeholders(key)})"
                setattr(row, blob, self.blob(sql, key))
            size += len(getattr(row, blob) or b"")
        return size

    def page(self, rows: list[Row]) -> list[Row]:
        """`fill` the rows in order, and drop the rest once their blobs exceed `PAGE_BYTES`."""
        sizes = enumerate(accumulate(map(self.fill, rows)), 1)
        return next((rows[:count] for count, size in sizes if size > PAGE_BYTES), rows)

    def page_after(self, kind: Any, last: Sequence[Any], only: str = "1 = 1") -> list[Any]:
        """The next rows of a table past the key `last`, or its first rows if `last` is empty.

        `only` is a condition that the rows must meet.
        """
        table, key = table_of(kind).name, key_of(kind)
        past = f"WHERE {only} AND ({key}) > ({placeholders(last)})" if last else f"WHERE {only}"
        rows = f"SELECT {select(kind, 't', paged=True)} FROM {table} t {past} ORDER BY {key}"
        return self.page(self.fetch(kind, f"{rows} LIMIT {PAGE_ROWS}", last))

    def pages(self, kind: Any) -> Iterator[list[Any]]:
        """All the rows of a table, in order of their key."""
        last: tuple[Any, ...] = ()
        while page := self.page_after(kind, last):
            last = key_values(page[-1])
            yield page

    def has_stray_blob(self, kind: Any) -> str | None:
        """Return a condition for the rows that `fetch` cannot read, because damage has put bytes in
        a column of another type. Return None if this database does not allow such rows."""
        return None

    def savepoint(self, name: str) -> None:
        self.run(f"SAVEPOINT {name}")

    def allow_long_work(self) -> None:  # noqa: B027
        """Allow slow statements for the rest of the transaction, instead of timing them out."""

    # SQL fragments that each database spells differently.

    @abstractmethod
    def joined(self, row: type[Struct], match: str) -> str:
        """Return a FROM clause that joins each row of `v` to the rows that satisfy `match`.

        The row type's table is called `t`.
        """

    @abstractmethod
    def first_rows(
        self, row: type[Struct], match: str, order: str, limit: int, name: str = "i"
    ) -> str:
        """Return a FROM clause that joins each row of `v` to its first `limit` matching rows.

        The row type's table is called `t` in `match` and `order`, and `name` in the rest of the
        query.
        """

    @abstractmethod
    def listed(self, table: str, key: str) -> str:
        """Return a condition that is true for the table's rows whose `key` is a row of `v`."""

    @abstractmethod
    def probe(self, column: str, value: str) -> str:
        """Return the condition `column = value`, for an indexed column and a value from `v`."""

    @abstractmethod
    def element(self, array: str, index: str) -> str:
        """Return an expression for one element of a list parameter, with `index` counted from 0."""

    @abstractmethod
    def contains(self, blob: str, part: str) -> str:
        """Return a condition that is true if the bytes `part` occur in `blob`."""


def typed(row: Any, rows: Iterable[Sequence[Any]]) -> list[Any]:
    """Convert a driver's result rows to the type `row`, as `Connection.fetch` returns them."""
    if typing.get_args(row):
        return list(map(tuple, rows))
    return [row(*cells) if issubclass(row, Struct) else cells[0] for cells in rows]
