"""Rows of the store, as the rest of Sagacity sees them. Times are in microseconds."""

from typing import Final

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from sagacity.errors import CorruptRecord
from sagacity.model import Address, Message

Cursor = list[int]
"""The last position consumed in each partition."""

ACCEPTED: Final = "accepted"
REJECTED: Final = "rejected"
DEAD: Final = "dead"
"""Not a final outcome: the message is a dead letter. Also the hold on that letter's lane."""

encode_message = msgspec.msgpack.Encoder().encode
_decode_message = msgspec.msgpack.Decoder(Message).decode


def decode_message(body: bytes) -> Message:
    try:
        return _decode_message(body)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise CorruptRecord(f"a stored message is damaged ({error})") from error


class Heads(Struct):
    """Where each partition stands. Every commit raises the versions of those that it locked."""

    versions: list[int]
    positions: Cursor
    backlog: bool
    """Whether the inbox holds any row."""


class EventRow(Struct, gc=False):
    position: int
    """0 until it is written."""
    part: int
    component: str
    key: str
    sequence: int | None
    """None for a notice, which is listed with a stream but is no part of its history."""
    type: str
    payload: bytes
    correlation_id: str
    causation_id: str
    at: int
    hops: int
    trace: str | None


class Outcome(Struct, gc=False):
    """The answer to one command. Its events are `first_sequence` up to `next_sequence`."""

    id: str
    component: str
    key: str
    type: str
    payload: bytes
    correlation_id: str
    cause: str | None
    at: int
    status: str
    first_sequence: int
    next_sequence: int
    issuer: str | None = None
    code: str | None = None
    reason: str | None = None


class InboxRow(Struct, gc=False):
    """A stored message. Only the head of a lane needs a `due`; a `hold` stops the lane."""

    id: int
    component: str
    key: str
    due: int | None
    owner: str | None
    hold: str | None
    note: str | None
    discarded: int
    body: bytes
    """Empty when it is large: `Session.body` reads it."""


class LetterRow(Struct, gc=False):
    id: str
    part: int
    domain: str
    root: str
    component: str
    key: str
    message_id: str
    type: str
    correlation_id: str
    holds: int
    """1 if the message is still at the head of its lane, which waits behind it."""
    error: str
    traceback: str
    attempts: int
    first_failed: int
    last_failed: int
    body: bytes


class Changes(Struct):
    """All that one round of turns writes."""

    events: list[EventRow] = []
    outcomes: list[Outcome] = []
    consumed: list[tuple[int]] = []
    quieted: list[tuple[int]] = []
    queued: list[tuple[object, ...]] = []
    """Part, component, key, due, owner, hold, note, position, body."""
    amended: list[tuple[object, ...]] = []
    """Id, due, owner, hold, note, and a new body or None."""
    letters: list[LetterRow] = []
    verdicts: list[tuple[str, int]] = []
    timers: dict[tuple[str, str, str], tuple[int, int | None, str, bytes] | None] = {}
    """By component, key and name: part, due, id and body, or None to delete."""
    cursors: dict[str, tuple[Cursor | None, str | None]] = {}
    statuses: dict[Address, str] = {}

    def __bool__(self) -> bool:
        return any(astuple(self))

    def queue(self, part: int, message: Message, due: int | None) -> None:
        address = message.component, message.key
        body = encode_message(message)
        self.queued.append((part, *address, due, None, None, None, message.position, body))
