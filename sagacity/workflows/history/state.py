"""A run's state, as its events build it. Loading the state needs none of the user's code.

`operations.py` defines the terms operation, key and scope.
"""

import re
from bisect import insort
from typing import TYPE_CHECKING, Any

from sagacity.codec.packing import Packed
from sagacity.components.attempts import Permit
from sagacity.components.handlers import applies
from sagacity.components.replies import Refusal
from sagacity.components.state import EventSourced
from sagacity.journal.error_sites import StoredError
from sagacity.model import DELAY
from sagacity.workflows.history import events
from sagacity.workflows.history.events import STOPPED, SagaState, Unread
from sagacity.workflows.history.operations import (
    WHOLE_RUN,
    OperationState,
    gathers_around,
)

_IN_RACE = re.compile(r"\bfirst(#\d+)?\.\d+/")


def _remove(groups: dict[Any, dict[Any, Any]], group: object, member: object) -> None:
    """Remove a member from a group, if it is there, and the group if that leaves it empty."""
    if (members := groups.get(group)) is not None:
        members.pop(member, None)
        if not members:
            del groups[group]


class RunState(EventSourced):
    """The state of one run of a workflow: its input, its operations, and what is left to undo."""

    __slots__ = ("listed", "program")
    if TYPE_CHECKING:
        program: Any
        """The workflow's code, replayed up to this state. It is a cache, and is never stored."""
        listed: tuple[int, Any]
        """A cache of the wait that the run's status row shows, with the sequence that it is for."""

    state: SagaState = SagaState.PENDING
    input: Packed | None = None
    first_input: Packed | None = None
    """The input with which the run was started. A later generation keeps it only if it is small."""
    value: Packed | None = None
    error: str | None = None
    refusal: Refusal | None = None
    accepted_at: int = 0
    """When the run was started."""
    started_at: int = 0
    """When the body began, which is later for a queued run and in a later generation."""
    generation: int = 0
    first_sequence: int = 0
    """The sequence of the first event of the current generation."""
    overdue: list[int] = []
    """See `RunContinued.overdue`."""
    correlation_id: str = ""
    metadata: str | None = None
    hops: int = 0
    trace: str | None = None
    has_begun: bool = False
    """Whether the body has begun. It has not while the run is PENDING, or between generations."""
    deadline: int | None = None
    permit: Permit | None = None
    """The run's own permit, or its request for that permit."""
    queued: events.RunQueued | None = None
    """The run's latest request for a permit, which a fork of the run repeats."""
    has_transactions: bool = False
    fork: events.RunForked | None = None
    cause: str = ""
    """See `RunCompensating.cause`."""
    cancelled: str | None = None
    """If the run was cancelled, the error that it is to end with."""
    is_halted: bool = False
    """Whether the run was cancelled, and its body is never resumed."""
    replays: int = 0
    """How many dead letters of its steps and compensations have been replayed."""
    revision: int = 0
    """The revision number of the newest workflow definition that started or advanced this run."""
    awaiter: events.RunAwaited | None = None
    """The parent run or the cron that must be told when this run ends."""
    patches: set[str] = set()
    messages: dict[str, list[Unread]] = {}
    """The unread messages by type, oldest first."""
    replies: dict[str, events.Replied] = {}
    """The replies to `Run.ask`, by the ids under which their senders await them."""
    unknown_types: dict[str, int] = {}
    """The types in `messages` that the code did not know, each with when its last message came."""

    operations: dict[str, OperationState] = {}
    busy: dict[str, None] = {}
    """The keys of the operations that are in progress or queued for undoing, as an ordered set.

    The keys are in the order in which they became busy, and a retried action moves to the end. An
    operation that only waits for an operator's decision is not busy.
    """
    retrying: dict[str, None] = {}
    """The keys in `busy` whose current attempt is not their first."""
    queues: dict[str, dict[int, str]] = {}
    """By queue, the keys of the operations whose attempts wait there, by ticket and in order."""
    receiving: dict[bytes, dict[str, None]] = {}
    """The keys of the `receive` operations that are waiting for a message, oldest first. They are
    grouped by their first argument, which names the classes that they take."""
    racing: dict[str, int] = {}
    """When each sleep ends, and each receive times out, that waits in a branch of a race."""
    parked: dict[str, str] = {}
    """The error of each step that waits for an operator as a `FailedStep` dead letter, by key."""
    members: dict[str, list[str]] = {}
    """For each gather, the keys of the operations in its branches, nested gathers included."""
    busy_members: dict[str, int] = {}
    """For each gather, how many of its members are busy."""
    settled: list[str] = []
    """The keys of the operations whose result or failure the body is given, in that order.

    A scope's name followed by "/" marks where the scope's branches begin to get `Cancelled`.
    """
    failed_gathers: set[str] = set()
    races: dict[str, None] = {}
    """The keys of the decided races whose losers have yet to end or to be undone."""
    to_undo: dict[str, list[str]] = {}
    """For each scope, the keys of the operations still to undo. The last in the list is next."""
    to_undo_again: dict[str, list[str]] = {}
    """For each scope, the keys that an operator has queued behind `to_undo`, in that order."""
    to_await: dict[str, dict[str, None]] = {}
    """For each scope, the keys in `to_undo` with lost attempts that have yet to be waited for."""
    awaited: dict[str, dict[str, None]] = {}
    """For each scope, the keys of the operations whose lost attempts are being waited for."""
    compensation_errors: dict[str, str] = {}
    """The error of each compensation that has failed for good, by its operation's key."""
    has_lost_attempts: bool = False
    """Whether an attempt of a step was given up as lost, and so may report after the run ends."""

    @property
    def key_prefix(self) -> str:
        """What the keys of the current generation begin with, so that no key is used twice."""
        return f"{self.generation}." if self.generation else ""

    def owner_of(self, key: str) -> str:
        """The id of the run from which a step's idempotency key is made."""
        return self.fork.in_doubt.get(key, self.root) if self.fork else self.root

    def is_stopped(self, key: str) -> bool:
        """Whether no further attempt of an operation's action may begin."""
        return self.operations[key].is_stopped or self.state is not SagaState.RUNNING

    def is_abandoned(self, key: str) -> bool:
        """Whether the body is never told how an operation ended."""
        return self.operations[key].is_abandoned or self.state is not SagaState.RUNNING

    def is_busy(self, scope: str) -> bool:
        """Whether an operation, or any member of a gather, is in progress or queued for undoing."""
        return (scope in self.busy and scope not in self.races) or self.busy_members.get(
            scope, 0
        ) > 0

    def within(self, scope: str) -> list[str]:
        """The keys of all operations in a scope, including the scope's own key."""
        if scope == WHOLE_RUN:
            return [*self.operations]
        members, winner = self.members.get(scope, ()), self.operations[scope].winner
        return [scope, *(key for key in members if not (winner and key.startswith(winner)))]

    def unread(self) -> list[Unread]:
        """The messages that no `receive` has taken, in the order of their arrival."""
        return sorted(each for some in self.messages.values() for each in some)

    def is_in_doubt(self, scope: str) -> bool:
        """Whether a failed operation, gather or run may have left an effect that was not undone.

        An operation is in doubt if an attempt raised or was lost, and no compensation succeeded. A
        gather or a run is in doubt if a compensation in it failed for good, or a failed child in it
        is in doubt. A failed step in doubt counts too, but only for the whole run.
        """
        operation = self.operations.get(scope)
        if operation is not None and operation.kind != "gather":
            return bool(operation.doubts) and operation.undone_at is None
        # A run that fails with a `Rejected` is taken to have dealt with its steps in doubt.
        kinds = ("child", "step") if scope == WHOLE_RUN and not self.refusal else ("child",)
        return any(
            key in self.compensation_errors
            or (each.kind in kinds and each.result is None and self.is_in_doubt(key))
            for key in self.within(scope)
            if (each := self.operations[key])
        )

    def _add(self, key: str, operation: OperationState) -> None:
        self.operations[key], operation.seen = operation, len(self.settled)
        for gather in gathers_around(key) if "/" in key else ():
            self.members.setdefault(gather, []).append(key)

    def _set_busy(self, key: str, is_busy: bool) -> None:
        if is_busy == (key in self.busy):
            return
        if is_busy:
            self.busy[key] = None
        else:
            del self.busy[key]
            if self.retrying:
                self.retrying.pop(key, None)
        for gather in gathers_around(key) if "/" in key else ():
            if gather not in self.operations[key].idle_in:
                change = 1 if is_busy else -1
                self.busy_members[gather] = self.busy_members.get(gather, 0) + change

    def _become(self, state: SagaState) -> None:
        if not self.state.can_become(state):
            raise ValueError(f"a run that is {self.state} cannot become {state}")
        self.state = state

    def _rest(self, key: str) -> OperationState:
        """Note that an operation has no attempt or wait in progress any more."""
        operation = self.operations[key]
        self._move(operation, None)
        operation.is_voiding = False
        self._set_busy(key, False)
        if self.racing:
            self.racing.pop(key, None)
        if operation.kind == "message":
            _remove(self.receiving, operation.arguments[0].packed, key)
        return operation

    def _move(self, operation: OperationState, ticket: int | None) -> None:
        """Give an operation a new ticket, or none. Its attempt leaves its queue or its holder."""
        if operation.queue:
            _remove(self.queues, operation.queue, operation.ticket)
            operation.queue, operation.until = "", None
        operation.ticket, operation.holder, operation.permit = ticket, "", None

    def _enqueue(self, key: str, operation: OperationState, queue: str) -> None:
        operation.queue = queue
        self.queues.setdefault(queue, {})[self.next_sequence] = key

    def _end(self, key: str) -> OperationState:
        """Mark the action's attempt as over, and keep this event's sequence as `ended_by`."""
        operation = self._rest(key)
        operation.ended_by = self.next_sequence
        return operation

    def _settle(self, key: str, at: int) -> None:
        """Queue an operation's result or failure for the body, if the body still awaits it."""
        operation = self.operations[key]
        if not operation.is_abandoned and self.state is SagaState.RUNNING:
            operation.settled_at = at
            self.settled.append(key)

    def _stop(self, scope: str, spared: list[str] | None) -> None:
        """Stop the scope's operations that the body awaits, apart from the `spared` ones."""
        goes_on = {scope, *(spared or ())}
        for key in self.within(scope):
            if (operation := self.operations[key]).settled_at is None and key not in goes_on:
                operation.is_stopped = True
                operation.is_abandoned |= spared is None
        if spared is not None:
            self.settled.append(f"{scope}/")
        elif scope == WHOLE_RUN:
            for race in [*self.races]:
                self._end_race(race)

    def _end_race(self, key: str) -> None:
        del self.races[key]
        self.operations[key].settled_at = 0
        self._set_busy(key, False)

    @applies
    def _started(self, event: events.RunStarted) -> None:
        if not event.is_held:
            self._become(SagaState.RUNNING)
        self.has_begun, self.deadline = not event.is_held, event.deadline
        self.input = self.first_input = event.input
        self.revision = event.revision
        self.accepted_at = self.started_at = event.at
        self.correlation_id = event.correlation_id
        self.metadata, self.hops, self.trace = event.metadata, event.hops, event.trace

    @applies
    def _continued(self, event: events.RunContinued) -> None:
        sequence = self.next_sequence
        EventSourced.__init__(self, self.root)
        self.next_sequence = self.first_sequence = sequence
        self._started(event)
        self._become(SagaState.RUNNING)
        self.generation, self.permit, self.overdue = event.generation, event.permit, event.overdue
        self.queued, self.first_input = event.queued, event.first_input

    @applies
    def _run_queued(self, event: events.RunQueued) -> None:
        self.permit, self.queued = event.permit, event

    @applies
    def _admitted(self, event: events.RunAdmitted) -> None:
        if self.state is SagaState.PENDING:
            self._become(SagaState.RUNNING)
        self.has_begun, self.started_at, self.permit = True, event.at, event.permit

    @applies
    def _reused(self, event: events.Reused) -> None:
        operation = OperationState(
            kind=event.kind,
            arguments=event.arguments,
            result=event.result,
            error=event.error,
            refusal=event.refusal,
            settled_at=event.at,
            source=event.source,
            winner=event.winner,
            has_compensation=event.has_compensation,
            has_failed=event.has_failed,
            in_doubt=event.in_doubt,
            is_stopped=event.is_stopped,
            names=event.names,
        )
        self._add(event.step, operation)
        operation.seen = event.seen

    @applies
    def _forked(self, event: events.RunForked) -> None:
        self.fork, self.generation = event, event.generation
        self.patches, self.settled = {*event.patches}, [*event.settled]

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
        self.cancelled, self.is_halted = event.error, event.spared is None
        self._stop(WHOLE_RUN, event.spared)

    @applies
    def _returned(self, event: events.RunReturned) -> None:
        self.value = event.value

    @applies
    def _compensating(self, event: events.RunCompensating) -> None:
        self._become(SagaState.COMPENSATING)
        self.value, self.error, self.refusal = None, event.error, event.refusal
        self.cause = event.cause
        for race in [*self.races]:
            self._end_race(race)
        self._plan_undoing(
            WHOLE_RUN, [*self.operations][::-1] if event.steps is None else event.steps
        )

    @applies
    def _ended(self, event: events.RunEnded) -> None:
        self._become(event.state)
        self.messages.clear()
        self.unknown_types.clear()
        self.permit = None

    @applies
    def _attempting(self, event: events.StepStarted) -> None:
        if event.step not in self.operations:
            arguments = event.arguments or []
            operation = OperationState(
                event.kind, arguments, event.has_compensation, event.origin, event.names
            )
            operation.is_transactional = event.is_transactional
            self.has_transactions |= event.is_transactional
            self._add(event.step, operation)
        self._attempt(event)

    @applies
    def _queued(self, event: events.AttemptQueued) -> None:
        self._move(operation := self.operations[event.step], self.next_sequence)
        self._enqueue(event.step, operation, event.queue)
        operation.until, operation.permit = event.until, event.permit
        if event.queue == DELAY:
            operation.note, operation.delays = event.note, operation.delays + 1

    @applies
    def _began(self, event: events.AttemptBegan) -> None:
        self._move(operation := self.operations[event.step], self.next_sequence)
        operation.holder, operation.permit = event.holder, event.permit
        operation.began_at, operation.times_out = event.at, event.deadline

    def _attempt(self, event: events.StepStarted | events.CompensationStarted) -> OperationState:
        operation = self.operations[event.step]
        operation.ticket, operation.attempts = self.next_sequence, event.attempt
        operation.note, operation.delays = "", 0
        if event.attempt == 1:
            operation.since, operation.crashes = event.at, 0
        else:
            self.retrying[event.step] = None
        if event.holder:
            operation.holder, operation.began_at = event.holder, event.at
            operation.times_out = event.deadline
        elif event.queue:
            self._enqueue(event.step, operation, event.queue)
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
            self._lose(operation, ticket, event.deadline, is_running=event.is_running)
            operation.crashes += event.error == STOPPED
        if event.ending == "unknown step":
            operation.attempts -= 1

    def _lose(
        self, operation: OperationState, ticket: int, deadline: int, *, is_running: bool
    ) -> None:
        """Note that an attempt of an action or a compensation was given up as lost."""
        self.has_lost_attempts = True
        operation.deadline = max(operation.deadline, deadline)
        if not operation.is_transactional:
            operation.unended += (ticket,)
            operation.running += (ticket,) if is_running else ()

    @applies
    def _end_delayed(self, event: events.EndDelayed) -> None:
        """Only the console needs this event."""

    @applies
    def _left_running(self, event: events.LeftRunning) -> None:
        operation = self.operations[event.step]
        operation.is_left_running = bool(operation.running)
        if event.error is None:
            self.compensation_errors.pop(event.step, None)
        else:
            self.compensation_errors[event.step] = event.error

    @applies
    def _ended_late(self, event: events.StepEndedLate) -> None:
        operation = self.operations[event.step]
        operation.unended = tuple(each for each in operation.unended if each != event.ticket)
        operation.running = tuple(each for each in operation.running if each != event.ticket)
        if not operation.unended:
            _remove(self.to_await, operation.scope or WHOLE_RUN, event.step)
        if event.ending in ("rejected", "unknown step"):
            operation.doubts = tuple(each for each in operation.doubts if each != event.ticket)
        if event.result is not None or event.is_overtaking:
            operation.late_result = event.result or operation.late_result
            operation.ended_late_at = self.next_sequence
            operation.is_overtaken |= operation.is_passed

    @applies
    def _voiding(self, event: events.VoidStarted) -> None:
        operation = self.operations[event.step]
        self._move(operation, self.next_sequence)
        if not operation.is_voiding:
            operation.is_voiding = True
            operation.void_cause = StoredError(event.error, event.traceback, event.site)
        self._set_busy(event.step, True)

    @applies
    def _voided(self, event: events.StepVoided) -> None:
        operation = self.operations[event.step]
        operation.voids += 1
        if operation.scope is None:
            self._end(event.step).doubts = ()

    @applies
    def _parked(self, event: events.StepParked) -> None:
        self.parked[event.step] = self.error = event.error

    @applies
    def _replayed(self, event: events.StepReplayed) -> None:
        del self.parked[event.step]
        operation = self.operations[event.step]
        operation.earlier_attempts += operation.attempts
        operation.attempts = 0
        self.error = next(iter(self.parked.values()), None)
        self.replays += 1

    @applies
    def _waiting_for(self, event: events.WaitingFor) -> None:
        operation = OperationState(event.kind, event.arguments, since=event.at, until=event.until)
        operation.ticket = self.next_sequence
        self._add(event.step, operation)
        self._set_busy(event.step, True)
        if event.kind == "message":
            self.receiving.setdefault(event.arguments[0].packed, {})[event.step] = None
        if event.until is not None and _IN_RACE.search(event.step):
            self.racing[event.step] = event.until

    @applies
    def _arrived(self, event: events.MessageArrived) -> None:
        unread = self.messages.setdefault(event.message.packed_type, [])
        unread.append(Unread(self.next_sequence, event.at, event.message, event.ask_id))
        if event.is_unknown:
            self.unknown_types[event.message.packed_type] = event.at

    @applies
    def _read(self, event: events.MessageRead) -> None:
        type = next(t for t, some in self.messages.items() if some[0].arrival == event.arrival)
        taken, operation = self.messages[type].pop(0), self._rest(event.step)
        operation.result, operation.ask_id = taken.message, taken.ask_id
        if taken.ask_id and not event.is_answered:
            self.replies.setdefault(taken.ask_id, events.Replied("", event.step))
        if not self.messages[type]:
            del self.messages[type]
            self.unknown_types.pop(type, None)
        if "/" in event.step:
            operation.taken = taken
        self._settle(event.step, event.at)

    @applies
    def _replied(self, event: events.Replied) -> None:
        asked = self.operations[event.to]
        if asked.ask_id:
            self.replies.setdefault(asked.ask_id, event)
        if event.refusal is not None:
            asked.taken = None
        self._add(event.step, OperationState("reply", []))
        self._settle(event.step, 0)

    @applies
    def _messages_kept(self, event: events.MessagesKept) -> None:
        for each in event.unread:
            self.messages.setdefault(each.message.packed_type, []).append(each)
        self.unknown_types = {**event.unknown_types}

    @applies
    def _returned_message(self, event: events.MessageReturned) -> None:
        operation = self.operations[event.step]
        taken, operation.taken = operation.taken, None
        assert taken is not None
        insort(self.messages.setdefault(taken.message.packed_type, []), taken)

    @applies
    def _time_up(self, event: events.TimeUp) -> None:
        operation = self._rest(event.step)
        if (operation.until or 0) > operation.since:
            self.hops = 0
        self._settle(event.step, event.at)

    @applies
    def _raised(self, event: events.FailureRaised) -> None:
        self.operations[event.step].in_doubt = self.is_in_doubt(event.step)
        if self.parked.pop(event.step, None):
            self.error = next(iter(self.parked.values()), None)
        self._settle(event.step, event.at)

    @applies
    def _withdrawn(self, event: events.Withdrawn) -> None:
        self._rest(event.step)
        self._settle(event.step, event.at)

    @applies
    def _gather_failed(self, event: events.GatherFailed) -> None:
        unwinds = event.spared is not None
        self._add(event.step, OperationState("gather", [], error=event.error, unwinds=unwinds))
        self.failed_gathers.add(event.step)
        self._stop(event.step, event.spared)

    @applies
    def _race_decided(self, event: events.RaceDecided) -> None:
        winner = f"{event.step}.{event.winner}/"
        self._add(event.step, OperationState("gather", [], winner=winner, unwinds=True))
        self.failed_gathers.add(event.step)
        self.races[event.step] = None
        for key in event.idle:
            self.operations[key].idle_in += (event.step,)
            self.busy_members[event.step] -= 1
        self._set_busy(event.step, True)
        self._stop(event.step, event.spared)

    @applies
    def _race_ended(self, event: events.RaceEnded) -> None:
        self._end_race(event.step)

    @applies
    def _undoing(self, event: events.Undoing) -> None:
        self.operations[event.scope].has_failed = True
        self._plan_undoing(event.scope, event.steps)
        self.error = next(iter(self.parked.values()), None)

    def _plan_undoing(self, scope: str, keys: list[str]) -> None:
        """Queue `keys` to be undone in order, and mark the scope's other operations as passed over.

        No step of the scope waits for an operator as a `FailedStep` any longer.
        """
        planned = set(keys)
        for key in self.within(scope):
            self.parked.pop(key, None)
            operation = self.operations[key]
            operation.is_passed |= key not in planned and scope not in operation.idle_in
        for key in reversed(keys):
            self._queue(key, scope)

    def _queue(self, key: str, scope: str) -> None:
        operation = self.operations[key]
        self._move(operation, None)
        if operation.scope is None:
            operation.earlier_attempts = 0
        operation.scope, operation.attempts = scope, 0
        operation.times_queued += 1
        self.to_undo.setdefault(scope, []).append(key)
        if operation.unended:
            self.to_await.setdefault(scope, {})[key] = None
        self._set_busy(key, True)

    @applies
    def _waiting(self, event: events.WaitStarted) -> None:
        operation = self.operations[event.step]
        operation.is_waiting, scope = True, operation.scope or WHOLE_RUN
        _remove(self.to_await, scope, event.step)
        self.awaited.setdefault(scope, {})[event.step] = None

    @applies
    def _waited(self, event: events.WaitEnded) -> None:
        self._stop_waiting(event.step)

    def _stop_waiting(self, key: str) -> None:
        operation = self.operations[key]
        operation.is_waiting, scope = False, operation.scope or WHOLE_RUN
        _remove(self.to_await, scope, key)
        _remove(self.awaited, scope, key)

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
        if event.deadline is not None and (ticket := operation.ticket) is not None:
            self._lose(operation, ticket, event.deadline, is_running=event.is_running)
            operation.lost_undos += (ticket,)
            self.to_await.setdefault(operation.scope or WHOLE_RUN, {})[event.step] = None
        self._move(operation, None)
        operation.is_voiding, operation.undo_error = False, event.error
        operation.crashes += event.error == STOPPED
        if event.exhausted:
            self.compensation_errors[event.step] = event.error
            self._pass(event.step)

    def _pass(self, key: str) -> None:
        """Dequeue an operation whose compensation succeeded, failed for good or was skipped."""
        operation = self.operations[key]
        keys = self.to_undo[scope := operation.scope or WHOLE_RUN]
        del keys[-1]
        if not keys:
            keys += reversed(self.to_undo_again.pop(scope, ()))
        if not keys:
            del self.to_undo[scope]
        self._move(operation, None)
        self._stop_waiting(key)
        operation.earlier_attempts += operation.attempts
        operation.attempts, operation.is_voiding, operation.is_passed = 0, False, True
        operation.times_queued -= 1
        if not operation.times_queued:
            self._set_busy(key, False)

    @applies
    def _undoing_again(self, event: events.CompensationReplayed) -> None:
        operation = self.operations[event.step]
        if operation.is_left_running:
            # The attempt is over, by the operator's word, and may have had an effect meanwhile.
            if not set(operation.running) <= set(operation.lost_undos):
                operation.is_overtaken, operation.ended_late_at = True, self.next_sequence
            operation.running, operation.is_left_running = (), False
        if event.step not in self.busy:
            is_running = self.state is SagaState.RUNNING
            operation.scope = (operation.scope or event.step) if is_running else WHOLE_RUN
            operation.attempts = 0
        scope = operation.scope or WHOLE_RUN
        queue = self.to_undo_again if scope in self.to_undo else self.to_undo
        queue.setdefault(scope, []).append(event.step)
        operation.times_queued, operation.is_given_up = operation.times_queued + 1, False
        self._set_busy(event.step, True)
        self.replays += 1

    @applies
    def _discarded(self, event: events.CompensationDiscarded) -> None:
        self.operations[event.step].is_given_up = True
