"""The events that make up the history of a workflow's run.

In every event, `step` is the key of an operation. In a list workflow, that key is the step's name.
An attempt's ticket is the sequence of the event that recorded its start.
"""

import enum
from dataclasses import dataclass
from typing import Literal

from sagacity.codec.packing import Packed
from sagacity.components.replies import Refusal


class SagaState(enum.StrEnum):
    """Where a workflow's run stands."""

    PENDING = "pending"
    RUNNING = "running"
    COMPENSATING = "compensating"
    COMPLETED = "completed"
    FAILED = "failed"
    """The run did not complete, and its work has been undone."""
    COMPENSATION_FAILED = "compensation_failed"
    """A compensation failed for good. Replaying all such dead letters makes the run FAILED."""

    @property
    def is_terminal(self) -> bool:
        """Whether the run has ended."""
        return self in (SagaState.COMPLETED, SagaState.FAILED, SagaState.COMPENSATION_FAILED)

    def can_become(self, other: "SagaState") -> bool:
        """Whether a run can go straight from this state to the other."""
        return other in _TRANSITIONS.get(self, ())


_TRANSITIONS = {
    SagaState.PENDING: (SagaState.RUNNING,),
    SagaState.RUNNING: (SagaState.COMPLETED, SagaState.COMPENSATING),
    SagaState.COMPENSATING: (SagaState.FAILED, SagaState.COMPENSATION_FAILED),
    SagaState.COMPENSATION_FAILED: (SagaState.FAILED,),
}

Ending = Literal["succeeded", "rejected", "raised", "lost", "unknown step", "voided"]
"""How an attempt ended.

A "rejected" attempt had no effect, and one that "raised" may have had an effect. A "lost" attempt
timed out or lost its process, and may still be running. "unknown step" means that the worker's code
lacks the step. "voided" means that a transactional step has not committed, and now never can.
"""
Kind = Literal["step", "command", "child", "message", "timer", "gather"]
"""The kinds of operation that a workflow's body can await."""
STOPPED = "its process stopped"
"""The error of an attempt that was lost because its process stopped."""


# The run as a whole


@dataclass(frozen=True)
class RunStarted:
    """The run began with this input, under this revision number of its workflow."""

    input: Packed
    revision: int = 0
    at: int = 0
    correlation_id: str = ""
    metadata: str | None = None


@dataclass(frozen=True)
class RunUpgraded:
    """A newer revision of the workflow took a turn of the run, so older code must defer to it."""

    revision: int


@dataclass(frozen=True)
class RunAwaited:
    """A parent run or a cron started this run, and must be sent an `Answer` when the run ends."""

    component: str
    key: str
    token: str


@dataclass(frozen=True)
class RunPatched:
    """The body called `run.patched(name)` and got True, as every replay of it now must."""

    name: str


@dataclass(frozen=True)
class RunCancelled:
    """The run was cancelled. It starts no more actions, and is undone once running ones end."""


@dataclass(frozen=True)
class RunReturned:
    """The workflow's body returned this value."""

    value: Packed


@dataclass(frozen=True)
class RunCompensating:
    """The run failed or was cancelled, and began to undo its work."""

    error: str
    steps: list[str] | None = None
    """The keys of the operations to undo, in order. None means all started ones, in reverse."""
    refusal: Refusal | None = None


@dataclass(frozen=True)
class RunEnded:
    """The event that a subscriber of a workflow handles. `context.source.root` is the run's id."""

    state: SagaState
    error: str | None = None


# Operations that make attempts: a step, a command or a child


@dataclass(frozen=True)
class StepStarted:
    """An attempt of a step's action, of a command or of a child run began."""

    step: str
    attempt: int
    at: int = 0
    kind: Kind = "step"
    arguments: list[Packed] | None = None
    """The operation's arguments. Only the event of the first attempt has them."""
    has_compensation: bool = True
    is_transactional: bool = False


@dataclass(frozen=True)
class StepSucceeded:
    """A step, a command or a child run gave this result."""

    step: str
    result: Packed
    at: int = 0


@dataclass(frozen=True)
class StepFailed:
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
    """For a lost attempt, the time until which it may still be running."""
    refusal: Refusal | None = None


@dataclass(frozen=True)
class StepEndedLate:
    """An attempt that had been given up as lost reported how it really ended."""

    step: str
    ticket: int
    ending: Ending
    result: Packed | None


@dataclass(frozen=True)
class VoidStarted:
    """The run began to void a transactional step that it will not try again.

    Voiding is a job that either finds the result that an attempt committed, or makes sure that no
    attempt can commit any more.
    """

    step: str


@dataclass(frozen=True)
class StepVoided:
    """Voiding found that a transactional step had not committed, and now it never can."""

    step: str


@dataclass(frozen=True)
class StepParked:
    """A step with `on_failure="dead_letter"` failed, and waits for an operator's decision."""

    step: str
    error: str


@dataclass(frozen=True)
class StepReplayed:
    """An operator replayed the dead letter of a failed step, so its attempts count from 1 again."""

    step: str


# Operations that wait


@dataclass(frozen=True)
class WaitingFor:
    """A `receive` or a `sleep` began. `until` is when it times out or wakes, if ever."""

    step: str
    kind: Kind
    arguments: list[Packed]
    at: int
    until: int | None


@dataclass(frozen=True)
class MessageArrived:
    """A message reached the run. It stays unread until a `receive` takes it."""

    message: Packed


@dataclass(frozen=True)
class MessageRead:
    """A `receive` took an unread message."""

    step: str
    arrival: int
    """The sequence of the message's `MessageArrived`. It is the oldest unread one of its type."""
    at: int


@dataclass(frozen=True)
class TimeUp:
    """A `sleep` ended, or a `receive` timed out."""

    step: str
    at: int


@dataclass(frozen=True)
class Withdrawn:
    """A `receive` or a `sleep` was stopped, because the run was cancelled or its gather failed."""

    step: str


# Failing and undoing. A scope is the failed operation or gather whose work is being undone.


@dataclass(frozen=True)
class GatherFailed:
    """A branch of a gather raised a failure. A gather that succeeds records no event."""

    step: str
    error: str


@dataclass(frozen=True)
class Undoing:
    """The run began to undo a failed operation or gather, by compensating `steps` in order."""

    scope: str
    steps: list[str]


@dataclass(frozen=True)
class FailureRaised:
    """The undoing of a failed operation or gather is over, so its failure is raised in the body."""

    step: str
    at: int


@dataclass(frozen=True)
class WaitStarted:
    """A compensation began to wait for a lost attempt of its action, which may still be running."""

    step: str


@dataclass(frozen=True)
class WaitEnded:
    """The wait for a lost attempt is over: the attempt reported, or the time ran out."""

    step: str


@dataclass(frozen=True)
class CompensationStarted:
    """An attempt of an operation's compensation began."""

    step: str
    attempt: int
    at: int = 0


@dataclass(frozen=True)
class CompensationSucceeded:
    """An operation's compensation succeeded."""

    step: str


@dataclass(frozen=True)
class CompensationSkipped:
    """An operation was passed over while undoing, as it had no effect or has no compensation."""

    step: str


@dataclass(frozen=True)
class CompensationFailed:
    """An attempt of a compensation failed. If `exhausted`, a dead letter follows, else a retry."""

    step: str
    error: str
    exhausted: bool
    attempt: int = 0


@dataclass(frozen=True)
class CompensationReplayed:
    """An operator replayed a `FailedCompensation` or a `LateSuccess`, to compensate again."""

    step: str


@dataclass(frozen=True)
class CompensationDiscarded:
    """An operator discarded the dead letter of a failed compensation, leaving the effect as is."""

    step: str
