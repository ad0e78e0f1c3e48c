"""The PostgreSQL store, in which a row lock for each partition lets processes work in parallel."""

import os
import queue
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

from sagacity.errors import StoreUnavailable, UsageError
from sagacity.interrupts import borrow, signal_safe
from sagacity.journal.appends import Guard, Miss, News
from sagacity.journal.postgres import appends, compaction
from sagacity.journal.postgres.calls import Calls
from sagacity.journal.postgres.connection import Clock, PostgresConnection
from sagacity.journal.postgres.listener import Listener
from sagacity.journal.postgres.locks import Locks
from sagacity.journal.postgres.queries import (
    PostgresSession,
    PostgresTransaction,
    has_stale_sequences,
)
from sagacity.journal.postgres.schema import existing_format, prepare
from sagacity.journal.postgres.statements import statement
from sagacity.journal.postgres.url import parse
from sagacity.journal.queries import Session
from sagacity.journal.records import Changes
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction
from sagacity.model import Address

_READERS = 4
_SNAPSHOT = statement("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")


class PostgresStore(Store):
    """A store in a PostgreSQL schema, with a pool of connections.

    With `only_reads` the store may have any format, and serves only `snapshot`.
    """

    def __init__(
        self, url: str, *, create: bool = True, migrate: bool = False, only_reads: bool = False
    ) -> None:
        self._target = target = parse(url)
        self.location = target.location
        self._pid = os.getpid()
        self._clock = Clock()
        self.now = self._clock.now
        self._closed = threading.Event()
        self._calls = Calls(target, self._closed)
        self._readers: queue.SimpleQueue[None] = queue.SimpleQueue()
        """Holds one item for each read that may begin."""
        for _ in range(_READERS):
            self._readers.put(None)
        self._pool_lock = signal_safe(threading.Lock())
        self._idle: list[PostgresConnection] = []
        self._busy: set[PostgresConnection] = set()
        self._listener: Listener | None = None
        self._keeper = threading.Thread(target=self._keep, name="sagacity-lease", daemon=True)
        self._keeper.start()
        try:
            with self._connection() as sql:
                if only_reads:
                    self.found_format = existing_format(sql, target)
                    return
                self.found_format, self.partitions = prepare(sql, target, create, migrate)
                is_behind = has_stale_sequences(sql)
            self._locks = Locks(self.partitions, target)
            if is_behind:
                with self.transaction() as transaction:
                    transaction.mend_sequences()
        except BaseException:
            self.close()
            raise

    def _check(self) -> None:
        if os.getpid() != self._pid:
            raise UsageError("this store was opened before the process forked; open it again")
        if self._closed.is_set():
            raise StoreUnavailable(f"store {self.location} is closed")

    @contextmanager
    def _connection(self) -> Iterator[PostgresConnection]:
        self._check()
        with self._pool_lock:
            sql = self._idle.pop() if self._idle else PostgresConnection(self._target, self._clock)
            self._busy.add(sql)
        try:
            yield sql
        finally:
            try:
                sql.end()
            finally:
                with self._pool_lock:
                    self._busy.remove(sql)
                    if self._closed.is_set():
                        sql.close()
                    else:
                        self._idle.append(sql)

    @contextmanager
    def read(self) -> Iterator[Session]:
        self._check()
        permit: list[None] = []
        try:
            borrow(self._readers, permit)
            with self._connection() as sql:
                yield PostgresSession(sql, self._target)
        finally:
            if permit:
                self._readers.put(None)

    def news(self, address: Address, first: int, stop: int) -> News:
        self._check()
        call = appends.news_call(address.component, address.key, first, stop)
        return appends.parse_news(self._calls.call(call, only_reads=True))

    def append(self, guards: Sequence[Guard], changes: Changes) -> Miss | None:
        self._check()
        call = appends.append_call(guards, changes, self._locks.writer)
        miss = appends.parse_append(self._calls.call(call, only_reads=False), changes)
        if miss is None and self._listener:
            self._listener.appended(len(changes.timers))
        return miss

    @contextmanager
    def snapshot(self) -> Iterator[Session]:
        with self._connection() as sql:
            sql.begin(how=_SNAPSHOT, is_long=True)
            yield PostgresSession(sql, self._target)

    @contextmanager
    def transaction(
        self, wanted: Collection[int] | None = None, needed: Collection[int] = (), spare: int = 0
    ) -> Iterator[Transaction]:
        """Begin a transaction as `Store.transaction` describes.

        If every wanted partition stays busy, none is locked, so that a slow or frozen process does
        not keep the caller from work that has arrived for other partitions.
        """
        with self._connection() as sql:
            locks = self._locks
            if wanted is None:
                locked = locks.take_all(sql)
            else:
                locked = locks.take(sql, wanted, needed, spare)
            session = PostgresSession(sql, self._target)
            transaction = PostgresTransaction(session, locked.parts, locked.heads, self.now())
            transaction.spare = locked.positions
            transaction.writer = self._locks.writer
            yield transaction
            if transaction.wrote:
                transaction.seal()
            sql.commit()
            if transaction.wrote and self._listener and sql.wire:
                self._listener.committed(sql.wire.dead_rows)
                sql.wire.dead_rows = 0

    def compact(self) -> None:
        self._check()
        compaction.compact(self._target)

    def _keep(self) -> None:
        """Ping the server for each open transaction, so that a slow handler keeps its locks."""
        while not self._closed.wait(self._target.lease / 5):
            with self._pool_lock:
                wires = [sql.wire for sql in self._busy]
            for wire in filter(None, wires):
                wire.ping()

    def listen(self, changed: Callable[[str | None], None], role: str) -> None:
        self._listener = Listener(self._target, str(self._locks.writer), role, changed)

    def close(self) -> None:
        if os.getpid() != self._pid or self._closed.is_set():
            return
        with self._pool_lock:
            self._closed.set()
            idle, self._idle = self._idle, []
        for sql in idle:
            sql.close()
        self._calls.close()
        if self._listener:
            self._listener.stop()
        self._keeper.join(0.2)
