"""The state that a run's events make. Reading it needs no user's code.

An operation's key holds its branch. `gather.2/pay#3` is the third `pay` in the third branch of the
body's first gather.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sagacity.codec.packing import Packed
from sagacity.components.handlers import applies
from sagacity.components.replies import Refusal
from sagacity.components.state import EventSourced
from sagacity.workflows.history import events
from sagacity.workflows.history.events import STOPPED, Kind, SagaState

WHOLE_RUN = ""
"""As a scope."""


@dataclass(slots=True)
class OperationState:
    kind: Kind
    arguments: list[Packed]
    has_compensation: bool = False
    since: int = 0
    """When its action or its compensation began."""
    until: int | None = None

    ticket: int | None = None
    """The attempt or the timer in flight: the sequence of the event that recorded it."""
    attempts: int = 0
    """Of the action or compensation in hand."""
    crashes: int = 0
    """How many of those lost their process."""
    ended_by: int = 0
    """The sequence of the event with which its action last ended."""
    result: Packed | None = None
    error: str | None = None
    refusal: Refusal | None = None
    settled_at: int | None = None
    """When the body could have its result."""

    doubts: tuple[int, ...] = ()
    """Failed attempts that may have had an effect, by ticket."""
    unended: tuple[int, ...] = ()
    """Those of them that may still be running."""
    deadline: int = 0
    late_result: Packed | None = None
    succeeded_late_at: int = 0
    is_waiting: bool = False
    has_waited: bool = False

    is_transactional: bool = False
    is_voiding: bool = False
    voids: int = 0

    has_failed: bool = False
    """Whether it is a scope whose undoing has begun."""
    in_doubt: bool = False
    """Whether it may have had an effect that was not undone when its failure was raised."""
    scope: str | None = None
    """The scope that it is undone in."""
    is_passed: bool = False
    """Whether its compensation has begun, or was not needed."""
    is_overtaken: bool = False
    """Whether it succeeded after that."""
    is_undone_late: bool = False
    """Whether its compensation was then replayed. From there on that runs under a second key."""
    is_given_up: bool = False
    undo_began: int = 0
    undone_at: int | None = None
    """The ticket of the first attempt of its successful compensation."""

    def needs_undoing(self) -> bool:
        """Whether it may have an effect that no compensation has begun after."""
        if self.undone_at is not None:
            return self.undone_at < self.succeeded_late_at
        return self.result is not None or bool(self.doubts)


def gathers_around(key: str) -> Iterator[str]:
    """From the innermost out."""
    while (end := key.rfind("/")) > 0:
        yield (key := key[:end].rpartition(".")[0])


def is_within(key: str, scope: str) -> bool:
    return scope in (WHOLE_RUN, key) or key.startswith(f"{scope}.")


class RunState(EventSourced):
    __slots__ = ("program",)
    if TYPE_CHECKING:
        program: Any
        """Its workflow's code, as far as it has got. This is a cache, and no part of the state."""

    state: SagaState = SagaState.PENDING
    input: Packed | None = None
    value: Packed | None = None
    error: str | None = None
    refusal: Refusal | None = None
    started_at: int = 0
    correlation_id: str = ""
    metadata: str | None = None
    cancelled: bool = False
    replays: int = 0
    revision: int = 0
    """The place of the newest definition that has started or advanced it."""
    awaiter: events.RunAwaited | None = None
    patches: set[str] = set()
    messages: dict[str, list[tuple[int, Packed]]] = {}
    """The unread ones by type, each with the sequence of its arrival."""

    operations: dict[str, OperationState] = {}
    busy: dict[str, None] = {}
    """Those that wait for something other than a person, oldest first."""
    receiving: dict[str, None] = {}
    parked: dict[str, str] = {}
    """The errors of those that wait as a `FailedStep` letter."""
    members: dict[str, list[str]] = {}
    """By gather, at every depth."""
    busy_members: dict[str, int] = {}
    settled: list[str] = []
    """The order in which the body is given results."""
    failed_gathers: set[str] = set()
    to_undo: dict[str, list[str]] = {}
    """By scope, with the next one last."""
    compensation_errors: dict[str, str] = {}

    def is_abandoned(self, key: str) -> bool:
        """Whether the body will never be given its result."""
        if self.cancelled or self.state is not SagaState.RUNNING:
            return True
        return bool(self.failed_gathers) and not self.failed_gathers.isdisjoint(gathers_around(key))

    def is_busy(self, scope: str) -> bool:
        return scope in self.busy or self.busy_members.get(scope, 0) > 0

    def within(self, scope: str) -> list[str]:
        return [*self.operations] if scope == WHOLE_RUN else [scope, *self.members.get(scope, ())]

    def unread(self) -> list[Packed]:
        arrivals = sorted(each for some in self.messages.values() for each in some)
        return [message for _, message in arrivals]

    def oldest_arrival(self, type: str) -> int:
        """The sequence of the `MessageArrived` event of the oldest unread message of a type."""
        arrival, _ = self.messages[type][0]
        return arrival

    def is_in_doubt(self, scope: str) -> bool:
        """Whether its failure may leave an effect that no one meant to stay."""
        operation = self.operations.get(scope)
        if operation is not None and operation.kind != "gather":
            return bool(operation.doubts) and operation.undone_at is None
        # A refusal says that the body has dealt with the doubts that it was told of.
        kinds = ("child", "step") if scope == WHOLE_RUN and not self.refusal else ("child",)
        return any(
            key in self.compensation_errors
            or (each.kind in kinds and each.result is None and self.is_in_doubt(key))
            for key in self.within(scope)
            if (each := self.operations[key])
        )

    def _add(self, key: str, operation: OperationState) -> None:
        self.operations[key] = operation
        for gather in gathers_around(key):
            self.members.setdefault(gather, []).append(key)

    def _set_busy(self, key: str, is_busy: bool) -> None:
        if is_busy == (key in self.busy):
            return
        if is_busy:
            self.busy[key] = None
        else:
            del self.busy[key]
        for gather in gathers_around(key):
            self.busy_members[gather] = self.busy_members.get(gather, 0) + (1 if is_busy else -1)

    def _become(self, state: SagaState) -> None:
        if not self.state.can_become(state):
            raise ValueError(f"a run that is {self.state} cannot become {state}")
        self.state = state

    def _rest(self, key: str) -> OperationState:
        operation = self.operations[key]
        operation.ticket, operation.is_voiding = None, False
        self._set_busy(key, False)
        self.receiving.pop(key, None)
        return operation

    def _end(self, key: str) -> OperationState:
        self.operations[key].ended_by = self.next_sequence
        return self._rest(key)

    def _settle(self, key: str, at: int) -> None:
        if not self.is_abandoned(key):
            self.operations[key].settled_at = at
            self.settled.append(key)

    @applies
    def _started(self, event: events.RunStarted) -> None:
        self._become(SagaState.RUNNING)
        self.input, self.revision = event.input, event.revision
        self.started_at, self.correlation_id = event.at, event.correlation_id
        self.metadata = event.metadata

    @applies
    def _upgraded(self, event: events.RunUpgraded) -> None:
        self.revision = event.revision

    @applies
    def _awaited(self, event: events.RunAwaited) -> None:
        self.awaiter = event

    @applies
    def _patched(self, event: events.RunPatched) -> None:
        self.patches.add(event.name)

    @applies
    def _cancelled(self, event: events.RunCancelled) -> None:
        self.cancelled = True

    @applies
    def _returned(self, event: events.RunReturned) -> None:
        self.value = event.value

    @applies
    def _compensating(self, event: events.RunCompensating) -> None:
        self._become(SagaState.COMPENSATING)
        self.error, self.refusal = event.error, event.refusal
        self._plan_undoing(
            WHOLE_RUN, [*self.operations][::-1] if event.steps is None else event.steps
        )

    @applies
    def _ended(self, event: events.RunEnded) -> None:
        self._become(event.state)
        self.messages.clear()

    @applies
    def _attempting(self, event: events.StepStarted) -> None:
        if event.step not in self.operations:
            operation = OperationState(
                kind=event.kind,
                arguments=event.arguments or [],
                has_compensation=event.has_compensation,
                is_transactional=event.is_transactional,
            )
            self._add(event.step, operation)
        self._attempt(event)

    def _attempt(self, event: events.StepStarted | events.CompensationStarted) -> OperationState:
        operation = self.operations[event.step]
        operation.ticket, operation.attempts = self.next_sequence, event.attempt
        if event.attempt == 1:
            operation.since, operation.crashes = event.at, 0
        self._set_busy(event.step, True)
        return operation

    @applies
    def _succeeded(self, event: events.StepSucceeded) -> None:
        operation = self._end(event.step)
        operation.result, operation.error, operation.refusal = event.result, None, None
        self._settle(event.step, event.at)

    @applies
    def _failed(self, event: events.StepFailed) -> None:
        ticket = self.operations[event.step].ticket or 0
        operation = self._end(event.step)
        operation.error, operation.refusal = event.error, event.refusal
        if event.ending in ("raised", "lost"):
            operation.doubts += (ticket,)
        if event.ending == "lost":
            operation.unended += () if operation.is_transactional else (ticket,)
            operation.deadline = event.deadline
            operation.crashes += event.error == STOPPED
        if event.ending == "unknown step":
            operation.attempts -= 1

    @applies
    def _ended_late(self, event: events.StepEndedLate) -> None:
        operation = self.operations[event.step]
        operation.unended = tuple(each for each in operation.unended if each != event.ticket)
        if event.ending in ("rejected", "unknown step"):
            operation.doubts = tuple(each for each in operation.doubts if each != event.ticket)
        if event.result is not None:
            operation.late_result, operation.succeeded_late_at = event.result, self.next_sequence
            operation.is_overtaken |= operation.is_passed

    @applies
    def _voiding(self, event: events.VoidStarted) -> None:
        operation = self.operations[event.step]
        operation.ticket, operation.is_voiding = self.next_sequence, True
        self._set_busy(event.step, True)

    @applies
    def _voided(self, event: events.StepVoided) -> None:
        operation = self._end(event.step)
        operation.doubts, operation.voids = (), operation.voids + 1

    @applies
    def _parked(self, event: events.StepParked) -> None:
        self.parked[event.step] = self.error = event.error

    @applies
    def _replayed(self, event: events.StepReplayed) -> None:
        del self.parked[event.step]
        self.operations[event.step].attempts = 0
        self.error = next(iter(self.parked.values()), None)
        self.replays += 1

    @applies
    def _waiting_for(self, event: events.WaitingFor) -> None:
        operation = OperationState(event.kind, event.arguments, since=event.at, until=event.until)
        operation.ticket = self.next_sequence
        self._add(event.step, operation)
        self._set_busy(event.step, True)
        if event.kind == "message":
            self.receiving[event.step] = None

    @applies
    def _arrived(self, event: events.MessageArrived) -> None:
        unread = self.messages.setdefault(event.message.packed_type, [])
        unread.append((self.next_sequence, event.message))

    @applies
    def _read(self, event: events.MessageRead) -> None:
        type = next(type for type in self.messages if self.oldest_arrival(type) == event.arrival)
        _, message = self.messages[type].pop(0)
        self._rest(event.step).result = message
        if not self.messages[type]:
            del self.messages[type]
        self._settle(event.step, event.at)

    @applies
    def _time_up(self, event: events.TimeUp) -> None:
        self._rest(event.step)
        self._settle(event.step, event.at)

    @applies
    def _raised(self, event: events.FailureRaised) -> None:
        self.operations[event.step].in_doubt = self.is_in_doubt(event.step)
        self._settle(event.step, event.at)

    @applies
    def _withdrawn(self, event: events.Withdrawn) -> None:
        self._rest(event.step)

    @applies
    def _gather_failed(self, event: events.GatherFailed) -> None:
        self._add(event.step, OperationState("gather", [], error=event.error))
        self.failed_gathers.add(event.step)

    @applies
    def _undoing(self, event: events.Undoing) -> None:
        self.operations[event.scope].has_failed = True
        self._plan_undoing(event.scope, event.steps)
        self.error = next(iter(self.parked.values()), None)

    def _plan_undoing(self, scope: str, keys: list[str]) -> None:
        planned = set(keys)
        for key in self.within(scope):
            self.parked.pop(key, None)
            self.operations[key].is_passed |= key not in planned
        for key in reversed(keys):
            self._queue(key, scope)

    def _queue(self, key: str, scope: str) -> None:
        operation = self.operations[key]
        operation.scope, operation.ticket, operation.attempts = scope, None, 0
        self.to_undo.setdefault(scope, []).append(key)
        self._set_busy(key, True)

    @applies
    def _waiting(self, event: events.WaitStarted) -> None:
        operation = self.operations[event.step]
        operation.is_waiting = operation.has_waited = True

    @applies
    def _waited(self, event: events.WaitEnded) -> None:
        self.operations[event.step].is_waiting = False

    @applies
    def _compensation_started(self, event: events.CompensationStarted) -> None:
        operation = self._attempt(event)
        operation.is_passed = True
        if event.attempt == 1:
            operation.undo_began = self.next_sequence
            operation.is_undone_late |= operation.is_overtaken

    @applies
    def _undone(self, event: events.CompensationSucceeded | events.CompensationSkipped) -> None:
        if isinstance(event, events.CompensationSucceeded):
            self.operations[event.step].undone_at = self.operations[event.step].undo_began
        self.compensation_errors.pop(event.step, None)
        self._pass(event.step)

    @applies
    def _not_undone(self, event: events.CompensationFailed) -> None:
        operation = self.operations[event.step]
        operation.ticket = None
        operation.crashes += event.error == STOPPED
        if event.exhausted:
            self.compensation_errors[event.step] = event.error
            self._pass(event.step)

    def _pass(self, key: str) -> None:
        operation = self.operations[key]
        keys = self.to_undo[scope := operation.scope or WHOLE_RUN]
        del keys[-1]
        if not keys:
            del self.to_undo[scope]
        operation.ticket, operation.attempts = None, 0
        operation.is_waiting, operation.is_passed = False, True
        if not (operation.is_overtaken and key in keys):
            self._set_busy(key, False)

    @applies
    def _undoing_again(self, event: events.CompensationReplayed) -> None:
        operation = self.operations[event.step]
        if event.step not in self.busy:
            is_running = self.state is SagaState.RUNNING
            operation.scope = (operation.scope or event.step) if is_running else WHOLE_RUN
        self.to_undo.setdefault(operation.scope or WHOLE_RUN, []).insert(0, event.step)
        self._set_busy(event.step, True)
        self.replays += 1

    @applies
    def _discarded(self, event: events.CompensationDiscarded) -> None:
        self.operations[event.step].is_given_up = True
