"""The checksums of stored rows. Events and outcomes written in store format 1 have no checksum."""

from itertools import count
from operator import add
from typing import Any
from zlib import crc32

import msgspec

from sagacity.errors import CorruptRecord

CONTENT = 0xFFFFFFFF
"""A mask for the low half of an event's checksum, which covers the event's address, sequence, type
and payload. A replay checks only this half."""

_encode = msgspec.msgpack.Encoder().encode
_split = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


def sealed(data: bytes, *context: object) -> bytes:
    """Wrap `data`, which is MessagePack, in the MessagePack array `[checksum, data]`.

    The checksum also covers the `context` values, which are not included in the result.
    """
    return b"\x92\xce%b%b" % (crc32(data, crc32(_encode(context))).to_bytes(4), data)


def unsealed(stored: bytes, *context: object) -> bytes:
    """Return the data that `sealed` wrapped. Raise `CorruptRecord` if the checksum is wrong."""
    if sealed(data := stored[6:], *context) != stored:
        raise CorruptRecord("it does not match its checksum")
    return data


def of_event(row: Any) -> int:
    """Return the checksum of an event's row.

    The position and the partition are left out, because copying a store may change them.
    """
    seed = crc32(f"{row.component}\0{row.key}\0{row.type}".encode()) + (row.sequence or 0)
    context = row.correlation_id, row.causation_id, row.at, row.hops, row.trace, row.metadata
    return crc32(_encode(context)) >> 1 << 32 | crc32(row.payload, seed)


def of_outcome(row: Any) -> int:
    """Return the checksum of an outcome, whose own `checksum` field must be None."""
    return crc32(_encode(row))


def of_history(
    component: str, key: str, first: int, types: list[str], payloads: bytes, skip: int
) -> int:
    """Return the sum of the `CONTENT` checksums of a stream's consecutive events.

    `first` is the first event's sequence, and the first `skip` events are left out of the sum. The
    result is -1 if `payloads` cannot be split into one payload for each type.
    """
    try:
        each = _split(b"\xdd" + len(types).to_bytes(4) + payloads)
    except msgspec.DecodeError:
        return -1
    seeds = {type: crc32(f"{component}\0{key}\0{type}".encode()) for type in set(types)}
    starts = map(add, map(seeds.__getitem__, types[skip:]), count(first + skip))
    return sum(map(crc32, each[skip:], starts))
