"""A workflow run's events, and the state that they make. Reading one needs no user code."""

import enum
from dataclasses import dataclass
from typing import Literal

from sagacity.actors.handlers import applies
from sagacity.actors.state import EventSourced
from sagacity.codec.packing import Packed


class SagaState(enum.StrEnum):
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
        return self in (SagaState.COMPLETED, SagaState.FAILED, SagaState.COMPENSATION_FAILED)

    def can_become(self, other: "SagaState") -> bool:
        return other in _TRANSITIONS.get(self, ())


_TRANSITIONS = {
    SagaState.PENDING: (SagaState.RUNNING,),
    SagaState.RUNNING: (SagaState.COMPLETED, SagaState.COMPENSATING),
    SagaState.COMPENSATING: (SagaState.FAILED, SagaState.COMPENSATION_FAILED),
    SagaState.COMPENSATION_FAILED: (SagaState.FAILED,),
}

Ending = Literal["succeeded", "rejected", "raised", "lost", "unknown step"]
"""How an attempt ended. A lost one timed out or lost its process, and may still be running."""
STOPPED = "its process stopped"


@dataclass(frozen=True)
class RunStarted:
    input: Packed
    revision: int = 0


@dataclass(frozen=True)
class RunUpgraded:
    revision: int


@dataclass(frozen=True)
class StepStarted:
    step: str
    attempt: int


@dataclass(frozen=True)
class StepSucceeded:
    step: str
    result: Packed


@dataclass(frozen=True)
class StepFailed:
    step: str
    ending: Ending
    error: str
    attempt: int = 0
    deadline: int = 0
    """Until when a lost attempt may be running."""


@dataclass(frozen=True)
class StepEndedLate:
    step: str
    ticket: int
    ending: Ending
    result: Packed | None


@dataclass(frozen=True)
class StepParked:
    step: str
    error: str


@dataclass(frozen=True)
class StepReplayed:
    step: str


@dataclass(frozen=True)
class RunCancelled:
    pass


@dataclass(frozen=True)
class RunCompensating:
    error: str


@dataclass(frozen=True)
class WaitStarted:
    step: str


@dataclass(frozen=True)
class WaitEnded:
    step: str


@dataclass(frozen=True)
class CompensationStarted:
    step: str
    attempt: int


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
class RunEnded:
    state: SagaState


class RunState(EventSourced):
    state: SagaState = SagaState.PENDING
    input: Packed | None = None
    results: dict[str, Packed] = {}
    error: str | None = None
    compensation_errors: dict[str, str] = {}
    cancelled: bool = False
    replays: int = 0
    revision: int = 0
    """The place of the newest definition that has started or advanced it."""

    reached: list[str] = []
    """The steps that have been started, in order."""
    ticket: int | None = None
    """The attempt in flight: the sequence of the event that recorded it."""
    attempts: int = 0
    """Of the action or compensation in hand."""
    crashes: int = 0
    """How many of those lost their process."""
    parked: str | None = None

    doubts: dict[int, str] = {}
    """Failed attempts that may have had an effect, by ticket."""
    unended: dict[int, str] = {}
    """Those of them that may still be running."""
    deadlines: dict[str, int] = {}
    late_results: dict[str, Packed] = {}
    waiting: str | None = None
    waited: list[str] = []

    to_undo: list[str] = []
    passed: list[str] = []
    """The steps whose compensation has begun, or was not needed."""
    overtaken: list[str] = []
    """Those of them that succeeded after that."""
    undone_late: list[str] = []
    """Those whose compensation was then replayed. From there on it runs under a second key."""
    undo_began: int = 0
    succeeded_late_at: dict[str, int] = {}
    undone_at: dict[str, int] = {}
    """The ticket of the first attempt of each step's successful compensation."""

    def needs_undoing(self, step: str) -> bool:
        """Whether the step may have an effect that no compensation has begun after."""
        if step in self.undone_at:
            return self.undone_at[step] < self.succeeded_late_at.get(step, 0)
        return step in self.results or step in self.doubts.values()

    def _become(self, state: SagaState) -> None:
        if not self.state.can_become(state):
            raise ValueError(f"a run that is {self.state} cannot become {state}")
        self.state = state

    @applies
    def _started(self, event: RunStarted) -> None:
        self._become(SagaState.RUNNING)
        self.input, self.revision = event.input, event.revision

    @applies
    def _upgraded(self, event: RunUpgraded) -> None:
        self.revision = event.revision

    @applies
    def _attempting(self, event: StepStarted | CompensationStarted) -> None:
        self.ticket, self.attempts = self.next_sequence, event.attempt
        self.crashes = self.crashes if event.attempt > 1 else 0
        steps = self.reached if isinstance(event, StepStarted) else self.passed
        if event.step not in steps:
            steps.append(event.step)
        if isinstance(event, CompensationStarted) and event.attempt == 1:
            self.undo_began = self.next_sequence
            if event.step in self.overtaken:
                self.undone_late.append(event.step)

    @applies
    def _succeeded(self, event: StepSucceeded) -> None:
        self.results[event.step] = event.result
        self.ticket, self.attempts = None, 0

    @applies
    def _failed(self, event: StepFailed) -> None:
        ticket, self.ticket = self.ticket or 0, None
        if event.ending in ("raised", "lost"):
            self.doubts[ticket] = event.step
        if event.ending == "lost":
            self.unended[ticket], self.deadlines[event.step] = event.step, event.deadline
            self.crashes += event.error == STOPPED
        if event.ending == "unknown step":
            self.attempts -= 1

    @applies
    def _ended_late(self, event: StepEndedLate) -> None:
        del self.unended[event.ticket]
        if event.ending in ("rejected", "unknown step"):
            del self.doubts[event.ticket]
        if event.result is not None:
            self.late_results[event.step] = event.result
            self.succeeded_late_at[event.step] = self.next_sequence
            if event.step in self.passed:
                self.overtaken.append(event.step)

    @applies
    def _parked(self, event: StepParked) -> None:
        self.parked, self.error = event.step, event.error

    @applies
    def _replayed(self, event: StepReplayed) -> None:
        self.parked, self.error, self.attempts = None, None, 0
        self.replays += 1

    @applies
    def _cancelled(self, event: RunCancelled) -> None:
        self.cancelled = True

    @applies
    def _compensating(self, event: RunCompensating) -> None:
        self._become(SagaState.COMPENSATING)
        self.error, self.parked, self.ticket, self.attempts = event.error, None, None, 0
        self.to_undo = self.reached[::-1]

    @applies
    def _waiting(self, event: WaitStarted) -> None:
        self.waiting = event.step
        self.waited.append(event.step)

    @applies
    def _waited(self, event: WaitEnded) -> None:
        self.waiting = None

    @applies
    def _undone(self, event: CompensationSucceeded | CompensationSkipped) -> None:
        if isinstance(event, CompensationSucceeded):
            self.undone_at[event.step] = self.undo_began
        self.compensation_errors.pop(event.step, None)
        self._pass(event.step)

    @applies
    def _not_undone(self, event: CompensationFailed) -> None:
        self.ticket = None
        self.crashes += event.error == STOPPED
        if event.exhausted:
            self.compensation_errors[event.step] = event.error
            self._pass(event.step)

    def _pass(self, step: str) -> None:
        self.to_undo.remove(step)
        self.ticket, self.attempts, self.waiting = None, 0, None
        if step not in self.passed:
            self.passed.append(step)

    @applies
    def _undoing_again(self, event: CompensationReplayed) -> None:
        self.to_undo.append(event.step)
        self.replays += 1

    @applies
    def _ended(self, event: RunEnded) -> None:
        self._become(event.state)
