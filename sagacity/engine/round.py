"""Running a lane's messages through its actor, one turn at a time."""

from typing import TYPE_CHECKING, Any

from sagacity import limits
from sagacity.actors.turn import Turn
from sagacity.engine.actor import Actor
from sagacity.engine.answers import conflict
from sagacity.engine.intake import DAMAGED
from sagacity.engine.lanes import Entry, Lane
from sagacity.engine.unit_of_work import UnitOfWork
from sagacity.errors import Rejected, SequenceMismatch, StoreUnavailable, Undeliverable
from sagacity.journal.queries import PAGE_BYTES
from sagacity.journal.records import Outcome
from sagacity.journal.writes import Transaction
from sagacity.model import COMMANDS, TELL, Address, Effects, Message

if TYPE_CHECKING:
    from sagacity.engine.dispatcher import Dispatcher


class Turns:
    """The turns of one round."""

    def __init__(self, dispatcher: "Dispatcher", tx: Transaction, carries: bool) -> None:
        self._dispatcher = dispatcher
        self._wiring = dispatcher.wiring
        self._tx = tx
        self._refused = dispatcher.recovery.refused
        self._outage: StoreUnavailable | None = None
        self.ledger = UnitOfWork(self._wiring, tx.now, tx.parts if carries else ())
        self.set_timers: set[str] = set()
        self.unanswered: list[Entry] = []
        """Callers whose message was consumed with no reply to release: the store has theirs."""
        self.unsaved: list[Actor] = []
        """Actors that are due a snapshot."""

    def run(self, lane: Lane) -> None:
        dispatcher, pace, ledger = self._dispatcher, self._wiring.pace, self.ledger
        if lane.actor is None:
            return
        for entry in lane.entries if lane.beyond is None else lane.runnable():
            message = entry.message
            outcome = lane.outcomes and lane.outcomes.get(message.id)
            if entry.reply is not None and message.kind == TELL and not outcome:
                return  # Its caller waits for it to be stored, and not for its handler.
            if ledger.size > PAGE_BYTES or not pace.allows_turn():
                return
            if entry.reply is None and not dispatcher.probation.admits(lane, ledger.now):
                return
            dispatcher.running = message
            if outcome:
                self._repeat(lane, entry, outcome)
            elif message.timer is not None and not self._is_set(message):
                lane.done += 1
            elif not self._take(lane, lane.actor, entry):
                # It is rebuilt from the journal in a later round, once this one is written.
                dispatcher.directory.drop(lane.address)
                lane.actor = None
            pace.turn_ended(lane)
            if lane.actor is None:
                return

    def _take(self, lane: Lane, actor: Actor, entry: Entry) -> bool:
        """Run one turn, and return whether the actor is fit for another."""
        message, ledger, telemetry = entry.message, self.ledger, self._wiring.telemetry
        span = telemetry.start_turn(message) if telemetry.tracing else None
        turn = Turn(message, ledger.now, actor.state, entry.value, span and span.trace, self._read)
        reported, head = len(ledger.reports), actor.next_sequence()
        is_fit = True
        try:
            effects = self._receive(actor, entry, turn, head)
        except BaseException as error:
            self.pass_on(error)
            if isinstance(error, Rejected) and message.kind in COMMANDS:
                ledger.refuse(lane, entry, turn, error, head)
                is_fit = actor.next_sequence() == head  # A limit may cut in between two events.
            else:
                ledger.fail(lane, entry, error)
                is_fit = False
                if entry.reply is not None and entry.row is None:
                    self.unanswered.append(entry)
        else:
            stop = head + len(effects.events)
            ledger.accept(lane, entry, effects, stop, turn.trace)
            if stop - actor.saved >= self._wiring.config.snapshot_every:
                actor.saved = stop
                self.unsaved.append(actor)
        if span is not None:
            telemetry.end_turn(span)
            ledger.reports[reported].span = span
        return is_fit

    def pass_on(self, error: BaseException) -> None:
        """Raise an error that came through user code but is no fault of it."""
        if self._outage is not None or self._wiring.host.is_interrupt(error):
            raise error

    def _receive(self, actor: Actor, entry: Entry, turn: Turn, head: int) -> Effects:
        message = entry.message
        if entry.row is not None and entry.row.discarded:
            if message.kind in COMMANDS:
                raise Rejected("an operator discarded it", "discarded")
            return Effects() if actor.fault else actor.behavior.discarded(turn)
        if entry.reply is None or message.hops or self._refused:
            self.screen(message)
        expected = message.expected_sequence
        if expected is not None and actor.fault is None and expected != head:
            raise SequenceMismatch(f"expected sequence {expected}, but it is {head}")
        return actor.on_receive(turn)

    def screen(self, message: Message) -> None:
        """Raise for a message that must not reach its handler."""
        if message.hops > limits.HOPS:
            raise Undeliverable(f"its causal chain passed {limits.HOPS:,} hops; is there a loop?")
        if message.starts > self._wiring.config.max_crashes + 1:
            raise Undeliverable("the process died each time that it ran this message")
        if message.type == DAMAGED:
            raise Undeliverable("the stored message is damaged and cannot be read")
        if error := self._refused.get((message.component, message.key, message.id)):
            raise error

    def _read(self, address: Address) -> Any:
        try:
            return self._dispatcher.directory.read(self._tx, address)
        except StoreUnavailable as error:
            self._outage = error
            raise

    def _is_set(self, timer: Message) -> bool:
        name, changed = (timer.component, timer.key, timer.timer or ""), self.ledger.changes.timers
        if name in changed:
            current = changed[name]
            return current is not None and current.id == timer.id
        return timer.id in self.set_timers

    def _repeat(self, lane: Lane, entry: Entry, outcome: Outcome) -> None:
        """Consume a command that has its answer already."""
        message = entry.message
        if entry.reply is not None:
            self.unanswered.append(entry)
        elif message.kind == TELL and (error := conflict(lane.behavior, message, outcome)):
            self.ledger.park_refused(lane, message, error)
        lane.done += 1
