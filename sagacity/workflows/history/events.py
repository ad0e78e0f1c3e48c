"""The events that make up the history of a workflow's run.

An operation is one thing that a run awaits: a step, a command, a child run, a receive, a sleep or a
gather. In every event, the field `step` is the key of an operation, of whichever kind. In a list
workflow, that key is the step's name. An attempt is identified by its ticket, which is the sequence
of the event that recorded its start.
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
    """The run did not complete. Its work has been undone, except what has no compensation."""
    COMPENSATION_FAILED = "compensation_failed"
    """Undoing is over, but some compensations failed for good and were filed as dead letters.

    The run becomes FAILED once all of those compensations have been replayed and have succeeded.
    """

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

A "rejected" attempt had no effect: it was refused, or was dropped before it began. An attempt that
"raised" failed, but may have had an effect. A "lost" attempt was given up on before it finished,
because it timed out or its process stopped working on it (see `STOPPED`), and may still be running.
"unknown step" means that nothing ran, because the worker's code lacks the step or does not fit the
run's history. "voided" means that a transactional step has not committed, and now never can.
"""
Kind = Literal["step", "command", "child", "message", "timer", "gather"]
"""What a body can await. "command" is an `ask`, "message" a `receive`, and "timer" a `sleep`."""
STOPPED = "its process stopped"
"""The error text of an attempt that was lost before its timeout.

The attempt's process died, closed its runtime, or failed to renew the lease of the attempt's job.
"""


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
    """A newer revision of the workflow advanced the run.

    Processes with older code now leave the run alone, while a process with the newer code is alive.
    """

    revision: int


@dataclass(frozen=True)
class RunAwaited:
    """A parent run or a cron started this run, and must be sent an `Answer` when the run ends.

    `component` and `key` are the address of the parent or cron, and the answer carries `token`.
    """

    component: str
    key: str
    token: str


@dataclass(frozen=True)
class RunPatched:
    """`run.patched(name)` gave the body True, and must give True in every replay of this run."""

    name: str


@dataclass(frozen=True)
class RunCancelled:
    """The run was cancelled. Its body stops, and undoing begins when no operation is under way."""


@dataclass(frozen=True)
class RunReturned:
    """The workflow's body returned this value."""

    value: Packed


@dataclass(frozen=True)
class RunCompensating:
    """The run failed or was cancelled, and began to undo its work."""

    error: str
    steps: list[str] | None = None
    """The keys of the operations to undo, in order.

    A list workflow records None, which means all of its started steps, in reverse.
    """
    refusal: Refusal | None = None


@dataclass(frozen=True)
class RunEnded:
    """The event that a run records when it ends, and that a subscriber of the workflow handles.

    `context.source.root` is the run's id. A run that ended as COMPENSATION_FAILED records this
    event again if it later becomes FAILED.
    """

    state: SagaState
    error: str | None = None


# Operations that make attempts: a step, a command or a child


@dataclass(frozen=True)
class StepStarted:
    """The run queued an attempt of a step's action, sent a command, or asked a child to start."""

    step: str
    attempt: int
    at: int = 0
    kind: Kind = "step"
    arguments: list[Packed] | None = None
    """The operation's arguments. Only its first `StepStarted` has them; a retry's has None."""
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
    """For a lost attempt, when its timeout runs out, or 0. A compensation waits until then."""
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
    """The run queued a job to void a transactional step whose last attempt has failed.

    An attempt may have committed although it seemed to fail. Voiding either finds the result that
    an attempt committed, or makes sure that no attempt so far can commit any more.
    """

    step: str


@dataclass(frozen=True)
class StepVoided:
    """Voiding found that no attempt of a transactional step had committed, and now none can.

    Only a new attempt, after an operator's replay, can still commit.
    """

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
    """The sequence of the `MessageArrived` of the message taken, the oldest unread of its type."""
    at: int


@dataclass(frozen=True)
class TimeUp:
    """A `sleep` ended, or a `receive` timed out."""

    step: str
    at: int


@dataclass(frozen=True)
class Withdrawn:
    """A `receive` or `sleep` was stopped, as the run was cancelled or a gather around it failed."""

    step: str


# Failing and undoing. A scope is what is being undone: a failed operation or gather, or the run.


@dataclass(frozen=True)
class GatherFailed:
    """A branch of a gather did not catch a failure. A gather that succeeds records no event."""

    step: str
    error: str


@dataclass(frozen=True)
class Undoing:
    """The run began to undo the failed operation or gather whose key is `scope`.

    `steps` has the keys of the operations to compensate, in order. It is empty if none needs that.
    """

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
    """A compensation's wait is over: every lost attempt has reported, or the time ran out."""

    step: str


@dataclass(frozen=True)
class CompensationStarted:
    """The run queued an attempt of a compensation, or sent the command that undoes an `ask`."""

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
    """An attempt of a compensation failed, or today's code lacks the operation to compensate.

    If `exhausted`, the run gives up and files a dead letter. Otherwise the compensation is retried.
    """

    step: str
    error: str
    exhausted: bool
    attempt: int = 0


@dataclass(frozen=True)
class CompensationReplayed:
    """An operator replayed a `FailedCompensation` or `LateSuccess`, which queues a compensation."""

    step: str


@dataclass(frozen=True)
class CompensationDiscarded:
    """An operator discarded the dead letter of a failed compensation, leaving the effect as is.

    This is recorded only while the run is RUNNING, so that the body stops waiting for the letter.
    """

    step: str
