"""The shared SQL and its parameters, as PostgreSQL takes them."""

import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from sagacity.journal.postgres.wire import Statement
from sagacity.journal.sql import Values

_TEXT, _BINARY = 0, 1
_ARRAY_TYPES = {"int": 1016, "text": 1009, "blob": 1001}
_BIGINT, _STRING, _BYTEA, _UNKNOWN = 20, 25, 17, 0


def statement(sql: str, params: Sequence[Any] = (), values: Values | None = None) -> Statement:
    text, array_types = _translate(sql, values.columns if values else "")
    cells: list[bytes | None] = []
    if values:
        columns = zip(*values.rows, strict=True) if values.rows else [()] * len(array_types)
        cells += map(_array, columns, array_types)
    types, formats = list(array_types), [_TEXT] * len(cells)
    for param in params:
        kind, format, cell = _scalar(param)
        types.append(kind)
        formats.append(format)
        cells.append(cell)
    # The best plan for a listing depends on its filters' values, so those are planned each time.
    return Statement(text, cells, tuple(types), formats, bool(values) or not params)


@functools.lru_cache(maxsize=512)
def _translate(sql: str, columns: str) -> tuple[bytes, tuple[int, ...]]:
    declared = [column.split() for column in columns.split(",") if column]
    if declared:
        arrays = ", ".join(f'unnest(?) AS "{name}"' for name, _ in declared)
        sql = f"WITH v AS (SELECT {arrays}) {sql}"
    numbers = itertools.count(1)
    sql = re.sub(r"\?", lambda _: f"${next(numbers)}", sql)
    return sql.encode(), tuple(_ARRAY_TYPES[kind] for _, kind in declared)


def _scalar(value: object) -> tuple[int, int, bytes | None]:
    if isinstance(value, str):
        return _STRING, _BINARY, value.encode()
    if isinstance(value, int):
        return _BIGINT, _TEXT, b"%d" % value
    if isinstance(value, bytes):
        return _BYTEA, _BINARY, value
    if isinstance(value, list):
        return _ARRAY_TYPES["int"], _TEXT, _array(value, _ARRAY_TYPES["int"])
    if value is None:
        return _UNKNOWN, _TEXT, None
    raise TypeError(f"a {type(value).__name__} cannot be a statement's parameter")


def _array(column: Sequence[Any], kind: int) -> bytes:
    if kind == _ARRAY_TYPES["blob"]:
        cells = ["NULL" if cell is None else f"\\\\x{cell.hex()}" for cell in column]
    else:
        # JSON that needs no escapes is an array's literal but for its brackets.
        encoded = msgspec.json.encode(column)
        if b"\\" not in encoded:
            return b"{%b}" % encoded[1:-1]
        cells = ["NULL" if cell is None else _quoted(cell) for cell in column]
    return f"{{{','.join(cells)}}}".encode()


def _quoted(text: str) -> str:
    # A NUL ends the literal inside these quotes, so the server refuses it and cuts nothing short.
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
