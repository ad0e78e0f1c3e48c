"""A turn's input, its effects, and the view of it that handlers get."""

import hashlib
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct

from sagacity.journal.records import Row
from sagacity.metadata import unpacked
from sagacity.model import Address, Message, Source, SourceEvent, to_datetime


def derived_id(message: Message, output: object) -> str:
    """An id that every attempt at `message` derives alike. Time leads, to keep indexes tight."""
    seed = f"{message.component}\0{message.key}\0{message.id}\0{output}".encode()
    return f"{message.at:013x}{hashlib.blake2b(seed, digest_size=10).hexdigest()[1:]}"


def _no_reads(address: Address) -> Any:
    raise LookupError("this turn cannot read other aggregates")


class Turn(Struct):
    message: Message
    now: int
    state: Any = None
    value: Any = None
    """The decoded payload, where the sender already had it."""
    trace: str | None = None
    read: Callable[[Address], Any] = _no_reads
    """A copy of an aggregate's state."""
    is_large: bool = False
    """Whether an earlier turn found the state too large to watch whole. A turn may set it."""

    def output(self, index: object, to: Address, kind: str, type: str, payload: bytes) -> Message:
        """A message caused by this turn."""
        cause = self.message
        return Message(
            *to,
            kind,
            derived_id(cause, index),
            type,
            payload,
            cause.correlation_id,
            self.now,
            cause.id,
            cause.hops + 1,
            self.trace or cause.trace,
            metadata=cause.metadata,
        )


class Parked(Struct, gc=False):
    """A message that goes to the dead-letter queue instead of to its actor."""

    message: Message
    error: str
    traceback: str = ""
    attempts: int = 0
    first_failed: int = 0


class Effects(Struct, gc=False):
    """All that a turn did. It commits whole, with the consumption of the turn's message."""

    events: Sequence[tuple[str, bytes]] = ()
    messages: Sequence[Message | Parked] = ()
    timers: Sequence[tuple[str, Message | None]] = ()
    """By name. None cancels."""
    rows: Sequence[Row] = ()


def source_of(source: SourceEvent | None, public_name: Callable[[str], str]) -> Source | None:
    if source is None:
        return None
    return Source(
        public_name(source.component), source.key, source.sequence, to_datetime(source.at)
    )


class Context:
    """What a handler may know besides its message. It is a handler's only clock."""

    def __init__(self, turn: Turn, public_name: Callable[[str], str]) -> None:
        self._turn = turn
        self._public_name = public_name
        self._ids = 0

    @property
    def now(self) -> datetime:
        """The time of this turn, which its events are recorded at."""
        return to_datetime(self._turn.now)

    @property
    def correlation_id(self) -> str:
        """The id that this turn shares with all that caused it, and all that it causes."""
        return self._turn.message.correlation_id

    @property
    def metadata(self) -> dict[str, str]:
        """That of the call which led to this turn."""
        return unpacked(self._turn.message.metadata)

    @property
    def command_id(self) -> str:
        """The id of the message that is being handled."""
        return self._turn.message.id

    @property
    def source(self) -> Source:
        """The event that set off this turn. It is None for a command from outside or a timer."""
        return source_of(self._turn.message.source, self._public_name)  # type: ignore[return-value]

    def new_id(self) -> str:
        """A unique id, which a retry of this turn makes again."""
        self._ids += 1
        return derived_id(self._turn.message, f"new {self._ids}")
