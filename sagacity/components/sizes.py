"""Measuring a state: by its number of items, or by the size of its image, a serialized copy."""

from collections.abc import Collection
from decimal import Decimal
from typing import Any

import msgspec

from sagacity.codec.sameness import field_names, is_model

ATOMS = frozenset({str, bytes, int, float, bool, Decimal, type(None)})
"""Immutable types whose values contain no other values."""
LARGE_BYTES = 32 * 1024
"""A state that serializes to more bytes than this is too costly to copy or compare per command."""


def _plain(value: Any) -> Any:
    """Replace a value that msgspec cannot encode by its `repr`.

    A Pydantic model becomes a dict instead, because its `repr` may omit fields.
    """
    return dict(value) if is_model(type(value)) else repr(value)


_encode = msgspec.msgpack.Encoder(enc_hook=_plain).encode


def image(value: object) -> bytes:
    """Return a value's image: bytes that show its size, and that differ if the value changes."""
    try:
        return _encode(value)
    except (OverflowError, TypeError, ValueError):
        return repr(value).encode()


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
