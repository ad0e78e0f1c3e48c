"""One process's view of the shared store, with the faults that its schedule puts there."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from sagacity.errors import StoreUnavailable
from sagacity.journal.queries import Session
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction

if TYPE_CHECKING:
    from sagacity.testing.process import Process


class Killed(BaseException):
    """Unwinds code whose process has crashed, or whose simulation has failed."""


class SimulatedOutage(StoreUnavailable):
    pass


class FaultyStore(Store):
    def __init__(self, process: "Process") -> None:
        self._process = process
        self._world = process.world
        self._store = store = process.world.store
        self.partitions, self.location = store.partitions, store.location
        self.now = lambda: process.world.now

    def read(self) -> AbstractContextManager[Session]:
        if self._world.choices.strikes("read_error"):
            raise SimulatedOutage(self._process.tell("store error on a read"))
        return self._store.read()

    snapshot = read

    @contextmanager
    def transaction(self, wanted: Collection[int] | None = None) -> Iterator[Transaction]:
        process, strikes = self._process, self._world.choices.strikes
        self._world.race(process)
        with self._store.transaction(wanted) as transaction:
            yield transaction
            if not transaction.wrote:
                return
            turns = process.tell_turns()
            undone = f", which undoes the last {turns}" if turns else ""
            if strikes("crash_before_commit"):
                raise Killed(f"crash before commit{undone}")
            if strikes("write_error"):
                raise SimulatedOutage(process.tell(f"store error before commit{undone}"))
        process.committed()
        if strikes("crash_after_commit"):
            raise Killed("crash after commit")
        if strikes("unknown_commit"):
            raise SimulatedOutage(process.tell("the commit succeeds, but reports an error"))

    def close(self) -> None:
        """The store outlives each process."""
