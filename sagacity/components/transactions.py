"""A job's transaction in the application's database, and the check for a restored database.

Each transaction raises a commit count in the application's database, and records there the event
that the job is for. The job's report then copies the count to the store. So:

- If a count in the database is below the store's copy, the database has lost commits.
- If the store lacks an event that the database has recorded, the store has lost commits.

The deletions of a workflow's step rows are counted too, in the store first and then in the
database. So if the database has the higher count of deletions, the store has lost commits.

A component's count is split into several counters, called slots, so that its jobs need not wait for
each other. Only counts of the current generation are compared. A rebuild, or an operator who
accepts a restore, begins a new generation in the store.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from sagacity import clock
from sagacity.components.attempts import Worker
from sagacity.components.letters import summarize
from sagacity.components.protocols import Setup
from sagacity.errors import DefinitionError, Postponed
from sagacity.journal.application.tables import CommitCount, Tables
from sagacity.journal.generations import has_lost_its_tombstone
from sagacity.journal.queries import Session
from sagacity.journal.records import DELETIONS_SLOT, CommitCountRow
from sagacity.journal.store import partition_of
from sagacity.journal.writes import Transaction
from sagacity.model import Address, SourceEvent

T = TypeVar("T")

_GENERATION = -1
"""A reserved slot number. Its row in the store holds the component's generation, not a count."""
_FEWEST_SLOTS = 8
_LONGEST_REST = 0.15


def require_database(setup: Setup, what: str) -> None:
    if setup.database is None and not setup.only_reads:
        raise DefinitionError(f"{what} is transactional, so the runtime needs database=")


def generation_of(counts: list[CommitCountRow]) -> int:
    return next((each.generation for each in counts if each.slot == _GENERATION), 0)


def next_generation(tx: Transaction, component: str) -> CommitCountRow:
    """Begin a generation. Its number follows the clock, so a restored store repeats no number."""
    generation = max(tx.now, generation_of(tx.session.commit_counts(component)) + 1)
    return CommitCountRow(component, _GENERATION, generation, 0)


def slot_of(lane: Address, partitions: int) -> int:
    """Return the slot that counts the commits of a lane's jobs."""
    # Lanes are hashed as for partitions, and the slots are a multiple of the partitions.
    # So all lanes of a slot are in one partition, whose lock guards its row in the store.
    return partition_of(*lane, partitions * math.ceil(_FEWEST_SLOTS / partitions))


def gone_back(which: str, remedy: str) -> Postponed:
    return Postponed(f"{which} has gone back in time, or is another one; {remedy}")


def has_store_gone_back(
    session: Session, component: str, generation: int, found: list[CommitCount]
) -> bool:
    """Whether the store lacks something that the database has recorded in the counts `found`.

    Begin `session` after reading `found`, so that the session sees all that came before them.
    """
    if any(each.generation > generation for each in found):
        return True
    counts = [each for each in found if each.generation == generation]
    deletions = _deletions(counts)
    if deletions and deletions > _deletions(session.commit_counts(component)):
        return True
    missing = session.missing_events([each.last_event for each in counts if each.last_event])
    return not all(has_lost_its_tombstone(session, event) for event in missing)


def _deletions(counts: Iterable[CommitCount | CommitCountRow]) -> int:
    return next((each.commits for each in counts if each.slot == DELETIONS_SLOT), 0)


class JobTransaction:
    """Runs a job's work in the application's database, and keeps the job's commit count.

    `counts` are the commit counts that the store held at some time before the job began. `remedy`
    tells an operator what to do if a restore is noticed.
    """

    def __init__(
        self, setup: Setup, component: str, lane: Address, counts: list[CommitCountRow], remedy: str
    ) -> None:
        self._database, self._component, self._lane = setup.database, component, lane
        self.generation, self._remedy = generation_of(counts), remedy
        self._in_store = [c for c in counts if c.generation == self.generation and c.slot >= 0]
        self.rows: list[CommitCountRow] = []
        """The count that the job's report is to write to the store, after the commit."""

    @contextmanager
    def open(self, worker: Worker, idle_seconds: float) -> Iterator[Tables]:
        """Run the block in a transaction.

        An error before any user code has run, or a temporary error of the database, is raised as
        `Postponed`.
        """
        if self._database is None:
            raise Postponed("this process has no database=")
        self._worker, self._has_called, self._is_calling = worker, False, False
        self._slot = slot_of(self._lane, worker.store.partitions)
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
            raise Postponed(f"the application's database: {summarize(error)}") from error
        self.rows = [CommitCountRow(self._component, self._slot, self.generation, self._commits)]
        if not transaction.is_postgres:  # Other writers poll for SQLite's lock, so leave a gap.
            time.sleep(min((clock.seconds() - began) / 2, _LONGEST_REST))

    def call(self, function: Callable[[], T]) -> T:
        """Run users' code."""
        self._has_called = self._is_calling = True
        value = function()
        self._tables.transaction.flush()
        self._is_calling = False
        return value

    def lock(self) -> None:
        """Count this commit, which locks the job's slot until the transaction ends."""
        self._commits = self._tables.count_commit(self._component, self._slot)

    def finish(self, event: SourceEvent | None) -> None:
        """Record the job's event. Call this last. It raises if a rollback has undone `lock`."""
        count = CommitCount(self._slot, self.generation, self._commits, event)
        self._tables.complete_count(self._component, count)

    def newest_generation(self) -> int:
        counts = self._tables.commit_counts(self._component)
        return max((each.generation for each in counts), default=0)

    def check(self, *, is_locked: bool) -> None:
        """Raise `Postponed` if either database lacks something that the other knows of."""
        found = self._tables.commit_counts(self._component)
        counts = [each for each in found if each.generation == self.generation]
        commits = {c.slot: c.commits - (is_locked and c.slot == self._slot) for c in counts}
        if any(commits.get(each.slot, 0) < each.commits for each in self._in_store):
            raise self.gone_back("the application's database")
        with self._worker.store.read() as session:
            if has_store_gone_back(session, self._component, self.generation, found):
                raise self.gone_back("the store")

    def gone_back(self, which: str) -> Postponed:
        return gone_back(which, self._remedy)
