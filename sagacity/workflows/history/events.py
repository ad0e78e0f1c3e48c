"""The events that make up the history of a workflow's run.

An operation is one thing that a run awaits: a step, a command, a child run, a receive, a sleep or a
gather. In every event, the field `step` is the key of an operation, of whichever kind. In a list
workflow, that key is the step's name. An attempt is identified by its ticket, which is the sequence
of the event that recorded its start, or its latest move from one queue to the next.
"""

import enum
from dataclasses import dataclass
from typing import Literal

from sagacity.codec.codec import Codec
from sagacity.codec.packing import OwnRecord, Packed
from sagacity.components.attempts import Permit
from sagacity.components.replies import Refusal
from sagacity.journal.error_sites import ErrorSite
from sagacity.model import NEVER


class SagaState(enum.StrEnum):
    """Where a workflow's run stands."""

    PENDING = "pending"
    RUNNING = "running"
    COMPENSATING = "compensating"
    COMPLETED = "completed"
    FAILED = "failed"
    """The run did not complete. Its work has been undone, except what has no compensation."""
    COMPENSATION_FAILED = "compensation_failed"
    """Undoing is over, but a compensation failed for good or an attempt is still running. Each is
    filed as a dead letter.

    The run becomes FAILED once the attempts have ended, and the compensations have succeeded.
    """

    def __init__(self, value: str) -> None:
        self.is_terminal = value in ("completed", "failed", "compensation_failed")
        """Whether the run has ended."""

    def can_become(self, other: "SagaState") -> bool:
        """Whether a run can go straight from this state to the other."""
        return other in _TRANSITIONS.get(self, ())


ENDED_STATUSES = frozenset(state.value for state in SagaState if state.is_terminal)
"""The stored statuses of the runs that have ended."""
_TRANSITIONS = {
    SagaState.PENDING: (SagaState.RUNNING, SagaState.COMPENSATING),
    SagaState.COMPLETED: (SagaState.COMPENSATING,),
    SagaState.RUNNING: (SagaState.COMPLETED, SagaState.COMPENSATING),
    SagaState.COMPENSATING: (SagaState.FAILED, SagaState.COMPENSATION_FAILED),
    SagaState.COMPENSATION_FAILED: (SagaState.FAILED,),
}

Ending = Literal["succeeded", "rejected", "raised", "lost", "unknown step", "voided"]
"""How an attempt ended.

A "rejected" attempt had no effect: it was refused, or was dropped before it began. An attempt that
"raised" failed, but may have had an effect. A "lost" attempt was given up on before it finished,
because it timed out, its runtime closed or its process stopped, and may still be running. "voided"
means that a transactional function has not committed, and now never can. "unknown step" is found
only in what older releases stored: nothing ran, because the worker's code lacked the step.
"""
Kind = Literal["step", "command", "child", "message", "timer", "gather", "reply"]
"""What a body can await. "command" is an `ask`, "message" a `receive`, "timer" a `sleep`,
"gather" a `gather` or a `first`, and "reply" the reply of an `answer`."""
TIMED_OUT, CLOSED = "it timed out", "its runtime closed"
STOPPED = "its process stopped"
"""The error of an attempt whose process died, or failed to renew its lease. Unlike the other errors
of lost attempts, it counts as a crash that the attempt may have caused."""
DROPPED = "cancelled"
"""The error of a step's attempt that never began, because its run no longer wanted the result."""


# The run as a whole


class RunStarted(OwnRecord, frozen=True):
    """The run began with this input, under this revision number of its workflow."""

    input: Packed
    revision: int = 0
    at: int = 0
    correlation_id: str = ""
    metadata: str | None = None
    hops: int = 0
    trace: str | None = None
    deadline: int | None = None
    is_held: bool = False
    """Whether the body waits for a `RunAdmitted`, as a run does that needs a permit."""


class RunQueued(OwnRecord, frozen=True):
    """The run asked its limit for a permit, and is PENDING until it has one."""

    permit: Permit
    priority: int = 0


class RunContinued(RunStarted, frozen=True):
    """The run continued as new, and its history begins again. `at` is still its first start."""

    generation: int = 0
    """How many times the run has continued as new."""
    permit: Permit | None = None
    queued: RunQueued | None = None
    first_input: Packed | None = None
    """The input with which the run was started, unless that is large."""
    overdue: list[int] = []
    """The tickets of earlier generations' lost attempts, which may yet report an effect."""


class RunAdmitted(OwnRecord, frozen=True):
    """The body of a held run began. The run keeps the permit, if any, until it ends."""

    at: int
    permit: Permit | None = None


class Reused(OwnRecord, frozen=True):
    """A fork took over how an operation of its original ended, as in `OperationState`."""

    step: str
    kind: Kind
    arguments: list[Packed]
    result: Packed | None
    error: str | None
    refusal: Refusal | None
    at: int
    source: str
    seen: int
    winner: str
    has_compensation: bool
    has_failed: bool
    in_doubt: bool
    is_stopped: bool
    names: str = ""


class RunForked(OwnRecord, frozen=True):
    """The run is a fork of the run `original`. This event follows the run's `Reused` events."""

    original: str
    original_began: int
    generation: int
    patches: list[str]
    settled: list[str]
    """The order in which the body is told how the reused operations ended."""
    in_doubt: dict[str, str]
    """For each step that runs again although its effect may be in place, the id of the run whose
    idempotency key it keeps."""
    children: list[str]
    """The ids of the original's children that the fork starts again, under other ids."""


class RunUpgraded(OwnRecord, frozen=True):
    """A newer revision of the workflow advanced the run.

    Processes with older code now leave the run alone, while a process with the newer code is alive.
    """

    revision: int


class RunAwaited(OwnRecord, frozen=True):
    """A parent run or a cron started this run, and must be sent an `Answer` when the run ends.

    `component` and `key` are the address of the parent or cron, and the answer carries `token`.
    """

    component: str
    key: str
    token: str
    is_recall: bool = False
    """True if the run had completed, and its parent now asks for it to be undone."""


class RunPatched(OwnRecord, frozen=True):
    """`run.patched(name)` gave the body True, and must give True in every replay of this run."""

    name: str


class RunCancelled(OwnRecord, frozen=True):
    """The run was cancelled. Undoing begins once its body has ended and nothing is under way."""

    spared: list[str] | None = None
    """The keys of the operations in progress that are clean-up, which the cancel does not stop.

    None means that the body is not resumed at all. That is so for a list workflow, for a body that
    cannot go on, and in what releases before 0.3 stored.
    """
    error: str = "cancelled"
    """The error that the run ends with, unless its clean-up fails too."""


class RunReturned(OwnRecord, frozen=True):
    """The workflow's body returned this value."""

    value: Packed


class RunCompensating(OwnRecord, frozen=True):
    """The run failed or was cancelled, and began to undo its work."""

    error: str
    steps: list[str] | None = None
    """The keys of the operations to undo, in order.

    A list workflow records None, which means all of its started steps, in reverse.
    """
    refusal: Refusal | None = None
    cause: str = ""
    """The key of the operation whose failure the body ended with, if it did."""


@dataclass(frozen=True)
class RunEnded:
    """The event that a run records when it ends, and that a subscriber of the workflow handles.

    `context.source.root` is the run's id. A run records this event again if it later becomes
    FAILED: after COMPENSATION_FAILED, or as a completed child whose parent has it undone.
    """

    state: SagaState
    error: str | None = None


# Operations that make attempts: a step, a command or a child


class StepStarted(OwnRecord, frozen=True):
    """The run made an attempt of a step's action, sent a command, or asked a child to start.

    A step's attempt has begun if there is a `holder`, and waits for a worker if there is a `queue`.
    Otherwise an `AttemptQueued` or an `AttemptBegan` follows.
    """

    step: str
    attempt: int
    at: int = 0
    kind: Kind = "step"
    arguments: list[Packed] | None = None
    """The operation's arguments. Only its first `StepStarted` has them; a retry's has None."""
    has_compensation: bool = True
    is_transactional: bool = False
    holder: str = ""
    deadline: int = 0
    queue: str = ""
    origin: int = 0
    """Tells the step's function from others of its name: see `defining/origins.py`."""
    names: str = ""
    """The names of a step's `arguments`, separated by spaces."""


class AttemptQueued(OwnRecord, frozen=True):
    """An attempt of an action or a compensation began to wait: for a time, a permit or a worker."""

    step: str
    queue: str
    """Names what the attempt waits for: a worker (a name in `POOLS`), a time (`DELAY`), or a permit
    (`FOR_LIMIT` followed by the limit's name)."""
    until: int | None = None
    note: str = ""
    """Why the attempt is delayed."""
    permit: Permit | None = None


class AttemptBegan(OwnRecord, frozen=True):
    """A worker was free for an attempt of an action or a compensation, which may now be running."""

    step: str
    at: int
    holder: str
    """Names the lease under which a process runs the attempt."""
    deadline: int
    permit: Permit | None = None


class StepSucceeded(OwnRecord, frozen=True):
    """A step, a command or a child run gave this result."""

    step: str
    result: Packed
    at: int = 0


class StepFailed(OwnRecord, frozen=True):
    """An attempt of a step's action, of a command or of a child run failed. A retry may follow.

    This event shares its name with the exception `sagacity.StepFailed`, which a body catches. An
    event is stored under its class's name, so the class cannot be renamed. Always refer to it as
    `events.StepFailed`, and never import it by name.
    """

    step: str
    ending: Ending
    error: str
    attempt: int = 0
    deadline: int = 0
    """For a lost attempt, when its timeout runs out, or 0. A compensation waits until then."""
    refusal: Refusal | None = None
    is_running: bool = False
    """Whether the attempt is lost, but its process is alive and will report the attempt's end."""
    traceback: str = ""
    site: ErrorSite | None = None


class EndDelayed(OwnRecord, frozen=True):
    """An attempt ended well before its run could record that, as behind a dead letter."""

    step: str
    ended_at: int


class StepEndedLate(OwnRecord, frozen=True):
    """A lost attempt of an action or a compensation reported how it really ended."""

    step: str
    ticket: int
    ending: Ending
    result: Packed | None
    is_overtaking: bool = False
    """Whether the attempt raised after its compensation had begun, which may have missed it."""
    is_undo: bool = False
    """Whether the attempt was of the compensation."""


class VoidStarted(OwnRecord, frozen=True):
    """The run began to void a transactional action or compensation whose last attempt has failed.

    An attempt may have committed although it seemed to fail. Voiding either finds the result that
    an attempt committed, or makes sure that no attempt so far can commit any more.
    """

    step: str
    error: str = ""
    traceback: str = ""
    site: ErrorSite | None = None


class StepVoided(OwnRecord, frozen=True):
    """Voiding found that no attempt of a transactional function had committed, and now none can.

    Only a new attempt, after an operator's replay, can still commit.
    """

    step: str


class StepParked(OwnRecord, frozen=True):
    """A step with `on_failure="dead_letter"` failed, and waits for an operator's decision."""

    step: str
    error: str


class StepReplayed(OwnRecord, frozen=True):
    """An operator replayed the dead letter of a failed step, so its attempts count from 1 again."""

    step: str


# Operations that wait


class WaitingFor(OwnRecord, frozen=True):
    """A `receive` or a `sleep` began. `until` is when it times out or wakes, if ever."""

    step: str
    kind: Kind
    arguments: list[Packed]
    at: int
    until: int | None


class MessageArrived(OwnRecord, frozen=True):
    """A message reached the run. It stays unread until a `receive` takes it."""

    message: Packed
    at: int = 0
    """When the message was stored, which decides whether it came before a deadline."""
    is_unknown: bool = False
    """Whether the code that took the message in did not know its class."""
    ask_id: str = ""
    """If the message came from `Run.ask`, the id under which its sender awaits the reply."""


class MessageRead(OwnRecord, frozen=True):
    """A `receive` took an unread message."""

    step: str
    arrival: int
    """The sequence of the `MessageArrived` of the message taken, the oldest unread of its type."""
    at: int
    is_answered: bool = False
    """Whether the operation is an `answer`, so that a `Replied` follows."""


class Replied(OwnRecord, frozen=True):
    """The function of a `run.answer` gave a value for a message, or refused the message."""

    step: str
    to: str
    """The key of the operation that took the message."""
    value: Packed | None = None
    refusal: Refusal | None = None
    ask_id: str = ""
    """The id under which the message's sender awaits the reply, if it does."""


REPLY = Codec(Replied, "Replied", limit=NEVER)


class Unread(OwnRecord, frozen=True, order=True):
    """A message that no `receive` has taken."""

    arrival: int
    """The sequence of the message's `MessageArrived`."""
    at: int
    message: Packed
    ask_id: str = ""


class MessagesKept(OwnRecord, frozen=True):
    """The run carried its unread messages over from the generation before."""

    unread: list[Unread]
    unknown_types: dict[str, int]


class MessageReturned(OwnRecord, frozen=True):
    """The message that a `receive` took is unread again, because a gather around it was undone."""

    step: str


class TimeUp(OwnRecord, frozen=True):
    """A `sleep` ended, or a `receive` timed out."""

    step: str
    at: int


class Withdrawn(OwnRecord, frozen=True):
    """A `receive` or `sleep` was stopped, as the run was cancelled or a gather around it failed."""

    step: str
    at: int = 0


# Failing and undoing. A scope is what is being undone: a failed operation or gather, or the run.


class GatherFailed(OwnRecord, frozen=True):
    """A branch of a gather did not catch a failure. A gather that succeeds records no event."""

    step: str
    error: str
    spared: list[str] | None = None
    """As in `RunCancelled`, for the gather's other branches."""


class RaceDecided(OwnRecord, frozen=True):
    """A branch of a `run.first` ended. The body goes on while the other branches are undone."""

    step: str
    winner: int
    spared: list[str] | None
    """As in `RunCancelled`, for the other branches."""
    idle: list[str] = []
    """The keys of the running steps that the race does not wait for, because their branches have
    nothing to undo and no clean-up to do."""


class RaceEnded(OwnRecord, frozen=True):
    """The losing branches of a `run.first` have ended, and have been undone."""

    step: str


class Undoing(OwnRecord, frozen=True):
    """The run began to undo the failed operation or gather whose key is `scope`.

    `steps` has the keys of the operations to compensate, in order. It is empty if none needs that.
    """

    scope: str
    steps: list[str]


class FailureRaised(OwnRecord, frozen=True):
    """The undoing of a failed operation or gather is over, so its failure is raised in the body.

    For an operation that was stopped, `Cancelled` is raised instead.
    """

    step: str
    at: int


class WaitStarted(OwnRecord, frozen=True):
    """Undoing began to wait for an operation's lost attempt, which may still be running."""

    step: str


class WaitEnded(OwnRecord, frozen=True):
    """The wait for an operation is over: its lost attempts have reported, or the time ran out."""

    step: str


class CompensationStarted(OwnRecord, frozen=True):
    """The run made an attempt of a compensation, or sent the command that undoes an `ask`.

    `holder`, `deadline` and `queue` mean the same as in `StepStarted`.
    """

    step: str
    attempt: int
    at: int = 0
    holder: str = ""
    deadline: int = 0
    queue: str = ""


class CompensationSucceeded(OwnRecord, frozen=True):
    """An operation's compensation succeeded."""

    step: str


class CompensationSkipped(OwnRecord, frozen=True):
    """An operation was passed over while undoing, as it had no effect or has no compensation."""

    step: str


class CompensationFailed(OwnRecord, frozen=True):
    """An attempt of a compensation failed, or today's code lacks the operation to compensate.

    If `exhausted`, the run gives up and files a dead letter. Otherwise the compensation is retried.
    """

    step: str
    error: str
    exhausted: bool
    attempt: int = 0
    deadline: int | None = None
    """If the attempt is lost, when its timeout runs out. The run then waits for the attempt before
    it decides on a retry."""
    is_running: bool = False
    """As in `StepFailed`."""
    traceback: str = ""
    site: ErrorSite | None = None


class LeftRunning(OwnRecord, frozen=True):
    """Undoing is over, but a lost attempt of an operation has not ended or has left an effect."""

    step: str
    error: str | None
    """Says that the attempt is still running, or that its effect was not undone. None once the
    attempt has ended and no effect remains."""


class CompensationReplayed(OwnRecord, frozen=True):
    """An operator replayed a dead letter that has a compensation run again."""

    step: str


class CompensationDiscarded(OwnRecord, frozen=True):
    """An operator discarded the dead letter of a failed compensation, leaving the effect as is.

    This is recorded only while the run is RUNNING, so that the body stops waiting for the letter.
    """

    step: str
