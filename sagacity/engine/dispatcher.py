"""The dispatcher: lock, decide, commit, reply. It has no thread; a host calls `step`."""

import contextvars
import time
from collections import deque
from collections.abc import Collection

from sagacity.engine.actor_cache import ActorCache
from sagacity.engine.batch import Batch
from sagacity.engine.failed_commits import Recovery
from sagacity.engine.futures import in_turn
from sagacity.engine.jobs import Jobs
from sagacity.engine.mailbox import Mailbox
from sagacity.engine.poison import PoisonDetector
from sagacity.engine.scheduler import Scheduler
from sagacity.engine.watches import Watches
from sagacity.engine.wiring import Wiring
from sagacity.errors import WriteRefused
from sagacity.journal.records import Heads
from sagacity.journal.writes import Transaction
from sagacity.model import NEVER, SECOND, Address, Message
from sagacity.observability.reports import BatchReport, Vitals


class Dispatcher:
    def __init__(self, wiring: Wiring) -> None:
        self.wiring = wiring
        self.directory = ActorCache(wiring)
        self.scheduler = Scheduler(wiring)
        self.jobs = Jobs(wiring)
        self.watches = Watches(wiring.registry)
        self.mailbox = Mailbox(wiring.config, wiring.store.partition, self.watches.asks)
        self.probation = PoisonDetector(wiring.new_id(), active=wiring.background)
        self.recovery = Recovery(wiring)
        self.is_working = wiring.background
        """Whether it takes up the store's work, or only its own callers'."""
        self.heads = Heads([-1] * wiring.store.partitions, [0] * wiring.store.partitions, False)
        self.running: Message | None = None
        self.to_evict: deque[Address] = deque()
        self.batch: Batch | None = None
        self._last_step = self._next_look = 0

    def step(self) -> None:
        """Run one batch, if there is work for one."""
        # In an empty context, a turn cannot see its caller's variables or change them.
        contextvars.Context().run(self._step)

    def _step(self) -> None:
        in_turn.set(True)
        store = self.wiring.store
        now = store.now()
        if now < self._last_step - SECOND:  # The clock was set back.
            self._next_look = self.recovery.paused_until = 0
        self._last_step = now
        if now < self.recovery.paused_until:
            return
        self.batch = batch = Batch(self)
        try:
            if wanted := self._find_work(now):
                with store.transaction(wanted) as tx:
                    self._notice(tx.heads)
                    batch.run(tx)
                self._committed(batch, tx)
            self._tidy()
            self.recovery.failures = 0
        except BaseException as error:
            self._recover(batch, error)
        finally:
            self.batch = self.running = None

    def _find_work(self, now: int) -> set[int]:
        """The partitions to lock. Actors that are about to be needed are loaded first."""
        store = self.wiring.store
        while self.to_evict:
            self.directory.drop(self.to_evict.popleft())
        if self.watches.awaits_background():
            self.scheduler.due = 0
        addresses = self.mailbox.addresses()
        self.directory.warm(addresses)
        if store.partitions == 1 and addresses and self.scheduler.due > now:
            return {0}
        parts = {store.partition(*address) for address in (*addresses, *self.probation.marked)}
        parts.update(claim.part for claim in self.jobs.needing(now))
        if now >= min(self._next_look, self.scheduler.due):
            self._next_look = now + int(self.wiring.config.poll_interval * SECOND)
            with store.read() as session:
                self._notice(session.heads())
                if not self.is_working:
                    self.scheduler.due = NEVER
                    parts.update(store.partition(*address) for address in self.watches.asks)
                elif self.scheduler.due <= now:
                    parts |= self.scheduler.survey(
                        session, self.heads, now, can_work=self.jobs.free() > 0
                    )
        if not parts:
            self.probation.batches_left = 0
        return parts

    def own_lanes(self, parts: Collection[int]) -> list[Address]:
        """Lanes for the next batch that polling would not find."""
        marked = self.probation.next_batch(lambda at: self.wiring.store.partition(*at) in parts)
        return marked if self.is_working else [*marked, *self.watches.asks]

    def _notice(self, heads: Heads) -> None:
        """Take in what other processes have committed."""
        if heads.versions != self.heads.versions:
            for part, version in enumerate(heads.versions):
                if version != self.heads.versions[part]:
                    self.directory.doubt(part)
            self.scheduler.due = 0
            self.watches.touch()
        self.heads = Heads(heads.versions[:], heads.positions[:], heads.backlog)

    def look_again(self) -> None:
        """Have the next step ask the store for news. Any thread may call this."""
        self._next_look = 0

    def _committed(self, batch: Batch, tx: Transaction) -> None:
        committed = time.perf_counter()
        self.heads = tx.heads
        self.recovery.refused.clear()
        has_jobs = batch.shift.attended or batch.shift.reported or self.jobs.claims
        if has_jobs or self.watches.awaits_background():
            self.scheduler.due = 0
        self.jobs.commit(batch.shift)
        if batch.reports:
            times = tx.now, batch.write_started, committed, batch.started
            self.wiring.telemetry.committed(BatchReport(batch.reports, *times))
        batch.release()
        self.watches.touch(batch.touched)

    def _tidy(self) -> None:
        store = self.wiring.store
        self.directory.evict(store.now())
        for follower in self.wiring.host.followers:
            follower.follow(self.heads.positions)
        if self.watches.needs_check():
            with store.read() as session:
                self.watches.check(self, session)
        self.mailbox.admit_waiting()

    def _recover(self, batch: Batch, error: BaseException) -> None:
        """The batch may or may not have committed. Forget what it did, and go by the ids."""
        self.heads.versions = [-1] * len(self.heads.versions)
        self.scheduler.forget()
        batch.abandon()
        if self.wiring.host.is_interrupt(error):
            raise error
        if isinstance(error, WriteRefused) and self.recovery.blame(batch.changes):
            return
        if outage := self.recovery.back_off(error):
            self.give_up(outage)

    def give_up(self, error: Exception) -> None:
        """Tell everyone who waits that no answer is coming."""
        for entries in self.mailbox.take(None, NEVER).values():
            for entry in entries:
                entry.reply.fail(entry.reply.unknown(str(error)) if entry.reply.in_doubt else error)
        self.mailbox.admit_waiting()
        self.watches.give_up(error)

    def vitals(self) -> Vitals:
        """Any thread may call this."""
        return Vitals(self.heads.versions, len(self.directory), self.mailbox.depth)

    def has_work(self) -> bool:
        """Whether another step would find something that is known of already."""
        waiting = self.mailbox.depth or self.probation.marked
        return bool(waiting or (self.is_working and self.scheduler.due <= self.wiring.store.now()))

    def next_time(self) -> int:
        """When `step` is next worth calling, if nothing arrives before."""
        times = [self._next_look, self.jobs.next_time(), self.scheduler.due]
        if self.mailbox.depth or self.probation.marked:
            times.append(0)
        return max(min(times), self.recovery.paused_until)
