"""The dataclasses that the queries return.

`data`, `payload`, `input` and results hold only JSON's types.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from sagacity.model import ComponentStatus, CronStatus, LimitStatus, Waiting
from sagacity.workflows.history.waits import Wait

T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    """One page of a listing."""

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
    """The event's number in its stream.

    A RejectionNotification has None, because it is listed with a stream but is not part of it.
    """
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
    """The time since the message first failed."""
    waiting: int
    payload: Any
    metadata: dict[str, str]
    holds: bool
    """Whether this letter blocks the later messages of its lane."""
    group: str
    if_discarded: str
    """A description of what discarding this letter would do."""


@dataclass(frozen=True)
class LetterGroup:
    """The dead letters that share a component, an error type and a source location."""

    id: str
    domain: str
    component: str
    error_type: str
    place: str
    """The source location of the error. For letters that a run filed, the name of the step."""
    error: str
    """The error of the group's oldest letter. `domain` also comes from that letter."""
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
    """Something that has the id that was searched for. A `group` is a group of dead letters."""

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
    """The run's longest current wait, if any."""
    requested: list[Literal["cancel", "replay", "discard"]]
    """The operators' requests that are queued for the run and that it has not yet handled."""


@dataclass
class StepView:
    """A run's operation, or the operation's compensation, summarized over all of its attempts."""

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
    """The dead letters that delay the commands and child runs which this run is waiting for."""
    resolutions: list[ResolutionView]
    unread: list[Any]
    """The messages that have arrived for the run, and that its body has not yet received."""


@dataclass(frozen=True)
class StatusView:
    """A `Status`, with the store's location and the time at which the status was read."""

    store: str
    now: datetime
    position: int
    """The position of the newest event."""
    components: dict[str, ComponentStatus]
    dead_letters: dict[str, int]
    runs: dict[str, dict[str, int]]
    limits: dict[str, LimitStatus]
    crons: dict[str, CronStatus]
    waiting: dict[str, dict[str, Waiting]]


@dataclass(frozen=True)
class Throughput:
    """The numbers of events recorded in consecutive intervals of `seconds`, up to now."""

    start: datetime
    seconds: float
    counts: list[int]


NodeKind = Literal["command", "timer", "compensation", "delivery", "event", "step", "verdict"]
NodeStatus = Literal[
    "accepted", "rejected", "dropped", "pending", "dead", "recorded", "replayed", "discarded"
]


@dataclass(kw_only=True)
class TraceNode:
    """One node of a trace: something that has happened or is waiting to happen.

    A `compensation` is a refusal that is sent back to the command's issuer. A `delivery` is an
    event or a job that a component has failed on or not yet finished. A `step` is an event of a
    workflow run. A `verdict` is an operator's replay or discard of a dead letter.

    A command is `dropped` if it had no effect because another command of its group was refused.
    """

    index: int = 0
    parent: int | None = None
    """The index of the node that caused this node."""
    depth: int = 0
    order: int = 0
    """The node's rank in order of time. Nodes with equal times are in the journal's order."""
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
    """Why the message was refused, has failed or is waiting."""
    letter_id: str | None = None
    group: str | None = None
    """An id that the commands of one `ask_all` share, and None on every other node."""
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Trace:
    """Everything that happened under one correlation id."""

    correlation_id: str
    nodes: list[TraceNode]
    """The nodes, depth first: each node is followed by its effects, in order of time."""
    truncated: bool
    events: int
    """The number of events under the id, including rejection notices, replays and discards."""
