"""A round: load the lanes' actors, run their turns one at a time, and write down what they did."""

from collections.abc import Callable
from typing import Any

from sagacity.actors.protocols import RunsJobs
from sagacity.actors.turn import Effects, Turn
from sagacity.engine import timers
from sagacity.engine.actor import Actor
from sagacity.engine.actor_cache import ActorCache
from sagacity.engine.answers import conflict
from sagacity.engine.batch_policy import BatchPolicy
from sagacity.engine.jobs import Jobs
from sagacity.engine.lanes import Entry, Lane, Lanes
from sagacity.engine.poison import PoisonDetector
from sagacity.engine.retries import supervise
from sagacity.engine.unit_of_work import UnitOfWork
from sagacity.errors import Rejected, SequenceMismatch, StoreUnavailable
from sagacity.journal.records import Outcome
from sagacity.journal.sql import PAGE_BYTES
from sagacity.journal.writes import Transaction
from sagacity.model import COMMANDS, TELL, Address, Message
from sagacity.observability.telemetry import Telemetry


class Round:
    def __init__(
        self,
        tx: Transaction,
        lanes: Lanes,
        cache: ActorCache,
        policy: BatchPolicy,
        poison: PoisonDetector,
        telemetry: Telemetry,
    ) -> None:
        self._tx, self._lanes, self._cache = tx, lanes, cache
        self._policy, self._poison, self._telemetry = policy, poison, telemetry
        self._outage: StoreUnavailable | None = None
        self.running: Message | None = None

    def run(self, jobs: Jobs, new_id: Callable[[], str], *, carries: bool) -> UnitOfWork:
        """If it `carries`, messages for the locked partitions are kept for a further round."""
        tx, lanes = self._tx, list(self._lanes.values())
        self._work = work = UnitOfWork(self._lanes, tx.now, tx.parts if carries else (), new_id)
        if tx.heads.backlog:
            self._lanes.load_stored(tx.session)
        fired = self._lanes.look_up(tx.session)
        self._live_timers = timers.still_set(tx.session, fired)
        self._cache.activate(tx.session, lanes, tx.now)
        asked = self._lanes.asked
        for group in self._policy.arrange(lanes[:asked], lanes[asked:]):
            self._policy.begin_slice()
            for lane in group:
                if lane.actor is not None:
                    self._run_turns(lane, lane.actor)
                elif isinstance(lane.behavior, RunsJobs) and jobs.attend(lane, work):
                    self._claim(lane, jobs)
        self.running = None
        for lane in lanes:
            if lane.done < len(lane.entries) or lane.loaded or lane.beyond:
                work.leave(lane)
        return work

    def _claim(self, lane: Lane, jobs: Jobs) -> None:
        try:
            self._poison.screen(lane.entries[0].message)
            jobs.claim(lane, self._tx.now)
        except BaseException as error:
            self._pass_on(error)
            supervise(self._work, lane, lane.entries[0], error)

    def _run_turns(self, lane: Lane, actor: Actor) -> None:
        policy, work = self._policy, self._work
        for entry in lane.entries if lane.beyond is None else lane.runnable():
            message = entry.message
            outcome = lane.outcomes and lane.outcomes.get(message.id)
            if entry.reply is not None and message.kind == TELL and not outcome:
                return  # Its caller waits for it to be stored, and not for its handler.
            if work.size > PAGE_BYTES or not policy.allows_turn():
                return
            if entry.reply is None and not self._poison.admit_or_mark(lane, work.now):
                return
            self.running = message
            if outcome:
                self._repeat(lane, entry, outcome)
            elif message.timer is not None and not timers.is_set(
                message, work.changes, self._live_timers
            ):
                lane.done += 1
            elif error := self._take_turn(lane, actor, entry):
                # It is rebuilt from the journal in a later round, once this one is written.
                actor.on_failure(type(error), error, error.__traceback__)
                self._cache.drop(lane.address)
                lane.actor = None
            if policy.turn_ended:
                policy.turn_ended(lane, message)
            if lane.actor is None:
                return

    def _take_turn(self, lane: Lane, actor: Actor, entry: Entry) -> BaseException | None:
        """Return the error that leaves the actor unfit for another turn, if there is one."""
        message, work, telemetry, state = entry.message, self._work, self._telemetry, actor.state
        span = telemetry.start_turn(message) if telemetry.tracing else None
        turn = Turn(message, work.now, state, entry.value, span and span.trace, self._read)
        reported, sequence = len(work.reports), 0 if state is None else state.next_sequence
        failure: BaseException | None = None
        try:
            effects = self._receive(actor, entry, turn, sequence)
        except BaseException as error:
            self._pass_on(error)
            if isinstance(error, Rejected) and message.kind in COMMANDS:
                work.refuse(lane, entry, turn, error, sequence)
                if state is not None and state.next_sequence != sequence:
                    failure = error  # A limit cut in between two events.
            else:
                supervise(work, lane, entry, failure := error)
        else:
            work.accept(lane, entry, effects, sequence + len(effects.events), turn.trace)
        if span is not None:
            telemetry.end_turn(span)
            work.reports[reported].span = span
        return failure

    def _receive(self, actor: Actor, entry: Entry, turn: Turn, sequence: int) -> Effects:
        message = entry.message
        if entry.row is not None and entry.row.discarded:
            if message.kind in COMMANDS:
                raise Rejected("an operator discarded it", "discarded")
            return Effects() if actor.fault else actor.behavior.discarded(turn)
        if entry.reply is None or message.hops or self._poison.unwritable:
            self._poison.screen(message)
        expected = message.expected_sequence
        if expected is not None and actor.fault is None and expected != sequence:
            raise SequenceMismatch(f"expected sequence {expected}, but it is {sequence}")
        return actor.on_receive(turn)

    def _pass_on(self, error: BaseException) -> None:
        """Raise an error that came through user code but is no fault of it."""
        if self._outage is not None or self._policy.is_interrupt(error):
            raise error

    def _read(self, address: Address) -> Any:
        try:
            return self._cache.read(self._tx, address)
        except StoreUnavailable as error:
            self._outage = error
            raise

    def _repeat(self, lane: Lane, entry: Entry, outcome: Outcome) -> None:
        """Consume a command that has its answer already."""
        message = entry.message
        if entry.reply is not None:
            self._work.unanswered.append(entry)
        elif message.kind == TELL and (error := conflict(lane.behavior, message, outcome)):
            self._work.park_refused(lane, message, error)
        lane.done += 1
