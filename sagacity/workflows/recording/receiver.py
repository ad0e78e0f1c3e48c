"""A run's messages and waits, during one turn: which `receive` takes a message, and when a
`receive` or a `sleep` runs out of time."""

from sagacity import limits
from sagacity.codec.packing import Packed
from sagacity.components.turn import Turn
from sagacity.errors import Rejected
from sagacity.model import NEVER, SECOND
from sagacity.workflows.history import events, signals
from sagacity.workflows.history.events import SagaState
from sagacity.workflows.history.operations import OperationState
from sagacity.workflows.history.state import RunState
from sagacity.workflows.recording.attempt_starter import missing_step
from sagacity.workflows.recording.turn_output import TurnOutput
from sagacity.workflows.steps.calls import Call, FlowInTurn, Program

_FIRST_LOOK = 10 * SECOND
"""How soon a `receive` looks again at a message of an unknown class, in case of a deploy."""
_GRACE = 15 * 60 * SECOND
"""For how long a message of an unknown class puts off the timeout of a `receive`."""
_LAST_LOOK = 30 * 24 * 3_600 * SECOND
"""The age of a message of an unknown class after which no timer is set to look at it again."""


class Receiver:
    """Takes in a run's messages, and carries out its `receive` and `sleep` operations."""

    def __init__(self, flow: FlowInTurn, program: Program, turn: Turn, out: TurnOutput) -> None:
        self._flow, self._program, self._turn, self._out = flow, program, turn, out
        self._run: RunState = turn.state

    def take_in(self, sent: signals.RunMessage) -> bool:
        """Store a message as unread, and offer it. Return whether a waiting `receive` took one.

        A run that has ended or is being undone refuses the message. So does a cancelled run, unless
        its clean-up is under way.
        """
        run, flow = self._run, self._flow
        is_open = run.state in (SagaState.PENDING, SagaState.RUNNING)
        if not is_open or (run.cancelled and all(map(run.is_stopped, run.busy))):
            raise Rejected(f"the run {run.root!r} has ended, or is being undone", "run_ended")
        sent = sent.for_body(flow.knows_message)
        self._out.rows += flow.slots.shape_of(
            sent.message, version=sent.version, description=sent.description, defaults=sent.defaults
        )
        type, at = sent.message.packed_type, self._turn.message.at
        is_first_unknown = not run.unknown_types
        is_unknown = not flow.knows_message(type)
        self._out.record(events.MessageArrived(sent.message, at, is_unknown, sent.ask_id))
        self._out.begin_own_events()
        if not run.receiving:
            return False
        self._program.check()
        has_read = self.offer()
        if is_first_unknown and run.unknown_types:
            for key in [key for keys in run.receiving.values() for key in keys]:
                self._set_alarm(key, run.operations[key])
        return has_read

    def offer(self) -> bool:
        """Hand unread messages to the waiting receives, oldest first. Return whether any took."""
        groups, has_read = self._run.receiving.values(), False
        # Receives that take the same classes are alike, so try only the oldest of each.
        while any(map(self._reads, sorted(map(self._oldest, groups), key=self._ticket))):
            has_read = True
        return has_read

    def _oldest(self, keys: dict[str, None]) -> str:
        """The oldest of some receives, passing those that were overdue for this turn's message."""
        operations, at = self._run.operations, self._turn.message.at
        return next((k for k in keys if (operations[k].until or NEVER) >= at), next(iter(keys)))

    def _ticket(self, key: str) -> int:
        return self._run.operations[key].ticket or 0

    def start(self, key: str, call: Call, arguments: list[Packed]) -> None:
        """Begin a `receive` or a `sleep`."""
        self._out.record(events.WaitingFor(key, call.kind, arguments, self._turn.now, call.until))
        if not self._reads(key, call):
            self._set_alarm(key, self._run.operations[key])

    def alarm(self, key: str, operation: OperationState) -> None:
        """End a `sleep`, or have a `receive` look at the unread messages again or time out."""
        if operation.kind == "message" and self._run.messages and self._reads(key):
            return
        now, ends = self._turn.now, NEVER if operation.until is None else operation.until
        if operation.kind == "message" and self._run.unknown_types:
            ends = self._end_of_grace(ends)
        if ends > now:
            self._set_alarm(key, operation)
        else:
            self._out.record(events.TimeUp(key, now))

    def _end_of_grace(self, until: int) -> int:
        """When a `receive` times out, as newer code may know a message that came in time."""
        run = self._run
        in_time = (at for type in run.unknown_types if (at := run.messages[type][0].at) <= until)
        return max([until, *(limits.later(at, _GRACE) for at in in_time)])

    def _set_alarm(self, key: str, operation: OperationState) -> None:
        """Set the timer of a wait: for its end, or sooner to look again at unknown messages."""
        now, due = self._turn.now, operation.until
        if operation.kind == "message" and self._run.unknown_types:
            ends = due or NEVER
            ends = ends if ends > now else self._end_of_grace(ends)
            if (age := now - max(self._run.unknown_types.values())) < _LAST_LOOK:
                due = min(now + max(_FIRST_LOOK, age // 4), ends)
        if due is not None:
            self._out.set_timer(str(operation.ticket), signals.Alarm(key), due)

    def _reads(self, key: str, new: Call | None = None) -> bool:
        """Give the `receive` at `key` the oldest unread message of its types. Return False if none.

        A message that was stored after the receive's deadline is left unread. `new` is the call of
        a `receive` that has just begun, which has no timer, and takes any message that has arrived.
        """
        run = self._run
        if (call := new or self._program.call(key)) is None:
            self._program.check()
            raise missing_step(self._flow, key)
        operation = run.operations[key]
        until = NEVER if new or operation.until is None else operation.until
        firsts = (some[0] for type, some in run.messages.items() if call.accepts(type))
        arrivals = [each.arrival for each in firsts if each.at <= until]
        if arrivals:
            if new is None and (operation.until is not None or run.unknown_types):
                self._out.cancel_timer(str(operation.ticket))
            is_answered = call.name == "answer"
            self._out.record(events.MessageRead(key, min(arrivals), self._turn.now, is_answered))
        return bool(arrivals)
