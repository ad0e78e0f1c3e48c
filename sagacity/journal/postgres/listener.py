"""What a PostgreSQL store does between commits: tell the other processes, and vacuum its queues.

Nothing depends on either. Polling finds what a lost notification would have announced, and
autovacuum gets to the queues in the end.
"""

import contextlib
import selectors
import socket
import threading
import time
from collections.abc import Callable

import psycopg

from sagacity.errors import StoreUnavailable
from sagacity.interrupts import ignore_errors
from sagacity.journal.postgres.connection import LONG_WORK, run_long
from sagacity.journal.postgres.statements import statement
from sagacity.journal.postgres.url import Target
from sagacity.journal.postgres.wire import Selector, Wire

_GAP = 0.005
"""The seconds over which commits share one notification, sent or heard."""
_APPEND_GAP = 0.025
"""The seconds over which guarded appends share one notification. One for each halves their rate."""
_SWEEP_AFTER_ROWS = 20_000
_CHURNING = (
    *("inbox", "timers", "partition_heads", "cursors"),
    *("permits", "leases", "holds", "queued_runs", "item_heads"),
)


class Listener:
    """A thread that sends and hears notifications of commits, and vacuums the queues.

    `name` tells this process's notifications from others'. See `Store.listen` for the rest.
    """

    def __init__(
        self, target: Target, name: str, role: str, changed: Callable[[str | None], None]
    ) -> None:
        self._target, self._name, self._role, self._changed = target, name, role, changed
        self._has_news = self._has_appends = False
        self._dead_rows = 0
        self._next_sweep = 0.0
        self._stopped = threading.Event()
        self._wakeups, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._thread = threading.Thread(target=self._serve, name="sagacity-listener", daemon=True)
        self._thread.start()

    def committed(self, dead_rows: int) -> None:
        self._dead_rows += dead_rows
        if not self._has_news:
            self._has_news = True
            self._wake()

    def appended(self, dead_rows: int) -> None:
        self._dead_rows += dead_rows
        if not self._has_appends:
            self._has_appends = True
            self._wake()

    def stop(self) -> None:
        self._stopped.set()
        self._wake()
        self._thread.join(0.2)

    def _wake(self) -> None:
        with ignore_errors():  # The socket may be full, or closed.
            self._waker.send(b".")

    def _serve(self) -> None:
        pause = 0.0
        with self._wakeups, self._waker:
            while not self._stopped.wait(pause):
                pause = min(2 * pause + 0.05, 2.0)
                with (
                    contextlib.suppress(StoreUnavailable, psycopg.Error),
                    contextlib.closing(Wire(self._target)) as wire,
                ):
                    if wire.is_direct:  # A pooler would pass the subscription to another client.
                        wire.send([statement(f'LISTEN "{self._target.schema}"')])
                    self._attend(wire)

    def _attend(self, wire: Wire) -> None:
        # A NOTIFY inside a commit would make all commits of the server take turns at the disk.
        notify = f'NOTIFY "{self._target.schema}", '
        of_commits = statement(f"{notify} '{self._name}'")
        of_appends = statement(f"{notify} '{self._name} {self._role}'")
        next_for_appends, was_ignorable = 0.0, False
        with Selector() as selector:
            selector.register(wire.socket, selectors.EVENT_READ)
            selector.register(self._wakeups, selectors.EVENT_READ)
            while True:
                is_stopping = self._stopped.is_set()
                # A process that is closing leaves the work that its appends made to the others,
                # which may have ignored the notification of those appends.
                if self._has_news or (is_stopping and (self._has_appends or was_ignorable)):
                    self._has_news = self._has_appends = was_ignorable = False
                    wire.send([of_commits])
                    self._sweep(wire)
                elif self._has_appends and time.monotonic() >= next_for_appends:
                    self._has_appends, was_ignorable = False, True
                    wire.send([of_appends])
                    next_for_appends = time.monotonic() + _APPEND_GAP
                    self._sweep(wire)
                if is_stopping:
                    return
                self._hear(wire)
                if self._stopped.wait(_GAP):
                    continue
                patience = (
                    max(next_for_appends - time.monotonic(), 0) if self._has_appends else None
                )
                if any(key.fileobj is self._wakeups for key, _ in selector.select(patience)):
                    self._wakeups.recv(4096)

    def _hear(self, wire: Wire) -> None:
        wire.pg.consume_input()
        for text in {note.extra.decode() for note in iter(wire.pg.notifies, None)}:
            name, _, role = text.partition(" ")
            if name != self._name:
                self._changed(role or None)

    def _sweep(self, wire: Wire) -> None:
        """Vacuum the queues. Polls scan every consumed row until then, and autovacuum is slow."""
        started = time.monotonic()
        if self._dead_rows < _SWEEP_AFTER_ROWS or started < self._next_sweep:
            return
        self._dead_rows = 0
        tables = ", ".join(f'"{self._target.schema}".{table}' for table in _CHURNING)
        sql = f"VACUUM (SKIP_LOCKED, INDEX_CLEANUP true, TRUNCATE false) {tables}"
        run_long(wire, statement(sql), LONG_WORK)
        self._next_sweep = started + 20 * (time.monotonic() - started)
