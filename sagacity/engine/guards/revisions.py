"""In a rolling deploy, older code leaves alone what a newer revision of a workflow has touched.

It holds such a lane. A newer process that sees a held lane takes it if it can, and either way
changes its revision's `beat`. If no beat comes for `claim_time`, the older code goes on.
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
from sagacity.model import SECOND


class Revisions:
    def __init__(self, store: Store, registry: Registry, time: Timekeeper) -> None:
        self._time = time
        self._patience = int(registry.setup.config.claim_time * SECOND)
        newer = [each for each in registry.revisions() if each.number]
        self._parts = {each: store.partition(each.component, "") for each in newer}
        self._owed: dict[Revision, int] = {}
        self._last_beat = time.ticks()
        self._heard: dict[tuple[str, int], tuple[list[int], int]] = {}
        """By component and place: the beats last seen from there on, and the tick of that."""

    def __bool__(self) -> bool:
        """Whether this code is newer than some other."""
        return bool(self._parts)

    def defers(self, session: Session, lane: Lane, entry: Entry, work: UnitOfWork) -> bool:
        """Hold the lane if its next message is for newer code that may be alive."""
        behavior, state = lane.behavior, lane.actor.state if lane.actor else None
        revision, place = behavior.revision, behavior.revision_for(entry.message, state)
        if revision is None or place <= revision.number:
            return False
        rows = session.revisions()
        beats = [r.beat for r in rows if r.component == revision.component and r.place >= place]
        heard = self._heard.get((revision.component, place))
        if heard is None or heard[0] != beats:
            heard = self._heard[revision.component, place] = beats, self._time.ticks()
        wait = max(heard[1], self._time.steady_since) + self._patience - self._time.ticks()
        if wait > 0:
            note = "a newer definition of the workflow has this run, and its process may be alive"
            inbox.hold_for_code(entry.row_to_write(), work.hold_for_code, note, work.now + wait)
        return wait > 0

    def owe_beats(self) -> None:
        self._owed, self._last_beat = dict(self._parts), self._time.ticks()

    def show_life(self) -> None:
        """Older code that has taken this process for dead holds no lane to ask for a beat."""
        if self._time.ticks() - self._last_beat > self._patience // 2:
            self.owe_beats()

    def parts(self) -> Collection[int]:
        return self._owed.values()

    def beat(self, tx: Transaction) -> None:
        """One that is lost with its batch is made up for, as the lanes are then still held."""
        for each in [each for each, part in self._owed.items() if part in tx.parts]:
            del self._owed[each]
            tx.write(Changes(rows=[RevisionRow(each.component, each.digest, each.number, tx.now)]))
