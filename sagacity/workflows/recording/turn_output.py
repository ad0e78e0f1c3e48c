"""Collects the events, messages, timers and attempts that one turn of a run produces."""

from collections.abc import Collection, Mapping
from functools import partial

from sagacity import limits
from sagacity.codec.packing import Packed, pack
from sagacity.components.attempts import ASKED, Attempt, AttemptEffects, Permit, Queued, to_limit
from sagacity.components.subscriptions import other_subscribers
from sagacity.components.turn import Effects, Parked, Turn
from sagacity.journal.error_sites import StoredError
from sagacity.journal.records import GenerationRow, Row, WithdrawalRow
from sagacity.model import NEVER, SEND, SIGNAL, TIMER, Address, Message, Origin, RunTerms
from sagacity.workflows.history import signals
from sagacity.workflows.history.events import REPLY, Replied, RunAwaited
from sagacity.workflows.history.operations import OperationState
from sagacity.workflows.history.state import RunState
from sagacity.workflows.steps.calls import Call, FlowInTurn


class TurnOutput:
    """Builds the effects of one turn of a run. Nothing is stored until the turn commits."""

    _has_asked = False
    _own_metadata: tuple[int, str | None] | None = None
    _generation: GenerationRow | None = None

    def __init__(self, flow: FlowInTurn, turn: Turn) -> None:
        self._flow, self._turn = flow, turn
        self._run: RunState = turn.state
        self._events: list[tuple[str, bytes]] = []
        self.record = partial(flow.evolver.record_trusted, turn.state, self._events)
        """Adds an event to the run's history, and applies it to the run's state at once."""
        self.messages: list[Message | Parked] = []
        self._timers: list[tuple[str, Message | None]] = []
        self.rows: list[Row] = []
        self.attempts: list[Attempt] = []
        self.withdrawn: list[int] = []

    @property
    def _own(self) -> Address:
        return Address(self._flow.stored, self._run.root)

    def effects(self, listed: Collection[str]) -> Effects:
        """`listed` names the queues in which the store had the run before this turn."""
        run, queues = self._run, []
        for name in dict.fromkeys([*listed, *run.queues]) if listed else run.queues:
            waiting = run.queues.get(name, {})
            first = run.operations.get(next(iter(waiting.values()), ""))
            note = first and first.note
            since = first.since if first and first.permit and first.permit.granted_at else NEVER
            queues.append(Queued(name, len(waiting), run.revision, note or None, since))
        attempts = AttemptEffects(self.attempts, queues, self.withdrawn, self._has_asked)
        return Effects(
            self._events,
            self.messages,
            self._timers,
            self.rows,
            attempts,
            self._own_metadata,
            self._generation,
        )

    def begin_own_events(self) -> None:
        """Give the turn's further events the run's metadata, and not that of a message's sender."""
        self._own_metadata = len(self._events), self._run.metadata

    def _message(self, to: Address, kind: str, type: str, payload: bytes) -> Message:
        index = self._run.next_sequence, len(self.messages), type
        message = self._turn.output(index, to, kind, type, payload)
        message.correlation_id = self._run.correlation_id or message.correlation_id
        message.metadata = self._run.metadata
        return message

    def _signal(self, signal: object, to: Address, kind: str = SIGNAL) -> Message:
        type, payload, _ = signals.encode_signal(signal)
        message = self._message(to, kind, type, payload)
        # `hops` is the length of the chain of messages that led to this one, and is limited to
        # catch endless loops. A run is finite, so take back the hop that `Turn.output` added.
        message.hops -= 1
        return message

    def tell_limit(self, type: str, permit: Permit, terms: RunTerms | None = None) -> None:
        self._has_asked |= type == ASKED
        message = to_limit(type, permit, self._own, self._turn.now)
        message.terms = terms
        self.messages.append(message)

    def ask(self, key: str, ticket: int, call: Call, command: Packed) -> None:
        """Send a command, or start a child run, and have the `Answer` sent back to this run."""
        assert call.target is not None
        to = Address(call.target.stored, call.key)
        message = self._message(to, SEND, command.packed_type, command.packed)
        message.cause, message.terms = self.id_of(ticket), call.terms
        message.hops -= command.packed_type == signals.UndoRun.__name__  # Children are finite.
        message.revision = call.target.revision.number if call.target.revision else 0
        message.origin = Origin(
            issuer=self._flow.name,
            issuer_type="workflow",
            reply_to=self._own,
            event=None,
            token=_token(ticket, key),
            wants_receipt=call.kind == "command",
        )
        self.messages.append(message)

    def id_of(self, ticket: int) -> str:
        """The id of an attempt, which names the event that recorded it."""
        return f"{self._flow.stored}/{self._run.root}/{ticket}"

    def remove_earlier_generations(self, replies: Mapping[str, Replied]) -> None:
        """Have the commit delete the events that come before the run's current generation, and
        keep the `replies` of the generation that is over."""
        run, flow = self._run, self._flow
        self._generation = GenerationRow(
            *self._own,
            generation=run.generation,
            first_sequence=run.first_sequence,
            other_subscribers=other_subscribers(flow.registry, flow.stored),
            own_signals=signals.OWN_SIGNALS,
            replies={id: REPLY.encode_trusted(reply) for id, reply in replies.items()},
        )
        self.rows.append(self._generation)

    def forget_steps(self, ids: tuple[str, ...] = ()) -> None:
        """Queue the job that deletes the rows which record this run's transactional steps: all of
        them, or only the rows with `ids`."""
        job = self._signal(signals.ForgetSteps(ids), Address(self._flow.jobs.stored, ""))
        job.id, job.metadata, job.trace = f"{self._run.root}/{self._run.next_sequence}", None, None
        self.messages.append(job)

    def withdraw_letter(self, letter: object) -> None:
        """Delete the run's dead letter that holds this signal, as it needs no operator any more."""
        self.rows.append(WithdrawalRow(*self._own, type(letter).__name__, pack(vars(letter))))

    def cancel_child(self, key: str, ticket: int, child: Address) -> None:
        cancel = signals.CancelRun(RunAwaited(*self._own, _token(ticket, key)))
        self.messages.append(self._signal(cancel, child))

    def tell_itself(self, signal: object) -> None:
        self.messages.append(self._signal(signal, self._own))

    def set_timer(self, name: str, signal: object, due: int, pause: str | None = None) -> None:
        """Have `signal` sent to this run at `due`.

        A timer normally keeps its date when the store's clock jumps. If `pause` is given, which is
        a text that says why the run waits, `due` moves with the jump, so the wait keeps its length.
        """
        timer = self._signal(signal, self._own, TIMER)
        if isinstance(signal, signals.AttemptDue):
            # The event that delayed the attempt stands for this message, which needs no outcome.
            timer.kind, timer.id = SIGNAL, self.id_of(signal.ticket)
        elif isinstance(signal, signals.Alarm) and due > self._turn.now:
            timer.hops = 0  # A run that waits for a time is in no endless loop.
        timer.timer, timer.not_before, timer.note = name, due, pause
        self._timers.append((name, timer))

    def cancel_timer(self, name: str) -> None:
        self._timers.append((name, None))

    def park(
        self,
        signal: object,
        error: str,
        cause: StoredError | None = None,
        *,
        of: OperationState | None = None,
        kind: str = SIGNAL,
    ) -> None:
        """File `signal` as a dead letter, whose replay delivers the signal to this run.

        The letter does not block the run's other messages. It shows the traceback of `cause`, and
        the number of attempts of the operation `of`.
        """
        letter = Parked(
            message=self._signal(signal, self._own, kind),
            error=limits.storable_text(error),
            traceback=cause.traceback if cause else "",
            site=cause.site if cause else None,
            attempts=of.attempts if of else 0,
        )
        self.messages.append(letter)


def _token(ticket: int, key: str) -> str:
    """The token that an `Answer` brings back, to identify the operation and its attempt.

    An attempt's ticket is the sequence of the event that recorded its start.
    """
    return f"{ticket} {key}"
