"""How a run begins: its start, its wait for a permit, and the start of its next generation."""

from contextlib import suppress

from sagacity.codec.packing import Packed
from sagacity.components.attempts import AFTER_RETIREMENT, ASKED, BEGUN, RETURNED, Permit
from sagacity.components.turn import Turn
from sagacity.errors import Rejected
from sagacity.model import SEND, RunTerms
from sagacity.workflows.history import events, signals
from sagacity.workflows.history.events import SagaState
from sagacity.workflows.history.forks import decode_fork
from sagacity.workflows.history.operations import FUNCTIONS
from sagacity.workflows.history.state import RunState
from sagacity.workflows.recording.attempt_starter import AttemptStarter
from sagacity.workflows.recording.turn_output import TurnOutput
from sagacity.workflows.steps.calls import FlowInTurn
from sagacity.workflows.steps.steps import transaction_id

OTHER_INPUT = "other_input"
"""The `Rejected` code for a caller who starts an existing run again with a different input."""
DEADLINE_TIMER = "deadline"
_NO_TERMS = RunTerms()
_KEPT_INPUT_BYTES = 4_096
_KEPT_TICKETS = 1_000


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
        if message.terms and message.terms.reused and not run.first_sequence:
            original = decode_fork(message.terms.reused)[1].original
            if run.fork is None or run.fork.original != original:
                why = f"the run {run.root!r} of {self._flow.name} is no fork of {original!r}"
                raise Rejected(why, OTHER_INPUT)
        if message.kind != SEND and self._has_other_input(input):
            why = f"the run {run.root!r} of {self._flow.name} was started with another input"
            raise Rejected(why, OTHER_INPUT)
        return False

    def _has_other_input(self, input: Packed) -> bool:
        """Whether the run is known to have been started with an input that differs from this."""
        first, read = self._run.first_input, self._flow.input.read
        if first is None:
            return False
        # If the deployed code cannot decode the stored input, count the inputs as different.
        with suppress(Exception):
            return not (first == input or read(first) == read(input))
        return True

    def _apply(self, terms: RunTerms) -> None:
        if terms.reused:
            reused, forked = decode_fork(terms.reused)
            for event in (*reused, forked):
                self._out.record(event)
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
        """Let the run begin with a permit. If the permit may have lapsed, ask again instead.

        If the limit has been retired, the run begins with no permit.
        """
        if permit.granted_at == AFTER_RETIREMENT:
            self._out.record(events.RunAdmitted(self._turn.now))
        elif self._attempts.is_fresh(permit):
            self._out.record(events.RunAdmitted(self._turn.now, permit))
            self._out.tell_limit(BEGUN, permit)
        elif (queued := self._run.queued) is not None:
            self._out.tell_limit(RETURNED, permit)
            self._ask(permit.limit, permit.key, RunTerms(priority=queued.priority, is_repeat=True))

    # Generations

    def continue_as_new(self, input: Packed) -> None:
        """Replace the run's history with the start of its next generation.

        The body begins in a later turn, so that a body which continues at once holds up nothing.
        """
        run, out = self._run, self._out
        first, replies = run.first_input, run.replies
        undone = (each for each in run.operations.values() if each.is_passed)
        overdue = [t for each in undone for t in each.unended if t not in each.lost_undos]
        continued = events.RunContinued(
            input=input,
            revision=run.revision,
            at=run.accepted_at,
            correlation_id=run.correlation_id,
            metadata=run.metadata,
            hops=run.hops,
            trace=run.trace,
            deadline=run.deadline,
            is_held=True,
            generation=run.generation + 1,
            permit=run.permit,
            queued=run.queued,
            first_input=first if first and len(first.packed) <= _KEPT_INPUT_BYTES else None,
            overdue=[*run.overdue, *overdue][-_KEPT_TICKETS:],
        )
        carried: list[object] = [run.awaiter] if run.awaiter else []
        if run.messages:
            carried.append(events.MessagesKept(run.unread(), run.unknown_types))
        if run.has_transactions:
            out.forget_steps(self._transaction_ids())
        out.begin_own_events()
        for event in (continued, *carried):
            out.record(event)
        out.remove_earlier_generations(replies)
        out.tell_itself(signals.GoOn())

    def _transaction_ids(self) -> tuple[str, ...]:
        """The id of each row that this generation may have in the application's database."""
        return tuple(
            transaction_id(self._flow.stored, self._run.root, key, function, voids)
            for key, each in self._run.operations.items()
            if each.is_transactional
            for function in (FUNCTIONS if each.scope is not None else FUNCTIONS[:1])
            for voids in range(each.voids + 1)
        )
