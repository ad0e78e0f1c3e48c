"""The interface that the SQLite, PostgreSQL and in-memory stores implement."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager

from sagacity import clock
from sagacity.journal.appends import Guard, Miss, News
from sagacity.journal.queries import Session
from sagacity.journal.records import Changes
from sagacity.journal.writes import Transaction
from sagacity.model import Address


def partition_of(component: str, key: str, partitions: int) -> int:
    return zlib.crc32(f"{component}\0{key}".encode()) % partitions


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
        return 0 if self.partitions == 1 else partition_of(component, key, self.partitions)

    @abstractmethod
    def read(self) -> AbstractContextManager[Session]:
        """Borrow a session that sees committed data only. Any thread may call this."""

    @abstractmethod
    def news(self, address: Address, first: int, stop: int) -> News:
        """Read a stream's edition, and its first events from the sequence `first` up to `stop`."""

    @abstractmethod
    def append(self, guards: Sequence[Guard], changes: Changes) -> Miss | None:
        """Commit `changes` durably and return None, if all the guards hold.

        A `StoreUnavailable` other than `NotAppended` leaves it unknown whether the commit happened.
        The store stays usable if a signal's exception interrupts this call, or a call of `news`.
        """

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[Session]:
        """Borrow a session that sees the store as it is now, while others go on writing."""

    @abstractmethod
    def transaction(
        self, wanted: Collection[int] | None = None, needed: Collection[int] = (), spare: int = 0
    ) -> AbstractContextManager[Transaction]:
        """Begin a transaction that locks those `wanted` partitions that are free or soon become so.

        The transaction may get none of them. If `wanted` is None, it waits for every partition.
        It waits a little for the partitions `needed`, so as to get all of them together.

        A store may reserve `spare` positions as it takes the locks, to save a round trip. An event
        must have a higher position than its causes, so call `drop_spare_positions` before writing
        an event whose cause may have committed, in another partition, since the locks were taken.

        Leaving the block commits durably, if anything was written. An exception rolls back, except
        that an exception from the commit itself leaves it unknown whether the commit happened.
        """

    def compact(self) -> None:  # noqa: B027
        """Rewrite the store's files so that no bytes of removed data remain. Writers must wait."""

    def listen(self, changed: Callable[[str | None], None], role: str) -> None:  # noqa: B027
        """Call `changed` soon after another process commits, if this kind of store can tell.

        `role` is a short word for the stored work that this process does. If the other process has
        only made guarded appends, `changed` gets that process's role, and otherwise None.
        """

    @abstractmethod
    def close(self) -> None: ...
