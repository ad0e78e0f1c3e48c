"""Converts the shared SQL and its parameters to the form that libpq sends to PostgreSQL."""

import functools
from collections.abc import Sequence
from typing import Any

import msgspec

from sagacity.journal.postgres.wire import Statement
from sagacity.journal.sql import Values

_TEXT, _BINARY = 0, 1
_ARRAY_TYPES = {"int": 1016, "text": 1009, "blob": 1001}
_BIGINT, _STRING, _BYTEA, _UNKNOWN = 20, 25, 17, 0


def statement(sql: str, params: Sequence[Any] = (), values: Values | None = None) -> Statement:
    text, array_types = _with_values(sql, values.columns if values else "", len(params) + 1)
    bound = list(map(_scalar, params))
    if values:
        columns = zip(*values.rows, strict=True) if values.rows else [()] * len(array_types)
        bound += [(t, _TEXT, _array(c, t)) for c, t in zip(columns, array_types, strict=True)]
    types, formats, cells = zip(*bound, strict=True) if bound else ((), (), ())
    # A statement with parameters but no `v`, such as a listing, is not prepared, because its best
    # plan depends on the parameters' values.
    return Statement(text, cells, types, formats, bool(values) or not params)


@functools.lru_cache(maxsize=512)
def _with_values(sql: str, columns: str, first: int) -> tuple[bytes, list[int]]:
    """Prefix `sql` with the table `v`, and return it with the types of `v`'s parameters.

    Each column of `v` is passed as one array parameter, numbered from `first`.
    """
    declared = [column.split() for column in columns.split(",") if column]
    if declared:
        arrays = (f'unnest(${n}) AS "{name}"' for n, (name, _) in enumerate(declared, first))
        sql = f"WITH v AS (SELECT {', '.join(arrays)}) {sql}"
    return sql.encode(), [_ARRAY_TYPES[kind] for _, kind in declared]


def _scalar(value: object) -> tuple[int, int, bytes | None]:
    """Return a parameter's type oid, wire format and encoded value."""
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
        # If the JSON has no escapes, it differs from an array literal only in its brackets.
        encoded = msgspec.json.encode(column)
        if b"\\" not in encoded:
            return b"{%b}" % encoded[1:-1]
        cells = ["NULL" if cell is None else _quoted(cell) for cell in column]
    return f"{{{','.join(cells)}}}".encode()


def _quoted(text: str) -> str:
    # A NUL in the text ends the literal before its closing quote, so the server refuses the value
    # instead of truncating it.
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
