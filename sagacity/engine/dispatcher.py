"""The dispatcher: lock, decide, commit, reply. It has no thread; a host calls `step`."""

import contextvars
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sagacity.components.registry import Registry
from sagacity.engine import failed_commits
from sagacity.engine.batch import Batch
from sagacity.engine.cache.actor_cache import ActorCache
from sagacity.engine.cache.snapshots import Snapshots
from sagacity.engine.callers.futures import Future, in_turn
from sagacity.engine.guards.poison import PoisonDetector
from sagacity.engine.guards.revisions import Revisions
from sagacity.engine.guards.timekeeper import Timekeeper
from sagacity.engine.jobs.claims import Claim
from sagacity.engine.jobs.jobs import Jobs
from sagacity.engine.lanes.actor import Actor
from sagacity.engine.lanes.batch_policy import BatchPolicy
from sagacity.engine.lanes.lanes import Entry, Lanes
from sagacity.engine.lanes.mailbox import Mailbox
from sagacity.engine.lanes.unit_of_work import UnitOfWork
from sagacity.engine.lanes.user_code import Abandoned
from sagacity.engine.lanes.watches import Watch, Watches
from sagacity.engine.round import Round
from sagacity.engine.scheduler import Scheduler
from sagacity.errors import StoreUnavailable, WriteRefused
from sagacity.journal.queries import Session
from sagacity.journal.records import Changes, ClockRow, Cursor, Heads, InboxRow
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction
from sagacity.model import NEVER, SECOND, Address, Message
from sagacity.observability.reports import Vitals
from sagacity.observability.telemetry import Telemetry


def _nobody(future: Future[Any]) -> bool:
    return False


class Dispatcher:
    """Without `background` it runs only its own callers' messages. It calls `start_job` once a
    claim has committed, and `follow` with the journal's head after each step."""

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
        background: bool = True,
        careful: bool = True,
    ) -> None:
        self._store, self._registry, self._telemetry = store, registry, telemetry
        self._policy, self._new_id, self._start_job, self._follow = (
            policy,
            new_id,
            start_job,
            follow,
        )
        self._config = config = registry.setup.config
        self._time = Timekeeper(store, config, clocks)
        self._cache = ActorCache(store, registry, telemetry, policy)
        self._snapshots = Snapshots(config.snapshot_every, store.partition, telemetry)
        self._scheduler = Scheduler(store, registry, self._time, background)
        self._jobs = Jobs(registry.setup, self._time, new_id, telemetry)
        self._claims = self._jobs.claims
        self._revisions = Revisions(store, registry, self._time)
        self._watches = Watches(registry)
        self._mailbox = Mailbox(config, store.partition, self._watches.asks)
        self._poison = PoisonDetector(new_id, config.max_crashes, careful and background)
        self._backoff = failed_commits.Backoff(config, telemetry)
        self._runs_stored_work = background
        self._heads = Heads([-1] * store.partitions, [0] * store.partitions, False)
        self._to_evict: deque[Address] = deque()
        self._batch: Batch | None = None
        self._last_run = self._next_look = 0
        """In ticks."""
        self.stop_actors = self._cache.clear
        # Any thread may call these two.
        self.send, self.evict = self._mailbox.put, self._to_evict.append

    def run_once(self, only: Address | None = None) -> None:
        """Run one batch, if there is work for one.

        With `only`, it is of the first message in the mailbox, which is for that actor, and runs
        no code of any other. So the thread of that message's caller can be lent to it.
        """
        # In an empty context, a turn cannot see its caller's variables or change them.
        contextvars.Context().run(self._run_once, only)

    def _run_once(self, only: Address | None) -> None:
        in_turn.set(True)
        now, tick = self._store.now(), self._store.ticks()
        if self._time.has_jumped(now, tick):
            self._scheduler.wake()
        self._last_run = tick
        if tick < self._backoff.paused_until:
            return
        self._time.begin_wait(tick)
        self._batch = batch = Batch(self._runs_stored_work and not only)
        try:
            if only:
                self._cache.load([only], batch.code)
            if wanted := {self._store.partition(*only)} if only else self._find_work(batch, now):
                with batch.transaction as transaction:
                    tx = transaction.enter_context(self._store.transaction(wanted))
                    self._store_answered()
                    self._notice(tx.heads)
                    self._run(batch, tx, 1 if only else self._config.batch_size)
                    self._time.begin_wait(self._store.ticks())
                self._committed(batch, tx)
            self._store_answered()
            self._tidy(batch, runs_code=not only)
            self._backoff.reset()
        except BaseException as error:
            if batch.code.is_abandoned:
                raise Abandoned from None
            self._failed(batch, error)
        self._batch = None

    def _store_answered(self) -> None:
        """The time for which it did not is not held against any job."""
        if outage := self._time.end_wait():
            self._claims.extend_deadlines(outage)

    def _find_work(self, batch: Batch, now: int) -> set[int]:
        """The partitions to lock. Actors that are about to be needed are loaded first."""
        store, scheduler = self._store, self._scheduler
        while self._to_evict:
            self._cache.drop(self._to_evict.popleft())
        if self._watches.awaits_background():
            scheduler.wake()
        addresses = self._mailbox.addresses()
        self._cache.load(addresses, batch.code)
        claimed = {claim.part for claim in self._claims.pending()} if self._claims else set()
        if claimed:  # Their slots may be free for others.
            scheduler.wake()
        is_time = self._last_run >= self._next_look
        if store.partitions == 1 and addresses and scheduler.due > now and not is_time:
            return {0}
        parts = {store.partition(*address) for address in (*addresses, *self._poison.marked)}
        if store.partitions == 1 and claimed and not is_time:
            return claimed  # It gathers what else is due under the lock.
        if is_time or scheduler.due <= now:
            with store.read() as session:
                parts |= self._look(session, now)
        parts |= claimed
        if not parts:
            self._poison.relax()
        elif isolated := self._jobs.isolated:
            parts.add(store.partition(*isolated))
        if self._snapshots and not (parts and self._runs_stored_work):
            parts |= self._snapshots.parts()
        return parts

    def _look(self, session: Session, now: int) -> set[int]:
        """Ask the store for news, and return the partitions that it has work in."""
        scheduler, time = self._scheduler, self._time
        self._next_look = self._last_run + int(self._config.poll_interval * SECOND)
        self._notice(session.heads())
        if self._heads.backlog:
            time.look_back(session, now)
        minds_holds = self._runs_stored_work or self._revisions
        if minds_holds and scheduler.finds_held(session, self._heads):
            self._revisions.owe_beats()
        parts = set()
        if not self._runs_stored_work:
            scheduler.sleep()
            parts = {self._store.partition(*address) for address in self._watches.asks}
        elif scheduler.due <= now:
            parts = scheduler.survey(session, self._heads, now, self._jobs.slots.refused)
        if time.is_large_jump or self._heads.backlog or scheduler.due < NEVER:
            parts |= time.to_move  # Else they can wait: a frozen clock steps all the time.
        return {*parts, *self._revisions.parts()}

    def _notice(self, heads: Heads) -> None:
        """Take in what other processes have committed."""
        if heads.versions != self._heads.versions:
            for part, version in enumerate(heads.versions):
                if version != self._heads.versions[part]:
                    self._cache.invalidate(part)
            self._scheduler.wake()
            self._watches.touch()
        self._heads = Heads(heads.versions[:], heads.positions[:], heads.backlog)

    def _run(self, batch: Batch, tx: Transaction, requests: int) -> None:
        """Run rounds, each taking up what the one before it caused."""
        if self._revisions:
            self._revisions.beat(tx)
        if self._time.to_move:
            self._time.move_waits(tx)
            self._scheduler.wake()
        batch.started, partition = time.perf_counter(), self._store.partition
        parts = None if len(tx.parts) == self._store.partitions else tx.parts
        batch.requests = self._mailbox.take(parts, requests)
        size = self._poison.batch_size(self._config.batch_size)
        lanes = Lanes(self._registry, partition, batch.requests, size)
        # These lanes are this process's own, and polling would not find them.
        claimed = self._jobs.begin(tx.parts, may_claim=batch.runs_stored_work)
        marked = self._poison.next_batch(lambda address: partition(*address) in tx.parts)
        for address in (*claimed, *marked, *(() if self._runs_stored_work else self._watches.asks)):
            if partition(*address) in tx.parts:
                lanes.add(address)
        work = self._run_round(batch, tx, lanes, gather=True)
        while self._goes_on(batch, work):
            lanes = Lanes(self._registry, partition, {}, size)
            for message in work.carried:
                lanes.add_arrival(message)
            # A caller's events commit before any subscriber sees them: if one of them kills the
            # process, it must be in the store to be found out.
            work = self._run_round(batch, tx, lanes, gather=not batch.requests)
        if work.carried:
            rows = [InboxRow.of(m, partition(m.component, m.key), tx.now) for m in work.carried]
            tx.write(Changes(queued=rows))
            self._scheduler.wake()
        if self._snapshots:
            tx.write(Changes(rows=[*self._snapshots.hand_over(tx)]))

    def _run_round(self, batch: Batch, tx: Transaction, lanes: Lanes, gather: bool) -> UnitOfWork:
        if gather and batch.runs_stored_work and self._scheduler.due <= tx.now:
            self._scheduler.gather(tx, lanes, self._jobs, batch.code, self._poison.is_careful())
        batch.touched += lanes
        round = Round(
            tx, lanes, self._cache, self._policy, self._poison, self._telemetry, batch.code
        )
        work = round.run(self._jobs, self._revisions, self._new_id, carries=batch.runs_stored_work)
        batch.write(tx, work)
        self._policy.round_ended(work.reports)
        every = self._snapshots.every
        for lane in lanes.values():
            if (actor := lane.actor) is None or (state := actor.state) is None:
                continue
            is_finished = actor.behavior.is_finished
            if actor.fault is not None or (is_finished and is_finished(state)):
                self._cache.drop(lane.address)
            elif state.next_sequence - actor.saved >= every:
                self._snapshots.consider(actor)
        self._scheduler.note(work.changes, tx.now)
        return work

    def _goes_on(self, batch: Batch, work: UnitOfWork) -> bool:
        has_more = work.carried or (not batch.requests and (work.reports or work.changes.consumed))
        if not has_more or self._poison.is_wary():
            return False
        return self._policy.allows_round(len(batch.rounds))

    def _committed(self, batch: Batch, tx: Transaction) -> None:
        report = batch.report(tx.now, time.perf_counter())
        self._heads = tx.heads
        self._poison.committed()
        if self._time.to_move:
            self._time.moved(tx.parts)
        if self._revisions and report.turns:
            self._revisions.show_life()
        if self._claims or self._watches.awaits_background():
            self._scheduler.wake()
        self._claims.commit(self._start_job)
        if report.turns:
            self._telemetry.committed(report)
        batch.reply(self._mailbox, self._watches)
        self._watches.touch_after_turns(batch.touched, self._cache)

    def _tidy(self, batch: Batch, runs_code: bool) -> None:
        self._follow(self._heads.positions)
        if runs_code and self._watches.needs_check():
            with self._store.read() as session:
                self._watches.check(session)
        self._mailbox.admit_waiting()
        if runs_code and self._snapshots:
            self._policy.begin_slice()
            self._snapshots.take(batch.code, self._policy.allows_turn)
        self._cache.evict(self._store.now())

    def _forget(self, batch: Batch) -> None:
        self._batch = None
        self._heads.versions = [-1] * len(self._heads.versions)
        self._scheduler.forget()
        self._claims.abort()
        failed_commits.abandon(batch, self._cache, self._mailbox)

    def _failed(self, batch: Batch, error: BaseException) -> None:
        self._forget(batch)
        if self._policy.is_interrupt(error):
            raise error
        if not isinstance(error, StoreUnavailable):
            self._poison.suspect_all(error)
        elif isinstance(error, WriteRefused):
            turns = failed_commits.unwritable_turns(self._store, batch)
            if self._poison.blame(turns):
                return
        self._time.failed()
        if outage := self._backoff.pause(error, self._last_run, self._store.ticks()):
            self.give_up(outage, lambda future: future.is_patient)

    def running(self) -> tuple[Batch | None, Message | Actor | None]:
        """The step under way, and the users' code that it is in. Any thread may call this."""
        batch = self._batch
        return batch, batch.code.running if batch else None

    def time_out(self, batch: Batch, running: Message | Actor, error: Exception) -> bool:
        """From another thread: end a step if it is still in that code, which then counts as failed.

        If it does, the stuck thread's `step` raises `Abandoned`, should it ever return.
        """
        with batch.code.challenge(running, batch.thread) as is_stuck:
            if is_stuck:
                with suppress(StoreUnavailable):
                    batch.transaction.__exit__(type(error), error, None)
                self._forget(batch)
                if isinstance(running, Message):
                    self._poison.blame({(running.component, running.key, running.id): error})
                elif running is self._snapshots.taking:
                    self._snapshots.refuse(running, error)
                    self._cache.drop(running.address)
                else:
                    self._cache.fail(running, error)
        return is_stuck

    def watch(self, watch: Watch) -> None:
        """Any thread may call this."""
        self._watches.add(watch)
        self.look_again()

    def look_again(self) -> None:
        """Have the next step ask the store for news. Any thread may call this."""
        self._next_look = 0

    def wake(self) -> None:
        """Have the next step look for stored work, whether or not there is news."""
        self._scheduler.forget()
        self.look_again()

    def vitals(self) -> Vitals:
        """Any thread may call this."""
        return Vitals(self._heads.versions, len(self._cache), self._mailbox.depth)

    def has_work(self) -> bool:
        """Whether another step would find something that is known of already."""
        waiting = self._mailbox.depth or self._poison.marked or self._snapshots
        return bool(
            waiting or (self._runs_stored_work and self._scheduler.due <= self._store.now())
        )

    def has_only(self, entry: Entry) -> bool:
        """Whether that caller's message is all that there is to do."""
        is_due = self._runs_stored_work and self._scheduler.due <= self._store.now()
        others = self._poison.marked or self._watches.asks or self._to_evict
        is_busy = is_due or others or self._cache.is_loading()
        return not is_busy and self._mailbox.holds_only(entry)

    def has_news_for_watches(self) -> bool:
        return self._watches.needs_check()

    def has_jobs(self) -> bool:
        return bool(self._claims)

    def awaits_results(self) -> bool:
        return self._claims.awaits_results()

    def has_callers(self) -> bool:
        return bool(self._watches.asks) or not self._mailbox.is_empty()

    def is_idle(self, session: Session) -> bool:
        return self._mailbox.is_empty() and self._scheduler.is_idle(session)

    def next_time(self) -> int:
        """The tick at which `step` is next worth calling, if nothing arrives before."""
        is_busy = self._mailbox.depth or self._poison.marked or self._cache.is_loading()
        due = 0 if is_busy else self._time.tick_of(self._scheduler.due)
        return max(min(due, self._next_look, self.next_renewal()), self._backoff.paused_until)

    def next_renewal(self) -> int:
        return self._claims.next_time()

    def stop_working(self) -> None:
        """Take up no more stored work."""
        self._runs_stored_work = False

    def stop_accepting(self) -> None:
        """Refuse new messages, and hand unfinished jobs back."""
        self._claims.release()
        self._mailbox.close()

    def has_stopped(self) -> bool:
        return self._claims.are_released() and not (self.has_work() or self._watches.asks)

    def give_up(self, error: Exception, spares: Callable[[Future[Any]], bool] = _nobody) -> None:
        """Tell everyone who waits that no answer is coming, even if a batch is stuck."""
        batch = self._batch
        for entries in batch.requests.values() if batch else ():
            for entry in entries:
                entry.reply.fail(entry.reply.unknown(str(error)))
        taken = self._mailbox.take(None, NEVER)
        spared = {at: [e for e in entries if spares(e.reply)] for at, entries in taken.items()}
        self._mailbox.restore({at: some for at, some in spared.items() if some}, first=True)
        for reply in (
            e.reply for entries in taken.values() for e in entries if not spares(e.reply)
        ):
            reply.fail(reply.unknown(str(error)) if reply.in_doubt else error)
        self._mailbox.admit_waiting()
        self._watches.give_up(error, spares)
