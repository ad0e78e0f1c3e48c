"""Running turns, and writing down what came of each: effects, a refusal or a failure."""

from collections.abc import Callable, Mapping
from typing import Any

from sagacity import limits, supervisor
from sagacity.actors import dead_letters
from sagacity.actors.answers import conflict
from sagacity.actors.directory import Directory
from sagacity.actors.intake import DAMAGED
from sagacity.actors.lanes import Entry, Lane
from sagacity.actors.notifications import NOTIFICATION, notification
from sagacity.actors.turn import Turn
from sagacity.actors.wiring import Wiring
from sagacity.errors import (
    Rejected,
    SequenceMismatch,
    StoreUnavailable,
    Undeliverable,
    WriteRefused,
)
from sagacity.journal.records import (
    ACCEPTED,
    DEAD,
    REJECTED,
    Changes,
    EventRow,
    Outcome,
    encode_message,
)
from sagacity.journal.writes import Transaction
from sagacity.model import (
    ASK,
    RECORDED,
    REJECTION,
    SECOND,
    SEND,
    TELL,
    Effects,
    Message,
    Origin,
    Parked,
)
from sagacity.observability.reports import TurnReport

Refused = Mapping[tuple[str, str, str], WriteRefused]
_COMMANDS = (ASK, TELL, SEND)


class Turns:
    """The turns of one round. Nothing here is visible until the batch commits."""

    def __init__(
        self, wiring: Wiring, directory: Directory, tx: Transaction, refused: Refused
    ) -> None:
        self._wiring = wiring
        self._directory = directory
        self._tx = tx
        self._refused = refused
        self._outage: StoreUnavailable | None = None
        self.now = tx.now
        self.changes = Changes()
        self.reports: list[TurnReport] = []
        self.set_timers: set[str] = set()
        self.size = 0

    def take(self, lane: Lane, entry: Entry) -> bool:
        """Run the lane's next message. Return whether the lane may go on."""
        message, telemetry = entry.message, self._wiring.telemetry
        if lane.outcomes and message.id in lane.outcomes:
            return self._repeat(lane, entry, lane.outcomes[message.id])
        if message.timer is not None and not self._is_set(message):
            lane.done += 1
            return True
        span = telemetry.start_turn(message) if telemetry.tracing else None
        turn = Turn(message, self.now, None, entry.value, span and span.trace, self._read)
        entry.value = None  # A handler may change its command, so a second try decodes afresh.
        reported = len(self.reports)
        result = self.attempt(lambda: self._receive(lane, entry, turn))
        if span is not None:
            telemetry.end_turn(span)
        if isinstance(result, Effects):
            self.accept(lane, entry, result, turn.trace)
        elif isinstance(result, Rejected) and message.kind in _COMMANDS:
            self._refuse(lane, entry, turn, result)
        else:
            self.fail(lane, entry, result)
        self.reports[reported].span = span
        # After a failure the actor is gone, and a limit may have cut its events short.
        return isinstance(result, Effects) or self._directory.holds(lane)

    def attempt(self, user_code: Callable[[], Any]) -> Any:
        """What user code returned, or what it raised."""
        try:
            return user_code()
        except BaseException as error:
            if self._outage is not None or self._wiring.host.is_interrupt(error):
                raise
            return error

    def _receive(self, lane: Lane, entry: Entry, turn: Turn) -> Effects:
        message, actor = entry.message, lane.actor
        assert actor is not None
        if entry.row is not None and entry.row.discarded:
            if message.kind in _COMMANDS:
                raise Rejected("an operator discarded it", "discarded")
            turn.state = actor.state
            return lane.behavior.discarded(turn)
        if message.hops > limits.HOPS or message.starts or self._refused or entry.row:
            self.screen(lane, message)
        expected = message.expected_sequence
        if expected is not None and actor.fault is None and expected != actor.state.next_sequence:
            raise SequenceMismatch(
                f"expected sequence {expected}, but it is {actor.state.next_sequence}"
            )
        before = actor.state and actor.state.next_sequence
        try:
            return actor.on_receive(turn)
        except Rejected:
            if actor.state and actor.state.next_sequence != before:
                actor.state.next_sequence = before
                self._directory.drop(lane.address)
            raise

    def screen(self, lane: Lane, message: Message) -> None:
        """Raise for a message that must not reach its handler."""
        if message.hops > limits.HOPS:
            raise Undeliverable(
                f"its chain of causes passed {limits.HOPS:,} hops; is there a loop?"
            )
        if message.starts > self._wiring.config.max_crashes + 1:
            raise Undeliverable("the process died each time that it ran this message")
        if message.type == DAMAGED:
            raise Undeliverable("the stored message is damaged and cannot be read")
        if error := self._refused.get((*lane.address, message.id)):
            raise error

    def _read(self, address: tuple[str, str]) -> Any:
        try:
            return self._directory.read(self._tx, address)
        except StoreUnavailable as error:
            self._outage = error
            raise

    def _is_set(self, timer: Message) -> bool:
        name = timer.component, timer.key, timer.timer or ""
        if name in self.changes.timers:
            current = self.changes.timers[name]
            return current is not None and current[2] == timer.id
        return timer.id in self.set_timers

    def _repeat(self, lane: Lane, entry: Entry, outcome: Outcome) -> bool:
        """Consume a command that has its answer already. Its caller reads that after the commit."""
        message = entry.message
        unheard = message.kind == TELL and entry.reply is None
        if unheard and (error := conflict(lane.behavior, message, outcome)):
            self._park(lane, dead_letters.renewed(message, self._wiring.new_id()), error)
        lane.done += 1
        return True

    def accept(self, lane: Lane, entry: Entry, effects: Effects, trace: str | None = None) -> None:
        message, changes = entry.message, self.changes
        state = lane.actor and lane.actor.state
        stop = state.next_sequence if state else 0
        sequence = first = stop - len(effects.events)
        rows = []
        for type, payload in effects.events:
            rows.append(
                self._append(lane.part, lane.address, sequence, type, payload, message, trace)
            )
            sequence += 1
        self.reports.append(TurnReport(message, "accepted", rows, stop, entry.reply))
        if message.kind in RECORDED:
            self._record(lane, message, ACCEPTED, first, stop)
        if message.timer is not None:
            changes.timers[(*lane.address, message.timer)] = None
        if effects.messages:
            self.send(effects)
        for name, timer in effects.timers:
            changes.timers[(*lane.address, name)] = (
                (lane.part, timer.not_before, timer.id, encode_message(timer)) if timer else None
            )
        for parked in effects.parked:
            self._file(lane, parked, Undeliverable(parked.error), holds=False)
        if effects.status is not None:
            changes.statuses[lane.address] = effects.status
        if effects.verdict is not None:
            changes.verdicts.append((effects.verdict[0], int(effects.verdict[1])))
        if effects.rewind:
            changes.cursors[lane.address[0]] = [0] * self._wiring.store.partitions, None
        lane.done += 1

    def send(self, effects: Effects) -> None:
        for message in effects.messages:
            part = self._wiring.store.partition(message.component, message.key)
            self.changes.queue(part, message, max(self.now, message.not_before))
            self.size += len(message.payload)

    def _append(
        self,
        part: int,
        stream: tuple[str, str],
        sequence: int | None,
        type: str,
        payload: bytes,
        cause: Message,
        trace: str | None,
    ) -> EventRow:
        events = self.changes.events
        row = EventRow(
            len(events),
            part,
            stream[0],
            stream[1],
            sequence,
            type,
            payload,
            cause.correlation_id,
            cause.id,
            self.now,
            cause.hops,
            trace or cause.trace,
        )
        events.append(row)
        self.size += len(payload) + 128
        return row

    def _record(self, lane: Lane, message: Message, status: str, first: int, stop: int) -> Outcome:
        outcome = Outcome(
            message.id,
            message.component,
            message.key,
            message.type,
            message.payload,
            message.correlation_id,
            message.cause,
            self.now,
            status,
            first,
            stop,
            message.origin.issuer if message.origin else None,
        )
        self.changes.outcomes.append(outcome)
        if lane.outcomes is None:
            lane.outcomes = {message.id: outcome}
        else:
            lane.outcomes[message.id] = outcome
        return outcome

    def _refuse(self, lane: Lane, entry: Entry, turn: Turn, error: Rejected) -> None:
        message = entry.message
        head = lane.actor.state.next_sequence if lane.actor else 0
        outcome = self._record(lane, message, REJECTED, head, head)
        outcome.code = limits.storable_text(str(error.code), 128)
        outcome.reason = limits.storable_text(str(error.reason))
        self.reports.append(TurnReport(message, "rejected", (), head, entry.reply, error))
        if message.origin is not None:
            self._notify(lane, turn, message.origin, outcome.code, outcome.reason)
        elif message.kind == TELL and not (entry.row and entry.row.discarded):
            # The refusal is this id's final outcome, so a replay needs an id of its own.
            self._park(lane, dead_letters.renewed(message, self._wiring.new_id()), error)
        lane.done += 1

    def _notify(self, lane: Lane, turn: Turn, origin: Origin, code: str, reason: str) -> None:
        refused = turn.message
        payload = notification(refused, origin, code, reason)
        notice = turn.output("refusal", origin.reply_to, REJECTION, NOTIFICATION.name, payload)
        notice.source = refused.source
        self.send(Effects(messages=[notice]))
        stream = refused.source[:2] if refused.source else origin.reply_to
        self._append(lane.part, stream, None, NOTIFICATION.name, payload, refused, turn.trace)

    def fail(self, lane: Lane, entry: Entry, error: BaseException) -> None:
        """Carry out the supervisor's decision. The actor is rebuilt before its next turn."""
        self._directory.drop(lane.address)
        message = entry.message
        message.starts = 0
        decision = supervisor.decide(error, message.attempts + 1, lane.behavior.retry)
        if isinstance(decision, supervisor.AwaitCode):
            entry.stay(None, hold=self._wiring.registry.hold, note=limits.storable_text(str(error)))
            self.reports.append(TurnReport(message, "waiting", error=error))
            return
        message.attempts += 1
        message.first_failed = message.first_failed or self.now
        if isinstance(decision, supervisor.Restart):
            entry.stay(limits.later(self.now, decision.delay * SECOND))
            self.reports.append(TurnReport(message, "retried", error=error))
        elif lane.behavior.ordered:
            self._park(lane, message, error, holds=True)
            entry.stay(None, hold=DEAD)
        else:
            self._park(lane, message, error)
            lane.done += 1

    def _park(
        self, lane: Lane, message: Message, error: BaseException, holds: bool = False
    ) -> None:
        self._file(lane, Parked(message, *dead_letters.describe(error)), error, holds=holds)

    def _file(self, lane: Lane, parked: Parked, error: BaseException, *, holds: bool) -> None:
        letter = dead_letters.letter(lane, parked, self._wiring.new_id(), self.now, holds=holds)
        self.changes.letters.append(letter)
        self.reports.append(TurnReport(parked.message, "dead", error=error))
