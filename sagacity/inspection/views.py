"""The dataclasses that the queries return.

`data`, `payload`, `input` and results hold only JSON's types.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from sagacity.journal.error_sites import Frame
from sagacity.model import ComponentStatus, CronStatus, LimitStatus, Waiting
from sagacity.workflows.history.waits import Wait

T = TypeVar("T")
Phase = Literal["action", "compensation"]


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
class RefusalView:
    """A command that was refused, with its data as plain values."""

    id: str
    type: str
    data: Any
    code: str | None
    reason: str | None
    at: datetime
    correlation_id: str
    issuer: str | None
    """The saga, process manager or workflow that sent the command."""
    metadata: dict[str, str]


@dataclass(frozen=True)
class StateView:
    """The state of an aggregate or a process manager, as plain values."""

    events: int
    """How many events the state is made of."""
    state: dict[str, Any] | None
    problem: str | None = None
    """Why the code could not rebuild the state, which is then None."""


@dataclass(frozen=True)
class EditView:
    """Says that a stream's events are no longer those that were first recorded."""

    domain: str
    root: str
    kind: Literal["erased", "rewritten", "expired"]
    at: datetime | None
    reason: str | None


@dataclass(slots=True)
class AttemptView:
    """One attempt of an action or a compensation."""

    number: int
    """From 1. It goes on rising when an operator replays the step."""
    began_at: datetime | None = None
    """None if the attempt has not left its queue."""
    queued_seconds: float = 0
    running_seconds: float = 0
    error: str | None = None
    traceback: str = ""
    frames: tuple[Frame, ...] = ()
    """The application's innermost frames of the traceback, the innermost first."""


StepStatus = Literal[
    "queued",
    "running",
    "retrying",
    "returned",
    "succeeded",
    "rejected",
    "in doubt",
    "failed",
    "dead",
    "cancelled",
    "never ran",
    "skipped",
    "waiting",
    "timed out",
    "withdrawn",
    "discarded",
]


@dataclass(slots=True)
class StepView:
    """A run's operation, or the operation's compensation, summarized over all of its attempts.

    A compensation has the `arguments` and the `result` of the action that it undoes.
    """

    name: str
    """The operation's key. `gather.1/pay` is in the branch of index 1, which is the second."""
    phase: Phase
    status: StepStatus
    """"returned" means that the attempt has succeeded, and the run has yet to take that in. An
    action that its run no longer wanted is "never ran" if no attempt had begun, and else
    "cancelled"."""
    started_at: datetime
    ended_at: datetime | None = None
    attempts: int = 0
    """How many attempts have begun."""
    result: Any = None
    has_result: bool = False
    error: str | None = None
    traceback: str = ""
    frames: tuple[Frame, ...] = ()
    """The application's innermost frames of the traceback, the innermost first."""
    kind: str = "step"
    domain: str | None = None
    """With `root`, the target of a command, or a child's workflow and id."""
    root: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    until: datetime | None = None
    """When a sleep ends, a receive times out, or a retry is due."""
    queued_seconds: float = 0
    """The time spent waiting for a permit or a worker. The delays before retries do not count."""
    running_seconds: float = 0
    limit: str | None = None
    """The limit from which the attempts need a permit."""
    is_reused: bool = False
    """Whether a fork took this over from its original."""
    is_in_doubt: bool = False
    """Whether a failed action may have left an effect that no compensation has undone. That can be
    so whatever its last attempt did. Only a `RunDetail` sets this and `is_undone`."""
    is_undone: bool = False
    """Whether an action's compensation has succeeded."""
    letter_id: str | None = None
    history: list[AttemptView] = field(default_factory=list)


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
    frames: tuple[Frame, ...]
    """The application's innermost frames of the traceback, the innermost first."""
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
    operation: StepView | None = None
    """If the letter is about a run's action or compensation, that with its arguments and result."""


@dataclass(frozen=True)
class LetterGroup:
    """The dead letters that share a component, an error type, a source location and any step."""

    id: str
    domain: str
    component: str
    error_type: str
    place: str
    """The source location of the error. With no traceback, what failed."""
    step: str | None
    """For letters that a run filed, the name of the step."""
    phase: Phase | None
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
    """A dead letter of the run, else a retry, else the run's longest current wait, if any."""
    requested: list[Literal["cancel", "replay", "discard"]]
    """The operators' requests that are queued for the run and that it has not yet handled."""
    cancelled: bool
    metadata: dict[str, str]
    deadline: datetime | None


@dataclass(frozen=True)
class QueueView:
    """How a run that was started with a limit waited, or still waits, for its permit."""

    limit: str
    key: str
    priority: int
    seconds: float | None
    """The time in the queue. None once the run has continued as new."""


@dataclass(frozen=True)
class RunDetail(RunView):
    """A run with its operations, its waits and its dead letters."""

    input: Any
    results: dict[str, Any]
    error: str | None
    compensation_errors: dict[str, str]
    steps: list[StepView]
    letters: list[LetterView]
    value: Any
    waits: list[Wait]
    held_up_by: list[LetterView]
    """The dead letters that delay the commands and child runs which this run is waiting for."""
    resolutions: list[ResolutionView]
    unread: list[Any]
    """The messages that have arrived for the run, and that its body has not yet received."""
    cause: str | None
    """The key of the operation whose failure ended the run's body."""
    queue: QueueView | None
    forked_from: str | None
    generation: int
    """How many times the run has continued as new."""
    emitted: int
    """How many items the run has emitted to its stream."""


@dataclass(frozen=True)
class Stall:
    """The dead letters behind which a component's messages are held."""

    letters: int
    oldest_id: str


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
    """As in `Status`, and also the runs that have ended with a dead letter of their undoing."""
    running: dict[str, int]
    """For each `NAME/steps`, how many attempts of its `backlog` are running, and so do not wait."""
    stalled: dict[str, Stall]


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
    is_compensation: bool = False
    """Whether the node undoes earlier work: in answer to a refusal, or in a run's compensation."""
    edit: Literal["erased", "rewritten", "expired", None] = None
    """What has happened to the node's stream since."""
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
    edits: list[EditView]
    """The erasures, rewrites and expiries of the streams that took part."""
