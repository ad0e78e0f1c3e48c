"""Sharing a process's workers fairly among its components.

A running job occupies a worker slot. There are `workers` slots for jobs on threads, and
`async_jobs` slots for async jobs. A free slot goes to the component that holds the fewest thread
slots. A component with no slot of a kind may always take one, even if all of that kind are taken.

The number of jobs in transactions of the application's database is limited too, so that the
application keeps most of its connections. Each component may still always run one such job.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Protocol

from sagacity.components.protocols import Job, Setup
from sagacity.engine.lanes.lanes import Lane
from sagacity.model import NEVER, Address


class Occupant(Protocol):
    """What holds a worker slot: in practice, a job's `Claim`."""

    address: Address
    job: Job


class WorkerSlots:
    """Counts the worker slots and threads that each component's jobs hold."""

    def __init__(self, setup: Setup) -> None:
        config = setup.config
        self._most_transactions = setup.database.most_jobs if setup.database else NEVER
        self._transactions: Counter[str] = Counter()
        self._sizes = {False: config.workers, True: config.async_jobs}
        self._free = dict(self._sizes)
        self._held: Counter[tuple[str, bool]] = Counter()
        self._threads: Counter[tuple[str, str]] = Counter()
        """The number of threads in use, by component and job name. A job that is lost, as by a
        timeout, gives up its worker slot, but keeps its thread until its function returns."""
        self._with_slot: set[Occupant] = set()
        self._with_thread: set[Occupant] = set()
        self.refused: set[str] = set()
        """The components whose next job found no free worker slot, or must wait while a job that is
        suspected of a crash runs alone."""

    def free_threads(self) -> int:
        return max(self._free[False], 0)

    def in_order(self, lanes: Iterable[Lane]) -> list[Lane]:
        """Sort lanes for fairness: components that would hold the fewest thread slots go first."""
        counts: Counter[str] = Counter()

        def rank(lane: Lane) -> int:
            counts[name := lane.address.component] += 1
            return self._held[name, False] + counts[name]

        return sorted(lanes, key=rank)

    def has_room(self, component: str, job: Job) -> bool:
        if (
            job.is_transactional
            and self._transactions[component]
            and self._transactions.total() >= self._most_transactions
        ):
            return False
        return self._free[job.is_async] > 0 or not self._held[component, job.is_async]

    def stuck(self, component: str, job: Job) -> int:
        """Return how many threads jobs of this name hold, if that is at least twice `workers`.

        Otherwise, and for an async job, return 0. Calls that never return pile up in this way.
        """
        threads = self._threads[component, job.name]
        return threads if not job.is_async and threads >= 2 * self._sizes[False] else 0

    def occupy(self, occupant: Occupant) -> None:
        component, job = occupant.address.component, occupant.job
        self._with_slot.add(occupant)
        self._free[job.is_async] -= 1
        self._held[component, job.is_async] += 1
        self._transactions[component] += job.is_transactional
        if not job.is_async:
            self._with_thread.add(occupant)
            self._threads[component, job.name] += 1

    def vacate(self, occupant: Occupant, *, is_stuck: bool) -> None:
        """Free a job's worker slot. With `is_stuck`, the job's thread still counts as in use."""
        component, job = occupant.address.component, occupant.job
        self.refused.clear()
        if occupant in self._with_slot:
            self._with_slot.remove(occupant)
            self._free[job.is_async] += 1
            self._held[component, job.is_async] -= 1
            self._transactions[component] -= job.is_transactional
        if not is_stuck and occupant in self._with_thread:
            self._with_thread.remove(occupant)
            self._threads[component, job.name] -= 1
