"""How a run begins: its start, and its wait for a permit."""

from contextlib import suppress

from sagacity.codec.packing import Packed
from sagacity.components.attempts import ASKED, BEGUN, RETURNED, Permit
from sagacity.components.protocols import GrantsPermits
from sagacity.components.turn import Turn
from sagacity.errors import Rejected
from sagacity.model import SEND, RunTerms
from sagacity.workflows.history import events, signals
from sagacity.workflows.history.events import SagaState
from sagacity.workflows.history.forks import decode_reusable
from sagacity.workflows.history.state import RunState
from sagacity.workflows.recording.attempt_starter import AttemptStarter
from sagacity.workflows.recording.turn_output import TurnOutput
from sagacity.workflows.steps.calls import FlowInTurn

OTHER_INPUT = "other_input"
"""The `Rejected` code for a caller who starts an existing run again with a different input."""
DEADLINE_TIMER = "deadline"
_NO_TERMS = RunTerms()


class Admission:
    """Records the events that come before a run's body begins, during one turn."""

    def __init__(
        self, flow: FlowInTurn, turn: Turn, out: TurnOutput, attempts: AttemptStarter
    ) -> None:
        self._flow, self._turn, self._out, self._attempts = flow, turn, out, attempts
        self._run: RunState = turn.state

    def start(self, input: Packed) -> bool:
        """Handle a request to start the run. Return whether the run is new.

        If the run exists already, a start by a parent run or a cron is refused, and so is a
        caller's start with a different input. Any other repeated start is ignored, as is the start
        of a run that was cancelled before it began.
        """
        run, turn, record = self._run, self._turn, self._out.record
        origin, awaiter = (message := turn.message).origin, None
        if origin is not None and origin.token is not None:
            awaiter = events.RunAwaited(*origin.reply_to, origin.token)
        if run.state is SagaState.PENDING and run.input is None:
            terms = message.terms or _NO_TERMS
            started = events.RunStarted(
                input=input,
                revision=max(self._flow.revision.number, message.revision),
                at=turn.now,
                correlation_id=message.correlation_id,
                metadata=message.metadata,
                hops=message.hops,
                trace=turn.trace or message.trace,
                deadline=terms.deadline,
                is_held=bool(terms.limit),
            )
            record(started)
            if awaiter is not None:
                record(awaiter)
            if terms is not _NO_TERMS:
                self._apply(terms)
            return True
        if awaiter is not None:
            # A parent run or a cron may await only a run that it started itself. Whoever started
            # this run may cancel or undo it.
            raise Rejected(f"{self._flow.name} has a run {run.root!r} already", "run_exists")
        if message.kind != SEND and self._has_other_input(input):
            why = f"the run {run.root!r} of {self._flow.name} was started with another input"
            raise Rejected(why, OTHER_INPUT)
        return False

    def _has_other_input(self, input: Packed) -> bool:
        """Whether the run is known to have been started with an input that differs from this."""
        first, read = self._run.input, self._flow.input.read
        if first is None:
            return False
        # If the deployed code cannot decode the stored input, count the inputs as different.
        with suppress(Exception):
            return not (first == input or read(first) == read(input))
        return True

    def _apply(self, terms: RunTerms) -> None:
        for reusable in decode_reusable(terms.reused) if terms.reused else ():
            self._out.record(reusable)
        if terms.deadline is not None:
            self._out.set_timer(DEADLINE_TIMER, signals.GoOn(), terms.deadline)
        if terms.limit:
            self._ask(terms.limit, terms.key, RunTerms(priority=terms.priority))

    # The run's own permit

    def _ask(self, limit: str, key: str, terms: RunTerms) -> None:
        permit = Permit(limit, key, self._run.next_sequence)
        self._out.record(events.RunQueued(permit, terms.priority))
        self._out.tell_limit(ASKED, permit, terms)

    def granted(self, permit: Permit) -> None:
        """Let the run begin with a permit. If the permit may have lapsed, ask again instead."""
        if self._attempts.is_fresh(permit):
            self._out.record(events.RunAdmitted(self._turn.now, permit))
            self._out.tell_limit(BEGUN, permit)
        else:
            self._out.tell_limit(RETURNED, permit)
            self._ask(
                permit.limit, permit.key, RunTerms(priority=self._run.priority, is_repeat=True)
            )

    def review(self) -> None:
        """Let a queued run begin with no permit, if today's code lacks its limit."""
        permit = self._run.permit
        if permit and not isinstance(self._flow.registry.get(permit.limit), GrantsPermits):
            self._out.tell_limit(RETURNED, permit)
            self._out.record(events.RunAdmitted(self._turn.now))
