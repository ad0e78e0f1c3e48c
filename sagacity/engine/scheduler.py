"""Finding the work that the store holds: due messages, due timers and events not yet seen."""

from collections.abc import Collection

from sagacity.components.protocols import RunsJobs, Subscribes
from sagacity.components.registry import Registry
from sagacity.engine.guards.timekeeper import Timekeeper
from sagacity.engine.jobs.jobs import Jobs
from sagacity.engine.lanes import feeds
from sagacity.engine.lanes.lanes import Lanes
from sagacity.engine.lanes.timers import fire_due
from sagacity.engine.lanes.user_code import UserCode
from sagacity.journal.inbox import FOR_LIMIT
from sagacity.journal.queries import DueMessage, Session
from sagacity.journal.records import Changes, Cursor, Heads, Queue
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction
from sagacity.model import NEVER, SECOND, URGENT, Address


class Scheduler:
    def __init__(
        self, store: Store, registry: Registry, time: Timekeeper, background: bool
    ) -> None:
        self._store, self._registry, self._background = store, registry, background
        self._config = registry.setup.config
        self._names = [behavior.stored for behavior in registry.running]
        self._with_jobs = {each.stored for each in registry.running if isinstance(each, RunsJobs)}
        self._time, self._leisure = time, int(self._config.poll_interval * SECOND)
        self._overdue: list[DueMessage] = []
        self._holds = [registry.hold, *(FOR_LIMIT + name for name in registry.retired_limits)]
        self._recheck, self._recheck_every = 0, int(min(self._config.claim_time / 4, 1) * SECOND)
        self._has_put_off_recheck = False
        self._held_parts: set[int] = set()
        self.due = 0
        """The earliest time at which the store may hold work for this process."""
        self._feeds_due = 0
        """Before this, subscribers are behind only on events that they have no use for."""
        self._emptied: Transaction | None = None
        """It found nothing due, and has stored nothing that may be."""

    def wake(self) -> None:
        self.due = self._feeds_due = 0

    def sleep(self) -> None:
        self.due = NEVER

    def forget(self) -> None:
        """After a failed commit, nothing that was concluded under the lock can be relied on."""
        self.due = self._feeds_due = self._recheck = 0

    def survey(
        self, session: Session, heads: Heads, now: int, refused: Collection[str]
    ) -> set[int]:
        """The partitions that have work now. It takes no lock."""
        store = self._store
        self.due = NEVER
        queues = [(name, part) for name in self._names for part in range(store.partitions)]
        messages, timers = self._earliest(session, queues, now, refused)
        parts = {part for _, part in (*messages, *timers)}
        parts.update(store.partition(row.component, row.key) for row in self._overdue)
        for behavior, _ in self._hungry(session, heads, now):
            parts.add(store.partition(behavior.stored, ""))
        if self._has_put_off_recheck:
            self.due = min(self.due, now + self._recheck - store.ticks())
        if parts or self._held_parts:
            self.due = 0
        return parts | self._held_parts

    def _hungry(self, session: Session, heads: Heads, now: int) -> list[tuple[Subscribes, Cursor]]:
        if 0 < self._feeds_due - now <= self._leisure:
            self.due = min(self.due, self._feeds_due)
            return []
        return feeds.hungry(session, self._registry, heads)

    def finds_held(self, session: Session, heads: Heads) -> bool:
        """Now and then, look for overdue claims, and return whether other code has held lanes."""
        tick = self._store.ticks()
        self._has_put_off_recheck = heads.backlog and tick < self._recheck
        if self._has_put_off_recheck or not heads.backlog:
            return False
        self._recheck = tick + self._recheck_every
        found = [session.held_for_other_code(self._names, hold) for hold in self._holds]
        self._held_parts = {part for parts in found for part in parts}
        # In order of time, a dead process's claims would come only after a whole backlog.
        queues = [(name, part) for name in self._with_jobs for part in range(len(heads.versions))]
        self._overdue = session.overdue_claims(sorted(queues), self._store.now(), 256)
        if self._held_parts or self._overdue:
            self.wake()
        return bool(self._held_parts)

    def _earliest(
        self, session: Session, queues: list[Queue], now: int, refused: Collection[str]
    ) -> tuple[list[Queue], list[Queue]]:
        """The queues with a due message, and those with a due timer."""
        found: tuple[list[Queue], list[Queue]] = [], []
        for first in session.earliest(queues):
            if first.component in refused and first.message != URGENT:
                continue
            for queues_due, time in zip(found, (first.message, first.timer), strict=True):
                if time is not None and time <= now:
                    queues_due.append((first.component, first.part))
                elif time is not None:
                    self.due = min(self.due, time)
        return found

    def gather(
        self, tx: Transaction, lanes: Lanes, jobs: Jobs, code: UserCode, careful: bool
    ) -> None:
        """Add the due work of the locked partitions to a round."""
        session, size = tx.session, lanes.size
        if self._held_parts:
            for hold in self._holds:
                tx.release_for_code(self._names, hold)
            self._held_parts.difference_update(tx.parts)
        messages: list[Queue] = []
        timers: list[Queue] = []
        if self._emptied is not tx:
            queues = [(name, part) for name in self._names for part in tx.parts]
            messages, timers = self._earliest(session, queues, tx.now, jobs.slots.refused)
            self._emptied = None if messages or timers else tx
        if turns := [queue for queue in messages if queue[0] not in self._with_jobs]:
            lanes.add_due(session.due_messages(turns, tx.now, max(size // len(turns), 1)))
        if with_jobs := [queue for queue in messages if queue[0] in self._with_jobs]:
            limit = 1 << (max(min(jobs.appetite(), size) // len(with_jobs), 4) - 1).bit_length()
            lanes.add_due(session.due_messages(with_jobs, tx.now, limit))
        if overdue := self._overdue:
            mine = [row for row in overdue if lanes.partition(row.component, row.key) in tx.parts]
            self._overdue = [row for row in overdue if row not in mine]
            for row in mine:
                lanes.add(Address(row.component, row.key))
        if timers:
            rows = session.due_timers(timers, tx.now, max(size // len(timers), 1))
            wait = self._time.unsettled_for(int(self._config.claim_time * SECOND / 2))
            fire_due(rows, lanes, tx.now + wait if wait else None)
        if self._registry.subscribers:
            tx.see_causes()
        hungry, pages = self._hungry(session, tx.heads, tx.now), feeds.pages_of(tx)
        were_idle = [
            self._store.partition(behavior.stored, "") in tx.parts
            and feeds.feed(tx, pages, behavior, cursor, lanes, code, careful)
            for behavior, cursor in hungry
        ]
        if hungry and all(were_idle) and not tx.heads.backlog:
            self._feeds_due = tx.now + self._leisure

    def note(self, changes: Changes, now: int) -> None:
        """Take in the work that a round has made."""
        subscribers = self._registry.subscribers
        if leaves_work := changes.leaves_work():
            self._emptied = None
        if leaves_work or changes.consumed:  # A lane that empties may be fed again.
            self.wake()
        if not (changes.events and subscribers):
            return
        # Subscribers run at once for events that they want, and pass over the rest at leisure.
        kinds = {(event.component, event.type) for event in changes.events}
        if any(each.wants(*kind) for each in subscribers for kind in kinds):
            self.wake()
        else:
            self.due = min(self.due, now + self._leisure)

    def is_idle(self, session: Session) -> bool:
        """Whether nothing is runnable, or soon to be, in any process that runs our components."""
        heads = session.heads()
        if feeds.hungry(session, self._registry, heads):
            return False
        now = self._store.now()
        queues = [(name, part) for name in self._names for part in range(len(heads.versions))]
        for first in session.earliest(queues):
            if first.message is not None or (first.timer is not None and first.timer <= now):
                return False
        if session.has_pauses(self._names):
            return False
        if heads.backlog and self._recheck == 0 and self._background:
            return False
        # Work that moved between two of these queries would have been missed by both.
        return session.heads().versions == heads.versions
