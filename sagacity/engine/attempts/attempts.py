"""The attempts that this process is running, from the turn that begins each to the turn it causes.

1. A run's turn asks how many workers are free, records that an attempt begins, and returns the
   attempt among its effects. The attempt gets a claim and a worker slot.
2. The batch writes the run's hold and commits. Only then does a worker get the claim.
3. The worker leaves the attempt's news with the claim. The next batch that has the run's partition
   adds the news to the run's lane, and frees the slot just before the run's turn. So one commit
   ends a step and begins the next, on the same slot.

An attempt that times out, or whose runtime closes, is given up as lost. Its run is told so, and is
told again if the attempt's function ends after all.
"""

from collections import deque
from collections.abc import Callable, Collection, Sequence

from msgspec.structs import replace

from sagacity import limits
from sagacity.components.attempts import (
    BEGUN,
    RETURNED,
    USED,
    AttemptEffects,
    News,
    WorkerFree,
    to_limit,
)
from sagacity.components.protocols import GrantsPermits, MakesAttempts
from sagacity.components.registry import Registry
from sagacity.engine.attempts.claims import AttemptClaim
from sagacity.engine.attempts.emitted import EmittedItems
from sagacity.engine.attempts.holds import Holds, Lease
from sagacity.engine.attempts.queues import RunQueues
from sagacity.engine.attempts.stops import Stops
from sagacity.engine.jobs.claims import Claim
from sagacity.engine.jobs.leases import Terms
from sagacity.engine.jobs.slots import WorkerSlots
from sagacity.engine.lanes.lanes import Lane, Lanes
from sagacity.journal import inbox
from sagacity.journal.records import InboxRow
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction
from sagacity.model import NEVER, PERMIT, SECOND, THREAD, TRANSACTION, Address
from sagacity.observability.reports import ErrorReport

_LONG_AGO, _WORKER_FREE = 1, WorkerFree.__name__
_SLICE = SECOND
"""For how long a run keeps its worker from one step to the next, while other runs wait for one."""


class Attempts:
    """Runs one process's share of all attempts. A run's turn sees this object as `FreeWorkers`."""

    def __init__(
        self,
        store: Store,
        registry: Registry,
        slots: WorkerSlots,
        terms: Terms,
        holds: Holds,
        queues: RunQueues,
        emitted: EmittedItems,
        wake: Callable[[], None],
    ) -> None:
        self.emitted, self._wake = emitted, wake
        self._registry, self._slots, self._partition = registry, slots, store.partition
        self.terms, self._ticks = terms, store.ticks
        self._holds, self._queues = holds, queues
        kinds = MakesAttempts, GrantsPermits
        self.is_needed = any(isinstance(each, kinds) for each in registry.durable)

        self.claims: dict[AttemptClaim, None] = {}
        """The attempts whose start has committed, and whose end has not."""
        self.stops = Stops(holds, self.claims)
        self._announced: deque[AttemptClaim] = deque()
        self._first_heartbeats: deque[AttemptClaim] = deque()
        self._pending: dict[AttemptClaim, None] = {}
        """The claims that a batch must attend to, as an ordered set."""
        self._next_check = NEVER
        """No claim has a `deadline` or a `check_at` before this tick."""
        self._is_releasing = False

        # The state of the current batch
        self._begun: list[AttemptClaim] = []
        self._attended: list[AttemptClaim] = []
        self._delivered: list[AttemptClaim] = []
        self._ended: dict[Address, list[AttemptClaim]] = {}
        """By run, the claims whose slots are kept until the run's turn."""
        self._may_begin = False

        # The state of the current lane
        self.holder = self._workflow = ""
        self._is_open = self._is_in_line = False
        self._promised: Sequence[str] = ()
        self._last_pool = ""
        """The pool of a slot that was freed for the lane's turns, and that none has taken."""

    def note_heartbeat(self, claim: AttemptClaim) -> None:
        """Have the run's hold record that an attempt sends heartbeats. Any thread may call this."""
        self._first_heartbeats.append(claim)
        self._wake()

    # Before the lock

    def wanted_parts(self, tick: int) -> set[int]:
        """The partitions in which a batch has something to do for this process's attempts."""
        pending = self._pending
        while self._announced:
            if (claim := self._announced.popleft()).news is None:
                claim.vacate(self._slots)  # The attempt has stepped aside.
            elif claim in self.claims:
                pending[claim] = None
        while self._first_heartbeats:
            if (claim := self._first_heartbeats.popleft()) in self.claims:
                pending[claim] = None
        if tick >= self._next_check:
            self._next_check = NEVER
            for claim in self.claims:
                if self._check_time(claim) <= tick:
                    pending[claim] = None
                else:
                    self._expect(claim)
        parts = self.emitted.parts() if tick >= self.emitted.next_time() else set()
        for claim in pending:
            parts.add(claim.lease.part)
            if claim.permit is not None:
                parts.add(self._partition(claim.permit.limit, claim.permit.key))
        if tick >= self._holds.renewal:
            parts.update(lease.part for lease in self._holds.in_use)
        return parts

    def _check_time(self, claim: AttemptClaim) -> int:
        if claim.lost:
            return claim.check_at
        return 0 if self._is_releasing else min(claim.deadline, claim.check_at)

    def _expect(self, claim: AttemptClaim) -> None:
        self._next_check = min(self._next_check, self._check_time(claim))

    def next_time(self) -> int:
        """The tick at which this process's attempts next need a batch."""
        if self._announced or self._pending or self._first_heartbeats:
            return 0
        if not self.claims:
            return self.emitted.next_time()
        soonest = min(self._next_check, self._holds.renewal, self.stops.next_look)
        return min(soonest, self.emitted.next_time())

    def can_take_runs(self, parts: Collection[int]) -> bool:
        """Whether the current batch could give a worker to a queued run in one of `parts`."""
        return self._may_begin and not self._queues.parts(only_with_room=True).isdisjoint(parts)

    def expected_events(self) -> int:
        """About how many events the next batch will record for attempts that have ended."""
        return 3 * len(self._pending)

    def extend_deadlines(self, span: int) -> None:
        for claim in self.claims:
            if not claim.lost and claim.deadline < NEVER:
                claim.deadline += span

    # Under the lock

    def begin_batch(
        self, tx: Transaction, lanes: Lanes, *, takes_work: bool, may_begin: bool
    ) -> None:
        """Renew this process's leases, and add the attempts' news to the first round.

        Without `takes_work`, the news is only stored.
        """
        self._may_begin = may_begin
        for lease in self._holds.begin_batch(tx) if self.claims else ():
            self._give_up_all(lease)
        for claim in self._pending:
            if claim.lease.part in tx.parts:
                self._attend(claim, tx, lanes, is_carried=takes_work)
        if self.emitted.waiting:
            self.emitted.write(tx, self.terms.tick)

    def _give_up_all(self, lease: Lease) -> None:
        """Give up the attempts under a lease that was taken over. Their runs have been told."""
        for claim in self.claims:
            if claim.lease is lease:
                claim.is_counted, claim.permit, claim.check_at = False, None, NEVER
                self._give_up(claim)

    def _give_up(self, claim: AttemptClaim) -> None:
        if not claim.lost:
            claim.lost, claim.keeps_thread = True, not (claim.work.is_async or claim.has_ended)
            claim.vacate(self._slots)
            claim.stop()
            if claim.keeps_thread:
                self._slots.count_lost(claim.address.component, claim.work.name, 1)

    def _attend(
        self, claim: AttemptClaim, tx: Transaction, lanes: Lanes, *, is_carried: bool
    ) -> None:
        """Pass on what there is to tell about one attempt: its loss, its end, or its beginning."""
        news, tick, now = claim.news, self.terms.tick, tx.now
        self._attended.append(claim)
        timed_out = tick >= claim.deadline
        if news is None and not claim.lost and (timed_out or self._is_releasing):
            self._give_up(claim)
            deadline = limits.later(now, claim.deadline - tick)
            claim.loss = claim.work.lost(timed_out=timed_out, deadline=deadline)
        elif news is None and claim.is_beating and claim.is_counted:
            self._holds.of(claim.address, claim.lease).add_beating(claim.work.ticket)
        if claim.loss is not None:
            self._deliver(claim, claim.loss, tx, lanes, is_carried)
        if news is not None:
            self._deliver(claim, news, tx, lanes, is_carried)
            self._delivered.append(claim)
            self._ended.setdefault(claim.address, []).append(claim)
        if claim.permit is not None:
            self._tell_limit(claim, tx, lanes, is_carried, has_ended=news is not None)

    def _deliver(
        self, claim: AttemptClaim, news: News, tx: Transaction, lanes: Lanes, is_carried: bool
    ) -> None:
        hold = self._holds.of(claim.address, claim.lease)
        hold.attempts -= claim.is_counted
        if claim.is_beating:
            hold.beating -= {claim.work.ticket}
        claim.is_counted, news.message.at = False, tx.now
        if is_carried:
            # A turn may change its message, and the news must be sent again if the batch fails.
            lanes.add_arrival(replace(news.message), news.signal)
        else:
            lanes.changes.queued.append(InboxRow.of(news.message, claim.lease.part, tx.now))
        if news.rows:
            lanes.changes.rows += news.rows
        if news.postponed_by is not None:
            lanes.reports.append(ErrorReport(news.message, "postponed", error=news.postponed_by))

    def _tell_limit(
        self, claim: AttemptClaim, tx: Transaction, lanes: Lanes, is_carried: bool, has_ended: bool
    ) -> None:
        """Tell a limit that an attempt has begun or ended.

        If the attempt's start may not have been recorded, its run decides about the permit.
        """
        assert claim.permit is not None
        is_news = claim.has_begun and not claim.has_told_limit
        if has_ended:
            self._holds.drop_permit(claim.address, claim.lease, claim.permit)
        if not (is_news or (has_ended and claim.is_recorded)):
            claim.check_at = NEVER if claim.has_told_limit else self.terms.tick + self._pause(claim)
            return
        type = (USED if is_news else RETURNED) if has_ended else BEGUN
        claim.has_told_limit, claim.check_at = claim.has_begun, NEVER
        message = to_limit(type, claim.permit, claim.address, tx.now)
        part = self._partition(message.component, message.key)
        if is_carried and part in tx.parts and message.component in self._registry.by_stored:
            lanes.add_arrival(message)
        else:
            lanes.changes.queued.append(InboxRow.of(message, part, tx.now))

    def _pause(self, claim: AttemptClaim) -> int:
        """How long to wait before telling a limit that an attempt has begun.

        Under a rate limit that is soon, since the permit's window starts only then.
        """
        assert claim.permit is not None
        limit = self._registry.get(claim.permit.limit)
        window = limit.per if isinstance(limit, GrantsPermits) and limit.rate else NEVER
        return min(self.terms.term // 3, window // 10)

    def take_runs(self, tx: Transaction, lanes: Lanes) -> None:
        if self._may_begin:
            self._queues.take_runs(tx, lanes)

    # Around a run's turns

    def enter(self, lane: Lane) -> None:
        """Prepare for the turns of a run's lane: free the slots that were kept for the run, and
        work out what the turns may take."""
        behavior: MakesAttempts = lane.behavior  # type: ignore[assignment]
        address = lane.address
        lease, actor = self._holds.leases[lane.part], lane.actor
        self.holder, self._workflow = lease.holder, address.component
        self._promised = self._queues.free_promised(address)
        self._is_open = self._may_begin and address.component in self._registry.running_names
        self._is_in_line = False
        self._last_pool = self._promised[0] if self._promised else ""
        if ended := self._ended.pop(address, None):
            for claim in ended:
                claim.vacate(self._slots)
            hold = lease.holds.get(address)
            self._is_in_line = hold is not None and self.terms.tick - hold.since < _SLICE
            self._last_pool = claim.work.pool if self._is_in_line else self._last_pool
        for entry in lane.entries:
            message = entry.message
            if message.type in behavior.interrupting and entry is not lane.entries[0]:
                self._is_open = False
            if not message.correlation_id and actor is not None and actor.state is not None:
                behavior.join_run(message, actor.state)
            if message.kind == PERMIT:
                self._is_in_line = True
                if entry.row is not None and inbox.is_void_grant(entry.row):
                    message.at = _LONG_AGO
            elif message.type == _WORKER_FREE:
                self._is_in_line = True

    def room(self, pool: str) -> int:
        if not self._is_open:
            return 0
        room = self._queues.room(self._workflow, pool, is_in_line=self._is_in_line)
        # A slot that was kept for a transaction includes a thread.
        if not room and (
            pool in self._promised or (pool == THREAD and TRANSACTION in self._promised)
        ):
            return min(self._slots.room(self._workflow, pool), 1)
        return room

    def stuck(self, name: str) -> int:
        return self._slots.stuck(self._workflow, name) if self._slots.lost else 0

    def assign(self, lane: Lane, effects: AttemptEffects, now: int) -> None:
        """Take on the attempts that a turn has begun, and note the queues that its run waits in."""
        if effects.begun:
            address, lease = lane.address, self._holds.leases[lane.part]
            self._holds.of(address, lease).attempts += len(effects.begun)
            self._promised, self._last_pool = (), ""
            for attempt in effects.begun:
                claim = AttemptClaim(
                    address,
                    lease,
                    attempt,
                    tick=self.terms.tick,
                    ticks=self._ticks,
                    announce=self._announced.append,
                    owner=self,
                )
                self._begun.append(claim)
                self._slots.take(address.component, attempt.pool)
                if (permit := attempt.permit) is not None:
                    claim.permit, claim.begin_by = permit, self.terms.tick + self.terms.term
                    claim.check_at = self.terms.tick + self._pause(claim)
                    self._holds.add_permit(address, lease, permit)
        if effects.queues:
            self._queues.note(lane, effects.queues, now)
        if effects.has_asked and self._last_pool and self._is_open:
            self._queues.keep_slot(lane.address, self._last_pool)
        if effects.withdrawn:
            self.stops.withdrawn[lane.address].update(effects.withdrawn)

    def end_round(self, tx: Transaction) -> None:
        """Free the slots that were kept for runs which got no turn, and write the queues."""
        if self._ended:
            self._vacate_ended()
        self._queues.end_round(tx)

    def _vacate_ended(self) -> None:
        while self._ended:
            for claim in self._ended.popitem()[1]:
                claim.vacate(self._slots)

    def end_batch(self, tx: Transaction) -> None:
        self._queues.end_batch(tx)
        self._holds.write(tx)
        if self.stops.withdrawn:
            self.stops.write(tx, self._begun)

    # After the commit

    def commit(self, start: Callable[[Claim], None]) -> None:
        """Apply a committed batch's changes to the claims, and call `start` for each new claim."""
        claims, pending = self.claims, self._pending
        for claim in self._delivered:
            del claims[claim]
            claim.lease.permits -= claim.permit is not None
            if claim.keeps_thread:
                self._slots.count_lost(claim.address.component, claim.work.name, -1)
            del claim.work  # It refers back to the claim, and a cycle slows garbage collection.
        for claim in self._attended:
            del pending[claim]
            if claim in claims:
                claim.loss = None
                self._expect(claim)
                if claim.news is not None:  # It came during the batch.
                    pending[claim] = None
        begun, self._begun, self._attended, self._delivered = self._begun, [], [], []
        for claim in begun:
            claims[claim] = None
            claim.lease.permits += claim.permit is not None
            if claim.deadline < self._next_check or claim.permit or self._is_releasing:
                self._expect(claim)
        self._holds.commit()
        if self.stops.withdrawn:
            self.stops.commit(begun)
        unstarted = iter(begun)
        try:
            for claim in unstarted:
                start(claim)
        except Exception:  # No thread could be started, for example.
            for each in (claim, *unstarted):
                each.end(None, None)
            raise

    def abort(self) -> None:
        """Discard a failed batch's changes. Its news is sent again, and its attempts never start.

        The commit may have happened, so their runs may have recorded those attempts. Each run is
        told that its attempt has to begin anew.
        """
        self._vacate_ended()
        self._queues.abort()
        self.stops.withdrawn.clear()
        self.emitted.abort()
        for claim in self._attended:
            claim.has_told_limit = False
        for claim in self._begun:
            claim.is_recorded, claim.news = False, claim.work.put_back(is_recorded=False)
            claim.vacate(self._slots)
            claim.lease.permits += claim.permit is not None
            self.claims[claim] = self._pending[claim] = None
        self._holds.abort()
        self._begun, self._attended, self._delivered = [], [], []

    # For the dispatcher

    def release(self) -> None:
        """Have the next batches give up all unfinished attempts as lost, as the runtime closes.

        Other processes then need not wait for the leases to expire. Any thread may call this.
        """
        self._is_releasing, self._next_check = True, 0

    def are_released(self) -> bool:
        return not self._pending and all(c.lost and c.news is None for c in self.claims)
