"""The dispatcher: runs a process's turns in batches, and starts its jobs and attempts.

Only a lone command's turn runs elsewhere: see `lone_commands.py`. Each call of `run_once` runs at
most one batch:

1. Find work: callers' messages in the mailbox, and the stored work that the scheduler knows of.
2. Lock the partitions that the work is in, and take note of what other processes have written.
3. Run rounds. A round brings actors up to date, runs their turns, and claims jobs. A message that
   one round sends is handled by the next round if possible, and is otherwise stored in the inbox.
4. Commit, with one sync for the whole batch.
5. Reply to the callers, and start the claimed jobs and the attempts that have begun.

The lock comes before the decisions, so no turn has to be retried after a conflict. Nothing is
visible before the commit, so a batch that fails is forgotten and run again: see
`failed_commits.py`.
"""

import contextvars
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from itertools import starmap
from typing import Any

from sagacity.components.protocols import GrantsPermits, RunsJobs, TakesTurns
from sagacity.components.registry import Registry
from sagacity.engine import failed_commits, unanswered
from sagacity.engine.attempts import permits
from sagacity.engine.attempts.attempts import Attempts
from sagacity.engine.attempts.emitted import EmittedItems
from sagacity.engine.attempts.holds import Holds, Takeovers
from sagacity.engine.attempts.lookout import Lookout
from sagacity.engine.attempts.queues import RunQueues
from sagacity.engine.batch import Batch
from sagacity.engine.cache.actor_cache import ActorCache
from sagacity.engine.cache.reads import Reads
from sagacity.engine.cache.snapshots import Snapshots
from sagacity.engine.cache.states import States
from sagacity.engine.callers.futures import Future, in_turn
from sagacity.engine.drafts import Drafter
from sagacity.engine.group_turns import GroupTurns
from sagacity.engine.guards.guards import Guards
from sagacity.engine.guards.timekeeper import Timekeeper
from sagacity.engine.item_readers import ItemReaders, ItemWait
from sagacity.engine.jobs.claims import Claim
from sagacity.engine.jobs.jobs import Jobs
from sagacity.engine.jobs.leases import Terms
from sagacity.engine.jobs.slots import WorkerSlots
from sagacity.engine.lanes import timers
from sagacity.engine.lanes.actor import Actor
from sagacity.engine.lanes.batch_policy import BatchPolicy
from sagacity.engine.lanes.lanes import Lane, Lanes
from sagacity.engine.lanes.mailbox import Mailbox
from sagacity.engine.lanes.unit_of_work import UnitOfWork
from sagacity.engine.lanes.user_code import Abandoned
from sagacity.engine.lanes.watches import Watch, Watches
from sagacity.engine.lone_commands import LoneCommands
from sagacity.engine.rests import Rests
from sagacity.engine.round import Round
from sagacity.engine.routing import is_routing, route
from sagacity.engine.scheduler import Scheduler
from sagacity.errors import StoreUnavailable, WriteRefused
from sagacity.journal import inbox
from sagacity.journal.queries import Session
from sagacity.journal.records import Changes, ClockRow, Cursor, Heads, InboxRow
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction
from sagacity.model import NEVER, SECOND, Address, Message
from sagacity.observability.reports import Vitals
from sagacity.observability.telemetry import Telemetry

_LONE_COMMAND_WAIT = SECOND // 100
"""The least time that a stored message is put off while a lone command runs at its actor."""


def _nobody(future: Future[Any]) -> bool:
    return False


def _has_turns(lane: Lane) -> bool:
    """Whether this process has the component's code, and runs the lane's messages as turns."""
    return isinstance(lane.behavior, TakesTurns) and not is_routing(lane)


class Dispatcher:
    """Runs batches. It has no thread of its own: a host calls `run_once` whenever there is work.

    The dispatcher calls `start_job` for each claim that has committed, `follow` with the journal's
    last positions so that in-memory projectors can catch up, and `wake` when it needs `run_once` to
    be called early. Without `background` it runs only the messages of this process's callers. With
    both `background` and `careful`, it begins by looking for a stored message that crashed an
    earlier process. Emitted items are stored, and read, at most once in `item_pace` ticks.
    """

    def __init__(
        self,
        store: Store,
        registry: Registry,
        telemetry: Telemetry,
        policy: BatchPolicy,
        *,
        clocks: dict[int, ClockRow],
        new_id: Callable[[], str],
        start_job: Callable[[Claim], None],
        follow: Callable[[Cursor], None],
        wake: Callable[[], None],
        background: bool = True,
        careful: bool = True,
        item_pace: int = SECOND // 100,
    ) -> None:
        self._store, self._registry, self._telemetry = store, registry, telemetry
        self._policy, self._new_id = policy, new_id
        self._start_job, self._follow = start_job, follow
        self._config = config = registry.setup.config
        self._time = Timekeeper(store, config, clocks)
        self._guards = Guards(
            store, registry, self._time, new_id, careful=careful, background=background
        )
        self._cache = ActorCache(store, registry, telemetry, policy)
        self._snapshots = Snapshots(config.snapshot_every, store.partition, telemetry)
        self._rests = Rests(store.ticks, policy.rest)
        self._scheduler = Scheduler(store, registry, self._time, background, self._rests)
        self._slots, self._terms = WorkerSlots(registry.setup, telemetry), Terms(config, self._time)
        self._jobs = Jobs(self._slots, self._terms, self._time, self._guards, new_id)
        self._claims = self._jobs.claims
        holds, revisions = Holds(store, self._terms, new_id), self._guards.revisions
        self._queues = RunQueues(store, registry, self._slots, revisions)
        self._emitted, self._item_readers = EmittedItems(item_pace, wake), ItemReaders(item_pace)
        self._attempts = Attempts(
            store, registry, self._slots, self._terms, holds, self._queues, self._emitted, wake
        )
        takeovers = Takeovers(store, self._terms, self._time, holds)
        self._lookout = Lookout(self._queues, takeovers, revisions, self._terms, self._time)
        self._watches = Watches(registry, store.ticks)
        self.take_finished = self._watches.take_finished
        self._mailbox = Mailbox(config, store.partition, self._watches.asks)
        self._backoff = failed_commits.Backoff(config, telemetry)
        self._runs_stored_work = background
        self._heads = Heads([-1] * store.partitions, [0] * store.partitions, False)
        """Each partition's version and last event position, when this process last read them."""
        self._to_evict: deque[Address] = deque()
        self._batch: Batch | None = None
        self._next_chores = 0
        self._last_run = self._next_poll = 0
        """When `run_once` was last called, and when to poll the store next. Both are in ticks, the
        readings of the process's monotonic clock."""
        self.states = States(store, telemetry, config)
        self._drafter = Drafter(registry, store.partition, telemetry, new_id)
        self.lone = LoneCommands(
            store,
            registry,
            telemetry,
            policy,
            states=self.states,
            mailbox=self._mailbox,
            drafter=self._drafter,
            appended=self._appended,
            snapshot_due=self._snapshot_due,
            wake=wake,
        )
        self._wake_host = wake
        self._to_snapshot: deque[tuple[Actor, Any]] = deque()
        self._has_followers = len(registry.durable) < len(registry.behaviors)
        self.send = self._mailbox.put
        """Queues a caller's message for a batch. Any thread may call this."""

    def run_once(self) -> None:
        """Run one batch, if there is work for one."""
        # Use an empty context, so that a turn cannot read or change its caller's context variables.
        contextvars.Context().run(self._run_once)

    def _run_once(self) -> None:
        in_turn.set(True)
        now, tick = self._store.now(), self._store.ticks()
        if self._time.has_jumped(now, tick):
            self._scheduler.wake()
            self._lookout.noticed_commit()
        self._last_run = tick
        if tick < self._backoff.paused_until:
            return
        self._time.begin_wait(tick)
        self._batch = batch = Batch(self._runs_stored_work)
        try:
            if wanted := self._find_work(batch, now):
                with batch.transaction as transaction:
                    tx = transaction.enter_context(self._lock(batch, wanted))
                    self._store_answered()
                    self._notice(tx.heads)
                    self._run_rounds(batch, tx)
                    self._time.begin_wait(self._store.ticks())
                self._committed(batch, tx)
            self._store_answered()
            self._tidy(batch)
            self._backoff.reset()
        except BaseException as error:
            if batch.code.is_abandoned:
                raise Abandoned from None
            self._failed(batch, error)
        self._batch = None

    def _store_answered(self) -> None:
        """Note that the store responded. If it was down or slow, give running attempts that much
        more time before they time out."""
        if outage := self._time.end_wait():
            self._attempts.extend_deadlines(outage)

    # Before the lock

    def _find_work(self, batch: Batch, now: int) -> set[int]:
        """Return the partitions to lock. Load the callers' actors first, with no lock held."""
        store, scheduler = self._store, self._scheduler
        while self._to_evict:
            self._cache.drop(self._to_evict.popleft())
        while self._to_snapshot:
            actor, state = self._to_snapshot.popleft()
            actor.state = state
            self._snapshots.consider(actor)
        if self._watches.awaits_background():
            self._rests.end_all()
            scheduler.wake()
        if self._rests.components:
            self._rests.end(self._watches.asks)  # These commands are stored behind others.
        batch.groups = self._mailbox.ready_groups()[: self._config.batch_size]
        addresses = self._mailbox.addresses()
        # A group that waits for a stored message causes no batch, but joins any.
        if batch.groups and any(group.waits_until <= now for group in batch.groups):
            addresses += {address: None for group in batch.groups for address in group.targets}
        if addresses or self._cache.is_loading():
            self._cache.load(addresses, batch.code)
        claimed = {claim.part for claim in self._claims.pending()} if self._claims else set()
        if claimed:  # A job may have ended and freed a worker, so look for stored jobs to start.
            scheduler.wake()
        must_poll = self._last_run >= self._next_poll
        for_attempts = self._parts_for_attempts(batch, now) if self._attempts.is_needed else set()
        self._retry_refused_jobs()

        # With one partition, a batch that already has work can skip the poll until the next regular
        # one: there is only one lock to take, and due work is gathered under that lock.
        has_work = claimed or for_attempts or (addresses and scheduler.due > now)
        if store.partitions == 1 and has_work and not must_poll:
            return {0}

        addresses += self._guards.awaited_lanes()
        parts = set(starmap(store.partition, addresses[:1] if store.partitions == 1 else addresses))
        if must_poll or scheduler.due <= now:
            with store.read() as session:
                parts |= self._poll(session, now)
        parts |= claimed | for_attempts
        if not parts:
            self._guards.found_no_work()
            self._slots.forget_rivals()
        elif isolated := self._jobs.isolated:
            parts.add(store.partition(*isolated))
        if self._snapshots and not (parts and self._runs_stored_work):
            parts |= self._snapshots.parts()
        return parts

    def _parts_for_attempts(self, batch: Batch, now: int) -> set[int]:
        """Return the partitions in which attempts have ended, or can begin or be taken over."""
        lookout, tick = self._lookout, self._last_run
        if batch.runs_stored_work and lookout.must_look(tick):
            with self._store.read() as session:
                lookout.look(session, now, tick)
        if tick >= self._attempts.stops.next_look:
            with self._store.read() as session:
                self._attempts.stops.look(session)
        parts = self._attempts.wanted_parts(tick)
        if batch.runs_stored_work:
            parts |= lookout.overdue_parts
        if self._may_begin(batch.runs_stored_work, tick):
            # A batch that has work for attempts may free some workers, and so make room.
            parts |= self._queues.parts(only_with_room=not parts)
        return parts

    def _may_begin(self, runs_stored_work: bool, tick: int) -> bool:
        """Whether attempts may begin in this process."""
        return runs_stored_work and not (self._jobs.isolated and self._jobs.is_isolating(tick))

    def _retry_refused_jobs(self) -> None:
        """Look again for the jobs that could not start, if what kept them waiting has changed."""
        if self._jobs.lift_refusals(self._last_run):
            self._scheduler.wake()

    def _poll(self, session: Session, now: int) -> set[int]:
        """Ask the store what has changed, and return the partitions in which it has work."""
        scheduler, time, revisions = self._scheduler, self._time, self._guards.revisions
        self._next_poll = self._last_run + int(self._config.poll_interval * SECOND)
        self._notice(session.heads())
        if self._heads.backlog:
            time.look_back(session, now)
        if self._runs_stored_work and scheduler.finds_held(session, self._heads):
            revisions.owe_beats()
        parts = {self._store.partition(*address) for address in self._asked_lanes()}
        if not self._runs_stored_work:
            scheduler.sleep()
        elif scheduler.due <= now:
            parts |= scheduler.survey(session, self._heads, now, self._slots.refused)
        # After a jump of the store's clock, lock the partitions whose stored waits need shifting.
        # For a small jump, do so only if the store has pending work: a clock that a test has frozen
        # seems to jump all the time, and would cause constant writes.
        if time.is_large_jump or self._heads.backlog or scheduler.due < NEVER:
            parts |= time.to_move
        return {*parts, *revisions.parts()}

    def _asked_lanes(self) -> list[Address]:
        """The lanes in which callers wait for stored commands that the scheduler will not find."""
        polled = self._registry.running_names if self._runs_stored_work else ()
        known = self._registry.by_stored
        return [
            at for at in self._watches.asks if at.component in known and at.component not in polled
        ]

    def _notice(self, heads: Heads) -> None:
        """If anything but this dispatcher's batches has committed, mark the cached actors of those
        partitions as out of date, and look for new work. Lone commands count as such commits."""
        if heads.versions != self._heads.versions:
            for part, version in enumerate(heads.versions):
                if version != self._heads.versions[part]:
                    self._cache.invalidate(part)
            self._scheduler.wake()
            self._lookout.noticed_commit()
            self._attempts.stops.noticed_commit(self._last_run)
            self._item_readers.noticed_commit()
            self._watches.touch()
            self._mailbox.groups.end_waits()
        self._heads = Heads(heads.versions[:], heads.positions[:], heads.backlog)

    # Under the lock

    def _lock(self, batch: Batch, wanted: set[int]) -> AbstractContextManager[Transaction]:
        """Lock the free partitions among `wanted`. A group needs all of its partitions at once."""
        if not batch.groups:
            return self._store.transaction(wanted, (), self._attempts.expected_events())
        partition = self._store.partition
        needed = {partition(*address) for group in batch.groups for address in group.targets}
        return self._store.transaction(wanted | needed, needed)

    def _run_rounds(self, batch: Batch, tx: Transaction) -> None:
        """Run a batch's rounds. The first takes callers' messages from the mailbox."""
        if self._time.to_move:
            self._scheduler.wake()
        size, partition = self._guards.read_limit(), self._store.partition
        suspects = self._guards.begin_batch(tx)
        self._terms.tick = tick = self._store.ticks()
        batch.started = time.perf_counter()
        parts = None if len(tx.parts) == self._store.partitions else tx.parts
        batch.requests = self._mailbox.take(parts, self._config.batch_size)
        lanes = Lanes(self._registry, partition, batch.requests, size)
        # Add the lanes that polling would not find: those of jobs whose claims need attention, and
        # those of messages that are being tested as the cause of a crash (`suspects`). Also add
        # the stored commands that callers wait for, if this process leaves their work to others.
        claimed = self._jobs.begin_batch(tx.parts, may_claim=batch.runs_stored_work)
        asked = self._asked_lanes()
        grouped = [address for group in batch.groups for address in group.targets]
        for address in (*claimed, *suspects, *asked, *grouped):
            if partition(*address) in tx.parts:
                lanes.add(address)
        attempts, takes_work = self._attempts, batch.runs_stored_work
        if attempts.is_needed:
            may_begin = self._may_begin(takes_work, tick)
            attempts.begin_batch(tx, lanes, takes_work=takes_work, may_begin=may_begin)
            if takes_work and self._lookout.overdue_parts and self._lookout.take_over(tx, tick):
                self._scheduler.wake()
            if not suspects:  # Runs that are on trial have had their place in the queue already.
                attempts.take_runs(tx, lanes)

        work = self._run_round(batch, tx, lanes, gather=True)
        self._slots.forget_rivals()
        while self._needs_round(batch, tx, work):
            lanes = Lanes(self._registry, partition, {}, size)
            for message in work.carried:
                lanes.add_arrival(message)
            if attempts.is_needed:
                attempts.take_runs(tx, lanes)
            # In a batch with callers' messages, later rounds gather nothing, so the new events
            # commit before any subscriber sees them. If an event makes a subscriber kill the
            # process, the next process can then find that event in the store.
            work = self._run_round(batch, tx, lanes, gather=not batch.has_callers)

        if work.carried:
            rows = [InboxRow.of(m, partition(m.component, m.key), tx.now) for m in work.carried]
            tx.write(Changes(queued=rows))
            self._scheduler.wake()
        if attempts.is_needed:
            attempts.end_batch(tx)
        if self._snapshots:
            tx.write(Changes(rows=[*self._snapshots.hand_over(tx)]))

    def _run_round(self, batch: Batch, tx: Transaction, lanes: Lanes, gather: bool) -> UnitOfWork:
        """Run one round over `lanes`. With `gather`, add the store's due work to them first."""
        guards, session = self._guards, tx.session
        is_gathering = gather and batch.runs_stored_work and self._scheduler.due <= tx.now
        if is_gathering:
            self._scheduler.gather(tx, lanes, self._jobs, batch.code, guards.is_careful())
        if batch.has_callers or tx.heads.backlog or (is_gathering and self._registry.subscribers):
            tx.drop_spare_positions()  # These messages may have been sent since the lock was taken.
        batch.touched += lanes
        work = UnitOfWork(lanes, tx.now, tx.parts if batch.runs_stored_work else (), self._new_id)
        work.workers = self._attempts
        reads = Reads(tx, self._cache, self._policy, batch.code)

        # Read the lanes' stored messages, and bring their actors up to date.
        if tx.heads.backlog:
            lanes.load_stored(session)
        live_timers = timers.still_set(session, lanes.look_up(session))
        to_load = listed = list(lanes.values())
        groups = [] if batch.rounds else batch.groups
        if tx.heads.backlog or guards.is_wary():
            grouped = {address for group in groups for address in group.targets}
            to_load = [
                lane
                for lane in listed
                if (
                    _has_turns(lane) and guards.may_load(lane, tx.now)
                    if lane.runnable()
                    else lane.address in grouped
                )
            ]
        if len(listed) > lanes.asked:
            to_load = self._yield_to_lone_commands(lanes, to_load, tx.now)
        self._cache.activate(tx, to_load, batch.code)

        # Run the turns, and then the lanes that have no actor.
        round = Round(
            work,
            reads,
            attempts=self._attempts,
            cache=self._cache,
            guards=guards,
            policy=self._policy,
            telemetry=self._telemetry,
            live_timers=live_timers,
        )
        without_actor = []
        for share in self._policy.arrange(listed[: lanes.asked], listed[lanes.asked :]):
            without_actor += [lane for lane in share if lane.actor is None]
            if share:
                round.run(share)
        if without_actor:
            self._run_without_actors(without_actor, work, reads)
        if groups:
            batch.group_answers = GroupTurns(
                lanes,
                work,
                reads,
                cache=self._cache,
                drafter=self._drafter,
                guards=guards,
                policy=self._policy,
                telemetry=self._telemetry,
            ).run(groups)
        guards.end_round(tx.now)

        # Write the round's results, and put the messages that did not run in the inbox or mailbox.
        for lane in listed:
            if lane.done < len(lane.entries) or lane.loaded or lane.beyond:
                if lane.behavior.makes_attempts and lane.done < len(lane.entries):
                    permits.give_back_unusable(lane, work)
                work.leave(lane)
        batch.write(tx, work)
        if self._attempts.is_needed:
            self._attempts.end_round(tx)
        self._policy.round_ended(work.reports)
        self._cache.grown += work.size
        self._review_actors(batch, listed, tx.now)
        self._scheduler.note(work.changes, tx.now)
        if is_gathering:
            self._scheduler.review(listed)
        return work

    def _yield_to_lone_commands(self, lanes: Lanes, to_load: list[Lane], now: int) -> list[Lane]:
        """Return `to_load` without the lanes in which a lone command is running.

        The next message of each such lane is postponed briefly. In the round's other lanes, no lone
        command can begin until the batch ends.
        """
        stored = [address for address, lane in lanes.items() if lane.behavior.runs_alone]
        busy = self._mailbox.keep_for_batch(stored) if stored else {}
        for address, command in busy.items():
            # Each wait costs a commit, so the waits behind a slow command grow with its age.
            wait = max(_LONE_COMMAND_WAIT, min(now - command.entry.message.at, SECOND))
            for entry in lanes[address].runnable()[:1] if address in lanes else ():
                if entry.is_due(now) and not entry.crash_count:
                    inbox.postpone(entry.row_to_write(), now + wait)
        return [lane for lane in to_load if lane.address not in busy] if busy else to_load

    def _run_without_actors(self, lanes: list[Lane], work: UnitOfWork, reads: Reads) -> None:
        """Run the lanes that need no actor: those of event routing, of jobs and of limits.

        Any other lane in `lanes` got no actor in this round, for example because the actor is still
        loading or the next message is not due. Its messages wait for a later round.
        """
        with_jobs = []
        for lane in lanes:
            if is_routing(lane):
                route(lane, work, self._guards, reads)
            elif isinstance(lane.behavior, GrantsPermits):
                permits.grant(reads.tx, lane, work, self._time)
            elif isinstance(lane.behavior, RunsJobs):
                with_jobs.append(lane)
            elif lane.entries:
                self._guards.waits_for_actor(lane, work.now)
        if with_jobs:
            self._jobs.run(with_jobs, work, reads)

    def _review_actors(self, batch: Batch, lanes: list[Lane], now: int) -> None:
        """Evict the actors that have failed, have finished or are dormant. Note which have
        finished, and which need a snapshot."""
        every = self._snapshots.every
        for lane in lanes:
            if (actor := lane.actor) is None or (state := actor.state) is None:
                continue
            behavior = actor.behavior
            if actor.fault is not None:
                self._cache.drop(lane.address)
            elif behavior.is_finished and behavior.is_finished(state):
                self._cache.drop(lane.address)
                is_final = lane.is_emptied() and not behavior.may_reopen(state)
                batch.finished[lane.address] = actor if is_final else None
            elif behavior.is_dormant and behavior.is_dormant(state, now) and lane.is_emptied():
                self._cache.drop(lane.address)
            elif state.next_sequence - actor.saved >= every:
                self._snapshots.consider(actor)

    def _needs_round(self, batch: Batch, tx: Transaction, work: UnitOfWork) -> bool:
        """Whether to run another round before the commit: the last round may have caused more work,
        no cause of a crash or a failed batch is being sought, and the batch policy allows it."""
        may_gather = not batch.has_callers and self._scheduler.due <= tx.now
        has_more = (
            work.carried
            or (may_gather and (work.reports or work.changes.consumed))
            or self._attempts.can_take_runs(tx.parts)
        )
        if not has_more or self._guards.is_wary() or self._jobs.is_isolating(self._terms.tick):
            return False
        return self._policy.allows_round(len(batch.rounds))

    # After the commit

    def _committed(self, batch: Batch, tx: Transaction) -> None:
        """After a commit, start the claimed jobs, report the turns, and reply to the callers."""
        report = batch.report(tx.now, time.perf_counter())
        self._heads = tx.heads
        is_working = self._runs_stored_work and bool(report.turns or self._attempts.claims)
        self._guards.committed(tx, is_working=is_working)
        if self._claims:
            self._scheduler.wake()
            self._claims.commit(self._start_job)
        elif self._watches.awaits_background():
            self._scheduler.wake()
        if self._emitted.waiting:
            self._item_readers.touch(self._emitted.commit())
        if self._item_readers.waits:
            self._item_readers.touch(batch.touched)
        if self._attempts.is_needed:
            self._attempts.commit(self._start_job)
        self._retry_refused_jobs()
        if report.turns:
            self._telemetry.committed(report)
        if batch.finished:
            self._watches.note_finished(batch.finished)
        batch.reply(self._mailbox, self._watches)
        self._watches.touch_after_turns(batch.touched, self._cache)

    def _tidy(self, batch: Batch) -> None:
        """Do the work between batches, which needs no lock: prompt in-memory projectors, answer
        waiting callers, refill the mailbox, take snapshots, and evict idle actors."""
        self._follow(self._heads.positions)
        if self._watches.needs_check():
            with self._store.read() as session:
                self._watches.check(session, self.is_unfinished)
        if self._last_run >= self._item_readers.next_time():
            with self._store.read() as session:
                self._item_readers.read(session, self._last_run)
        self._mailbox.admit_waiting()
        self._mailbox.ready_groups()
        if self._snapshots:
            self._policy.begin_slice()
            self._snapshots.take(batch.code, self._policy.allows_turn)
        self._cache.evict(self._store.now())
        self._watches.forget_finished()
        if self._last_run >= self._next_chores:
            self._next_chores = self._last_run + int(self._config.poll_interval * SECOND)
            self.states.forget_idle()
            self._telemetry.count_pending()
        self._rests.review(self._last_run)

    # When a batch fails or hangs

    def _forget(self, batch: Batch) -> None:
        """Discard a failed batch's changes in memory, and queue its callers' messages again."""
        self._batch = None
        self._heads.versions = [-1] * len(self._heads.versions)
        self._scheduler.forget()
        self._claims.abort()
        self._attempts.abort()
        self._lookout.forget()
        failed_commits.abandon(batch, self._cache, self._mailbox)

    def _failed(self, batch: Batch, error: BaseException) -> None:
        """Discard a failed batch, and prepare to run its work again.

        If the store refused the rows of particular turns, those turns are marked to fail. Otherwise
        the dispatcher pauses, and after `outage_wait` of failures it fails the waiting callers.
        """
        self._forget(batch)
        if self._policy.is_interrupt(error):
            raise error
        if isinstance(error, WriteRefused) and self._guards.blame(
            failed_commits.unwritable_turns(self._store, batch)
        ):
            return  # The next batch fails the turns whose rows were refused, and commits the rest.
        self._guards.batch_failed(error)
        if outage := self._backoff.pause(error, self._last_run, self._store.ticks()):
            self.give_up(outage, lambda future: future.is_patient)

    def running(self) -> Batch | None:
        """The batch under way. Any thread may call this."""
        return self._batch

    def time_out(self, batch: Batch, running: Message | Actor, error: Exception) -> bool:
        """Roll a batch back from another thread, if it is still stuck in user code for `running`.

        Return whether the batch was stuck. If `running` is a message, its next turn fails with
        `error`. If it is an actor that was being saved, the snapshot is given up; for any other
        actor, the next message fails. If the stuck thread ever wakes, its `run_once` raises
        `Abandoned`.
        """
        with batch.code.challenge(running, batch.thread) as is_stuck:
            if is_stuck:
                with suppress(StoreUnavailable):
                    batch.transaction.__exit__(type(error), error, None)
                self._forget(batch)
                if isinstance(running, Message):
                    self._guards.blame({(running.component, running.key, running.id): error})
                elif running is self._snapshots.taking:
                    self._snapshots.refuse(running, error)
                    self._cache.drop(running.address)
                else:
                    self._cache.fail(running, error)
        return is_stuck

    # Lone commands. Any thread may call these methods.

    def takes_lone_commands(self) -> bool:
        """Whether a command may try to run outside a batch, as a lone command.

        It may not while many callers are waiting, while batches are failing, or while a message
        that is suspected of crashing the process is being run alone.
        """
        if self._mailbox.crowded_for or self._backoff.paused_until:
            return False
        return self._guards.allows_lone_commands()

    def _appended(self, changes: Changes, now: int) -> None:
        """After a lone command commits, poll sooner if the dispatcher must act on its changes.

        The changes may hold messages, timers or events for subscribers, or matter to an in-memory
        projector or a waiting caller.
        """
        self._rests.note_append()
        wait, tick = self._scheduler.note_append(changes, now), self._store.ticks()
        if self._watches.awaits_background():
            wait = 0
        elif changes.events and (self._has_followers or self._watches.awaits_events()):
            wait = min(wait, self._rests.feeding_until - tick)
        # Wake the host only if the next poll moves more than 1 ms earlier. Without that margin,
        # each lone command during a pause in feeding would wake it to schedule the same poll.
        if tick + max(wait, 0) + SECOND // 1000 < self._next_poll:
            self._next_poll = tick + max(wait, 0)
            self._wake_host()

    def _snapshot_due(self, actor: Actor, state: Any) -> None:
        self._to_snapshot.append((actor, state))
        self._wake_host()

    # Methods for the host

    def evict(self, address: Address) -> None:
        """Forget an actor's remembered state now, and have the next `run_once` drop the actor from
        the cache. Any thread may call this."""
        self.states.forget(address)
        self.take_finished(address)
        self._to_evict.append(address)

    def stop_actors(self) -> None:
        self._cache.clear()
        self.states.clear()

    def watch(self, watch: Watch | ItemWait) -> bool:
        """Register a caller's wait for a condition in the store. Any thread may call this.

        Return whether the condition may hold already, so that `run_once` is needed now.
        """
        if isinstance(watch, ItemWait):
            return self._item_readers.add(watch)
        self._watches.add(watch)
        if watch.address is not None and self.is_unfinished(watch.address):
            return False
        self.look_again()
        return True

    def is_unfinished(self, address: Address) -> bool:
        """Whether this process knows, with no query, that an actor had not finished when it last
        heard from the store. Any thread may call this."""
        return self._cache.is_current(address)

    def look_again(self) -> None:
        """Make the next `run_once` poll the store for changes. Any thread may call this."""
        self._next_poll = 0

    def wake(self) -> None:
        """Make the next `run_once` look for stored work, even if the store has not changed."""
        self._scheduler.forget()
        self.look_again()

    def vitals(self) -> Vitals:
        """Return the partition versions, cache size and mailbox depth. Any thread may call this."""
        return Vitals(
            self._heads.versions,
            len(self._cache) + len(self.states),
            self._mailbox.depth + self._mailbox.groups.weight,
        )

    def _has_work(self) -> bool:
        waiting = self._guards.awaited_lanes() or self._snapshots or self._to_snapshot
        return bool(
            waiting
            or not self._mailbox.is_empty()
            or (self._runs_stored_work and self._scheduler.due <= self._store.now())
        )

    def has_waiters(self) -> bool:
        """Whether this process must hear promptly of new events: it has an in-memory projector, or
        a caller waits for a condition other than one actor's end. Any thread may call this."""
        watches = self._watches
        return self._has_followers or watches.awaits_background() or watches.awaits_events()

    def has_jobs(self) -> bool:
        return bool(self._claims or self._attempts.claims)

    def has_one_attempt(self) -> bool:
        """Whether one attempt is all that this process is running. Any thread may call this."""
        return len(self._attempts.claims) == 1 and not self._claims and self._mailbox.is_empty()

    def has_work_in_hand(self) -> bool:
        """Whether the store may record that this process is running something. Any thread may call
        this."""
        batch = self._batch
        return bool(self.has_jobs() or self._guards.awaited_lanes() or (batch and batch.touched))

    def awaits_results(self) -> bool:
        """Whether an attempt has yet to end. Its result is stored even if it comes late."""
        return bool(self._attempts.claims)

    def has_callers(self, session: Session) -> bool:
        """Whether a caller's message is still queued, or has had its turn and awaits its answer."""
        asked = (entry.message for some in self._watches.asks.values() for entry in some)
        names = [(message.id, *message.address) for message in asked]
        return not self._mailbox.is_empty() or bool(names and session.outcomes(names))

    def is_idle(self, session: Session) -> bool:
        if not self._mailbox.is_empty():
            return False
        heads = session.heads()
        is_idle = self._scheduler.is_idle(session, heads)
        is_idle = is_idle and self._lookout.is_idle(session, takes_work=self._runs_stored_work)
        # If a commit came between those queries, they may all have missed some work.
        return is_idle and session.heads().versions == heads.versions

    def next_time(self) -> int:
        """The tick at which to call `run_once` again, unless new work arrives earlier."""
        is_busy = (
            self._mailbox.is_ready() or self._guards.awaited_lanes() or self._cache.is_loading()
        )
        if self._attempts.is_needed and self._may_begin(self._runs_stored_work, self._last_run):
            is_busy = bool(is_busy or self._queues.parts(only_with_room=True))
        due = 0 if is_busy else self._time.tick_of(self._scheduler.due)
        due = min(due, self._item_readers.next_time())
        return max(min(due, self._next_poll, self.next_renewal()), self._backoff.paused_until)

    def next_renewal(self) -> int:
        """The tick at which one of this process's claims, or another process's lease, next needs
        attention, as for a renewal."""
        if not self._attempts.is_needed:
            return self._claims.next_time()
        for_others = self._lookout.next_time() if self._runs_stored_work else NEVER
        return min(self._claims.next_time(), self._attempts.next_time(), for_others)

    def stop_working(self) -> None:
        """Stop looking for work in the store, and start no job or attempt. Callers' messages are
        still accepted and run, and running jobs and attempts keep their claims."""
        self._runs_stored_work = False

    def release(self) -> None:
        """Have the next batches give up this process's unfinished jobs and attempts.

        Other processes then need not wait for leases to expire, and no crash is counted.
        """
        self._claims.release()
        self._attempts.release()

    def stop_accepting(self) -> None:
        """Refuse new messages, and `release` the unfinished work."""
        self.release()
        self._mailbox.close()

    def has_stopped(self) -> bool:
        """Whether shutdown may finish: every job has had its report stored or has been given up, no
        caller's command awaits its answer, and no known work is left."""
        are_released = self._claims.are_released() and self._attempts.are_released()
        return are_released and not (self._has_work() or self._watches.asks)

    def give_up(self, error: Exception, spares: Callable[[Future[Any]], bool] = _nobody) -> None:
        """Fail the futures of waiting callers with `error`, even if a batch is stuck.

        A future for which `spares` returns True keeps waiting. `unanswered.fail` has the details.
        """
        unanswered.fail(error, spares, self._batch, self.lone, self._mailbox)
        self._watches.give_up(error, spares)
        self._item_readers.give_up(error, spares)
