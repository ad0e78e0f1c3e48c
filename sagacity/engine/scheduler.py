"""Finding the work in the store: due messages, due timers and subscribers' unread events."""

from collections.abc import Collection

from sagacity.components.protocols import RunsJobs, Subscribes
from sagacity.components.registry import Registry
from sagacity.engine.guards.timekeeper import Timekeeper
from sagacity.engine.jobs.jobs import Jobs
from sagacity.engine.jobs.leases import next_job
from sagacity.engine.lanes import feeds
from sagacity.engine.lanes.lanes import Lane, Lanes
from sagacity.engine.lanes.timers import fire_due
from sagacity.engine.lanes.user_code import UserCode
from sagacity.engine.rests import Rests
from sagacity.journal.queries import DueMessage, Session
from sagacity.journal.records import Changes, Cursor, CursorRow, Heads, Queue, is_before
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction
from sagacity.model import NEVER, SECOND, Address


class Scheduler:
    """Finds stored work for the dispatcher, and tracks when to look for more.

    Before a batch takes its locks, `survey` says which partitions have work. Under the locks,
    `gather` adds that work to a round. A queue is one component's messages or timers in one
    partition. `rests` says which work must wait briefly, so that more work shares one commit.
    """

    def __init__(
        self, store: Store, registry: Registry, time: Timekeeper, background: bool, rests: Rests
    ) -> None:
        self._rests = rests
        self._store, self._registry, self._background = store, registry, background
        self._config = registry.setup.config
        self._names = [behavior.stored for behavior in registry.running]
        self._with_jobs = {each.stored for each in registry.running if isinstance(each, RunsJobs)}
        self._time, self._poll_interval = time, int(self._config.poll_interval * SECOND)
        self._overdue: list[DueMessage] = []
        """The jobs whose leases were found to have run out, until a round visits their lanes."""
        self._recheck, self._recheck_every = 0, int(min(self._config.claim_time / 4, 1) * SECOND)
        self._has_put_off_recheck = False
        self._held_parts: set[int] = set()
        """The partitions with held lanes that this process may be able to run."""
        self.due = 0
        """The earliest time, on the store's clock, at which the store may hold work for this
        process. It is 0 when the next batch must look."""
        self._feeds_due = 0
        """Subscribers are not fed before this time, because the last feeding found no event that
        they want. `wake` resets it when such an event may have been written."""
        self._emptied: Transaction | None = None
        """The transaction, if any, that found no due message or timer and has stored none since.
        Its later rounds skip that query."""

    def wake(self) -> None:
        """Make the next batch look for stored work."""
        self.due = self._feeds_due = 0

    def sleep(self) -> None:
        """Stop looking for stored work until `wake` is called."""
        self.due = NEVER

    def forget(self) -> None:
        """Discard all that is known about when work is due, as is needed after a failed commit."""
        self.due = self._feeds_due = self._recheck = 0

    def review(self, lanes: list[Lane]) -> None:
        """After a round that has gathered work, note which components have more of it, and so
        must not rest. Begin the rest of each paced component whose job takes all its messages."""
        for lane in lanes:
            if not lane.polled or lane.is_emptied():
                continue
            if (name := lane.address.component) not in self._registry.paced:
                self._rests.note_behind(name)
            elif lane.beyond is None and len(next_job(lane)) == len(lane.entries):
                self._rests.begin(name)

    def survey(
        self, session: Session, heads: Heads, now: int, refused: Collection[str]
    ) -> set[int]:
        """Return the partitions that have work now, without taking a lock.

        `refused` names the components with no free worker slot, whose messages do not count.
        """
        store = self._store
        self.due = NEVER
        queues = [Queue(name, part) for name in self._names for part in range(store.partitions)]
        messages, timers = self._earliest(session, queues, now, refused)
        parts = {part for _, part in (*messages, *timers)}
        parts.update(store.partition(row.component, row.key) for row in self._overdue)
        for behavior, _ in self._subscribers_to_feed(session, heads, now):
            parts.add(store.partition(behavior.stored, ""))
        if self._has_put_off_recheck:
            self.due = min(self.due, now + self._recheck - store.ticks())
        if parts or self._held_parts:
            self.due = 0
        return parts | self._held_parts

    def _subscribers_to_feed(
        self, session: Session, heads: Heads, now: int
    ) -> list[tuple[Subscribes, Cursor]]:
        if (until := self._rests.feeding_until) and (left := until - self._store.ticks()) > 0:
            self.due = min(self.due, now + left)
            return []
        if 0 < self._feeds_due - now <= self._poll_interval:
            self.due = min(self.due, self._feeds_due)
            return []
        return feeds.subscribers_to_feed(session, self._registry.subscribers, heads)

    def finds_held(self, session: Session, heads: Heads) -> bool:
        """Look for lanes on hold that this process may be able to run, and return whether any
        exist.

        Such a lane was held by a different version of the code. The same check notes the jobs
        whose leases have run out. It runs only periodically, and returns False in between.
        """
        tick = self._store.ticks()
        self._has_put_off_recheck = heads.backlog and tick < self._recheck
        if self._has_put_off_recheck or not heads.backlog:
            return False
        self._recheck = tick + self._recheck_every
        self._held_parts = session.held_for_other_code(self._names, self._registry.hold)
        # Query expired leases separately. In order of due time, a dead process's jobs would be
        # reached only after the whole backlog.
        queues = [
            Queue(name, part) for name in self._with_jobs for part in range(len(heads.versions))
        ]
        self._overdue = session.overdue_claims(sorted(queues), self._store.now(), 256)
        if self._held_parts or self._overdue:
            self.wake()
        return bool(self._held_parts)

    def _earliest(
        self, session: Session, queues: list[Queue], now: int, refused: Collection[str]
    ) -> tuple[list[Queue], list[Queue]]:
        """Return the queues with a due message, and the queues with a due timer.

        Also lower `due` to the time of the earliest message or timer that is not yet due.
        """
        found: tuple[list[Queue], list[Queue]] = [], []
        for first in session.earliest(queues):
            if first.component in refused:
                continue
            message = first.message
            if message is not None and (until := self._rests.components.get(first.component)):
                message = max(message, now + until - self._store.ticks())
            for queues_due, time in zip(found, (message, first.timer), strict=True):
                if time is not None and time <= now:
                    queues_due.append(Queue(first.component, first.part))
                elif time is not None:
                    self.due = min(self.due, time)
        return found

    def gather(
        self, tx: Transaction, lanes: Lanes, jobs: Jobs, code: UserCode, careful: bool
    ) -> None:
        """Add the due work of the locked partitions to a round."""
        session, size = tx.session, lanes.size
        if self._held_parts:
            tx.release_for_code(self._names, self._registry.hold)
            self._held_parts.difference_update(tx.parts)
        messages: list[Queue] = []
        timers: list[Queue] = []
        if self._emptied is not tx:
            queues = [Queue(name, part) for name in self._names for part in tx.parts]
            messages, timers = self._earliest(session, queues, tx.now, jobs.slots.refused)
            self._emptied = None if messages or timers else tx
        if turns := [queue for queue in messages if queue.component not in self._with_jobs]:
            due = session.due_messages(turns, tx.now, share := max(size // len(turns), 1))
            lanes.add_due(due)
            self._rests.note_due(due, share, lanes)
        if with_jobs := [queue for queue in messages if queue.component in self._with_jobs]:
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
            fire_due(session, rows, lanes, tx.now + wait if wait else None)
        if self._registry.subscribers:
            tx.see_causes()
        to_feed, pages = self._subscribers_to_feed(session, tx.heads, tx.now), feeds.pages_of(tx)
        were_idle = [
            self._store.partition(behavior.stored, "") in tx.parts
            and feeds.feed(tx, pages, behavior, cursor, lanes, code, careful)
            for behavior, cursor in to_feed
        ]
        if to_feed:
            cursors = [row.positions for row in lanes.changes.rows if isinstance(row, CursorRow)]
            ends = tx.heads.positions
            self._rests.has_more_to_feed = any(is_before(at, ends) for at in cursors if at)
        if to_feed and all(were_idle) and not tx.heads.backlog:
            self._feeds_due = tx.now + self._poll_interval

    def note(self, changes: Changes, now: int) -> None:
        """Update when stored work is next due, given the changes that a round has written."""
        subscribers = self._registry.subscribers
        if leaves_work := changes.leaves_work():
            self._emptied = None
        if leaves_work or changes.consumed:
            # Consuming messages may make room to feed a subscriber more events.
            self.wake()
        if not (changes.events and subscribers):
            return
        # Feed subscribers at once if any wants a new event. Otherwise their cursors only need to
        # move past the events, which can wait for one poll interval.
        if self._are_wanted(changes):
            self.wake()
        else:
            self.due = min(self.due, now + self._poll_interval)

    def note_append(self, changes: Changes, now: int) -> int:
        """Return the microseconds until a batch must act on a lone command's messages, timers or
        events, or `NEVER` if none must. Any thread may call this."""
        if not self._background:
            return NEVER
        wait, tick = NEVER, self._store.ticks()
        if changes.events and self._registry.subscribers and self._are_wanted(changes):
            wait = self._rests.feeding_until - tick
        for message in changes.queued:
            wait = min(wait, self._rests.note_tell(message.component, tick))
        for timer in changes.timers.values():
            if timer is not None and timer.due is not None:
                wait = min(wait, timer.due - now)
        return wait

    def _are_wanted(self, changes: Changes) -> bool:
        kinds = {(event.component, event.type) for event in changes.events}
        return any(each.wants(*kind) for each in self._registry.subscribers for kind in kinds)

    def is_idle(self, session: Session, heads: Heads) -> bool:
        """Whether this process's components have nothing to do until a timer or a held lane wakes.

        Unread events, running jobs and messages that await a retry all count as work, and so do the
        timers of Sagacity's own short waits. The answer comes from the store, so it covers every
        process that runs those components, and also the components that this process leaves to
        others.
        """
        if feeds.subscribers_to_feed(session, self._registry.durable_subscribers, heads):
            return False
        now, names = self._store.now(), [each.stored for each in self._registry.durable]
        queues = [Queue(name, part) for name in names for part in range(len(heads.versions))]
        for first in session.earliest(queues):
            if first.message is not None or (first.timer is not None and first.timer <= now):
                return False
        if session.has_pauses(names):
            return False
        return not (heads.backlog and self._recheck == 0 and self._background)
