"""What the shared SQL needs from a database driver. Parameters are written `$1`, `$2` and so on."""

import functools
import typing
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import astuple, fields

Row = TypeVar("Row")

_TYPES = {int: "int", str: "text", bytes: "blob"}


class Values(NamedTuple):
    """Rows that a statement can read as the table `v`, so that one statement serves them all.

    `columns` reads like "key text, sequence int, payload blob".
    """

    columns: str
    rows: Sequence[Sequence[Any]]

    @classmethod
    def of(cls, rows: Sequence[Struct]) -> "Values":
        return cls(columns_of(type(rows[0])), list(map(astuple, rows)))


@functools.cache
def columns_of(row: type[Any]) -> str:
    """A row type's fields, as the columns of `Values`."""
    kinds = {f.name: (typing.get_args(f.type) or [f.type])[0] for f in fields(row)}
    return ", ".join(f"{name} {_TYPES[kind]}" for name, kind in kinds.items())


def names(columns: str) -> str:
    return ", ".join(column.split()[0] for column in columns.split(","))


@functools.cache
def select(row: type[Any], table: str, *, paged: str = "") -> str:
    """A row type's columns in a table.

    The blob that `paged` names reads as empty if it is large, which bounds the size of a page.
    """
    cells = {name: f"{table}.{name}" for name in row.__struct_fields__}
    if blob := cells.get(paged):
        cells[paged] = f"CASE WHEN length({blob}) <= 8192 THEN {blob} ELSE substr({blob}, 1, 0) END"
    return ", ".join(cells.values())


def marks(values: Sequence[object], first: int = 1) -> str:
    return ", ".join(f"${n}" for n in range(first, first + len(values))) or "NULL"


def where(limit: int, conditions: dict[str, object]) -> tuple[str, list[object]]:
    """A test and its parameters, of which `limit` is the first.

    Each condition is the start of a comparison and its value. One with None is left out.
    """
    tests, params = [], list[object]([limit])
    for comparison, value in conditions.items():
        if value is not None:
            values = value if isinstance(value, tuple) else (value,)
            tests.append(f"{comparison} ({marks(values, len(params) + 1)})")
            params += values
    return " AND ".join(tests) or "1 = 1", params


class Connection(ABC):
    """Its errors are raised as `StoreUnavailable` or `WriteRefused`."""

    @abstractmethod
    def run(self, sql: str, params: Sequence[Any] = (), values: Values | None = None) -> None: ...

    @abstractmethod
    def fetch(
        self, row: type[Row], sql: str, params: Sequence[Any] = (), values: Values | None = None
    ) -> list[Row]:
        """Run a query. `row` is a Struct with a field for each column, or a lone column's type."""

    @abstractmethod
    def insert(self, table: str, columns: str, rows: Iterable[Sequence[Any]]) -> None:
        """Add rows in order. `columns` reads as it does in `Values`."""

    def savepoint(self, name: str) -> None:
        self.run(f"SAVEPOINT {name}")

    # The phrases that each database needs in its own words.

    @abstractmethod
    def joined(self, row: type[Struct], table: str, match: str) -> str:
        """`v`, joined to the rows `t` of a table that match each of its rows."""

    @abstractmethod
    def first_rows(self, row: type[Struct], table: str, match: str, order: str, limit: int) -> str:
        """`v`, joined as `i` to the first rows `t` of a table that match each of its rows."""

    @abstractmethod
    def listed(self, table: str, key: str) -> str:
        """Whether the key of a table's row is a row of `v`."""

    @abstractmethod
    def probe(self, column: str, value: str) -> str:
        """Whether an indexed column has a value that comes from `v`."""

    @abstractmethod
    def element(self, array: str, index: str) -> str:
        """One number of a parameter that is a list, counted from 0."""

    @abstractmethod
    def contains(self, blob: str, part: str) -> str: ...
