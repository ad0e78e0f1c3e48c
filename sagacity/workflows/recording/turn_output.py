"""Collects the events, messages and timers that one turn of a run produces."""

from sagacity import limits
from sagacity.codec.packing import Packed, pack
from sagacity.components.protocols import Behavior
from sagacity.components.turn import Effects, Parked, Turn
from sagacity.journal.records import Row, WithdrawalRow
from sagacity.model import NOTE, SECOND, SEND, SIGNAL, TIMER, URGENT, Address, Message, Origin
from sagacity.supervisor import Retry
from sagacity.workflows.history import signals
from sagacity.workflows.history.events import RunAwaited
from sagacity.workflows.history.state import OperationState, RunState
from sagacity.workflows.steps.calls import Call
from sagacity.workflows.steps.signatures import is_async


class TurnOutput:
    """Builds the effects of one turn of a run. Nothing is stored until the turn commits."""

    def __init__(self, flow: Behavior, jobs: Behavior, turn: Turn) -> None:
        self._flow, self._jobs, self._turn = flow, jobs, turn
        self._run: RunState = turn.state
        self._own = Address(flow.stored, self._run.root)
        self._events: list[tuple[str, bytes]] = []
        self.messages: list[Message | Parked] = []
        self._timers: list[tuple[str, Message | None]] = []
        self.rows: list[Row] = []

    def effects(self) -> Effects:
        return Effects(self._events, self.messages, self._timers, self.rows)

    def record(self, event: object) -> None:
        """Add an event to the run's history, and apply it to the run's state at once."""
        assert self._flow.evolver is not None
        self._events.append(self._flow.evolver.record_trusted(self._run, event))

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

    def _lane(self, ticket: int) -> Address:
        """The address of a job's lane. Each attempt has its own lane, named `RUN_ID/TICKET`."""
        return Address(self._jobs.stored, f"{self._run.root}/{ticket}")

    def attempt(self, attempt: signals.Attempt, call: Call, retry: Retry | None, why: str) -> None:
        """Queue the job of an attempt.

        With a `retry` policy, the job first waits for the policy's delay. `why` is the previous
        attempt's error, which `status()` shows meanwhile.
        """
        job = self._signal(attempt, self._lane(attempt.ticket))
        job.id, job.revision = self._id(attempt.ticket), self._run.revision
        is_action, step = attempt.phase == "action", call.step
        if retry is not None:
            delay = retry.delay_after(max(attempt.attempt - 1, 1), job.id)
            job.not_before = limits.later(self._turn.now, delay * SECOND)
        elif step and is_async(step.action if is_action else step.compensate):
            job.not_before = URGENT
        if why:
            what = attempt.step if is_action else f"undoing {attempt.step}"
            job.note = f"attempt {attempt.attempt - 1} at {what} failed: {why}"
        self.messages.append(job)

    def ask(self, key: str, ticket: int, call: Call, command: Packed) -> None:
        """Send a command, or start a child run, and have the `Answer` sent back to this run."""
        assert call.target is not None
        to = Address(call.target.stored, call.key)
        message = self._message(to, SEND, command.packed_type, command.packed)
        message.cause = self._id(ticket)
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

    def _id(self, ticket: int) -> str:
        return f"{self._flow.stored}/{self._run.root}/{ticket}"

    def forget_steps(self) -> None:
        """Queue the job that deletes the rows which record this run's transactional steps."""
        job = self._signal(signals.ForgetSteps(), self._lane(self._run.next_sequence))
        job.metadata = job.trace = None
        self.messages.append(job)

    def withdraw(self, ticket: int) -> None:
        """Ask that an attempt's job be dropped, if it has not started yet."""
        note = self._signal(signals.CancelRun(), self._lane(ticket), NOTE)
        note.not_before = URGENT
        self.messages.append(note)

    def withdraw_letter(self, key: str) -> None:
        """Delete a step's `FailedStep` dead letter, because the body no longer awaits the step."""
        letter = signals.FailedStep(key)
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
        timer.timer, timer.not_before, timer.note = name, due, pause
        self._timers.append((name, timer))

    def cancel_timer(self, name: str) -> None:
        self._timers.append((name, None))

    def park(
        self,
        signal: object,
        error: str,
        traceback: str = "",
        of: OperationState | None = None,
        kind: str = SIGNAL,
    ) -> None:
        """File `signal` as a dead letter, whose replay delivers the signal to this run.

        The letter does not block the run's other messages. `of` is the operation whose number of
        attempts the letter shows.
        """
        letter = Parked(
            message=self._signal(signal, self._own, kind),
            error=limits.storable_text(error),
            traceback=traceback,
            attempts=of.attempts if of else 0,
        )
        self.messages.append(letter)


def _token(ticket: int, key: str) -> str:
    """The token that an `Answer` brings back, to identify the operation and its attempt.

    An attempt's ticket is the sequence of the event that recorded its start.
    """
    return f"{ticket} {key}"
