"""The relay, which moves committed messages from the outbox to the store.

It copies the oldest rows to the store's inbox, in order, and then deletes them. Any number of
relays may do so at once, or die in between: a message's id makes its repeats harmless.

Callers wait for the copying, perhaps while they hold SQLite's write lock or the last connection
of the pool. So the copying has a connection of its own and only reads there, and a second thread
does the deleting.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sagacity.client.undelivered import Undelivered
from sagacity.components.letters import summarize
from sagacity.errors import StoreUnavailable, UsageError
from sagacity.host.host import Host
from sagacity.journal.application.database import Database, Result
from sagacity.journal.application.forks import holding_off_forks
from sagacity.journal.application.relay_connection import RelayConnection
from sagacity.journal.application.tables import Tables, outbox_ids, outbox_rows
from sagacity.journal.queries import Session
from sagacity.journal.records import Changes, InboxRow
from sagacity.model import Address, ComponentStatus
from sagacity.observability.telemetry import Telemetry

_PAGE = 200
_MOST_UNDELETED = 5 * _PAGE
"""With this many rows copied and not yet deleted, only rows that a caller waits for are copied."""
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 1.0
"""The seconds between two looks. The pause is short after a commit in this process."""


class DeliveryWait(NamedTuple):
    """A request to be told once the rows that have committed for some addresses are delivered."""

    addresses: Sequence[Address]
    give_up_at: float
    """From this time on, by the host's clock, a look that fails ends the wait."""
    then: Callable[[Exception | None], None]
    """Called once, with the error if there is one. Waits for one address end in order."""


class _Look(NamedTuple):
    """What one reading of the outbox came to."""

    number: int
    found: int
    """How many rows it saw, including those that only remain to be deleted."""
    left: set[Address] | None
    """The addresses whose rows it could not copy, or None if there were too many rows to see."""


class Relay:
    """Delivers the outbox. `start` gives it threads; without that, a simulation's host runs it."""

    def __init__(
        self, host: Host, database: Database, components: Collection[str], telemetry: Telemetry
    ) -> None:
        self._host, self._database, self._components = host, database, components
        self._telemetry, self._pid = telemetry, os.getpid()
        self.undelivered = Undelivered()
        self._connection: RelayConnection | None = None
        self._threads: list[threading.Thread] = []
        self._should_look, self._should_delete = threading.Event(), threading.Event()
        self._stopped = threading.Event()
        self._changed = threading.Condition()
        """Guards the waits and the copied ids, and announces each look at the whole outbox."""
        self._waits: deque[DeliveryWait] = deque()
        self._copied: set[int] = set()
        """The ids of the rows that are in the store, and have yet to be deleted."""
        self._last_begun = self._last_empty = self._last_failed = 0
        """The numbers of the last look, the last that found nothing, and the last that failed."""
        self._backlog = 0
        self._errors: dict[str, str] = {}
        """Why the copying fails, and why the deleting does."""

    @property
    def is_simulated(self) -> bool:
        return self._connection is None

    @property
    def error(self) -> str | None:
        return next(iter(self._errors.copy().values()), None)

    def status(self) -> ComponentStatus:
        error = self.error
        return ComponentStatus(
            "outbox", True, self._backlog, failing=int(bool(error)), reason=error
        )

    def wake(self) -> None:
        if self.is_simulated:
            self._host.offload(self._relay_in_simulation)
        self._should_look.set()

    def add_wait(self, wait: DeliveryWait) -> None:
        with self._changed:
            if self._stopped.is_set():
                raise UsageError("the runtime is closed")
            self._waits.append(wait)
        self.wake()

    def emptiness(self) -> Callable[[Session], bool]:
        """Make a check of whether the outbox has been found empty since the store last changed."""
        versions_seen: list[int] | None = None
        look = 0

        def is_empty(session: Session) -> bool:
            nonlocal versions_seen, look
            if (versions := session.heads().versions) != versions_seen:
                versions_seen, look = versions, self._last_begun
                self.wake()
            return self._last_empty > look

        return is_empty

    # Threads

    def start(self) -> None:
        self._connection = RelayConnection(self._database)
        for name, serve in ("relay", self._keep_copying), ("relay-deleter", self._keep_deleting):
            self._threads.append(threading.Thread(target=serve, name=f"sagacity-{name}"))
            self._threads[-1].daemon = True
            self._threads[-1].start()

    def flush(self, timeout: float) -> None:
        """Wait until the outbox is empty, so a short program's messages need no other process."""
        if self._threads and self._host.is_open():
            with self._changed:
                look = self._last_begun
                self.wake()
                self._changed.wait_for(
                    lambda: max(self._last_empty, self._last_failed) > look, timeout
                )

    def stop(self, timeout: float) -> None:
        if os.getpid() != self._pid:
            return
        with self._changed:
            self._stopped.set()
        self._should_look.set()
        self._should_delete.set()
        self._end_waits(lambda _: True, UsageError("the runtime closed first"))
        for thread in self._threads:
            thread.join(timeout / len(self._threads))

    def _keep_copying(self) -> None:
        assert self._connection is not None
        pause = _SHORTEST_PAUSE
        while not self._stopped.is_set():
            self._copy_all()
            self._host.look_again()  # A `drain` may be waiting for this look.
            is_woken = self._should_look.wait(pause)
            self._should_look.clear()
            pause = _SHORTEST_PAUSE if is_woken else min(2 * pause, _LONGEST_PAUSE)
        with holding_off_forks():
            self._connection.close()

    def _keep_deleting(self) -> None:
        pause = _SHORTEST_PAUSE
        while self._should_delete.wait() and not self._stopped.is_set():
            self._should_delete.clear()
            has_deleted = self._delete_copied()
            if not (has_deleted and self._copied):
                self._disconnect_deleter()
            pause = _SHORTEST_PAUSE if has_deleted else min(4 * pause, _LONGEST_PAUSE)
            if self._stopped.wait(0 if has_deleted else pause):
                break
            self._should_look.set()
        self._disconnect_deleter()

    def _disconnect_deleter(self) -> None:
        with suppress(Exception), holding_off_forks():
            self._database.disconnect()

    def _relay_in_simulation(self) -> None:
        self._copy_all()
        while self._copied and self._delete_copied():
            self._copy_all()

    # Copying

    def _copy_all(self) -> None:
        """Copy rows until none is left. Those that a caller waits for go first."""
        try:
            while self._host.is_open():
                self._serve_waits()
                if not (self._copy_oldest() or self._waits):
                    break
        except Exception as error:
            self._note_failure("copying", error)
            why = f"the outbox cannot be delivered, so this call did nothing: {summarize(error)}"
            now = self._host.clock()
            self._end_waits(lambda wait: wait.give_up_at <= now, StoreUnavailable(why))
        else:
            self._errors.pop("copying", None)

    def _serve_waits(self) -> None:
        """Deliver the rows of the oldest waits, and end each wait that has no row left."""
        addresses: set[Address] = set()
        served: dict[int, DeliveryWait] = {}
        with self._changed:
            for wait in self._waits:
                if len(addresses) >= _PAGE:
                    break
                addresses.update(wait.addresses)
                served[id(wait)] = wait
        if not addresses:
            return
        look = self._copy({each.component for each in addresses}, {each.key for each in addresses})
        if (left := look.left) is not None:
            self.undelivered.forget(look.number, addresses - left)
            self._end_waits(lambda wait: id(wait) in served and left.isdisjoint(wait.addresses))

    def _end_waits(
        self, is_over: Callable[[DeliveryWait], bool], error: Exception | None = None
    ) -> None:
        over, left, blocked = [], deque[DeliveryWait](), set[Address]()
        with self._changed:
            for wait in self._waits:
                if is_over(wait) and (error or blocked.isdisjoint(wait.addresses)):
                    over.append(wait)
                else:
                    left.append(wait)
                    blocked.update(wait.addresses)
            self._waits = left
        for wait in over:
            wait.then(error)

    def _copy_oldest(self) -> bool:
        """Copy a page of rows, and return whether there are more to copy now."""
        if len(self._copied) >= _MOST_UNDELETED:
            return False
        look = self._copy(self._components, None)
        self._backlog = look.found
        if look.left is None or look.left:
            return True
        self.undelivered.forget(look.number)
        if not look.found:
            self._errors.pop("deleting", None)  # Another relay has deleted the rows.
            with self._changed:
                self._last_empty = look.number
                self._changed.notify_all()
        return False

    def _copy(self, components: Collection[str], keys: Collection[str] | None) -> _Look:
        self._last_begun = number = self.undelivered.begin_look()
        with self._changed:
            copied = self._copied.copy()
        # Each look starts from the oldest row, because a lower id can commit after a higher one.
        found = outbox_ids(self._read, components, keys, len(copied) + _PAGE + 1)
        new = [id for id in found if id not in copied]
        rows = outbox_rows(self._read, new[:_PAGE]) if new else {}
        store, moved = self._host.store, {}
        if rows:
            parts = {id: store.partition(row.component, row.key) for id, row in rows.items()}
            with store.transaction(set(parts.values())) as tx:
                moved = {
                    id: InboxRow(0, parts[id], row.component, row.key, None, row.body, tx.now)
                    for id, row in rows.items()
                    if parts[id] in tx.parts
                }
                tx.write(Changes(queued=list(moved.values())))
            with self._changed:
                self._copied.update(moved)
            self._should_delete.set()
            self._host.look_again()
        left = {row.address for id, row in rows.items() if id not in moved}
        return _Look(number, len(found), left if len(new) <= _PAGE else None)

    def _read(self, sql: str, parameters: Sequence[Any]) -> Result:
        if self._connection is not None:
            return self._connection.run(sql, parameters)
        with self._database.transaction() as transaction:  # It must see a test's own rows.
            return transaction.run(sql, parameters)

    # Deleting

    def _delete_copied(self) -> bool:
        """Delete the rows that have been copied, and return whether that succeeded."""
        with self._changed:
            ids = sorted(self._copied)
        try:
            for first in range(0, len(ids), _MOST_UNDELETED):
                with self._database.transaction() as transaction:
                    (tables := Tables(transaction)).limit_idling(10 * _LONGEST_PAUSE)
                    tables.remove_from_outbox(ids[first : first + _MOST_UNDELETED])
        except Exception as error:
            self._note_failure("deleting", error)
            return False
        finally:
            # After a failure the rows are read again: a failover may give their ids to others.
            with self._changed:
                self._copied.difference_update(ids)
        self._errors.pop("deleting", None)
        return True

    def _note_failure(self, activity: str, error: Exception) -> None:
        if not self._errors and self._host.is_open():
            self._telemetry.trouble("outbox_stalled", error)
        self._errors[activity] = summarize(error)
        with self._changed:
            self._last_failed = self._last_begun
            self._changed.notify_all()
