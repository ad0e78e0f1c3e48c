"""The input and the effects of a turn, which is one actor's handling of one message.

`Context` is the part of a turn's input that users' handlers can see.
"""

import hashlib
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct

from sagacity.components.attempts import AttemptEffects, FreeWorkers
from sagacity.journal.error_sites import ErrorSite
from sagacity.journal.records import GenerationRow, Row
from sagacity.metadata import unpacked
from sagacity.model import Address, Message, Source, SourceEvent, to_datetime


def derived_id(message: Message, output: object) -> str:
    """Return the id of one output of a turn. Every attempt at `message` derives the same id.

    The id begins with the message's time, so that new ids are close together in a database index.
    """
    seed = f"{message.component}\0{message.key}\0{message.id}\0{output}".encode()
    return f"{message.at:013x}{hashlib.blake2b(seed, digest_size=10).hexdigest()[1:]}"


def _no_reads(address: Address) -> Any:
    raise LookupError("this turn cannot read other aggregates")


class Turn(Struct):
    """The input of a turn: the message, the current time and the actor's state."""

    message: Message
    now: int
    state: Any = None
    value: Any = None
    """The decoded payload, if the sender already had it, so that it need not be decoded again."""
    trace: str | None = None
    read: Callable[[Address], Any] = _no_reads
    """Returns a copy of the state of the aggregate at an address."""
    workers: FreeWorkers | None = None
    is_large: bool = False
    """Whether the state is too large to compare in full before and after a handler: see
    `actors/mutation.py`. A turn may set this, and the actor remembers it for the next turn."""

    def output(self, index: object, to: Address, kind: str, type: str, payload: bytes) -> Message:
        """Build a message that this turn causes.

        The message's id is derived from `index`, which must differ for each of the turn's outputs.
        """
        cause = self.message
        return Message(
            to.component,
            to.key,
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
    site: ErrorSite | None = None
    attempts: int = 0
    first_failed: int = 0


class Effects(Struct, gc=False):
    """Everything that a turn produced, stored by the commit that consumes the turn's message."""

    events: Sequence[tuple[str, bytes]] = ()
    """The stored type name and the payload of each new event."""
    messages: Sequence[Message | Parked] = ()
    timers: Sequence[tuple[str, Message | None]] = ()
    """Each timer's name, and the message that it will deliver. None cancels the timer."""
    rows: Sequence[Row] = ()
    attempts: AttemptEffects | None = None
    own_metadata: tuple[int, str | None] | None = None
    """An index into `events`, and the metadata that the events from there on have in place of the
    message's."""
    generation: GenerationRow | None = None
    """Set if a run has continued as new. The same row is among the `rows`."""


def source_of(source: SourceEvent | None, public_name: Callable[[str], str]) -> Source | None:
    """Convert the stored reference to an event into the `Source` that users' code sees."""
    if source is None:
        return None
    return Source(
        public_name(source.component), source.key, source.sequence, to_datetime(source.at)
    )


class Context:
    """What a handler may know besides its message. A handler must take the time from here."""

    def __init__(self, turn: Turn, public_name: Callable[[str], str]) -> None:
        self._turn = turn
        self._public_name = public_name
        self._ids = 0

    @property
    def now(self) -> datetime:
        """The time of this turn, which its events are recorded with.

        In a projector, it is the time of the event that is being handled.
        """
        return to_datetime(self._turn.now)

    @property
    def correlation_id(self) -> str:
        """The id shared by this turn, everything that led to it and everything that it causes."""
        return self._turn.message.correlation_id

    @property
    def metadata(self) -> dict[str, str]:
        """The metadata that was given to the call which led to this turn."""
        return unpacked(self._turn.message.metadata)

    @property
    def command_id(self) -> str:
        """The id of the message that is being handled."""
        return self._turn.message.id

    @property
    def source(self) -> Source:
        """The event that is being handled, or the event that made a saga or a process manager send
        this command. None if there is no such event, as for a caller's command or a timer."""
        return source_of(self._turn.message.source, self._public_name)  # type: ignore[return-value]

    def new_id(self) -> str:
        """Return a new unique id. If this turn is retried, it gets the same ids again."""
        self._ids += 1
        return derived_id(self._turn.message, f"new {self._ids}")
