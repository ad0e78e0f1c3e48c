"""The behavior through which the engine runs a workflow. Each run is an event-sourced actor."""

from abc import abstractmethod
from contextlib import suppress
from typing import Any

from sagacity.codec.packing import Packed
from sagacity.components.protocols import (
    Behavior,
    Components,
    Identity,
    Revision,
    Setup,
    TakesTurns,
)
from sagacity.components.replies import ANSWER
from sagacity.components.state import Evolver
from sagacity.components.turn import Effects, Turn
from sagacity.errors import DefinitionError, Rejected, Undeliverable, UnstorableValue
from sagacity.journal.records import REMOVED, StatusRow
from sagacity.model import COMMANDS, REJECTION, Message
from sagacity.supervisor import Retry
from sagacity.workflows.history import events
from sagacity.workflows.history.events import SagaState
from sagacity.workflows.history.signals import SIGNALS, AttemptEnded, CancelRun, RunMessage
from sagacity.workflows.history.state import RunState
from sagacity.workflows.history.waits import longest_wait
from sagacity.workflows.recording.turn_output import TurnOutput
from sagacity.workflows.running.progress import Progress
from sagacity.workflows.steps.calls import Call, Program
from sagacity.workflows.steps.signatures import Slot, Slots

_OWN_COMMANDS = CancelRun.__name__, RunMessage.__name__
"""The commands that every run takes. Any other command to a run is its input, and starts it."""


class WorkflowBehavior(TakesTurns):
    """Handles the messages of a workflow's runs.

    A subclass supplies the `Program`, which is the user's code: a list of steps or an async
    function.
    """

    kind = "workflow"
    ordered = True
    evolver: Evolver
    revision: Revision
    jobs: Behavior
    """The component that runs the attempts of this workflow's steps."""
    fixed_calls: dict[str, Call] | None = None
    """A list workflow's steps, by name. None for a function, whose steps show only as it runs."""

    def __init__(
        self, flow: object, identity: Identity, setup: Setup, takes: Any, gives: Any
    ) -> None:
        super().__init__(flow, identity, setup)
        self.evolver = Evolver(RunState)
        self.is_finished = lambda run: run.state.is_terminal
        self.job_retry: Retry = identity.retry or setup.job_retry
        self.slots = Slots(setup)
        self.input, self.output = Slot(takes, "input", setup), Slot(gives, "value", setup)
        self.types = [self.input.types, self.output.types]
        if self.input.codec.name in _OWN_COMMANDS:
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
        if not hasattr(run, "program"):
            run.program = self.new_program(run)
        program: Program = run.program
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

    def read_result(self, step: str, result: Packed) -> Any:
        """Decode a step's result, or raise `LookupError` if the result's type is not known here.

        Only a list workflow overrides this. A function's result types show only as its body runs.
        """
        raise LookupError(step)

    def revision_for(self, message: Message, state: RunState | None) -> int:
        if state is None or state.state is SagaState.PENDING:
            return message.revision
        return 0 if _is_start(message) else state.revision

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

    def encode_sent(self, value: object) -> tuple[str, bytes, Any]:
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

    def turn(self, turn: Turn) -> Effects:
        return self._take(turn, is_discarded=False)

    def discarded(self, turn: Turn) -> Effects:
        is_signal = turn.message.type in (*SIGNALS.by_name, ANSWER.name)
        is_whole = is_signal and turn.message.payload != REMOVED
        return self._take(turn, is_discarded=True) if is_whole else Effects()

    def if_removed(self, message: Message, is_expired: bool) -> Exception | None:
        run = f"the run {message.key!r} of {self.name}"
        if message.type == CancelRun.__name__:
            return None
        if not is_expired:
            return super().if_removed(message, is_expired)
        if message.type == RunMessage.__name__:
            return Rejected(f"{run} has ended, and expired", "run_ended")
        if _is_start(message):
            is_awaited = message.origin is not None and message.origin.token is not None
            return Rejected(f"{run} has expired", "run_exists") if is_awaited else None
        with suppress(Exception):
            if isinstance(signal := _signal(message), AttemptEnded) and signal.result:
                return Undeliverable(f"{signal.step} succeeded after {run} had expired")
        return None

    def _take(self, turn: Turn, *, is_discarded: bool) -> Effects:
        """Run one turn, and write the run's status row if its state or its listed wait changed."""
        message, run, out = turn.message, turn.state, TurnOutput(self, self.jobs, turn)
        before = self._status(run)
        progress = Progress(self, self.program(run), turn, out)
        if _is_start(message):
            progress.begin(Packed(message.type, message.payload))
        elif is_discarded:
            progress.give_up(_signal(message))
        elif isinstance(signal := _signal(message), RunMessage):
            progress.take_in(signal)
        else:
            progress.hear(signal)
        if (status := self._status(run)) != before:
            status.since = turn.now if run.state.is_terminal else status.since
            out.rows.append(status)
        return out.effects()

    def _status(self, run: RunState) -> StatusRow:
        state = run.state.value if run.next_sequence else ""
        awaits, since = longest_wait(run)
        return StatusRow(run.root, self.stored, state, awaits, since)


def _is_start(message: Message) -> bool:
    return message.kind in COMMANDS and message.type not in _OWN_COMMANDS


def _signal(message: Message) -> Any:
    if message.kind == REJECTION:
        raise Undeliverable("a saga's command was refused, and a run has no @rejected handler")
    if message.type == ANSWER.name:
        return ANSWER.decode(message.payload)
    return SIGNALS.decode(message.type, message.payload)
