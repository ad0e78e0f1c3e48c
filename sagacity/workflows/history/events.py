"""The events of a run. `step` is an operation's key, and in a list workflow its step's name."""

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
    """It did not complete, and what it had done is undone."""
    COMPENSATION_FAILED = "compensation_failed"
    """It needs a person. Replaying its dead compensations makes it FAILED."""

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
"""How an attempt ended. A lost one timed out or lost its process, and may still be running."""
Kind = Literal["step", "command", "child", "message", "timer", "gather"]
STOPPED = "its process stopped"


# The run as a whole


@dataclass(frozen=True)
class RunStarted:
    input: Packed
    revision: int = 0
    at: int = 0
    correlation_id: str = ""
    metadata: str | None = None


@dataclass(frozen=True)
class RunUpgraded:
    revision: int


@dataclass(frozen=True)
class RunAwaited:
    """The parent or the cron that started it is to hear of its end."""

    component: str
    key: str
    token: str


@dataclass(frozen=True)
class RunPatched:
    name: str


@dataclass(frozen=True)
class RunCancelled:
    pass


@dataclass(frozen=True)
class RunReturned:
    value: Packed


@dataclass(frozen=True)
class RunCompensating:
    error: str
    steps: list[str] | None = None
    """What to undo, in order. None is all that it has started, in reverse."""
    refusal: Refusal | None = None


@dataclass(frozen=True)
class RunEnded:
    """The event that a subscriber of a workflow handles. `context.source.root` is the run's id."""

    state: SagaState
    error: str | None = None


# Operations that make attempts: a step, a command or a child


@dataclass(frozen=True)
class StepStarted:
    step: str
    attempt: int
    at: int = 0
    kind: Kind = "step"
    arguments: list[Packed] | None = None
    """Given with the first attempt."""
    has_compensation: bool = True
    is_transactional: bool = False


@dataclass(frozen=True)
class StepSucceeded:
    step: str
    result: Packed
    at: int = 0


@dataclass(frozen=True)
class StepFailed:
    step: str
    ending: Ending
    error: str
    attempt: int = 0
    deadline: int = 0
    """Until when a lost attempt may be running."""
    refusal: Refusal | None = None


@dataclass(frozen=True)
class StepEndedLate:
    step: str
    ticket: int
    ending: Ending
    result: Packed | None


@dataclass(frozen=True)
class VoidStarted:
    """A transactional step is not to be tried again. This finds its result, or rules one out."""

    step: str


@dataclass(frozen=True)
class StepVoided:
    step: str


@dataclass(frozen=True)
class StepParked:
    step: str
    error: str


@dataclass(frozen=True)
class StepReplayed:
    step: str


# Operations that wait


@dataclass(frozen=True)
class WaitingFor:
    step: str
    kind: Kind
    arguments: list[Packed]
    at: int
    until: int | None


@dataclass(frozen=True)
class MessageArrived:
    message: Packed


@dataclass(frozen=True)
class MessageRead:
    step: str
    arrival: int
    """The sequence of its `MessageArrived`. It is the oldest unread one of its type."""
    at: int


@dataclass(frozen=True)
class TimeUp:
    step: str
    at: int


@dataclass(frozen=True)
class Withdrawn:
    step: str


# Failing and undoing. A scope is the step, or the gather, whose failure is being undone.


@dataclass(frozen=True)
class GatherFailed:
    step: str
    error: str


@dataclass(frozen=True)
class Undoing:
    scope: str
    steps: list[str]


@dataclass(frozen=True)
class FailureRaised:
    """Its undoing is over, and the body is told."""

    step: str
    at: int


@dataclass(frozen=True)
class WaitStarted:
    """For an attempt that may still be running."""

    step: str


@dataclass(frozen=True)
class WaitEnded:
    step: str


@dataclass(frozen=True)
class CompensationStarted:
    step: str
    attempt: int
    at: int = 0


@dataclass(frozen=True)
class CompensationSucceeded:
    step: str


@dataclass(frozen=True)
class CompensationSkipped:
    step: str


@dataclass(frozen=True)
class CompensationFailed:
    step: str
    error: str
    exhausted: bool
    attempt: int = 0


@dataclass(frozen=True)
class CompensationReplayed:
    step: str


@dataclass(frozen=True)
class CompensationDiscarded:
    step: str
