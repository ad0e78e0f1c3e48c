"""Tests whether a value is large, without walking more of it than the limit in question."""

from collections.abc import Collection
from decimal import Decimal
from typing import Any

from sagacity.codec.sameness import field_names

ATOMS = frozenset({str, bytes, int, float, bool, Decimal, type(None)})
"""Immutable types whose values contain no other values."""


def is_larger(value: object, limit: int) -> bool:
    """Whether `value` contains more than `limit` items, counting nested items too.

    Every 256 characters of a string, or 256 bytes of binary data, count as one item.
    """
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
