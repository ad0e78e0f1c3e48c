"""Writing down what came of each turn of a round: effects, a refusal or a failure."""

from collections.abc import Collection

from msgspec.structs import replace

from sagacity import limits, supervisor
from sagacity.actors import dead_letters
from sagacity.actors.rejections import NOTIFICATION, notification
from sagacity.actors.turn import Turn
from sagacity.engine.answers import Receipt
from sagacity.engine.lanes import Entry, Lane
from sagacity.engine.mailbox import Request
from sagacity.engine.wiring import Wiring
from sagacity.errors import Rejected, Undeliverable
from sagacity.journal.records import (
    ACCEPTED,
    DEAD,
    REJECTED,
    Changes,
    CursorRow,
    EventRow,
    InboxRow,
    Outcome,
    ResolutionRow,
    StatusRow,
    TimerRow,
    encode_message,
)
from sagacity.model import RECORDED, REJECTION, SECOND, TELL, Effects, Message, Origin, Parked
from sagacity.observability.reports import ErrorReport, TurnReport

_ROW_BYTES = 128


class UnitOfWork:
    """Nothing in it is visible until the batch commits."""

    def __init__(self, wiring: Wiring, now: int, at_hand: Collection[int]) -> None:
        self._at_hand = at_hand
        self.carried: list[Message] = []
        """Messages for the partitions `at_hand`, which a further round can run unstored."""
        self._wiring = wiring
        self.now = now
        self.changes = Changes()
        self.reports: list[TurnReport] = []
        self.answers: dict[Request, Receipt | Rejected] = {}
        self.size = 0

    def accept(
        self, lane: Lane, entry: Entry, effects: Effects, stop: int = 0, trace: str | None = None
    ) -> None:
        """Consume a message with its effects. `stop` is the sequence after its last event."""
        message, changes = entry.message, self.changes
        sequence = first = stop - len(effects.events)
        rows = []
        for type, payload in effects.events:
            row = EventRow(
                0,
                lane.part,
                message.component,
                message.key,
                sequence,
                type,
                payload,
                message.correlation_id,
                message.id,
                self.now,
                message.hops,
                trace or message.trace,
            )
            rows.append(row)
            changes.events.append(row)
            self.size += len(payload) + _ROW_BYTES
            sequence += 1
        self.reports.append(TurnReport(message, "accepted", rows))
        if entry.reply is not None:
            domain, types = lane.behavior.name, lane.behavior.events
            receipt = Receipt(message.id, message.correlation_id, stop, rows, domain, types)
            self.answers[entry.reply] = receipt
        if message.kind in RECORDED:
            self._record(lane, message, ACCEPTED, first, stop)
        if message.timer is not None:
            changes.timers[(*lane.address, message.timer)] = None
        if effects.messages:
            self.send(effects)
        if effects.timers or effects.parked or effects.status or effects.verdict or effects.rewind:
            self._rarer_effects(lane, effects)
        lane.done += 1

    def _rarer_effects(self, lane: Lane, effects: Effects) -> None:
        changes = self.changes
        for name, timer in effects.timers:
            setting = None
            if timer is not None:
                body = encode_message(timer)
                setting = TimerRow(*lane.address, name, lane.part, timer.not_before, timer.id, body)
                self.size += len(timer.payload)
            changes.timers[(*lane.address, name)] = setting
        for parked in effects.parked:
            self._file(lane, parked, Undeliverable(parked.error), holds=False)
        if effects.status is not None:
            changes.rows.append(StatusRow(lane.address[1], lane.address[0], effects.status))
        if effects.verdict is not None:
            changes.rows.append(ResolutionRow(effects.verdict[0], int(effects.verdict[1])))
        if effects.rewind:
            changes.rows.append(CursorRow(lane.address[0], []))

    def send(self, effects: Effects) -> None:
        for message in effects.messages:
            part = self._wiring.store.partition(message.component, message.key)
            is_ours = message.component in self._wiring.registry.by_stored
            if is_ours and part in self._at_hand and message.not_before <= self.now:
                # A copy, as its turn changes it and a job's report may have to be sent again.
                self.carried.append(replace(message))
            else:
                self.changes.queued.append(
                    InboxRow.of(message, part, max(self.now, message.not_before))
                )
            self.size += len(message.payload) + _ROW_BYTES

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
        if lane.outcomes is not None:
            lane.outcomes[message.id] = outcome
        elif len(lane.entries) > 1:  # A later message of this round may repeat the id.
            lane.outcomes = {message.id: outcome}
        return outcome

    def refuse(self, lane: Lane, entry: Entry, turn: Turn, error: Rejected, head: int) -> None:
        """Record a command's refusal, and see that someone hears of it."""
        message = entry.message
        outcome = self._record(lane, message, REJECTED, head, head)
        outcome.code = limits.storable_text(str(error.code), 128)
        outcome.reason = limits.storable_text(str(error.reason))
        self.reports.append(ErrorReport(message, "rejected", error=error))
        if entry.reply is not None:
            self.answers[entry.reply] = error
        if message.origin is not None:
            self._notify(lane, turn, message.origin, outcome.code, outcome.reason)
        elif message.kind == TELL and not (entry.row and entry.row.discarded):
            self.park_refused(lane, message, error)
        lane.done += 1

    def _notify(self, lane: Lane, turn: Turn, origin: Origin, code: str, reason: str) -> None:
        refused, events = turn.message, self.changes.events
        payload = notification(refused, origin, code, reason)
        notice = turn.output("refusal", origin.reply_to, REJECTION, NOTIFICATION.name, payload)
        notice.source = refused.source
        self.send(Effects(messages=[notice]))
        component, key = refused.source[:2] if refused.source else origin.reply_to
        events.append(
            EventRow(
                0,
                lane.part,
                component,
                key,
                None,
                notice.type,
                payload,
                refused.correlation_id,
                refused.id,
                self.now,
                refused.hops,
                notice.trace,
            )
        )

    def park_refused(self, lane: Lane, message: Message, error: BaseException) -> None:
        """The message's id has its final outcome, so the letter gets an id of its own."""
        self._park(lane, dead_letters.renewed(message, self._wiring.new_id()), error, holds=False)

    def fail(self, lane: Lane, entry: Entry, error: BaseException) -> None:
        """Carry out the supervisor's decision."""
        message = entry.message
        message.starts = 0
        decision = supervisor.decide(error, message.attempts + 1, lane.behavior.retry)
        if isinstance(decision, supervisor.AwaitCode):
            entry.stay(None, hold=self._wiring.registry.hold, note=limits.storable_text(str(error)))
            self.reports.append(ErrorReport(message, "waiting", error=error))
            return
        message.attempts += 1
        message.first_failed = message.first_failed or self.now
        if isinstance(decision, supervisor.Restart):
            entry.stay(limits.later(self.now, decision.delay * SECOND))
            self.reports.append(ErrorReport(message, "retried", error=error))
            return
        self._park(lane, message, error, holds=lane.behavior.ordered)
        if lane.behavior.ordered:
            entry.stay(None, hold=DEAD)
        else:
            lane.done += 1

    def _park(self, lane: Lane, message: Message, error: BaseException, *, holds: bool) -> None:
        self._file(lane, Parked(message, *dead_letters.describe(error)), error, holds=holds)

    def _file(self, lane: Lane, parked: Parked, error: BaseException, *, holds: bool) -> None:
        letter = dead_letters.letter(lane, parked, self._wiring.new_id(), self.now, holds=holds)
        self.changes.letters.append(letter)
        self.reports.append(ErrorReport(parked.message, "dead", error=error))
