"""What the queries answer with. `data`, `payload`, `input` and results hold only JSON's types."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from sagacity.model import ComponentStatus, CronStatus, LimitStatus, Waiting
from sagacity.workflows.history.waits import Wait

T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    """One part of a listing."""

    items: list[T]
    next: str | None
    """The `cursor=` of the following page, or None on the last."""


@dataclass(slots=True)
class EventView:
    """A stored event, with its data as plain values."""

    position: int
    domain: str
    root: str
    sequence: int | None
    """None for a RejectionNotification, which is listed with a stream but is no part of it."""
    type: str
    data: Any
    correlation_id: str
    causation_id: str
    recorded_at: datetime
    metadata: dict[str, str]


@dataclass(frozen=True)
class LetterView:
    """A dead letter, with its payload as plain values."""

    id: str
    queue: str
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
    age_seconds: float
    """Since it first failed."""
    waiting: int
    payload: Any
    metadata: dict[str, str]
    holds: bool
    """Whether later messages of its lane wait behind it."""
    group: str
    if_discarded: str
    """What a discard would do, in words."""


@dataclass(frozen=True)
class LetterGroup:
    """The letters of one component whose errors have one type and were raised in one place."""

    id: str
    domain: str
    component: str
    error_type: str
    place: str
    error: str
    """That of the oldest, as the domain is."""
    count: int
    first_failed: datetime
    last_failed: datetime
    oldest_id: str
    if_discarded: list[str]


@dataclass(frozen=True)
class ResolutionView:
    """An operator's replay or discard of a dead letter."""

    letter_id: str
    verdict: Literal["replayed", "discarded"]
    at: datetime
    domain: str
    root: str
    message_id: str
    event_type: str
    error: str
    correlation_id: str


@dataclass(frozen=True)
class Match:
    """Something that goes by an id. A `group` is one of dead letters."""

    kind: Literal["correlation", "run", "stream", "dead letter", "group"]
    id: str
    domain: str | None = None


@dataclass(frozen=True)
class RunView:
    """A run, as a listing shows it."""

    workflow: str
    id: str
    state: str
    correlation_id: str
    started_at: datetime
    updated_at: datetime
    wait: Wait | None
    """What it has waited for longest."""
    requested: list[Literal["cancel", "replay", "discard"]]
    """What an operator has asked for, and the run has yet to hear."""


@dataclass
class StepView:
    """An operation of a run, or its compensation, over all of its attempts."""

    name: str
    phase: Literal["action", "compensation"]
    status: Literal[
        "running",
        "succeeded",
        "rejected",
        "in doubt",
        "failed",
        "dead",
        "skipped",
        "waiting",
        "timed out",
        "withdrawn",
        "discarded",
    ]
    started_at: datetime
    ended_at: datetime | None = None
    attempts: int = 0
    result: Any = None
    error: str | None = None
    kind: str = "step"
    arguments: list[Any] = field(default_factory=list)
    until: datetime | None = None
    """When a sleep ends, or a receive times out."""


@dataclass(frozen=True)
class RunDetail(RunView):
    """A run with its operations, its waits and its dead letters."""

    input: Any
    results: dict[str, Any]
    error: str | None
    compensation_errors: dict[str, str]
    cancelled: bool
    steps: list[StepView]
    letters: list[LetterView]
    value: Any
    metadata: dict[str, str]
    waits: list[Wait]
    held_up_by: list[LetterView]
    """The dead letters of the commands and the children that it waits for."""
    resolutions: list[ResolutionView]
    unread: list[Any]
    """The messages that it has been sent, and has not yet received."""


@dataclass(frozen=True)
class StatusView:
    """A `Status`, with the store and the time that it is of."""

    store: str
    now: datetime
    position: int
    """Of the newest event."""
    components: dict[str, ComponentStatus]
    dead_letters: dict[str, int]
    runs: dict[str, dict[str, int]]
    limits: dict[str, LimitStatus]
    crons: dict[str, CronStatus]
    waiting: dict[str, dict[str, Waiting]]


@dataclass(frozen=True)
class Throughput:
    """Events recorded in consecutive spans of `seconds`, the last of which ends now."""

    start: datetime
    seconds: float
    counts: list[int]


NodeKind = Literal["command", "timer", "compensation", "delivery", "event", "step", "verdict"]
NodeStatus = Literal["accepted", "rejected", "pending", "dead", "recorded", "replayed", "discarded"]


@dataclass(kw_only=True)
class TraceNode:
    """One thing that happened, or waits to.

    A `compensation` is a refusal on its way back to its issuer. A `delivery` is an event or a job
    that a component has not dealt with. A `step` is an event of a workflow's run. A `verdict` is
    an operator's replay or discard of a dead letter.
    """

    index: int = 0
    parent: int | None = None
    """The index of its cause."""
    depth: int = 0
    order: int = 0
    """Its place in time. Those of one time are in the journal's order."""
    kind: NodeKind
    status: NodeStatus
    domain: str
    """The component that a message went to, or that recorded an event."""
    root: str
    type: str
    data: Any
    at: datetime
    id: str
    sequence: int | None = None
    issuer: str | None = None
    """The saga or process manager that sent a command."""
    code: str | None = None
    reason: str | None = None
    """Why it was refused, failed or waits."""
    letter_id: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Trace:
    """All that one correlation id has led to."""

    correlation_id: str
    nodes: list[TraceNode]
    """Depth first: each node is followed by all that it caused, in order of time."""
    truncated: bool
    events: int
    """How many a listing of its events has, with notices and the audit of dead letters."""
