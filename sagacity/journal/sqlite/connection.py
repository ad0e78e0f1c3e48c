"""Runs the shared SQL on one SQLite connection.

APSW releases the GIL for every row, and if the application has a busy thread, getting it back costs
milliseconds each time. So one statement writes many rows, and a query returns all its rows as one
JSON value.
"""

import functools
import typing
from collections.abc import Iterable, Sequence
from itertools import compress, count
from typing import Any

import apsw
import msgspec
from msgspec import Struct

from sagacity.errors import StoreUnavailable, WriteRefused
from sagacity.journal.records import TABLES
from sagacity.journal.sql import (
    Connection,
    Row,
    Values,
    blobs_of,
    columns_of,
    names,
    placeholders,
    typed,
)

BUSY_SECONDS = 5
_encode_json = msgspec.json.Encoder().encode
_ROWS_STEP, _MOST_CELLS = 64, 7200

_ADVICE: dict[type, str] = {
    apsw.FullError: "the disk is full; free some space",
    apsw.ReadOnlyError: "it is read-only; the file and its folder must be writable",
    apsw.CantOpenError: "it cannot be opened; the file and its folder must be writable",
    apsw.CorruptError: "the file is damaged or cut short; restore it from a backup",
    PermissionError: "permission denied; the file and its folder must be writable",
    FileNotFoundError: "its folder does not exist",
    apsw.NotADBError: "the file is not a Sagacity store",
}


def unavailable(location: str, error: Exception) -> StoreUnavailable:
    """Translate an error of APSW or the operating system to Sagacity's, with advice if known."""
    kind = WriteRefused if isinstance(error, apsw.ConstraintError) else StoreUnavailable
    return kind(f"store {location}: {_ADVICE.get(type(error), error)}")


@functools.cache
def _blobs(columns: str) -> list[bool]:
    """Return, for each column, whether it is a blob. Blobs travel through JSON as hexadecimal."""
    return [column.endswith(" blob") for column in columns.split(",") if column]


@functools.cache
def _result(row: type[Any]) -> str:
    """Return a column declaration for the results of a query that fetches the type `row`."""
    if not typing.get_args(row) and issubclass(row, Struct):
        return columns_of(row)
    return ",".join(
        "c blob" if kind is bytes else "c any" for kind in typing.get_args(row) or [row]
    )


@functools.lru_cache(maxsize=512)
def _statement(result: str, sql: str, columns: str, first: int, is_one_row: bool) -> str:
    """Wrap `sql` so that it can read the table `v`, and returns its rows as one JSON value.

    `columns` declares `v`, whose parameters are numbered from `first`. `result` declares the
    query's columns, and is empty if the rows are not to be gathered.
    """
    tables = []
    if is_one_row:
        tables.append(f"v({names(columns)}) AS (VALUES ({placeholders(_blobs(columns), first)}))")
    elif columns:
        cells = [f"{'unhex' * blob}(value->>{n})" for n, blob in enumerate(_blobs(columns))]
        tables.append(
            f"v({names(columns)}) AS (SELECT {','.join(cells)} FROM jsonb_each(${first}))"
        )
    if result:
        tables.append(f"q({','.join(f'c{n}' for n in range(len(_blobs(result))))}) AS ({sql})")
        cells = [
            f"iif(c{n} IS NULL, NULL, hex(c{n}))" if blob else f"c{n}"
            for n, blob in enumerate(_blobs(result))
        ]
        sql = f"SELECT CAST(json_group_array(json_array({','.join(cells)})) AS BLOB) FROM q"
    return f"WITH {','.join(tables)} {sql}" if tables else sql


@functools.lru_cache(maxsize=512)
def _insertion(table: str, columns: str, cells: int) -> tuple[str, int]:
    """Return an INSERT for as many of the `cells` values as it can take, and that number.

    Large row counts are rounded down, so that there are few distinct statements to prepare. They
    are also capped, because APSW does not cache a statement of over 16 KB.
    """
    width = columns.count(",") + 1
    rows = cells // width
    if rows > _ROWS_STEP:
        rows = min(rows, _MOST_CELLS // width) // _ROWS_STEP * _ROWS_STEP
    row = f"({','.join('?' * width)})"
    # Without OR FAIL, SQLite copies each page before changing it, to be able to undo this statement
    # alone. That is never needed, because every caller rolls back after an error.
    start = f"INSERT OR FAIL INTO {table} ({names(columns)})"
    return f"{start} VALUES {','.join([row] * rows)}", rows * width


def _as_json(values: Values) -> str:
    if not any(blobs := _blobs(values.columns)):
        return _encode_json(values.rows).decode()
    # Encode row by row, so that no copy lives long enough to trigger the garbage collector.
    blob, parts = blobs.index(True), []
    for row in values.rows:
        cells = list(row)
        cells[blob] = cells[blob].hex()
        parts.append(_encode_json(cells))
    return (b"[%b]" % b",".join(parts)).decode()


def _bound(
    result: str, sql: str, params: Sequence[Any], values: Values | None
) -> tuple[str, dict[str, Any]]:
    """Return the final SQL and its named parameters, as APSW takes them."""
    is_one_row = values is not None and len(values.rows) == 1
    sql = _statement(result, sql, values.columns if values else "", len(params) + 1, is_one_row)
    if values is not None:
        params = [*params, *(values.rows[0] if is_one_row else [_as_json(values)])]
    return sql, {str(n): str(p) if type(p) is list else p for n, p in enumerate(params, 1)}


class SqliteConnection(Connection):
    """A `Connection` that uses SQLite through APSW."""

    types = {"text": "TEXT", "blob": "BLOB", "clustered": " WITHOUT ROWID"}

    def __init__(self, driver: apsw.Connection, location: str) -> None:
        self.driver = driver
        self.location = location

    def execute(self, sql: str, params: Sequence[Any] | dict[str, Any] = ()) -> Any:
        try:
            return self.driver.execute(sql, params).get
        except apsw.Error as error:
            raise unavailable(self.location, error) from error

    def rows(self, sql: str, params: Sequence[Any]) -> list[Any]:
        """Run a query that has few rows, which are then quicker to read one by one."""
        try:
            return self.driver.execute(sql, params).fetchall()
        except apsw.Error as error:
            raise unavailable(self.location, error) from error

    def run(self, sql: str, params: Sequence[Any] = (), values: Values | None = None) -> None:
        self.execute(*_bound("", sql, params, values))

    def insert(self, table: str, columns: str, rows: Iterable[Sequence[Any]]) -> None:
        cells: list[Any] = []
        for row in rows:
            cells += row
        done = 0
        while done < len(cells):
            sql, taken = _insertion(table, columns, len(cells) - done)
            self.execute(sql, cells[done : (done := done + taken)])

    def fetch(
        self, row: type[Row], sql: str, params: Sequence[Any] = (), values: Values | None = None
    ) -> list[Row]:
        if values is not None and not values.rows:
            return []
        result = _result(row)  # type: ignore[arg-type]
        # One damaged text cell must not make the rows beside it unreadable.
        text = self.execute(*_bound(result, sql, params, values)).decode(errors="replace")
        rows: list[list[Any]] = msgspec.json.decode(text)
        for blob in compress(count(), _blobs(result)):
            for cells in rows:
                if cells[blob] is not None:
                    cells[blob] = bytes.fromhex(cells[blob])
        return typed(row, rows)

    def blob(self, sql: str, params: Sequence[Any]) -> bytes:
        value = self.execute(*_bound("", sql, params, None))
        return value if isinstance(value, bytes) else b""

    def has_stray_blob(self, kind: Any) -> str:
        others = [name for name in kind.__struct_fields__ if name not in blobs_of(kind)]
        return f"'blob' IN ({', '.join(f'typeof({name})' for name in others)})"

    def joined(self, row: type[Struct], match: str) -> str:
        return f"v CROSS JOIN {TABLES[row].name} t ON {match}"

    def first_rows(
        self, row: type[Struct], match: str, order: str, limit: int, name: str = "i"
    ) -> str:
        table = TABLES[row].name
        first = f"SELECT t.rowid FROM {table} t WHERE {match} ORDER BY {order} LIMIT {limit}"
        return f"v CROSS JOIN {table} {name} ON {name}.rowid IN ({first})"

    def listed(self, table: str, key: str) -> str:
        return f"({key}) IN (SELECT {key} FROM v)"

    def probe(self, column: str, value: str) -> str:
        return f"{column} = {value}"

    def element(self, array: str, index: str) -> str:
        return f"({array} ->> {index})"

    def contains(self, blob: str, part: str) -> str:
        return f"instr({blob}, {part}) > 0"


def connect(location: str, uri: str | None = None) -> SqliteConnection:
    """Open the database at `location`, or the one at `uri`, which errors then call `location`."""
    name, flags = (location, 0) if uri is None else (uri, apsw.SQLITE_OPEN_URI)
    driver = apsw.Connection(name, flags=flags | apsw.SQLITE_OPEN_READWRITE, statementcachesize=512)
    # Without this setting, SQLite prepares a statement with `LIMIT ?` again each time it runs.
    driver.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)
    driver.set_busy_timeout(BUSY_SECONDS * 1000)
    return SqliteConnection(driver, location)
