"""The result of a round: what came of each turn, as rows to write and replies to give."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import astuple
from typing import Protocol

from msgspec.structs import replace

from sagacity.codec.packing import Packed
from sagacity.components.attempts import AttemptEffects, FreeWorkers
from sagacity.components.letters import describe, letter
from sagacity.components.refusals import refusal_of
from sagacity.components.rejections import NOTIFICATION, notification
from sagacity.components.replies import RECEIPT, Answer, StoredReceipt, reply
from sagacity.components.turn import Effects, Parked, Turn
from sagacity.engine.callers.answers import Receipt
from sagacity.engine.lanes.lanes import Entry, Lane, Lanes, Requests
from sagacity.engine.lanes.mailbox import Reply
from sagacity.engine.lanes.timers import set_timer
from sagacity.errors import Rejected, Undeliverable
from sagacity.journal.records import (
    ACCEPTED,
    REJECTED,
    REMOVED,
    Changes,
    EventRow,
    InboxRow,
    LinkRow,
    Outcome,
)
from sagacity.model import ASK, RECORDED, REJECTION, SIGNAL, TELL, Message, Origin
from sagacity.observability.reports import ErrorReport, TurnReport

_ROW_BYTES = 128


class Workforce(FreeWorkers, Protocol):
    """Whoever runs the attempts that turns begin."""

    def assign(self, lane: Lane, effects: AttemptEffects, now: int) -> None: ...


class UnitOfWork:
    """Collects the rows to write and the replies to give, for one round or one lone command.

    Nothing in it takes effect until the commit.
    """

    workers: Workforce | None = None

    def __init__(
        self, lanes: Lanes, now: int, carry_to: Collection[int], new_id: Callable[[], str]
    ) -> None:
        self._registry, self.partition = lanes.registry, lanes.partition
        self.carry_to, self._new_id = carry_to, new_id
        self.now, self.hold_for_code = now, lanes.registry.hold
        self.changes = lanes.changes
        self.size = 0
        """Roughly how many bytes of events, messages and timers the round has produced."""
        self.reports = lanes.reports
        self.carried: list[Message] = []
        """Messages that this round sent, and that the batch's next round can run from memory. If no
        round follows, the dispatcher stores them in the inbox."""
        self.answers: dict[Reply, Receipt | Rejected | None] = {}
        self.receipts: list[tuple[Lane, Message, Origin, int, list[EventRow]]] = []
        """Receipts to send to workflow runs, once the events are written and have positions."""
        self.unanswered: list[Entry] = []
        """Callers' messages whose answers must be read from the store after the commit."""
        self.unvisited: Requests = {}
        """Callers' messages that go back to the front of the mailbox, because the round ran no turn
        in their lanes."""
        self.interrupted: Requests = {}
        """Callers' messages that go to the back of the mailbox, because the round ran only some of
        their lanes' turns."""

    def accept(
        self, lane: Lane, entry: Entry, effects: Effects, stop: int = 0, trace: str | None = None
    ) -> None:
        """Consume a message and record its effects. `stop` is the sequence after its last event."""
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
                None,
                message.metadata,
            )
            rows.append(row)
            self.size += len(payload) + _ROW_BYTES
            sequence += 1
        if effects.own_metadata is not None:
            start, metadata = effects.own_metadata
            for row in rows[start:]:
                row.metadata = metadata
        changes.events += rows
        self.reports.append(TurnReport(message, "accepted", rows))
        if entry.reply is not None:
            behavior = lane.behavior
            self.answers[entry.reply] = Receipt(
                message.id,
                message.correlation_id,
                stop,
                rows,
                behavior.name,
                behavior.events,
                behavior.read_state,
                message.key,
                lane.actor.edition if lane.actor else None,
            )
            if entry.reply.is_new:
                changes.new_ids.add(message.id)
        elif message.origin is not None and message.origin.wants_receipt:
            self.receipts.append((lane, message, message.origin, stop, rows))
        if message.kind in RECORDED:
            self._record(lane, message, ACCEPTED, first, stop)
        if message.timer is not None:
            set_timer(changes, lane, message.timer, None)
        if effects.timers:
            for name, timer in effects.timers:
                set_timer(changes, lane, name, timer)
                self.size += len(timer.payload) if timer else 0
        if effects.messages:
            self.send(lane, effects.messages)
        if effects.rows:
            changes.rows += effects.rows
        if effects.attempts is not None and self.workers is not None:
            self.workers.assign(lane, effects.attempts, self.now)
        lane.done += 1

    def absorb(self, draft: "UnitOfWork") -> None:
        """Add the rows and the reports of a group's turns, which were collected apart."""
        changes, more = self.changes, draft.changes
        changes.events += more.events
        changes.outcomes += more.outcomes
        changes.new_ids |= more.new_ids
        changes.queued += more.queued
        changes.letters += more.letters
        changes.timers |= more.timers
        changes.rows += more.rows
        self.size += draft.size
        self.reports += draft.reports
        self.carried += draft.carried

    def keep(self, lane: Lane, entry: Entry, effects: Effects, stop: int) -> None:
        """Record the effects of an operator's discarding a command, but no outcome. The command
        stays in its lane, for the call of `refuse` that follows."""
        self.accept(lane, Entry(replace(entry.message, kind=SIGNAL, origin=None)), effects, stop)
        lane.done -= 1

    def send(self, sender: Lane, messages: Iterable[Message | Parked]) -> None:
        """Keep each message in memory for the next round if it can run there, or else queue it in
        the inbox. A `Parked` message cannot be delivered, and becomes a dead letter."""
        for message in messages:
            if isinstance(message, Parked):
                self._file(sender, message, Undeliverable(message.error), holds=False)
                continue
            part, due = self.partition(message.component, message.key), message.not_before
            component, registry = message.component, self._registry
            runs_at_once = component in registry.running_names and component not in registry.paced
            if runs_at_once and part in self.carry_to and due <= self.now:
                # Carry a copy: its turn may change the message, and a job's report may have to be
                # sent again.
                self.carried.append(replace(message))
            else:
                self.changes.queued.append(InboxRow.of(message, part, max(self.now, due)))
            self.size += len(message.payload) + _ROW_BYTES

    def send_receipts(self) -> Changes:
        """Send the `receipts` once the round's events are written. Return the rows to add."""
        written = len(self.changes.queued)
        for lane, command, origin, stop, rows in self.receipts:
            events = [Packed(row.type, row.payload) for row in rows]
            stored = StoredReceipt(
                command_id=command.id,
                correlation_id=command.correlation_id,
                next_sequence=stop,
                at=self.now,
                position=rows[-1].position if rows else 0,
                events=events,
                metadata=command.metadata,
                positions=[row.position for row in rows],
            )
            receipt = RECEIPT.encode_trusted(stored)
            answer = Answer(origin.token or "", Packed(RECEIPT.name, receipt))
            self.send(lane, [reply(command, self.now, origin.reply_to, answer)])
        return Changes(queued=self.changes.queued[written:])

    def leave(self, lane: Lane) -> None:
        """Update a lane's inbox rows after the round, and store its messages that did not run.

        If the first of those messages is a caller's `ask`, and nothing requires it to be stored,
        they all return to the mailbox instead. That happens, for example, when the round ran out of
        time or the actor is still loading.
        """
        left, kept = lane.entries[lane.done :], len(lane.entries)
        if left and not lane.is_backed_up() and left[0].reply and left[0].message.kind == ASK:
            (self.interrupted if lane.done else self.unvisited)[lane.address] = left
            if not lane.loaded:
                return
            kept, left = lane.done, []
        for entry in filter(lambda entry: entry.reply, left):
            if entry.message.kind == TELL and entry.message.id not in (lane.outcomes or ()):
                self.answers[entry.reply] = None
            else:
                self.unanswered.append(entry)
        lane.write_inbox(self.changes, self.now, kept)

    def _record(self, lane: Lane, message: Message, status: str, first: int, stop: int) -> Outcome:
        """Record a message's outcome, by which a repeat of its id is recognised."""
        outcome = Outcome(
            message.id,
            message.component,
            message.key,
            message.type,
            REMOVED if message.edition else message.payload,
            message.correlation_id,
            message.cause,
            self.now,
            status,
            first,
            stop,
            message.origin.issuer if message.origin else None,
            metadata=message.metadata,
        )
        self.changes.outcomes.append(outcome)
        if (origin := message.origin) is not None and origin.issuer_type == "process manager":
            self.changes.rows.append(LinkRow("/".join(origin.reply_to), message.id, *lane.address))
        if lane.outcomes is not None:
            lane.outcomes[message.id] = outcome
        elif len(lane.entries) > 1:  # A later message of this round may repeat the id.
            lane.outcomes = {message.id: outcome}
        return outcome

    def refuse(self, lane: Lane, entry: Entry, turn: Turn, error: Rejected, head: int) -> None:
        """Consume a refused command, record its outcome, and tell its sender.

        A refused `tell` becomes a dead letter, unless the refusal is an operator's discarding it.
        `head` is the stream's next sequence.
        """
        message = entry.message
        outcome = self._record(lane, message, REJECTED, head, head)
        refusal = refusal_of(error)
        outcome.code, outcome.reason, outcome.refusal = astuple(refusal)
        self.reports.append(ErrorReport(message, "rejected", error=error))
        if entry.reply is not None:
            self.answers[entry.reply] = error
        if (origin := message.origin) is not None and origin.token is not None:
            answer = Answer(origin.token, refusal=refusal)
            self.send(lane, [reply(message, self.now, origin.reply_to, answer)])
        elif origin is not None:
            self._notify(lane, turn, origin, refusal.code, refusal.reason)
        elif message.kind == TELL and not (entry.row and entry.row.discarded):
            self.park_refused(lane, message, error)
        lane.done += 1

    def _notify(self, lane: Lane, turn: Turn, origin: Origin, code: str, reason: str) -> None:
        """Notify a refused command's sender, and add the same notice to the journal."""
        refused, events = turn.message, self.changes.events
        payload = notification(refused, origin, code, reason)
        notice = turn.output("refusal", origin.reply_to, REJECTION, NOTIFICATION.name, payload)
        notice.source = refused.source
        self.send(lane, [notice])
        component, key = refused.source.address if refused.source else origin.reply_to
        row = EventRow(
            position=0,
            part=lane.part,
            component=component,
            key=key,
            sequence=None,
            type=notice.type,
            payload=payload,
            correlation_id=refused.correlation_id,
            causation_id=refused.id,
            at=self.now,
            hops=refused.hops,
            trace=notice.trace,
            metadata=refused.metadata,
        )
        events.append(row)

    def park_refused(self, lane: Lane, message: Message, error: BaseException) -> None:
        """Dead-letter a refused message under a new id, as its own id has a final outcome."""
        self.park(lane, replace(message, id=self._new_id(), cause=message.id), error, holds=False)
        self.reports[-1].message = message  # The logs and spans give the id that the sender knows.

    def park(
        self,
        lane: Lane,
        message: Message,
        error: BaseException,
        *,
        holds: bool,
        attempts: int = 0,
        first_failed: int = 0,
    ) -> None:
        """File a message as a dead letter. With `holds`, its lane waits until the letter is
        resolved."""
        parked = Parked(message, *describe(error), attempts=attempts, first_failed=first_failed)
        self._file(lane, parked, error, holds=holds)

    def _file(self, lane: Lane, parked: Parked, error: BaseException, *, holds: bool) -> None:
        message, id, now = parked.message, self._new_id(), self.now
        self.changes.letters.append(letter(lane.behavior, lane.part, parked, id, now, holds))
        self.reports.append(ErrorReport(message, "dead", error=error, attempts=parked.attempts))
