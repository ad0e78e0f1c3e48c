"""The interface that the SQLite, PostgreSQL and in-memory stores implement."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager

from sagacity import clock
from sagacity.journal.queries import Session
from sagacity.journal.writes import Transaction


class Store(ABC):
    """A database that holds a journal. Addresses are hashed to partitions, each with a lock."""

    partitions: int
    found_format: int
    """The format version that the store had before this process opened, and perhaps migrated,
    it."""
    location: str
    """Where the store is, for error messages. The text never contains a password."""
    now: Callable[[], int]
    """Reads the clock that all users of this store share, in microseconds, without I/O."""
    ticks: Callable[[], int] = staticmethod(clock.ticks)
    """Reads this process's monotonic clock, which is unaffected when the shared clock jumps."""

    def partition(self, component: str, key: str) -> int:
        if self.partitions == 1:
            return 0
        return zlib.crc32(f"{component}\0{key}".encode()) % self.partitions

    @abstractmethod
    def read(self) -> AbstractContextManager[Session]:
        """Borrow a session that sees committed data only. Any thread may call this."""

    def version(self, component: str, key: str) -> int:
        """Return the version of an address's partition, which rises with every commit there."""
        with self.read() as session:
            return session.heads().versions[self.partition(component, key)]

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[Session]:
        """Borrow a session that sees the store as it is now, while others go on writing."""

    @abstractmethod
    def transaction(
        self, wanted: Collection[int] | None = None
    ) -> AbstractContextManager[Transaction]:
        """Begin a transaction that locks those `wanted` partitions that are free or soon become so.

        The transaction may get none of them. If `wanted` is None, it waits for every partition.

        Leaving the block commits durably, if anything was written. An exception rolls back, except
        that an exception from the commit itself leaves it unknown whether the commit happened.
        """

    def compact(self) -> None:  # noqa: B027
        """Rewrite the store's files so that no bytes of removed data remain. Writers must wait."""

    def listen(self, changed: Callable[[], None]) -> None:  # noqa: B027
        """Call `changed` soon after another process commits, if this kind of store can tell."""

    @abstractmethod
    def close(self) -> None: ...
