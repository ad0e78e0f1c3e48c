"""The behavior through which the engine runs a workflow. Each run is an event-sourced actor."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from sagacity import limits
from sagacity.codec.packing import Packed
from sagacity.components.attempts import GRANTED, WorkerFree, permit_in
from sagacity.components.protocols import (
    Behavior,
    Components,
    Identity,
    MakesAttempts,
    Revision,
    Setup,
)
from sagacity.components.replies import ANSWER
from sagacity.components.state import Evolver
from sagacity.components.turn import Effects, Turn
from sagacity.errors import DefinitionError, Rejected, Undeliverable, UnstorableValue
from sagacity.journal.queries import Session
from sagacity.journal.records import REMOVED, LetterRow, StatusRow, encode_message, readable_message
from sagacity.journal.run_listings import label_rows
from sagacity.model import COMMANDS, DELAY, NEVER, PERMIT, REJECTION, SECOND, SIGNAL, TIMER, Message
from sagacity.supervisor import Retry
from sagacity.workflows.history import events
from sagacity.workflows.history.parents import awaited_by_parents
from sagacity.workflows.history.signals import (
    OWN_COMMANDS,
    SIGNALS,
    Abandon,
    AttemptEnded,
    CancelRun,
    FailedCleanUp,
    GoOn,
    RunMessage,
    UndoRun,
    encode_signal,
)
from sagacity.workflows.history.state import RunState
from sagacity.workflows.history.values import with_values
from sagacity.workflows.history.waits import listed_wait
from sagacity.workflows.recording.admission import DEADLINE_TIMER
from sagacity.workflows.recording.turn_output import TurnOutput
from sagacity.workflows.running.attempts import StepAttempt
from sagacity.workflows.running.progress import Progress
from sagacity.workflows.steps.calls import Call, Program
from sagacity.workflows.steps.signatures import Slot, Slots
from sagacity.workflows.steps.steps import StepContext

_ENDS_OF_QUEUEING = WorkerFree.__name__, GRANTED
"""The signals whose spans are left out from between a run's start and its steps' spans."""
_ABANDON_TIMER = "abandon"
_SHORT_HISTORY = 100
_FAR_OFF = 5 * SECOND
_NO_RESULTS: Mapping[str, Packed] = {}


class WorkflowBehavior(MakesAttempts):
    """Handles the messages of a workflow's runs.

    A subclass supplies the `Program`, which is the user's code: a list of steps or an async
    function.
    """

    kind = "workflow"
    ordered = True
    evolver: Evolver
    revision: Revision
    jobs: Behavior
    """The workflow's component `NAME/steps`."""
    result_readers: Mapping[str, Callable[[Packed], Any]] = {}
    """What decodes each step's result. Empty for a function, whose types show only as it runs."""
    interrupting = (CancelRun.__name__,)
    deadline_timer = DEADLINE_TIMER
    actor_bytes = 8 * 1024

    def __init__(
        self, flow: object, identity: Identity, setup: Setup, takes: Any, gives: Any
    ) -> None:
        super().__init__(flow, identity, setup)
        self.evolver = Evolver(RunState)
        self.is_finished = lambda run: run.state.is_terminal and not run.to_undo
        self.is_dormant = _is_dormant
        self.job_retry: Retry = identity.retry or setup.job_retry
        self.slots = Slots(setup)
        self.input, self.output = Slot(takes, "input", setup), Slot(gives, "value", setup)
        self.types = [self.input.types, self.output.types]
        if self.input.codec.name in OWN_COMMANDS:
            raise DefinitionError(f"rename the input of {self.name}; that name is taken")

    def link(self, registry: Components) -> None:
        super().link(registry)
        self.revision.component = self.slots.component = self.stored

    @abstractmethod
    def new_program(self, run: RunState) -> Program:
        """Make a new `Program` for the run. None of the run's history is replayed into it yet."""

    def program(self, run: RunState) -> Program:
        """The workflow's code as this run executes it, replayed up to the run's current state.

        The program is cached on the state, so that the body is not replayed anew for each turn.
        """
        try:
            program: Program = run.program
        except AttributeError:
            program = run.program = self.new_program(run)
        program.catch_up()
        return program

    def prepare(self, state: RunState) -> None:
        if not state.state.is_terminal or state.to_undo:
            self.program(state)

    def release(self, state: RunState) -> None:
        if hasattr(state, "program"):
            state.program.close()
            # The program refers back to the state. Break the cycle, so that both are freed at once.
            del state.program

    def replay(self, run: RunState) -> None:
        """Replay the workflow's code from its start, and raise if it departs from the history."""
        program = self.new_program(run)
        program.catch_up()
        program.check()

    def read_results(self, results: Mapping[str, Packed]) -> dict[str, Any]:
        """Decode the results of the steps that this code knows."""
        readers = self.result_readers
        return {step: readers[step](each) for step, each in results.items() if step in readers}

    def results_for_step(self, run: RunState) -> Mapping[str, Packed]:
        """The results that a step's context is to give. Raise if the step cannot read its context.

        Only a list workflow overrides this. A function's body has read the run's input already.
        """
        return _NO_RESULTS

    def knows_message(self, type: str) -> bool:
        return False

    def new_context(self, turn: Turn, key: str) -> StepContext[Any]:
        run, cause = turn.state, turn.message
        lane = f"{run.root}/{run.operations[key].ticket}"
        # This message is never sent. It is the cause of the step's commands, spans and news.
        message = Message(
            self.jobs.stored,
            lane,
            SIGNAL,
            f"{self.stored}/{lane}",
            "Attempt",
            REMOVED,
            run.correlation_id or cause.correlation_id,
            turn.now,
            cause.id,
            cause.hops,
            cause.trace if cause.type in _ENDS_OF_QUEUEING else turn.trace or cause.trace,
            revision=run.revision,
            metadata=run.metadata,
        )
        return StepContext(self, run, key, message, self.results_for_step(run))

    def new_attempt(self, turn: Turn, key: str, call: Call | None, pool: str) -> StepAttempt:
        operation = turn.state.operations[key]
        if operation.attempts > 1 or turn.state.replays:
            self.setup.shapes.refresh()  # Lets `ctx.ask` learn of renamed command classes.
        return StepAttempt(self, self.new_context(turn, key), operation, call, pool)

    def timer_at(self, deadline: int, start: Message, now: int) -> Message:
        return _timer(Turn(start, now), DEADLINE_TIMER, GoOn(), deadline)

    def letter_after_deadline(self, holding: LetterRow) -> LetterRow:
        held = readable_message(holding.component, holding.key, holding.body)
        type, payload, _ = encode_signal(FailedCleanUp(DEADLINE_TIMER))
        notice = Turn(held, held.at).output(holding.id, held.address, SIGNAL, type, payload)
        return replace(
            holding,
            id=notice.id,
            message_id=notice.id,
            type=type,
            holds=0,
            error=limits.storable_text(
                f"this bug held the run until its deadline: {holding.error}"
            ),
            body=encode_message(notice),
        )

    def join_run(self, message: Message, state: RunState) -> None:
        message.correlation_id, message.metadata = state.correlation_id, state.metadata
        message.hops, message.trace = state.hops, state.trace
        if message.kind != PERMIT and (key := next(iter(state.busy), None)) is not None:
            # A trace finds the cause of the turn's events by this id, which names an earlier event.
            message.id = f"{self.stored}/{state.root}/{state.operations[key].ticket or 0}"

    def may_reopen(self, state: RunState) -> bool:
        return state.has_lost_attempts or bool(state.compensation_errors or state.awaiter)

    def awaited_by_parents(self, session: Session, keys: Sequence[str]) -> set[str]:
        return awaited_by_parents(session, self.stored, keys)

    def revision_for(self, message: Message, state: RunState | None) -> int:
        if state is None or state.input is None:
            return message.revision
        return 0 if message.kind != SIGNAL and _is_start(message) else state.revision

    def encode(self, value: object) -> tuple[str, bytes, Any]:
        codec = self.input.codec
        try:
            return codec.name, codec.encode(value, wants_copy=False)[0], None
        except UnstorableValue as error:
            if codec.annotation is not Any:
                raise
            raise UnstorableValue(
                f"no step of {self.name} declares its input; annotate one's first parameter "
                f"as StepContext[{type(value).__name__}]"
            ) from error

    def encode_sent(self, value: object, ask_id: str = "") -> tuple[str, bytes, Any]:
        raise TypeError(f"{self.name} is a list of steps, which receives no messages")

    def decode(self, message: Message) -> Any:
        if _is_start(message):
            return self.input.read(Packed(message.type, message.payload))
        return _signal(message)

    def read_packed(self, value: object) -> None:
        if isinstance(value, events.RunStarted):
            self.input.read(value.input)
        elif isinstance(value, events.RunReturned):
            self.output.read(value.value)

    def shown(self, event: object) -> object:
        if isinstance(event, events.RunStarted):
            return with_values(event, self.input.read)
        if isinstance(event, events.RunReturned):
            return with_values(event, self.output.read)
        step = getattr(event, "step", "")
        return with_values(event, self.result_readers.get(step, self._read_sent))

    def _read_sent(self, sent: Packed) -> Any:
        """Decode a value by the name of its class, or return None if the class is unknown."""

    def discarded(self, turn: Turn) -> Effects:
        if _is_start(turn.message) and turn.state.input is None:
            # Only a run that has ended can expire, and take the start's data with it.
            due = self.keep and limits.later(turn.now, self.keep * SECOND)
            timer = _timer(turn, _ABANDON_TIMER, Abandon(), due) if due else None
            return Effects(timers=[(DEADLINE_TIMER, None), (_ABANDON_TIMER, timer)])
        is_signal = turn.message.type in (*SIGNALS.by_name, ANSWER.name, GRANTED)
        is_whole = is_signal and (turn.message.payload != REMOVED or turn.message.kind == PERMIT)
        return self.turn(turn, is_discarded=True) if is_whole else Effects()

    def if_removed(self, message: Message, is_expired: bool) -> Exception | None:
        run = f"the run {message.key!r} of {self.name}"
        if message.type == CancelRun.__name__:
            return None
        if not is_expired:
            return super().if_removed(message, is_expired)
        if message.type in (RunMessage.__name__, UndoRun.__name__):
            return Rejected(f"{run} has ended, and expired", "run_ended")
        if _is_start(message):
            is_awaited = message.origin is not None and message.origin.token is not None
            return Rejected(f"{run} has expired", "run_exists") if is_awaited else None
        with suppress(Exception):
            if isinstance(signal := _signal(message), AttemptEnded) and signal.result:
                return Undeliverable(f"{signal.step} succeeded after {run} had expired")
        return None

    def turn(self, turn: Turn, *, is_discarded: bool = False) -> Effects:
        """Run one turn, and write the run's status row if its state or its listed wait changed."""
        message, run, out = turn.message, turn.state, TurnOutput(self, turn)
        sequence, queues = run.next_sequence, [*run.queues]
        state, accepted_at, cancelled = run.state, run.accepted_at, run.cancelled
        listed_at, before = getattr(run, "listed", (-1, None))
        before = before if listed_at == sequence else listed_wait(run)
        progress = Progress(self, self.program(run), turn, out)
        if message.kind != SIGNAL and _is_start(message):
            progress.begin(Packed(message.type, message.payload))
        else:
            signal = turn.value if message.kind == SIGNAL and turn.value else _signal(message)
            if type(signal) is WorkerFree and signal.queue in queues:
                queues.remove(signal.queue)
            if is_discarded:
                progress.give_up(signal)
            elif type(signal) is RunMessage:
                progress.take_in(signal)
            elif type(signal) is UndoRun:
                progress.recall()
            else:
                progress.hear(signal)
        progress.finish()
        awaits, since = wait = listed_wait(run)
        run.listed = run.next_sequence, wait
        is_new = run.accepted_at != accepted_at or (run.next_sequence and not sequence)
        if is_new or wait != before or run.state is not state or run.cancelled != cancelled:
            status = StatusRow(
                key=run.root,
                component=self.stored,
                status=run.state.value,
                awaits=awaits,
                since=turn.now if run.state.is_terminal else since,
                started=run.accepted_at,
                is_cancelled=int(run.cancelled is not None),
                metadata=run.metadata,
            )
            out.rows.append(status)
            if is_new and run.metadata:
                out.rows += label_rows(status)
        return out.effects(queues)


def _timer(turn: Turn, name: str, signal: object, due: int) -> Message:
    """Make a timer's message for a run that has no history."""
    type, payload, _ = encode_signal(signal)
    timer = turn.output(name, turn.message.address, TIMER, type, payload)
    timer.timer, timer.not_before = name, due
    return timer


def _is_dormant(run: RunState, now: int) -> bool:
    """Whether a run has a short history, and waits only for messages and for far-off times."""
    if run.next_sequence - run.first_sequence > _SHORT_HISTORY:
        return False
    for key in run.busy:
        operation = run.operations[key]
        is_waiting = operation.kind in ("message", "timer") or operation.queue == DELAY
        if not is_waiting or (operation.until or NEVER) < now + _FAR_OFF:
            return False
    return True


def _is_start(message: Message) -> bool:
    return message.kind in COMMANDS and message.type not in OWN_COMMANDS


def _signal(message: Message) -> Any:
    if message.kind == REJECTION:
        raise Undeliverable("a saga's command was refused, and a run has no @rejected handler")
    if message.kind == PERMIT:
        return permit_in(message)
    if message.type == ANSWER.name:
        return ANSWER.decode(message.payload)
    return SIGNALS.decode(message.type, message.payload)
