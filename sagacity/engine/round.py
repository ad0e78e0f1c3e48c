"""A round's turns: each actor handles the messages of its lane, one at a time."""

from msgspec.structs import replace

from sagacity.components.turn import Effects, Turn
from sagacity.engine.attempts import permits
from sagacity.engine.attempts.attempts import Attempts
from sagacity.engine.cache.actor_cache import ActorCache, NotLoaded
from sagacity.engine.cache.reads import Reads
from sagacity.engine.callers.answers import conflict
from sagacity.engine.guards.guards import Guards
from sagacity.engine.lanes import timers
from sagacity.engine.lanes.actor import Actor
from sagacity.engine.lanes.batch_policy import BatchPolicy
from sagacity.engine.lanes.lanes import Entry, Lane
from sagacity.engine.lanes.unit_of_work import UnitOfWork
from sagacity.engine.turns import take_turn
from sagacity.errors import HandlerTimeout, Rejected
from sagacity.journal.records import EXPIRED, REMOVED, Outcome
from sagacity.journal.sql import PAGE_BYTES
from sagacity.model import PERMIT, TELL
from sagacity.observability.telemetry import Telemetry


class Round:
    """Runs the turns of one round, and records what came of each in a unit of work.

    `live_timers` holds the ids of the fired timers that the store still has.
    """

    def __init__(
        self,
        work: UnitOfWork,
        reads: Reads,
        *,
        attempts: Attempts,
        cache: ActorCache,
        guards: Guards,
        policy: BatchPolicy,
        telemetry: Telemetry,
        live_timers: set[str],
    ) -> None:
        self._work, self._reads, self._cache = work, reads, cache
        self._guards, self._policy, self._telemetry = guards, policy, telemetry
        self._attempts, self._live_timers = attempts, live_timers
        self._room = PAGE_BYTES
        """The current group of lanes stops once the unit of work is larger than this many bytes."""

    def run(self, lanes: list[Lane]) -> None:
        """Run the turns of a group of lanes, until their time slice ends or their output is too
        large. The remaining messages wait for a later round. Lanes with no actor are skipped."""
        self._policy.begin_slice()
        self._room, work = PAGE_BYTES, self._work
        for lane in lanes:
            if (actor := lane.actor) is not None:
                if lane.behavior.makes_attempts:
                    self._attempts.enter(lane)
                size = work.size
                self._run_lane(lane, actor)
                actor.size += work.size - size

    def _run_lane(self, lane: Lane, actor: Actor) -> None:
        policy, work, guards = self._policy, self._work, self._guards
        reads, telemetry = self._reads, self._telemetry
        for entry in lane.entries if lane.beyond is None else lane.runnable():
            message = entry.message
            outcome = lane.outcomes and lane.outcome_of(message)

            # Stop if the message has to wait for a later round.
            if entry.reply is not None and message.kind == TELL and not outcome:
                return  # A `tell` is only stored now, since its caller waits for nothing more.
            if work.size > self._room or not policy.allows_turn():
                return
            if not guards.may_run(lane, entry, work.now, is_repeat=bool(outcome)):
                return

            # Some messages need no handler. The last branch is the usual one.
            if outcome:
                self._answer_repeat(lane, entry, outcome)
            elif message.timer is not None and not timers.is_set(
                message, work.changes, self._live_timers
            ):
                lane.done += 1  # The timer was cancelled or replaced after it fired.
            elif actor.edition < 0:
                self._turn_away(lane, entry, is_expired=actor.edition == EXPIRED)
            elif lane.behavior.revision and guards.leaves_to_newer_code(
                reads.tx.session, lane, entry, work
            ):
                return
            elif (
                error := take_turn(work, lane, actor, guards.screen(entry), reads, telemetry)
            ) is not None:
                if isinstance(error, NotLoaded):
                    guards.waits_for_actor(lane, work.now)
                    reads.keep_actors()
                    return
                self._drop_actor(lane, actor, error)

            if policy.turn_ended:
                policy.turn_ended(lane, message)
            # Stop if the actor was dropped, or is a placeholder with no state. A placeholder only
            # fails one message: a poison message, or one whose actor could not be loaded.
            if actor.fault is not None and (lane.actor is None or actor.state is None):
                return

    def _drop_actor(self, lane: Lane, actor: Actor, error: BaseException) -> None:
        """Discard an actor whose turn failed. A later round rebuilds it from the journal."""
        actor.on_failure(type(error), error, error.__traceback__)
        self._cache.drop(lane.address)
        lane.actor = None
        if isinstance(error, HandlerTimeout):
            # End this group of lanes, so that its turns commit before another turn can hang.
            self._room = -1

    def _answer_repeat(self, lane: Lane, entry: Entry, outcome: Outcome) -> None:
        """Consume a message whose id already has an outcome, without running its handler.

        A waiting caller is answered from the store after the commit. A stored `tell` that conflicts
        with the outcome becomes a dead letter.
        """
        message = entry.message
        if entry.reply is not None:
            self._work.unanswered.append(entry)
        elif message.kind == TELL and (error := conflict(lane.behavior, message, outcome)):
            self._work.park_refused(lane, message, error)
        lane.done += 1

    def _turn_away(self, lane: Lane, entry: Entry, *, is_expired: bool) -> None:
        """Refuse, dead-letter or drop a message for an erased or expired stream, as its component
        decides. The stored outcome omits the message's payload and metadata."""
        work, message = self._work, entry.message
        error, recorded = lane.behavior.if_removed(message, is_expired), len(work.changes.outcomes)
        if isinstance(error, Rejected):
            if message.origin is None:
                # Drop the payload, unless a saga or a workflow run sent the command: those senders
                # get their refused command back in full.
                entry.message = replace(message, payload=REMOVED, metadata=None, trace=None)
            work.refuse(lane, entry, Turn(entry.message, work.now), error, 0)
        else:
            if message.kind == PERMIT:
                permits.give_back(lane, message, work)
            if error is not None and not (entry.row and entry.row.discarded):
                work.park(lane, message, error, holds=False)
            work.accept(lane, entry, Effects())
        for outcome in work.changes.outcomes[recorded:]:
            outcome.payload, outcome.metadata = REMOVED, None
