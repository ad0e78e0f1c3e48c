"""Chooses and locks the partitions of a PostgreSQL transaction.

A process that is alone locks all the partitions that it wants. When other processes are writing, it
locks only a share, starting with the partitions that it has waited for longest. The shares add up
to less than all the partitions, so that partitions pass from process to process.
"""

import secrets
from collections.abc import Collection
from typing import NamedTuple

from sagacity import clock
from sagacity.errors import StoreUnavailable
from sagacity.journal import schema
from sagacity.journal.postgres.connection import PostgresConnection
from sagacity.journal.postgres.queries import reserving
from sagacity.journal.postgres.statements import statement
from sagacity.journal.postgres.url import Target
from sagacity.journal.postgres.wire import LockTimeout, Statement
from sagacity.journal.records import Heads

_PEER_MEMORY = 2.0
"""For how many seconds after its last commit another process counts as a peer."""
_LONGEST_WAIT = 120.0
_PATIENCE = 0.25
"""For how many seconds a process skips a busy partition before it waits for the lock, and also the
longest that it then waits."""

_FREE = (
    "SELECT part FROM partition_heads WHERE part = ANY ($1) "
    "ORDER BY array_position($1, part::bigint) LIMIT $2 FOR UPDATE SKIP LOCKED"
)
_QUEUE = "SELECT part FROM partition_heads WHERE part = ANY ($1) ORDER BY part FOR UPDATE"
# The heads are read in a separate statement, whose snapshot includes everything that was committed
# before the locks were acquired.
_HEADS = statement(
    "SELECT version, position, EXISTS (SELECT 1 FROM inbox), writer, "
    "(SELECT version FROM sagacity_format) FROM partition_heads ORDER BY part"
)
# Ends the sessions of frozen processes that hold partition locks. The server times out an idle
# transaction itself, but not one whose process froze while sending or receiving. Only the store's
# own writers lock `partition_heads` in this mode.
_EVICT = (
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = current_user "
    "AND datname = current_database() AND state = 'active' AND wait_event_type = 'Client' "
    "AND state_change < clock_timestamp() - $1 * interval '1 ms' AND pid = ANY (ARRAY("
    "SELECT pid FROM pg_locks WHERE relation = 'partition_heads'::regclass "
    "AND mode = 'RowShareLock'))"
)


class Locked(NamedTuple):
    """The partitions that a new transaction has locked, and what it read with the locks."""

    parts: list[int]
    heads: Heads
    """The heads of all partitions, just after `parts` were locked."""
    positions: list[int]
    """The positions that were then reserved."""


class Locks:
    """Takes partition locks for one process, and tracks its peers so as to share with them."""

    def __init__(self, partitions: int, target: Target) -> None:
        self.writer = secrets.randbits(62)
        self._partitions = partitions
        self._lease, self._location = target.lease, target.location
        self._versions: list[int] = []
        self._peers: dict[int, float] = {}
        self._wanted_since: dict[int, float] = {}
        self._rotation = list(range(partitions))
        self._next_queue = 0.0

    def take_all(self, sql: PostgresConnection) -> Locked:
        since, patience = clock.seconds(), 1.0
        while not (locked := self._queue(sql, list(range(self._partitions)), patience)):
            self._check_wait(since)
            patience = min(patience + 1, 2 * self._lease)
        return locked

    def _check_wait(self, since: float) -> None:
        if clock.seconds() - since > _LONGEST_WAIT:
            raise StoreUnavailable(
                f"store {self._location}: another session has kept a row of partition_heads "
                f"locked for over {_LONGEST_WAIT:g} seconds"
            )

    def take(
        self, sql: PostgresConnection, wanted: Collection[int], needed: Collection[int], spare: int
    ) -> Locked:
        """Begin a transaction and lock some `wanted` partitions, or none if they all stay busy."""
        now = clock.seconds()
        since = {part: self._wanted_since.get(part, now) for part in wanted}
        order = sorted((part for part in self._rotation if part in since), key=since.__getitem__)
        share = -(-self._partitions // (len(self._peers) + 2)) if self._peers else len(order)
        free = statement(_FREE, [order, share])._replace(prepare=True)
        is_overdue = order and now - since[order[0]] > _PATIENCE and now >= self._next_queue
        awaited = {*order[:1], *needed} if is_overdue else {*needed}
        locked = self._queue(sql, [*awaited], _PATIENCE, free) if awaited else None
        if needed and not locked:
            self._check_wait(min(since[part] for part in needed))
        locked = locked or self._begin(sql, free, spare=spare)
        if order and not locked.parts:
            sql.end()
            locked = self._queue(sql, order[:1], _PATIENCE, free) or self._begin(sql, free)
        parts = locked.parts
        if order and not parts:
            self._check_wait(since[order[0]])
        if order:  # A transaction that wants no lock must not restart the waits for other locks.
            self._wanted_since = {part: at for part, at in since.items() if part not in parts}
        # The partitions just locked move to the back of the rotation. One that was also held in the
        # previous batch goes last, and so is the first to be left to a peer next time.
        served = [part for part in order if part in parts]
        self._rotation = [part for part in self._rotation if part not in parts] + served
        return locked

    def _queue(
        self, sql: PostgresConnection, parts: list[int], patience: float, *then: Statement
    ) -> Locked | None:
        """Begin a transaction, wait for the locks of `parts`, and then run the statements `then`.

        Return None after `patience` seconds. The wait cannot deadlock, because the locks are taken
        in ascending order and no other lock is held.
        """
        try:
            return self._begin(
                sql,
                lock_timeout(patience),
                statement(_QUEUE, [parts]),
                lock_timeout(2 * self._lease),
                *then,
            )
        except LockTimeout:
            sql.end()
        # The lock's holder is slow or frozen. Put off the next wait, so that most of the time goes
        # to the other partitions, and evict the holder if it has been frozen for a whole lease.
        self._next_queue = clock.seconds() + 3 * _PATIENCE
        sql.fetch(bool, _EVICT, [int(self._lease * 1000)])
        return None

    def _begin(self, sql: PostgresConnection, *locking: Statement, spare: int = 0) -> Locked:
        *answers, rows = sql.begin(*locking, *([reserving(spare)] if spare else ()), _HEADS)
        reserved = answers.pop()[0][0] if spare else []
        versions, positions, backlog, writers, formats = map(list, zip(*rows, strict=True))
        schema.check_version(formats[0], self._location)
        self._count_peers(versions, writers)
        parts = sorted({part for answer in answers for (part,) in answer})
        return Locked(parts, Heads(versions[:], positions, backlog[0]), reserved)

    def _count_peers(self, versions: list[int], writers: list[int]) -> None:
        """Note which other processes have committed recently, going by the partitions' writers."""
        now = clock.seconds()
        peers = {peer: at for peer, at in self._peers.items() if now - at < _PEER_MEMORY}
        for before, version, writer in zip(self._versions, versions, writers, strict=False):
            if version != before and writer != self.writer:
                peers[writer] = now
        self._peers, self._versions = peers, versions


def lock_timeout(seconds: float) -> Statement:
    return statement(f"SET LOCAL lock_timeout = {int(seconds * 1000)}")
