"""Counting a process's worker slots, which its jobs and attempts occupy while they run.

There is a pool of `workers` slots for work on threads, and a pool of `async_jobs` slots for async
work. A component with no slot of a pool may always take one, even if the pool is full.

Work in a transaction of the application's database takes a slot of a third pool, as well as a
thread's slot. That pool is small, so that the application keeps most of its connections.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

from sagacity.components.attempts import exhausted
from sagacity.components.protocols import Setup
from sagacity.engine.lanes.lanes import Lane
from sagacity.errors import WorkersExhausted
from sagacity.model import ASYNC, NEVER, THREAD, TRANSACTION
from sagacity.observability.telemetry import Telemetry


class WorkerSlots:
    """Counts the worker slots that each component holds, and the threads of its lost attempts."""

    def __init__(self, setup: Setup, telemetry: Telemetry) -> None:
        config, self._telemetry = setup.config, telemetry
        transactions = setup.database.most_jobs if setup.database else NEVER
        self.sizes = {THREAD: config.workers, ASYNC: config.async_jobs, TRANSACTION: transactions}
        self.free = dict(self.sizes)
        self.held: dict[str, dict[str, int]] = {pool: defaultdict(int) for pool in self.sizes}
        """For each pool, how many slots each component holds."""
        self.lost: Counter[tuple[str, str]] = Counter()
        """By component and function, how many lost attempts keep a thread although they have given
        up their slots. A thread cannot be stopped, so calls that never return pile up here."""
        self.refused: set[str] = set()
        """The components whose next job found no free worker slot, or must wait while a job that is
        suspected of a crash runs alone."""
        self.rivals: dict[str, str] = {}
        """The components with which workflows must share a pool, each with that pool: `THREAD` or
        `ASYNC`. A component is a rival from the time its job finds no free slot until the first
        round after the refusal is lifted, in which runs have their turns before jobs start."""
        self.has_freed = False
        """Whether a slot has come free since `Jobs.lift_refusals` last looked."""

    def is_empty(self) -> bool:
        return self.free == self.sizes

    def in_order(self, lanes: Iterable[Lane]) -> list[Lane]:
        """Sort lanes for fairness: components that would hold the fewest thread slots go first."""
        counts: Counter[str] = Counter()

        def rank(lane: Lane) -> int:
            counts[name := lane.address.component] += 1
            return self.held[THREAD][name] + counts[name]

        return sorted(lanes, key=rank)

    def room(self, component: str, pool: str) -> int:
        """How many more slots of a pool the component may take."""
        room = self.free[pool]
        if room <= 0:
            room = 0 if self.held[pool].get(component) else 1
        return min(room, self.room(component, THREAD)) if pool == TRANSACTION else room

    def refuse(self, component: str, pool: str) -> None:
        """Note that a component's next job has found no free slot of a pool."""
        self.refused.add(component)
        self.rivals[component] = ASYNC if pool == ASYNC else THREAD

    def forget_rivals(self) -> None:
        """Keep only the rivals that are still refused. The others have had a chance of a slot."""
        if self.rivals:
            self.rivals = {name: pool for name, pool in self.rivals.items() if name in self.refused}

    def rivals_for(self, pool: str) -> list[str]:
        return [name for name, wanted in self.rivals.items() if wanted == pool]

    def take(self, component: str, pool: str) -> None:
        self.free[pool] -= 1
        self.held[pool][component] += 1
        if pool == TRANSACTION:
            self.take(component, THREAD)

    def give(self, component: str, pool: str) -> None:
        self.free[pool] += 1
        self.held[pool][component] -= 1
        self.has_freed = True
        if pool == TRANSACTION:
            self.give(component, THREAD)

    def stuck(self, component: str, name: str) -> int:
        """How many threads the lost attempts of a function keep, if that is twice `workers` or
        more. Otherwise 0."""
        threads = self.lost.get((component, name), 0)
        return threads if threads >= 2 * self.sizes[THREAD] else 0

    def count_lost(self, component: str, name: str, change: int) -> None:
        """Note that a lost attempt keeps its thread, or with a `change` of -1 has freed it."""
        self.lost[component, name] += change
        if not self.lost[component, name]:
            del self.lost[component, name]
        if change > 0 and self.lost[component, name] == 2 * self.sizes[THREAD]:
            error = WorkersExhausted(exhausted(name, self.lost[component, name]))
            self._telemetry.trouble("workers_exhausted", error, component)
