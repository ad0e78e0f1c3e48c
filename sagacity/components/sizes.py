"""Telling large state from small, at a cost that is bounded by the limit asked about."""

from collections.abc import Collection
from decimal import Decimal
from typing import Any

from sagacity.codec.sameness import field_names

ATOMS = frozenset({str, bytes, int, float, bool, Decimal, type(None)})


def is_larger(value: object, limit: int) -> bool:
    """Whether it holds more items than `limit`, at any depth. 256 bytes of text count as one."""
    unseen = [value]
    while unseen and limit >= 0:
        value = unseen.pop()
        if isinstance(value, str | bytes | bytearray):
            limit -= len(value) >> 8
        elif type(value) not in ATOMS:
            parts = _parts(value)
            if (limit := limit - len(parts)) >= 0:
                unseen += parts
    return limit < 0


def _parts(value: Any) -> Collection[Any]:
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list | tuple | set | frozenset):
        return value
    return [getattr(value, name, None) for name in field_names(value) or ()]
