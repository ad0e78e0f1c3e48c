"""Keeping older code away from the runs of a newer workflow revision, during a rolling deploy.

The older process puts such a run's lane on hold. A newer process that sees a held lane runs it,
and writes a heartbeat: it changes the `beat` of its revision's row. If no heartbeat comes for
`claim_time`, the older process runs the lane itself. Until then it also leaves the newer runs that
wait for a worker in their queues. A process that does no background work, or is closing, writes no
heartbeats, since it would never run the lane.
"""

from collections.abc import Collection

from sagacity.components.protocols import Revision
from sagacity.components.registry import Registry
from sagacity.engine.guards.timekeeper import Timekeeper
from sagacity.engine.lanes.lanes import Entry, Lane
from sagacity.engine.lanes.unit_of_work import UnitOfWork
from sagacity.journal import inbox
from sagacity.journal.queries import Session
from sagacity.journal.records import Changes, RevisionRow
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction
from sagacity.model import NEVER, SECOND


class Revisions:
    """Holds lanes for newer workflow revisions, and writes heartbeats for this process's own."""

    def __init__(
        self, store: Store, registry: Registry, time: Timekeeper, background: bool
    ) -> None:
        self._time = time
        self._patience = int(registry.setup.config.claim_time * SECOND)
        newer = [each for each in registry.revisions() if each.number and background]
        self._parts = {each: store.partition(each.component, "") for each in newer}
        self._owed: dict[Revision, int] = {}
        """The revisions that need a heartbeat, each with the partition to write it in."""
        self._last_beat = time.ticks()
        self._heard: dict[tuple[str, int], tuple[list[int], int]] = {}
        """By component and revision number: the last heartbeats seen from that revision and later
        ones, and the tick at which they were first seen."""
        self._deferring: dict[str, tuple[int, int]] = {}
        """For each workflow whose newer code may be alive: this process's revision number, and the
        tick at which to doubt that."""
        self.next_doubt = NEVER

    def __bool__(self) -> bool:
        """Whether this process has heartbeats to write: some revision that it runs is not the first
        that the store has seen of its workflow."""
        return bool(self._parts)

    def defers(self, session: Session, lane: Lane, entry: Entry, work: UnitOfWork) -> bool:
        """Hold the lane and return True if its next message is for newer code that may be alive."""
        behavior, state = lane.behavior, lane.actor.state if lane.actor else None
        revision, needed = behavior.revision, behavior.revision_for(entry.message, state)
        if revision is None or needed <= revision.number:
            return False
        rows = session.revisions()
        beats = [r.beat for r in rows if r.component == revision.component and r.place >= needed]
        last_beats, heard_at = self._heard.get((revision.component, needed), (None, 0))
        if last_beats != beats:
            heard_at = self._time.ticks()
            self._heard[revision.component, needed] = beats, heard_at
        wait = max(heard_at, self._time.steady_since) + self._patience - self._time.ticks()
        if wait > 0:
            note = "a newer definition of the workflow has this run, and its process may be alive"
            inbox.hold_for_code(entry.row_to_write(), work.hold_for_code, note, work.now + wait)
            self._deferring[revision.component] = revision.number, self._time.ticks() + wait
            self.next_doubt = min(self.next_doubt, self._time.ticks() + wait)
        return wait > 0

    def highest_to_take(self, workflow: str) -> int:
        """The highest revision number whose runs this process should take out of a queue."""
        return self._deferring[workflow][0] if workflow in self._deferring else NEVER

    def doubt(self, tick: int) -> None:
        """Stop leaving queued runs to the newer code whose last known heartbeat is too old.

        The next such run that is taken goes through `defers`, which reads the heartbeats again.
        """
        self._deferring = {name: each for name, each in self._deferring.items() if each[1] > tick}
        self.next_doubt = min((until for _, until in self._deferring.values()), default=NEVER)

    def owe_beats(self) -> None:
        """Schedule a heartbeat for each of this process's revisions."""
        self._owed, self._last_beat = dict(self._parts), self._time.ticks()

    def show_life(self) -> None:
        """Schedule heartbeats if none was scheduled lately, even if no lane is on hold.

        An older process that has heard no heartbeat for `claim_time` runs the lanes itself and
        holds none. Without these heartbeats it would never learn that this process is alive.
        """
        if self._time.ticks() - self._last_beat > self._patience // 2:
            self.owe_beats()

    def parts(self) -> Collection[int]:
        return self._owed.values()

    def beat(self, tx: Transaction) -> None:
        """Write the scheduled heartbeats. If the commit fails, the held lanes trigger new ones."""
        for each in [each for each, part in self._owed.items() if part in tx.parts]:
            del self._owed[each]
            tx.write(Changes(rows=[RevisionRow(each.component, each.digest, each.number, tx.now)]))
