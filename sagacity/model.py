"""The shared data types: what handlers return, what callers get, and what actors send."""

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
"""An aggregate's root, a run's id or a command's id. An int or a UUID is converted to text."""
Seconds = float | timedelta
Metadata = Mapping[str, Id]
"""Labels that a caller attaches to a call, such as who made it. Values are stored as text."""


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
    """The event's number in its stream. Negative for the audit event of an erasure or a rewrite."""
    at: int

    @property
    def address(self) -> Address:
        return Address(self.component, self.key)


SECOND: Final = 1_000_000
"""One second. Inside Sagacity, times are whole microseconds since the Unix epoch."""

NEVER: Final = 2**62
"""A time later than any real time, which still fits in a database's integer."""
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
    """A handler's output that sends a command to an aggregate, or a message to a workflow run.

    The message is stored in the same commit as the rest of the handler's turn.
    """

    target: "Eventful"
    root: Id
    command: object
    expected_sequence: int | None = None


class Startable(Generic[Input, Value]):
    """The base class of workflows, for type checkers: a run takes `Input` and returns `Value`."""


Eventful = type | Startable[Any, Any]
"""A component that has events: an aggregate, a process manager or a workflow."""


@dataclass(frozen=True, slots=True)
class Start:
    """A handler's output that starts a workflow run. Repeating an id does not start another run.

    The request is stored in the same commit as the rest of the handler's turn.
    """

    flow: object
    input: object
    id: Id | None = None
    limit: object = None
    priority: int = 0

    # Lets a type checker match the input's type to the workflow, without making `Start` generic.
    if TYPE_CHECKING:

        def __init__(
            self,
            flow: Startable[Input, Any],
            input: Input,
            id: Id | None = None,
            limit: object = None,
            priority: int = 0,
        ): ...


@dataclass(frozen=True, slots=True)
class Schedule:
    """A handler's output that sets a timer, which later delivers `message` to the same instance.

    It replaces the instance's timer of the same name, if there is one.
    """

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
    """A handler's output that cancels the instance's timer called `name`, if there is one."""

    name: str


@dataclass(frozen=True, slots=True)
class Source:
    """Identifies the event that caused a turn."""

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
    """Reports that a command was refused, to the `@rejected` handler that can compensate for it."""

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
    """An event with all that the journal records about it.

    `data` is the event itself, or a dict of its fields if this runtime does not have its class.
    """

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
    """A message that could not be handled. `waiting` counts the messages blocked behind it."""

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
    """The work that waits for one component, as part of a `Status`."""

    kind: str
    registered: bool
    """Whether this runtime has the component's code. If no process has it, the backlog stays."""
    backlog: int = 0
    lag: int = 0
    """For a subscriber, the number of events that it has not yet handled."""
    timers: int = 0
    overdue_timers: int = 0
    waiting_for_code: int = 0
    """The number of lanes that wait for other code: they hold a type or field that the running code
    does not know, or belong to a newer revision of a workflow."""
    failing: int = 0
    """The number of messages and steps that have failed and are being retried."""
    reason: str | None = None
    """Why one of the component's messages is failing or waiting, or why it needs a rebuild."""
    needs_rebuild: bool = False
    """Whether it is a projector that had no handler for an erasure or a rewrite of a source."""


@dataclass(frozen=True)
class LimitStatus:
    """How many permits of a limit are in use, and how many jobs wait for a permit."""

    in_use: int = 0
    waiting: int = 0


@dataclass(frozen=True)
class CronStatus:
    """When a cron last started a run, and when it will start the next."""

    last_tick: datetime | None = None
    """The scheduled time of the cron's latest run."""
    next_tick: datetime | None = None
    running: str | None = None
    """The id of the cron's unfinished run, if any. The next run waits for it to end."""
    is_paused: bool = False
    """Whether the cron is paused, in which case it has no `next_tick`."""


@dataclass(frozen=True)
class Waiting:
    """Counts the open runs of one workflow that wait for the same thing."""

    runs: int
    since: datetime | None
    """When the longest of these waits began."""


@dataclass(frozen=True)
class Status:
    """A summary of the unfinished work in a store, as `runtime.status()` returns it."""

    components: dict[str, ComponentStatus]
    dead_letters: dict[str, int]
    """The number of dead letters in each domain."""
    runs: dict[str, dict[str, int]]
    """The number of runs, by workflow and then by state."""
    limits: dict[str, LimitStatus]
    crons: dict[str, CronStatus]
    waiting: dict[str, dict[str, Waiting]]
    """The open runs, by workflow and then by each run's most serious or longest wait."""


ASK_TAG: Final = "5a9a"
GROUP_TAG: Final = "5a9b"
_TAGS = ASK_TAG, GROUP_TAG


def with_generated_tag(id: str, tag: str = ASK_TAG) -> str:
    """Tag a new id to show that Sagacity generated it for an ask, or for a group.

    If such a call begins a correlation, its outcomes are stored where no index on ids finds them.
    The tag tells a lookup to search there too: see `journal/outcomes.py`.
    """
    return f"{id[:13]}{tag}{id[17:]}"


def has_generated_tag(id: str) -> bool:
    return id[13:17] in _TAGS


# The kinds of message. The kind decides who is told of a refusal, and whether an outcome is stored.
ASK: Final = "ask"
TELL: Final = "tell"
SEND: Final = "send"
TIMER: Final = "timer"
REJECTION: Final = "rejection"
EVENT: Final = "event"
SIGNAL: Final = "signal"
PERMIT: Final = "permit"
COMMANDS: Final = frozenset({ASK, TELL, SEND})
RECORDED: Final = COMMANDS | {TIMER, REJECTION}
"""The kinds of message whose outcome is stored."""

# The pools of worker slots. A run whose attempt finds its pool full waits in a queue of that name.
THREAD: Final = "thread"
ASYNC: Final = "async"
TRANSACTION: Final = "transaction"
"""The pool of jobs that use the application's database. Such a job takes a thread's slot too."""
POOLS: Final = THREAD, ASYNC, TRANSACTION
DELAY: Final = "delay"
"""The queue of attempts that wait for a timer, as before a retry."""
FOR_LIMIT: Final = "limit:"
"""The prefix of a queue of attempts that wait for a permit. The limit's stored name follows."""


class Origin(Struct, array_like=True, gc=False):
    """Says which component issued a command, and which actor is told if it is refused."""

    issuer: str
    issuer_type: str
    reply_to: Address
    event: tuple[str, bytes] | None
    """The stored type name and the payload of the event that the issuer was reacting to."""
    token: str | None = None
    """If set, the issuer is sent an `Answer` with this token once its command has been handled, or
    once the run that it started has ended."""
    wants_receipt: bool = False


class RunTerms(Struct, array_like=True, gc=False):
    """How a run is to be started, or how its request for a permit is to be ranked."""

    deadline: int | None = None
    limit: str = ""
    """The stored name of the limit from which the run needs a permit, for the key `key`."""
    key: str = ""
    priority: int = 0
    is_repeat: bool = False
    """Whether the request is for a permit that was granted before, and could not be used."""
    reused: bytes = b""
    """For a fork, the results to reuse: see `workflows/history/forks.py`."""


class Message(Struct, array_like=True, gc=False):
    """The input of one turn or job.

    It is stored as an array of its fields in this order, so new fields must go at the end.
    """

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
    """The length of the chain of messages that caused this one. A limit on it stops loops."""
    trace: str | None = None
    source: SourceEvent | None = None
    origin: Origin | None = None
    expected_sequence: int | None = None
    position: int | None = None
    timer: str | None = None
    not_before: int = 0
    revision: int = 0
    """The number of the workflow revision that the message is meant for."""
    note: str | None = None
    """Why the message has to wait, for `status()` to show. A timer with a note is a pause."""
    former_ids: tuple[str, ...] = ()
    """The ids that this command would have had under the other names of its class."""
    metadata: str | None = None
    edition: int = 0
    """If a rewrite has changed this queued message, the edition of the rewritten stream. Otherwise
    0. Such a command no longer equals what its sender sent, so its outcome keeps no payload."""
    terms: RunTerms | None = None

    @property
    def address(self) -> Address:
        """The actor that the message is for."""
        # This skips the named tuple's constructor, a Python function that takes twice as long.
        return tuple.__new__(Address, (self.component, self.key))
