"""A job's transaction in the application's database, and the check that neither has gone back.

Each transaction moves a mark there: a count of commits, and the event that the job is for. The
job's report copies the count to the store. So the database has lost commits if a count there is
below the store's, and the store has if it lacks a mark's event. A generation, which only the store
raises, says which marks count.
"""

import math
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from sagacity import clock
from sagacity.components.letters import describe
from sagacity.components.protocols import Setup, Worker
from sagacity.errors import DefinitionError, Postponed
from sagacity.journal.application.tables import Mark, Tables
from sagacity.journal.records import CommitCountRow
from sagacity.journal.writes import Transaction
from sagacity.model import Address, SourceEvent

T = TypeVar("T")

_GENERATION = -1
"""The slot of the row in the store that holds only that."""
_FEWEST_SLOTS = 8
_LONGEST_REST = 0.15


def require_database(setup: Setup, what: str) -> None:
    if setup.database is None and not setup.only_reads:
        raise DefinitionError(f"{what} is transactional, so the runtime needs database=")


def generation_of(marks: list[CommitCountRow]) -> int:
    return next((each.generation for each in marks if each.slot == _GENERATION), 0)


def next_generation(tx: Transaction, component: str) -> CommitCountRow:
    """It follows the clock, so that a store which has gone back still comes to a new one."""
    generation = max(tx.now, generation_of(tx.session.commit_counts(component)) + 1)
    return CommitCountRow(component, _GENERATION, generation, 0)


class JobTransaction:
    """`marks` are the store's as the job was claimed. `remedy` is for after a restore."""

    def __init__(
        self, setup: Setup, component: str, lane: Address, marks: list[CommitCountRow], remedy: str
    ) -> None:
        self._database, self._component, self._lane = setup.database, component, lane
        self.generation, self._remedy = generation_of(marks), remedy
        self._known = [each for each in marks if each.generation == self.generation]
        self.rows: list[CommitCountRow] = []
        """What its report is to write, once it has committed."""

    @contextmanager
    def open(self, worker: Worker, idle_seconds: float) -> Iterator[Tables]:
        """A failure that is no fault of users' code is raised as `Postponed`."""
        if self._database is None:
            raise Postponed("this process has no database=")
        self._worker, self._has_called, self._is_calling = worker, False, False
        # Only the holder of one partition's lock writes a slot's row in the store.
        partitions = worker.store.partitions
        slots = partitions * math.ceil(_FEWEST_SLOTS / partitions)
        self._slot = zlib.crc32("\0".join(self._lane).encode()) % slots
        try:
            with self._database.transaction() as transaction:
                self._tables, began = Tables(transaction), clock.seconds()
                self._tables.limit_idling(idle_seconds)
                yield self._tables
        except Exception as error:
            if isinstance(error, Postponed):
                raise
            if self._has_called and not self._database.is_passing(error, self._is_calling):
                raise
            raise Postponed(f"the application's database: {describe(error)[0]}") from error
        self.rows = [CommitCountRow(self._component, self._slot, self.generation, self._commits)]
        if not transaction.is_postgres:  # SQLite's writers poll for its lock, and need a chance.
            time.sleep(min((clock.seconds() - began) / 2, _LONGEST_REST))

    def call(self, function: Callable[[], T]) -> T:
        """Run users' code."""
        self._has_called = self._is_calling = True
        value = function()
        self._tables.transaction.flush()
        self._is_calling = False
        return value

    def lock(self) -> None:
        self._commits = self._tables.lock_mark(self._component, self._slot)

    def mark(self, witness: SourceEvent | None) -> None:
        """Call this last, with the lock. It also shows that the transaction is still sound."""
        self._tables.set_mark(self._component, self._slot, self._commits, self.generation, witness)

    def newest_generation(self) -> int:
        return max((each.generation for each in self._tables.marks(self._component)), default=0)

    def check(self, *, is_locked: bool) -> None:
        """Raise `Postponed` if either database lacks something that the other knows of."""
        found = self._tables.marks(self._component)
        marks = [each for each in found if each.generation == self.generation]
        commits = {m.slot: m.commits - (is_locked and m.slot == self._slot) for m in marks}
        if any(commits.get(each.slot, 0) < each.commits for each in self._known):
            raise self.gone_back("the application's database")
        if any(each.generation > self.generation for each in found) or not self._has_all(marks):
            raise self.gone_back("the store")

    def _has_all(self, marks: list[Mark]) -> bool:
        witnesses = [each.witness for each in marks if each.witness]
        with self._worker.store.read() as session:
            return session.has_events(witnesses)

    def gone_back(self, which: str) -> Postponed:
        return Postponed(f"{which} has gone back in time, or is another one; {self._remedy}")
