"""A round: load the lanes' actors, run their turns one at a time, and write down what they did."""

import copy
import functools
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from sagacity.components.protocols import GrantsPermits, Lookups, RunsJobs, Subscribes
from sagacity.components.turn import Effects, Turn
from sagacity.engine.cache.actor_cache import ActorCache, NotLoaded
from sagacity.engine.callers.answers import conflict
from sagacity.engine.guards.poison import PoisonDetector
from sagacity.engine.guards.revisions import Revisions
from sagacity.engine.jobs import permits
from sagacity.engine.jobs.jobs import Jobs, leave
from sagacity.engine.lanes import timers
from sagacity.engine.lanes.actor import Actor
from sagacity.engine.lanes.batch_policy import BatchPolicy
from sagacity.engine.lanes.feeds import ROUTING, give_back
from sagacity.engine.lanes.lanes import Entry, Lane, Lanes
from sagacity.engine.lanes.retries import supervise
from sagacity.engine.lanes.unit_of_work import UnitOfWork
from sagacity.engine.lanes.user_code import UserCode
from sagacity.errors import (
    HandlerTimeout,
    Rejected,
    SequenceMismatch,
    ShapesUnavailable,
    StoreUnavailable,
    Undeliverable,
)
from sagacity.journal.records import EXPIRED, REMOVED, Outcome
from sagacity.journal.sql import PAGE_BYTES
from sagacity.journal.writes import Transaction
from sagacity.model import COMMANDS, NEVER, TELL, Address, Message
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
        code: UserCode,
    ) -> None:
        self._tx, self._lanes, self._cache = tx, lanes, cache
        self._policy, self._poison, self._telemetry = policy, poison, telemetry
        self._outage: StoreUnavailable | None = None
        self._code = code
        self._room = PAGE_BYTES
        self._read_so_far: list[Address] = []

    def run(
        self, jobs: Jobs, revisions: Revisions, new_id: Callable[[], str], *, carries: bool
    ) -> UnitOfWork:
        """If it `carries`, messages for the locked partitions are kept for a further round."""
        tx, lanes = self._tx, list(self._lanes.values())
        self._work = work = UnitOfWork(self._lanes, tx.now, tx.parts if carries else (), new_id)
        self._revisions, for_parents, with_jobs = revisions, {}, []
        if tx.heads.backlog:
            # In this order, news that moves from a parent to its job meanwhile is seen.
            for_parents = self._lanes.for_parents(tx.session)
            self._lanes.load_stored(tx.session)
        fired = self._lanes.look_up(tx.session)
        self._live_timers = timers.still_set(tx.session, fired)
        is_plain = not (tx.heads.backlog or self._poison.is_wary())
        self._cache.activate(
            tx, lanes if is_plain else filter(self._needs_actor, lanes), self._code
        )
        asked = self._lanes.asked
        for group in self._policy.arrange(lanes[:asked], lanes[asked:]):
            self._policy.begin_slice()
            self._room = PAGE_BYTES
            for lane in group:
                if lane.actor is not None:
                    self._run_turns(lane, lane.actor)
                elif lane.address.key == ROUTING and isinstance(lane.behavior, Subscribes):
                    self._route(lane, lane.behavior)
                elif isinstance(lane.behavior, RunsJobs):
                    with_jobs.append(lane)
                elif isinstance(lane.behavior, GrantsPermits):
                    permits.grant(tx, lane, work, jobs.time)
                elif lane.entries:
                    self._poison.keep_mark(lane, tx.now)
        if with_jobs:
            self._run_jobs(with_jobs, jobs, for_parents)
        self._poison.end_marking(tx.now)
        for lane in lanes:
            if lane.done < len(lane.entries) or lane.loaded or lane.beyond:
                work.leave(lane)
        return work

    def _needs_actor(self, lane: Lane) -> bool:
        """A replay is users' code too, so it waits for the mark, and a culprit is spared it."""
        entries = lane.runnable()
        if not entries or isinstance(lane.behavior, RunsJobs | GrantsPermits):
            return False
        if lane.address.key == ROUTING and isinstance(lane.behavior, Subscribes):
            return False
        if entries[0].reply is not None:
            return True
        if not self._poison.admit_or_mark(lane, self._tx.now):
            return False
        if (error := self._poison.verdict(entries[0])) is not None:
            lane.actor = Actor(lane.behavior, lane.address.key)
            lane.actor.on_failure(type(error), error, None)
        return error is None

    def _route(self, lane: Lane, behavior: Subscribes) -> None:
        for entry in lane.runnable():
            if not self._poison.admit_or_mark(lane, self._work.now):
                return
            if entry.row is None or not entry.row.discarded:
                try:
                    key = self._key_of(behavior, entry)
                except BaseException as error:
                    self._pass_on(error)
                    supervise(self._work, lane, entry, error)
                    return
                self._work.send(lane, [replace(entry.message, key=key)])
            lane.done += 1

    def _key_of(self, behavior: Subscribes, entry: Entry) -> str:
        self._poison.screen(entry)
        self._code.running = entry.message
        key = behavior.route(entry.message)
        self._code.leave()
        if key == ROUTING:
            raise Undeliverable(f"the key {ROUTING!r} is reserved")
        return key

    def _run_jobs(
        self, lanes: list[Lane], jobs: Jobs, for_parents: dict[Address, list[Message]]
    ) -> None:
        work = self._work
        ready = [
            each for each in lanes if jobs.attend(each, work, for_parents.get(each.address, ()))
        ]
        lookups = Lookups(self._peek, functools.cache(self._marks), self._has_earlier)
        for lane in jobs.slots.in_order(ready):
            if jobs.may_start(lane) and not self._defers(lane, lane.entries[0]):
                self._start_job(lane, jobs, lookups)
        for lane in lanes:
            leave(lane, work)
            row = lane.entries[lane.done].row if lane.done < len(lane.entries) else None
            has_failed = row is not None and (row.hold or (row.attempts and not row.owner))
            if has_failed and isinstance(lane.behavior, Subscribes) and lane.behavior.has_one_lane:
                give_back(self._tx.session, lane, work.changes, self._lanes.partition)

    def _start_job(self, lane: Lane, jobs: Jobs, lookups: Lookups) -> None:
        head = lane.entries[0]
        try:
            self._poison.screen(head)
            self._code.running = head.message
            job = jobs.make(lane, lookups)
            self._code.leave()
        except BaseException as error:
            self._pass_on(error)
            if not isinstance(error, NotLoaded):
                supervise(self._work, lane, head, error)
        else:
            jobs.start(lane, self._work, job)

    def _defers(self, lane: Lane, entry: Entry) -> bool:
        return self._revisions.defers(self._tx.session, lane, entry, self._work)

    def _run_turns(self, lane: Lane, actor: Actor) -> None:
        policy, work = self._policy, self._work
        for entry in lane.entries if lane.beyond is None else lane.runnable():
            message = entry.message
            outcome = lane.outcomes and lane.outcome_of(message)
            if entry.reply is not None and message.kind == TELL and not outcome:
                return  # Its caller waits for it to be stored, and not for its handler.
            if work.size > self._room or not policy.allows_turn():
                return
            if entry.reply is None:
                if not self._poison.admit_or_mark(lane, work.now):
                    return
            elif self._poison.stores_callers and not outcome:
                entry.stay(work.now)
                return
            if outcome:
                self._repeat(lane, entry, outcome)
            elif message.timer is not None and not timers.is_set(
                message, work.changes, self._live_timers
            ):
                lane.done += 1
            elif actor.edition < 0:
                self._turn_away(lane, entry, is_expired=actor.edition == EXPIRED)
            elif lane.behavior.revision and self._defers(lane, entry):
                return
            elif isinstance(error := self._take_turn(lane, actor, entry), NotLoaded):
                self._poison.keep_mark(lane, work.now)
                self._cache.keep(self._read_so_far, work.now)
                return
            elif error is not None:
                # It is rebuilt from the journal in a later round, once this one is written.
                actor.on_failure(type(error), error, error.__traceback__)
                self._cache.drop(lane.address)
                lane.actor = None
                if isinstance(error, HandlerTimeout):
                    self._room = -1  # Commit this much, in case a later turn hangs too.
            if policy.turn_ended:
                policy.turn_ended(lane, message)
            # One with a fault and no state stands in for a single message that must not run.
            if actor.fault is not None and (lane.actor is None or actor.state is None):
                return

    def _turn_away(self, lane: Lane, entry: Entry, *, is_expired: bool) -> None:
        """The turn of a stream that is gone. Nothing that the message holds is kept with it."""
        work, message = self._work, entry.message
        error, recorded = lane.behavior.if_removed(message, is_expired), len(work.changes.outcomes)
        if isinstance(error, Rejected):
            if message.origin is None:  # An issuer gets its own command back.
                entry.message = replace(message, payload=REMOVED, metadata=None, trace=None)
            work.refuse(lane, entry, Turn(entry.message, work.now), error, 0)
        else:
            if error is not None and not (entry.row and entry.row.discarded):
                work.park(lane, message, error, holds=False)
            work.accept(lane, entry, Effects())
        for outcome in work.changes.outcomes[recorded:]:
            outcome.payload, outcome.metadata = REMOVED, None

    def _take_turn(self, lane: Lane, actor: Actor, entry: Entry) -> BaseException | None:
        """Return the error that leaves the actor unfit for another turn, if there is one."""
        message, work, telemetry, state = entry.message, self._work, self._telemetry, actor.state
        span = telemetry.start_turn(message) if telemetry.tracing else None
        turn = Turn(message, work.now, state, entry.value, span and span.trace, self._read)
        reported, sequence = len(work.reports), 0 if state is None else state.next_sequence
        failure: BaseException | None = None
        code = self._code
        code.running = message
        try:
            effects = self._receive(lane, actor, entry, turn, sequence)
        except BaseException as error:
            self._pass_on(error)
            if isinstance(error, NotLoaded):
                failure = error
            elif isinstance(error, Rejected) and message.kind in COMMANDS:
                work.refuse(lane, entry, turn, error, sequence)
                if state is not None and state.next_sequence != sequence:
                    failure = error  # A limit cut in between two events.
            else:
                supervise(work, lane, entry, failure := error)
        else:
            code.running = None  # As `code.leave()`, but this is the hottest line.
            if code.is_challenged:
                code.leave()
            work.accept(lane, entry, effects, sequence + len(effects.events), turn.trace)
        if span is not None:
            telemetry.end_turn(span)
            for report in work.reports[reported : reported + 1]:
                report.span = span
        return failure

    def _receive(
        self, lane: Lane, actor: Actor, entry: Entry, turn: Turn, sequence: int
    ) -> Effects:
        message = entry.message
        if entry.row is not None and entry.row.discarded:
            effects = actor.behavior.discarded(turn) if actor.fault is None else Effects()
            if message.kind in COMMANDS:
                if effects.events:
                    self._work.keep(lane, entry, effects, sequence + len(effects.events))
                raise Rejected("an operator discarded it", "discarded")
            return effects
        if entry.reply is None or message.hops or self._poison.blamed:
            self._poison.screen(entry)
        expected = message.expected_sequence
        if expected is not None and actor.fault is None and expected != sequence:
            raise SequenceMismatch(f"expected sequence {expected}, but it is {sequence}")
        return actor.on_receive(turn)

    def _pass_on(self, error: BaseException) -> None:
        """Raise an error that came through user code but is no fault of it."""
        self._code.leave()
        is_outage = self._outage is not None or isinstance(error, ShapesUnavailable)
        if is_outage or self._policy.is_interrupt(error):
            raise error

    def _read(self, address: Address) -> Any:
        return copy.deepcopy(self._peek(address, NEVER))

    def _peek(self, address: Address, sequence: int) -> Any:
        state = self._ask_store(lambda: self._cache.read(self._tx, address, self._code, sequence))
        self._read_so_far.append(address)
        return state

    def _marks(self, component: str) -> Any:
        return self._ask_store(lambda: self._tx.session.commit_counts(component))

    def _has_earlier(self, event: Message) -> bool:
        assert event.source is not None
        about = event.component, event.source.address, event.position or 0
        return bool(self._ask_store(lambda: self._tx.session.has_earlier(*about)))

    def _ask_store(self, read: Callable[[], Any]) -> Any:
        """From inside users' code, whose fault an outage is not."""
        running = self._code.running
        self._code.leave()
        try:
            return read()
        except StoreUnavailable as error:
            self._outage = error
            raise
        finally:
            self._code.running = running

    def _repeat(self, lane: Lane, entry: Entry, outcome: Outcome) -> None:
        """Consume a command that has its answer already."""
        message = entry.message
        if entry.reply is not None:
            self._work.unanswered.append(entry)
        elif message.kind == TELL and (error := conflict(lane.behavior, message, outcome)):
            self._work.park_refused(lane, message, error)
        lane.done += 1
