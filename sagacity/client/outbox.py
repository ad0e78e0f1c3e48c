"""Messages that are sent in the application's own transaction, and the relay that delivers them.

A relay moves the oldest rows to the store's inbox, in order, and then deletes them. Any number may
do so at once, or die in between: a message's id makes its repeats harmless.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sagacity import limits
from sagacity.components.letters import describe
from sagacity.components.protocols import Behavior
from sagacity.components.registry import Registry
from sagacity.errors import UsageError
from sagacity.host.host import Host
from sagacity.journal.application.database import Database, OutboxRow
from sagacity.journal.application.forks import gate_for_forks, holding_off_forks
from sagacity.journal.application.tables import Tables
from sagacity.journal.queries import Session
from sagacity.journal.records import Changes, InboxRow, encode_message
from sagacity.journal.store import Store
from sagacity.metadata import packed
from sagacity.model import TELL, ComponentStatus, Id, Message, Metadata
from sagacity.observability.telemetry import Telemetry

NAME = "sagacity.outbox"
_PAGE = 200
_SOONEST, _LATEST = 0.002, 1.0
"""The seconds between two looks. They are close after a commit in this process."""


class Outbox:
    """In a simulation, the host runs its relay. Otherwise call `start`, which gives it a thread."""

    def __init__(self, host: Host, store: Store, registry: Registry, telemetry: Telemetry) -> None:
        self._host, self._store, self._telemetry = host, store, telemetry
        self._database, self._components = registry.setup.database, [*registry.by_stored]
        self._thread: threading.Thread | None = None
        self._woken, self._is_stopping = threading.Event(), False
        self._looks = self._last_empty = self._backlog = 0
        """How many looks have begun, and the number of the last that found nothing."""
        self.error: str | None = None

    def put(
        self,
        within: object,
        behavior: Behavior,
        key: str,
        encoded: tuple[str, bytes, Any],
        command_id: Id | None = None,
        correlation_id: Id | None = None,
        expected_sequence: int | None = None,
        metadata: Metadata | None = None,
        timeout: object = None,
    ) -> None:
        self._host.check()
        if self._database is None:
            raise UsageError("within= needs Runtime(database=), whose relay delivers the message")
        new = self._host.new_id()
        id = limits.optional_id(command_id, "command_id") or new
        correlation = limits.optional_id(correlation_id, "correlation_id") or new
        message = Message(
            behavior.stored, key, TELL, id, *encoded[:2], correlation, self._store.now()
        )
        if expected_sequence is not None:
            message.expected_sequence = limits.checked_sequence(expected_sequence)
        message.metadata = packed(metadata)
        message.revision = behavior.revision.number if behavior.revision else 0
        message.trace = self._telemetry.caller_trace() if self._telemetry.tracing else None
        row = OutboxRow(behavior.stored, key, encode_message(message))
        self._database.add_to_outbox(within, row, self.wake)
        if self._thread is None:  # A test's own transaction may never commit.
            self.wake()

    def wake(self) -> None:
        if self._thread is None:
            self._host.offload(self._relay)
        self._woken.set()

    def emptiness(self) -> Callable[[Session], bool]:
        """Says whether it was found empty since the store last changed."""
        seen: list[int] | None = None
        looks = 0

        def is_empty(session: Session) -> bool:
            nonlocal seen, looks
            if (versions := session.heads().versions) != seen:
                seen, looks = versions, self._looks
                self.wake()
            return self._last_empty > looks

        return is_empty if self._database else lambda _: True

    def status(self) -> dict[str, ComponentStatus]:
        status = ComponentStatus("outbox", True, self._backlog, reason=self.error)
        status.failing = int(self.error is not None)
        return {NAME: status} if self._database else {}

    def start(self) -> None:
        if self._database is not None:
            gate_for_forks()  # A fork may come before the thread's first look.
            self._thread = threading.Thread(target=self._serve, name="sagacity-relay", daemon=True)
            self._thread.start()

    def stop(self, timeout: float) -> None:
        """It takes a last look, so that a short program's messages need no other process."""
        if self._thread is not None and self._host.is_open():
            self._is_stopping = True
            self._woken.set()
            self._thread.join(timeout)

    def _serve(self) -> None:
        pause, is_last = _SOONEST, False
        while not is_last:
            is_last = self._is_stopping
            self._relay()
            self._host.look_again()  # A `drain` may be waiting for this.
            is_woken = self._is_stopping or self._woken.wait(pause)
            self._woken.clear()
            pause = _SOONEST if is_woken else min(2 * pause, _LATEST)
        self._disconnect()

    def _relay(self) -> None:
        assert self._database is not None
        try:
            while self._host.is_open() and self._move_page(self._database):
                pass
        except Exception as error:
            if self.error is None:
                self._telemetry.trouble("outbox_stalled", error)
            self.error = describe(error)[0]
            self._disconnect()
        else:
            self.error = None

    def _disconnect(self) -> None:
        with suppress(Exception), holding_off_forks():
            assert self._database is not None
            self._database.disconnect()

    def _move_page(self, database: Database) -> bool:
        self._looks = look = self._looks + 1
        with database.transaction() as transaction:
            rows = Tables(transaction).outbox(self._components, _PAGE)
        self._backlog = len(rows)
        if not rows:
            self._last_empty = look
            return False
        parts = {id: self._store.partition(row.component, row.key) for id, row in rows.items()}
        with self._store.transaction(set(parts.values())) as tx:
            moved = {
                id: InboxRow(0, parts[id], row.component, row.key, None, row.body, tx.now)
                for id, row in rows.items()
                if parts[id] in tx.parts
            }
            tx.write(Changes(queued=list(moved.values())))
        if moved:
            self._host.look_again()
            with database.transaction() as transaction:
                (tables := Tables(transaction)).limit_idling(_LATEST * 10)
                tables.remove_from_outbox(moved)
        return True
