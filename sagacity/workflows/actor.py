"""A run is an event-sourced actor. Each turn takes in a signal, and moves on as far as it can."""

import inspect
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sagacity import limits
from sagacity.actors.fingerprints import fingerprint
from sagacity.actors.protocols import Behavior, Components, Identity, Revision, Setup, TakesTurns
from sagacity.actors.state import Evolver
from sagacity.actors.turn import Effects, Parked, Turn
from sagacity.codec.packing import Packed
from sagacity.errors import DefinitionError, Rejected, Undeliverable, UnstorableValue
from sagacity.journal.records import StatusRow
from sagacity.model import COMMANDS, NOTE, SECOND, SEND, SIGNAL, TIMER, URGENT, Message
from sagacity.supervisor import FOR_JOBS, Retry
from sagacity.workflows import signals
from sagacity.workflows import state as events
from sagacity.workflows.signals import SIGNALS, CancelRun
from sagacity.workflows.signatures import Slot, annotations, unwrapped
from sagacity.workflows.state import STOPPED, RunState, SagaState
from sagacity.workflows.steps import Step

OTHER_INPUT = "other_input"
"""The code with which a run refuses a start."""
_WAIT = "late result"
_WITH_RESULT = events.StepSucceeded, events.StepEndedLate, signals.AttemptEnded


class WorkflowBehavior(TakesTurns):
    kind = "workflow"
    ordered = True
    evolver: Evolver
    revision: Revision
    jobs: Behavior
    """The component that runs its attempts."""

    def __init__(
        self, flow: object, identity: Identity, steps: Sequence[Step[Any]], setup: Setup
    ) -> None:
        super().__init__(flow, identity, setup)
        self.evolver = Evolver(RunState)
        self.is_finished = lambda run: run.state.is_terminal
        self.steps = {step.name: step for step in steps}
        self.names = list(self.steps)
        self.revision = Revision(fingerprint(self.names))
        self.results = {}
        inputs = []
        for step in steps:
            takes, returns = annotations(step.action, step.name, 1)
            self.results[step.name] = Slot(returns, f"the result of {step.name}", setup)
            inputs.append(takes)
            if step.retry and not (step.idempotent or step.compensate):
                warnings.warn(
                    f"retry= of step {step.name} in {self.name} does nothing: only an "
                    "idempotent=True action and a compensation are tried again",
                    stacklevel=1,
                )
            if step.compensate is not None:
                inputs.append(annotations(step.compensate, step.name, 2)[0])
        declared = {each for each in inputs if each is not Any}
        if len(declared) > 1:
            raise DefinitionError(f"the steps of {self.name} disagree on its input: {declared}")
        self.input = Slot(declared.pop() if declared else Any, "input", setup)
        if self.input.codec.name == CancelRun.__name__:
            raise DefinitionError(f"rename the input of {self.name}; that name is taken")
        slots = self.input, *self.results.values()
        self.types, shapes = [slot.types for slot in slots], [slot.codec.shape for slot in slots]
        self.fingerprint = fingerprint(self.names, shapes, *(u.function for u in setup.upcasters))

    def link(self, registry: Components) -> None:
        super().link(registry)
        self.revision.component = self.stored
        for step in self.steps.values():
            if step.limit:
                registry.of(step.limit.limit)

    def revision_for(self, message: Message, state: RunState | None) -> int:
        if state is None or state.state is SagaState.PENDING:
            return message.revision
        return 0 if _is_start(message) else state.revision

    def step(self, name: str) -> Step[Any]:
        if name not in self.steps:
            raise Undeliverable(f"the run has reached the step {name!r}, which {self.name} lacks")
        return self.steps[name]

    def retry_of(self, step: Step[Any]) -> Retry:
        return step.retry or self.jobs.retry

    def encode(self, value: object) -> tuple[str, bytes, Any]:
        codec = self.input.codec
        try:
            return codec.name, codec.encode(value)[0], None
        except UnstorableValue as error:
            if codec.annotation is not Any:
                raise
            raise UnstorableValue(
                f"no step of {self.name} declares its input; annotate one's first parameter "
                f"as StepContext[{type(value).__name__}]"
            ) from error

    def decode(self, message: Message) -> Any:
        if _is_start(message):
            return self.input.read(Packed(message.type, message.payload))
        return SIGNALS.decode(message.type, message.payload)

    def read_packed(self, value: object) -> None:
        if isinstance(value, events.RunStarted):
            self.input.read(value.input)
        elif isinstance(value, _WITH_RESULT) and value.result and value.step in self.results:
            self.results[value.step].read(value.result)

    def turn(self, turn: Turn) -> Effects:
        message, progress = turn.message, Progress(self, turn)
        if _is_start(message):
            progress.begin(Packed(message.type, message.payload))
        else:
            progress.hear(self.decode(message))
        return progress.effects()

    def discarded(self, turn: Turn) -> Effects:
        progress = Progress(self, turn)
        if turn.message.type in SIGNALS.by_name:
            progress.give_up(self.decode(turn.message))
        return progress.effects()


def _is_start(message: Message) -> bool:
    return message.kind in COMMANDS and message.type != CancelRun.__name__


class Progress:
    def __init__(self, flow: WorkflowBehavior, turn: Turn) -> None:
        self._flow = flow
        self._turn = turn
        self._run: RunState = turn.state
        self._state_before = self._run.state
        self._failure = ""
        """Why the attempt that this turn may make is needed."""
        self._events: list[tuple[str, bytes]] = []
        self._messages: list[Message | Parked] = []
        self._timers: list[tuple[str, Message | None]] = []

    def effects(self) -> Effects:
        run, effects = self._run, Effects(self._events, self._messages, self._timers)
        if run.state is not self._state_before:
            effects.rows = [StatusRow(run.root, self._flow.stored, run.state.value)]
        return effects

    def begin(self, input: Packed) -> None:
        if self._run.state is SagaState.PENDING:
            revision = max(self._flow.revision.place, self._turn.message.revision)
            self._record(events.RunStarted(input, revision))
            self._advance()
        elif self._turn.message.kind != SEND and not self._has_input(input):
            why = f"the run {self._run.root!r} of {self._flow.name} was started with another input"
            raise Rejected(why, OTHER_INPUT)

    def _has_input(self, input: Packed) -> bool:
        first, read = self._run.input, self._flow.input.read
        with suppress(Exception):  # One that this code cannot read is not what it has just written.
            return first == input or (first is not None and read(first) == read(input))
        return False

    def hear(self, signal: object) -> None:
        run = self._run
        match signal:
            case signals.AttemptEnded() if signal.ticket in run.unended:
                self._ended_late(signal)
            case signals.AttemptEnded() if signal.ticket != run.ticket:
                return
            case signals.AttemptEnded() if run.state is SagaState.RUNNING:
                self._action_ended(signal)
            case signals.AttemptEnded():
                self._compensation_ended(signal)
            case signals.CancelRun() if run.state is SagaState.RUNNING and not run.cancelled:
                self._record(events.RunCancelled())
                if run.ticket is not None:  # Its attempt may be pausing, or waiting for its turn.
                    self._messages.append(self._to_attempt(signal, NOTE, run.ticket))
            case signals.WaitOver() if run.waiting:
                self._record(events.WaitEnded(run.waiting))
            case signals.FailedStep(step) if run.parked == step:
                self._record(events.StepReplayed(step))
            case signals.FailedCompensation(step) if step in run.compensation_errors:
                self._record(events.CompensationReplayed(step))
            case signals.LateSuccess(step, _):
                self._record(events.CompensationReplayed(step))
            case _:
                return
        self._advance()

    def give_up(self, signal: object) -> None:
        """An operator discarded the dead letter that held `signal`."""
        run = self._run
        if isinstance(signal, signals.FailedStep):
            if run.parked == signal.step:
                self._record(events.RunCompensating(run.error or "discarded"))
                self._advance()
        elif isinstance(signal, signals.AttemptEnded | signals.WaitOver):
            # The run could not go forward from here. It still has to know what there is to undo.
            if run.state is SagaState.RUNNING and not run.cancelled:
                self._record(events.RunCancelled())
            self.hear(signal)

    def _action_ended(self, ended: signals.AttemptEnded) -> None:
        run = self._run
        if ended.result is not None:
            self._record(events.StepSucceeded(ended.step, ended.result))
            return
        failure = ended.step, ended.ending, ended.error, run.attempts, ended.deadline
        self._record(events.StepFailed(*failure))
        if ended.ending == "unknown step" or run.cancelled:
            return
        step = self._flow.step(ended.step)
        in_doubt = ended.ending != "rejected"
        if in_doubt and step.idempotent and self._may_retry(step):
            self._failure = ended.error
            return
        error = f"{ended.step}: {ended.error}"
        if step.on_failure == "dead_letter":
            self._park(signals.FailedStep(ended.step), error, ended.traceback)
            self._record(events.StepParked(ended.step, error))
        else:
            self._record(events.RunCompensating(error))

    def _compensation_ended(self, ended: signals.AttemptEnded) -> None:
        if ended.ending == "succeeded":
            self._record(events.CompensationSucceeded(ended.step))
            return
        step = self._flow.steps.get(ended.step)
        if ended.ending == "rejected" or not (step and self._may_retry(step, ended.error)):
            self._cannot_undo(ended.step, ended.error, ended.traceback)
        else:
            self._failure = ended.error
            self._record(
                events.CompensationFailed(ended.step, ended.error, False, self._run.attempts)
            )

    def _may_retry(self, step: Step[Any], unrecorded_error: str = "") -> bool:
        """The default's many attempts are for a service that is down, not for a step that kills."""
        run, retry = self._run, self._flow.retry_of(step)
        crashes = run.crashes + (unrecorded_error == STOPPED)
        kills = retry is FOR_JOBS and crashes >= self._flow.setup.config.max_crashes
        return run.attempts < retry.attempts and not kills

    def _cannot_undo(self, step: str, error: str, traceback: str = "") -> None:
        self._park(signals.FailedCompensation(step), f"undoing {step}: {error}", traceback)
        self._record(events.CompensationFailed(step, error, True, self._run.attempts))

    def _ended_late(self, ended: signals.AttemptEnded) -> None:
        if ended.ending == "lost":
            return
        run = self._run
        self._record(events.StepEndedLate(ended.step, ended.ticket, ended.ending, ended.result))
        if ended.result is not None and ended.step in run.passed:
            error = f"{ended.step} succeeded after the run had moved on to undo it"
            self._park(signals.LateSuccess(ended.step, ended.result), error)
        if run.waiting == ended.step and ended.step not in run.unended.values():
            self._record(events.WaitEnded(ended.step))
            self._timers.append((_WAIT, None))

    def _advance(self) -> None:
        run, names = self._run, self._flow.names
        if run.ticket is not None or run.waiting or (run.parked and not run.cancelled):
            return
        if self._flow.revision.place > run.revision:
            self._record(events.RunUpgraded(self._flow.revision.place))
        if run.state is SagaState.RUNNING and run.cancelled:
            self._record(events.RunCompensating("cancelled"))
        if run.state is not SagaState.RUNNING:
            self._undo()
        elif run.reached != names[: len(run.reached)]:
            raise Undeliverable(
                f"the run has reached the steps {run.reached}, which {names} does not begin with"
            )
        elif len(run.results) == len(names):
            self._record(events.RunEnded(SagaState.COMPLETED))
        elif (name := names[len(run.results)]) in run.late_results:
            # An attempt that was given up for lost has succeeded, so another would do it twice.
            self._record(events.StepSucceeded(name, run.late_results[name]))
            self._advance()
        else:
            self._attempt(events.StepStarted(name, run.attempts + 1))

    def _undo(self) -> None:
        run = self._run
        while run.to_undo:
            name = run.to_undo[0]
            step = self._flow.steps.get(name)
            if not run.needs_undoing(name) or (step and step.compensate is None):
                self._record(events.CompensationSkipped(name))
            elif step is None:
                self._cannot_undo(name, f"{self._flow.name} no longer has this step")
            elif name in run.unended.values() and name not in run.waited:
                self._wait_for(name)
                return
            else:
                self._attempt(events.CompensationStarted(name, run.attempts + 1))
                return
        end = SagaState.COMPENSATION_FAILED if run.compensation_errors else SagaState.FAILED
        if run.state.can_become(end):
            self._record(events.RunEnded(end))

    def _wait_for(self, step: str) -> None:
        self._record(events.WaitStarted(step))
        timer = self._signal(signals.WaitOver(), TIMER)
        timer.timer, timer.note = _WAIT, "an attempt may still be running"
        wait = self._flow.setup.config.late_result_wait
        timer.not_before = max(
            limits.later(self._turn.now, wait * SECOND), self._run.deadlines[step]
        )
        self._timers.append((_WAIT, timer))

    def _attempt(self, event: events.StepStarted | events.CompensationStarted) -> None:
        run, name = self._run, event.step
        is_action = isinstance(event, events.StepStarted)
        ticket, is_retry = run.next_sequence, is_action and name in run.reached
        self._record(event)
        undoing = "late compensation" if name in run.undone_late else "compensation"
        phase = "action" if is_action else undoing
        assert run.input is not None
        result = run.results.get(name) or run.late_results.get(name)
        facts = run.root, name, ticket, event.attempt, phase, run.replays, run.input, run.results
        job = self._to_attempt(signals.Attempt(*facts, result), SIGNAL, ticket)
        job.id, job.revision = f"{self._flow.stored}/{run.root}/{ticket}", run.revision
        step = self._flow.step(name)
        if inspect.iscoroutinefunction(unwrapped(step.action if is_action else step.compensate)):
            job.not_before = URGENT
        if is_retry or event.attempt > 1:
            retry = self._flow.retry_of(self._flow.step(name))
            delay = retry.delay_after(max(event.attempt - 1, 1), job.id)
            job.not_before = limits.later(self._turn.now, delay * SECOND)
        if self._failure:
            what = name if is_action else f"undoing {name}"
            job.note = f"attempt {event.attempt - 1} at {what} failed: {self._failure}"
        self._messages.append(job)

    def _to_attempt(self, signal: object, kind: str, ticket: int) -> Message:
        """Each attempt has a lane of its own, named for the event that recorded it."""
        message = self._signal(signal, kind)
        message.component, message.key = self._flow.jobs.stored, f"{self._run.root}/{ticket}"
        message.not_before = URGENT if kind == NOTE else 0
        return message

    def _park(self, signal: object, error: str, traceback: str = "") -> None:
        text, attempts = limits.storable_text(error), self._run.attempts
        self._messages.append(Parked(self._signal(signal), text, traceback, attempts))

    def _signal(self, signal: object, kind: str = SIGNAL) -> Message:
        address = self._flow.stored, self._run.root
        index = self._run.next_sequence, type(signal).__name__
        message = self._turn.output(index, address, kind, *signals.encode_signal(signal)[:2])
        message.hops -= 1  # A run ends by itself, so its own steps are no sign of a loop.
        return message

    def _record(self, event: object) -> None:
        self._events.append(self._flow.evolver.record_trusted(self._run, event))
