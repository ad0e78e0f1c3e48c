"""One SQLite connection.

The bindings give up the GIL for every row, and a busy thread in the host makes each of those
cost milliseconds. So one statement takes many rows, and a query gives its rows as one JSON value.
"""

import functools
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import apsw
import msgspec

from sagacity.errors import StoreUnavailable, WriteRefused
from sagacity.journal.queries import ADDRESSES, EVENT_COLUMNS, EVENT_KINDS
from sagacity.journal.records import Cursor, EventRow, Heads
from sagacity.journal.sql import Values, marks, names
from sagacity.journal.writes import Session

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
    kind = WriteRefused if isinstance(error, apsw.ConstraintError) else StoreUnavailable
    return kind(f"store {location}: {_ADVICE.get(type(error), error)}")


@functools.lru_cache(maxsize=512)
def _statement(kinds: str, sql: str, columns: str, is_one_row: bool) -> tuple[str, int]:
    """Add `v` to a statement and gather a query's rows. Also give the place of `v`'s blob."""
    tables = []
    types = [column.split()[1] for column in columns.split(",") if column]
    if is_one_row:
        tables.append(f"v({names(columns)}) AS (VALUES ({marks(types)}))")
    elif types:
        cells = [f"value->>{index}" for index in range(len(types))]
        cells = [f"unhex({c})" if t == "blob" else c for c, t in zip(cells, types, strict=True)]
        tables.append(f"v({names(columns)}) AS (SELECT {','.join(cells)} FROM jsonb_each(?))")
    if kinds:
        cells = [f"c{index}" for index in range(len(kinds))]
        tables.append(f"q({','.join(cells)}) AS ({sql})")
        cells = [f"hex({c})" if kind == "b" else c for c, kind in zip(cells, kinds, strict=True)]
        sql = f"SELECT CAST(json_group_array(json_array({','.join(cells)})) AS BLOB) FROM q"
    blob = types.index("blob") if "blob" in types else -1
    return f"WITH {','.join(tables)} {sql}" if tables else sql, blob


@functools.lru_cache(maxsize=512)
def _insertion(table: str, columns: str, cells: int) -> tuple[str, int]:
    """A statement for the first of so many cells, and how many of them it takes.

    Few sizes make few statements to prepare, and the bindings cache none of over 16 KB.
    """
    width = columns.count(",") + 1
    rows = cells // width
    if rows > _ROWS_STEP:
        rows = min(rows, _MOST_CELLS // width) // _ROWS_STEP * _ROWS_STEP
    row = f"({','.join('?' * width)})"
    return f"INSERT INTO {table} ({names(columns)}) VALUES {','.join([row] * rows)}", rows * width


def _as_json(rows: Sequence[Sequence[Any]], blob: int) -> str:
    if blob >= 0:
        # Row by row, so that no copy lives long enough to set off the garbage collector.
        parts = []
        for row in rows:
            cells = list(row)
            if cells[blob] is not None:
                cells[blob] = cells[blob].hex()
            parts.append(_encode_json(cells))
        return (b"[%b]" % b",".join(parts)).decode()
    return _encode_json(rows).decode()


def _bound(
    kinds: str, sql: str, params: Sequence[Any], values: Values | None
) -> tuple[str, Sequence[Any]]:
    if values is None:
        return _statement(kinds, sql, "", False)[0], params
    if len(values.rows) == 1:
        return _statement(kinds, sql, values.columns, True)[0], (*values.rows[0], *params)
    sql, blob = _statement(kinds, sql, values.columns, False)
    return sql, (_as_json(values.rows, blob), *params)


class SqliteSession(Session):
    def __init__(self, connection: apsw.Connection, location: str) -> None:
        self.connection = connection
        self._location = location

    def execute(self, sql: str, params: Sequence[Any] = ()) -> Any:
        try:
            return self.connection.execute(sql, params).get
        except apsw.Error as error:
            raise unavailable(self._location, error) from error

    def run(self, sql: str, params: Sequence[Any] = (), values: Values | None = None) -> None:
        self.execute(*_bound("", sql, params, values))

    def insert(self, table: str, columns: str, rows: Iterable[Sequence[Any]]) -> None:
        cells = list(chain.from_iterable(rows))
        while cells:
            sql, taken = _insertion(table, columns, len(cells))
            self.execute(sql, cells[:taken])
            del cells[:taken]

    def fetch(
        self, kinds: str, sql: str, params: Sequence[Any] = (), values: Values | None = None
    ) -> Sequence[Sequence[Any]]:
        if values is not None and not values.rows:
            return []
        # One damaged text cell must not make the rows beside it unreadable.
        text = self.execute(*_bound(kinds, sql, params, values)).decode(errors="replace")
        rows: list[list[Any]] = msgspec.json.decode(text)
        if (blob := kinds.find("b")) >= 0:
            for row in rows:
                row[blob] = bytes.fromhex(row[blob])
        return rows

    def heads(self) -> Heads:
        version, position, backlog = self.execute(
            "SELECT version, (SELECT coalesce(max(position), 0) FROM events), "
            "EXISTS (SELECT 1 FROM inbox) FROM partitions"
        )
        return Heads([version + position], [position], bool(backlog))

    def histories(self, spans: Sequence[tuple[str, str, int, int]]) -> Sequence[Sequence[Any]]:
        rows = self.fetch(
            "...",
            "SELECT v.component, v.key, (SELECT group_concat(type) || ' ' || "
            "hex(group_concat(payload, '')) || ' ' || max(sequence) FROM "
            "(SELECT type, payload, sequence FROM events e WHERE e.key = v.key AND "
            "e.component = v.component AND e.sequence >= v.first AND e.sequence < v.stop "
            "ORDER BY e.sequence)) FROM v",
            values=Values(f"{ADDRESSES}, first int, stop int", spans),
        )
        found = []
        for component, key, history in rows:
            if history is not None:
                types, payloads, last = history.rsplit(" ", 2)
                found.append((component, key, types, bytes.fromhex(payloads), int(last)))
        return found

    def feed(
        self, cursor: Cursor, heads: Cursor, components: Sequence[str], limit: int
    ) -> tuple[list[EventRow], Cursor]:
        end = max(cursor[0], min(heads[0], cursor[0] + limit))
        rows = self.fetch(
            EVENT_KINDS,
            f"SELECT {EVENT_COLUMNS} FROM events e WHERE e.position > ? AND e.position <= ? AND "
            f"e.component IN ({marks(components)}) AND e.sequence IS NOT NULL ORDER BY e.position",
            [cursor[0], end, *components],
        )
        events = self.whole_events(rows)
        return events, [end if len(events) == len(rows) else events[-1].position]

    def reserve_positions(self, count: int, heads: Heads) -> int:
        return heads.positions[0] + 1
