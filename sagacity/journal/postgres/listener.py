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
from sagacity.journal.postgres.connection import LONG_WORK, run_long
from sagacity.journal.postgres.statements import statement
from sagacity.journal.postgres.url import Target
from sagacity.journal.postgres.wire import Selector, Wire

_GAP = 0.005
"""The seconds over which commits share one notification, sent or heard."""
_SWEEP_AFTER_ROWS = 20_000
_CHURNING = ("inbox", "timers", "partition_heads", "cursors", "permits")


class Listener:
    """A thread that sends and hears notifications of commits, and vacuums the queues."""

    def __init__(self, target: Target, name: str, changed: Callable[[], None]) -> None:
        self._target = target
        self._name = name
        self._changed = changed
        self._has_news = False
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

    def stop(self) -> None:
        self._stopped.set()
        self._wake()
        self._thread.join(0.2)

    def _wake(self) -> None:
        with contextlib.suppress(OSError):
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
        notify = statement(f"NOTIFY \"{self._target.schema}\", '{self._name}'")
        with Selector() as selector:
            selector.register(wire.socket, selectors.EVENT_READ)
            selector.register(self._wakeups, selectors.EVENT_READ)
            while True:
                if self._has_news:
                    self._has_news = False
                    wire.send([notify])
                    self._sweep(wire)
                wire.pg.consume_input()
                if {note.extra.decode() for note in iter(wire.pg.notifies, None)} - {self._name}:
                    self._changed()
                if self._stopped.wait(_GAP):
                    return
                if any(key.fileobj is self._wakeups for key, _ in selector.select()):
                    self._wakeups.recv(4096)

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
