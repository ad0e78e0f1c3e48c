"""The PostgreSQL store: partitions whose row locks let processes work side by side."""

import os
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from sagacity.errors import StoreUnavailable, UsageError
from sagacity.journal.postgres.connection import Clock, PostgresSession
from sagacity.journal.postgres.listener import Listener
from sagacity.journal.postgres.locks import Locks, SignedTransaction
from sagacity.journal.postgres.schema import prepare
from sagacity.journal.postgres.statements import statement
from sagacity.journal.postgres.url import parse
from sagacity.journal.store import Store
from sagacity.journal.writes import Session, Transaction

_READERS = 4
_SNAPSHOT = statement("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")


class PostgresStore(Store):
    def __init__(self, url: str, *, create: bool = True) -> None:
        self._target = target = parse(url)
        self.location = target.location
        self._pid = os.getpid()
        self._clock = Clock()
        self.now = self._clock.now
        self._closed = threading.Event()
        self._readers = threading.Semaphore(_READERS)
        self._pool_lock = threading.Lock()
        self._idle: list[PostgresSession] = []
        self._busy: set[PostgresSession] = set()
        self._chores: Listener | None = None
        self._keeper = threading.Thread(target=self._keep, name="sagacity-lease", daemon=True)
        self._keeper.start()
        try:
            with self._session() as session:
                self.partitions = prepare(session, target, create=create)
        except BaseException:
            self.close()
            raise
        self._locks = Locks(self.partitions, target.lease)

    def _check(self) -> None:
        if os.getpid() != self._pid:
            raise UsageError("this store was opened before the process forked; open it again")
        if self._closed.is_set():
            raise StoreUnavailable(f"store {self.location} is closed")

    @contextmanager
    def _session(self) -> Iterator[PostgresSession]:
        self._check()
        with self._pool_lock:
            session = self._idle.pop() if self._idle else PostgresSession(self._target, self._clock)
            self._busy.add(session)
        try:
            yield session
        finally:
            try:
                session.end()
            finally:
                with self._pool_lock:
                    self._busy.remove(session)
                    if self._closed.is_set():
                        session.close()
                    else:
                        self._idle.append(session)

    @contextmanager
    def read(self) -> Iterator[Session]:
        self._check()
        with self._readers, self._session() as session:
            yield session

    @contextmanager
    def snapshot(self) -> Iterator[Session]:
        """Borrow a session that sees the store as it is now, while others go on writing."""
        with self._session() as session:
            session.begin(how=_SNAPSHOT)
            yield session

    @contextmanager
    def transaction(self, wanted: Collection[int] | None = None) -> Iterator[Transaction]:
        """If every wanted partition stays busy it locks none, so that one slow or frozen process
        does not keep the caller from work that has arrived for the others."""
        with self._session() as session:
            parts = self._take_all(session) if wanted is None else self._locks.take(session, wanted)
            transaction = SignedTransaction(session, parts, self.now())
            transaction.writer = self._locks.writer
            yield transaction
            if transaction.wrote:
                transaction.seal()
            session.commit()
            if transaction.wrote and self._chores and session.wire:
                self._chores.committed(session.wire.dead_rows)
                session.wire.dead_rows = 0

    def _take_all(self, session: PostgresSession) -> list[int]:
        patience = 1.0
        while not (parts := self._locks.take_all(session, patience)):
            self._check()
            patience = min(patience + 1, 2 * self._target.lease)
        return parts

    def _keep(self) -> None:
        """Renew the lease of each open transaction, which a slow handler may hold for long."""
        while not self._closed.wait(self._target.lease / 5):
            with self._pool_lock:
                wires = [session.wire for session in self._busy if session.wire]
            for wire in wires:
                wire.ping()

    def listen(self, changed: Callable[[], None]) -> None:
        self._chores = Listener(self._target, str(self._locks.writer), changed)

    def close(self) -> None:
        if os.getpid() != self._pid or self._closed.is_set():
            return
        with self._pool_lock:
            self._closed.set()
            idle, self._idle = self._idle, []
        for session in idle:
            session.close()
        if self._chores:
            self._chores.stop()
        self._keeper.join(0.2)
