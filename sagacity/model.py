"""The vocabulary: what handlers return, what callers get, and what passes between actors."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Final, Generic, NamedTuple
from uuid import UUID

from msgspec import Struct
from typing_extensions import TypeVar

Input = TypeVar("Input", default=Any)
Value = TypeVar("Value", default=Any)
C = TypeVar("C", covariant=True)

Id = str | int | UUID
"""A root, a run's id or a command's. An int or a UUID means its text."""
Seconds = float | timedelta
Metadata = Mapping[str, Id]
"""Who or what is behind a call. It is stored as text."""


class Address(NamedTuple):
    """Identifies one actor, and its lane in the inbox."""

    component: str
    """The name under which the store knows the component."""
    key: str


class SourceEvent(NamedTuple):
    """Identifies the event that caused a message."""

    component: str
    key: str
    sequence: int
    """Negative for the audit event of an erasure or a rewrite."""
    at: int

    @property
    def address(self) -> Address:
        return Address(self.component, self.key)


SECOND: Final = 1_000_000
"""Inside Sagacity, times are whole microseconds since the Unix epoch."""

NEVER: Final = 2**62
URGENT: Final = 1
"""As a message's `not_before`, it goes ahead of jobs that wait for a thread."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // timedelta(microseconds=1)


def to_datetime(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=min(micros, _LAST))


def to_micros(moment: datetime) -> int:
    if moment.utcoffset() is None:
        raise ValueError(f"{moment} has no time zone; give one, as in datetime.now(UTC)")
    return (moment - _EPOCH) // timedelta(microseconds=1)


def to_seconds(span: Seconds) -> float:
    return span.total_seconds() if isinstance(span, timedelta) else span


@dataclass(frozen=True, slots=True)
class Send:
    """Send a command to an aggregate, or a message to a run, in the commit of this turn."""

    target: "Eventful"
    root: Id
    command: object
    expected_sequence: int | None = None


class Startable(Generic[Input, Value]):
    """A workflow, which is started with an `Input` and gives a `Value`."""


Eventful = type | Startable[Any, Any]
"""A component that has events: an aggregate, a process manager or a workflow."""


@dataclass(frozen=True, slots=True)
class Start:
    """Begin a workflow run, in the commit of this turn. A repeated id gives the same run."""

    flow: object
    input: object
    id: Id | None = None

    if TYPE_CHECKING:  # This ties the input to the workflow without making `Start` generic.

        def __init__(self, flow: Startable[Input, Any], input: Input, id: Id | None = None): ...


@dataclass(frozen=True, slots=True)
class Schedule:
    """Have `message` come back to this instance later. It replaces a timer of the same name."""

    name: str
    message: object
    _: KW_ONLY
    after: Seconds | None = None
    at: datetime | None = None

    def __post_init__(self) -> None:
        if (self.after is None) == (self.at is None):
            raise TypeError("Schedule takes either after= or at=")
        if isinstance(self.after, float) and math.isnan(self.after):
            raise ValueError("Schedule(after=) takes a timedelta or seconds, not NaN")


@dataclass(frozen=True, slots=True)
class Cancel:
    """Drop this instance's timer of that name, if it has one."""

    name: str


@dataclass(frozen=True, slots=True)
class Source:
    """The event that set off a turn."""

    domain: str
    root: str
    sequence: int
    recorded_at: datetime


class Target(NamedTuple):
    """The aggregate that a command was sent to."""

    domain: str
    root: str


@dataclass(frozen=True)
class Rejection(Generic[C]):
    """A refused command, on its way back to whoever can compensate for it."""

    command: C
    target: Target
    reason: str
    code: str
    issuer_name: str
    issuer_type: str
    source: Source | None
    event: Any


@dataclass(frozen=True, slots=True)
class StoredEvent:
    """An event as the journal holds it. `data` is a dict where its class is not registered."""

    domain: str
    root: str
    sequence: int
    type: str
    data: Any
    correlation_id: str
    causation_id: str
    recorded_at: datetime
    position: int
    metadata: dict[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, slots=True)
class DeadLetter:
    """A message that could not be handled. `waiting` counts those held behind it."""

    id: str
    domain: str
    root: str
    component: str
    event_type: str
    correlation_id: str
    error: str
    traceback: str
    attempts: int
    first_failed: datetime
    last_failed: datetime
    payload: Any
    waiting: int
    metadata: dict[str, str] = field(default_factory=dict, hash=False)


@dataclass
class ComponentStatus:
    kind: str
    registered: bool
    """Whether this runtime has its code. A backlog that no process has the code for stays."""
    backlog: int = 0
    lag: int = 0
    """Events that a subscriber has not yet handled."""
    timers: int = 0
    overdue_timers: int = 0
    waiting_for_code: int = 0
    """Lanes that hold a type or field that the code does not know, or are left to newer code."""
    failing: int = 0
    """Messages and steps that have failed, and are being tried again."""
    reason: str | None = None
    """Why one of its messages fails or waits."""


@dataclass(frozen=True)
class LimitStatus:
    in_use: int = 0
    waiting: int = 0


@dataclass(frozen=True)
class CronStatus:
    last_tick: datetime | None = None
    """That of its latest run."""
    next_tick: datetime | None = None
    running: str | None = None
    """The id of a run that has not ended, for which the next one waits."""


@dataclass(frozen=True)
class Waiting:
    runs: int
    since: datetime | None
    """Of the one that has waited longest."""


@dataclass(frozen=True)
class Status:
    """What waits in a store, as `runtime.status()` gives it."""

    components: dict[str, ComponentStatus]
    dead_letters: dict[str, int]
    """By domain."""
    runs: dict[str, dict[str, int]]
    """By workflow, then by state."""
    limits: dict[str, LimitStatus]
    crons: dict[str, CronStatus]
    waiting: dict[str, dict[str, Waiting]]
    """Open runs by workflow, then by what each has waited for longest."""


_GENERATED_TAG = "5a9a"


def with_generated_tag(id: str) -> str:
    """A new id, as that of an ask which begins a correlation: see `journal/outcomes.py`."""
    return f"{id[:13]}{_GENERATED_TAG}{id[17:]}"


def has_generated_tag(id: str) -> bool:
    return id[13:17] == _GENERATED_TAG


# Kinds of message. The kind says who hears of a refusal, and whether an outcome is kept.
ASK: Final = "ask"
TELL: Final = "tell"
SEND: Final = "send"
TIMER: Final = "timer"
REJECTION: Final = "rejection"
EVENT: Final = "event"
SIGNAL: Final = "signal"
NOTE: Final = "note"
PERMIT: Final = "permit"
COMMANDS: Final = frozenset({ASK, TELL, SEND})
RECORDED: Final = COMMANDS | {TIMER, REJECTION}


class Origin(Struct, array_like=True, gc=False):
    """Who issued a command, and where its refusal goes."""

    issuer: str
    issuer_type: str
    reply_to: Address
    event: tuple[str, bytes] | None
    token: str | None = None
    """With one, the issuer gets an `Answer` to its command, or at the end of its run."""
    wants_receipt: bool = False


class Message(Struct, array_like=True, gc=False):
    """One input of one turn. It is stored by position, so new fields go at the end."""

    component: str
    key: str
    kind: str
    id: str
    type: str
    payload: bytes
    correlation_id: str
    at: int
    cause: str | None = None
    hops: int = 0
    trace: str | None = None
    source: SourceEvent | None = None
    origin: Origin | None = None
    expected_sequence: int | None = None
    position: int | None = None
    timer: str | None = None
    not_before: int = 0
    revision: int = 0
    """The place of the workflow's revision that it is meant for."""
    note: str | None = None
    """Why it has to wait, for `status()`. A timer that has one is a pause."""
    former_ids: tuple[str, ...] = ()
    """The ids that the same command would have had under other names of its class."""
    metadata: str | None = None
    edition: int = 0
    """That of its event's stream, if the event was rewritten while this was queued."""

    @property
    def address(self) -> Address:
        """The actor that the message is for."""
        return Address(self.component, self.key)
