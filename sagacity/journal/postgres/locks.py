"""Which partitions a transaction locks.

Alone, a process takes all that it wants. Among others it takes a share, those that it has waited
for longest first. The shares add up to less than the whole, so that partitions change hands.
"""

import secrets
from collections.abc import Collection

from sagacity import clock
from sagacity.errors import StoreUnavailable
from sagacity.journal import schema
from sagacity.journal.postgres.connection import PostgresConnection
from sagacity.journal.postgres.statements import statement
from sagacity.journal.postgres.url import Target
from sagacity.journal.postgres.wire import LockTimeout, Statement
from sagacity.journal.records import Heads

_PEER_MEMORY = 2.0
_LONGEST_WAIT = 120.0
_PATIENCE = 0.25
"""The seconds for which a busy partition is passed over before it is queued for, and the
longest that a process stands in that queue."""

_FREE = (
    "SELECT part FROM partition_heads WHERE part = ANY ($1) "
    "ORDER BY array_position($1, part::bigint) LIMIT $2 FOR UPDATE SKIP LOCKED"
)
_QUEUE = "SELECT part FROM partition_heads WHERE part = ANY ($1) ORDER BY part FOR UPDATE"
# A statement of its own, so that it sees all that was committed before the locks were had.
_HEADS = statement(
    "SELECT version, position, EXISTS (SELECT 1 FROM inbox), writer, "
    "(SELECT version FROM sagacity_format) FROM partition_heads ORDER BY part"
)
# The server times out a transaction that is idle, but not one whose process froze halfway
# through sending or receiving. Only a store's own writers lock `partition_heads` in this mode.
_EVICT = (
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = current_user "
    "AND datname = current_database() AND state = 'active' AND wait_event_type = 'Client' "
    "AND state_change < clock_timestamp() - $1 * interval '1 ms' AND pid = ANY (ARRAY("
    "SELECT pid FROM pg_locks WHERE relation = 'partition_heads'::regclass "
    "AND mode = 'RowShareLock'))"
)


Locked = tuple[list[int], Heads]
"""The partitions that were had, and the heads of all as they stood then."""


class Locks:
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

    def take(self, sql: PostgresConnection, wanted: Collection[int]) -> Locked:
        """Lock some of the partitions, or none if all stay busy."""
        now = clock.seconds()
        since = {part: self._wanted_since.get(part, now) for part in wanted}
        order = sorted((part for part in self._rotation if part in since), key=since.__getitem__)
        share = -(-self._partitions // (len(self._peers) + 2)) if self._peers else len(order)
        free = statement(_FREE, [order, share])._replace(prepare=True)
        is_overdue = order and now - since[order[0]] > _PATIENCE and now >= self._next_queue
        locked = self._queue(sql, order[:1], _PATIENCE, free) if is_overdue else None
        parts, heads = locked or self._begin(sql, free)
        if order and not parts:
            sql.end()
            parts, heads = self._queue(sql, order[:1], _PATIENCE, free) or self._begin(sql, free)
        if order and not parts:
            self._check_wait(since[order[0]])
        self._wanted_since = {part: at for part, at in since.items() if part not in parts}
        # One that it has just kept for a second batch comes last, and so is let go next time.
        served = [part for part in order if part in parts]
        self._rotation = [part for part in self._rotation if part not in parts] + served
        return parts, heads

    def _queue(
        self, sql: PostgresConnection, parts: list[int], patience: float, *then: Statement
    ) -> Locked | None:
        """Wait for `parts` in ascending order and with no other lock, which cannot deadlock."""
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
        # Its holder is slow or frozen. The other partitions get most of the time meanwhile.
        self._next_queue = clock.seconds() + 3 * _PATIENCE
        sql.fetch(bool, _EVICT, [int(self._lease * 1000)])
        return None

    def _begin(self, sql: PostgresConnection, *locking: Statement) -> Locked:
        *answers, rows = sql.begin(*locking, _HEADS)
        versions, positions, backlog, writers, formats = map(list, zip(*rows, strict=True))
        schema.check_version(formats[0], self._location)
        self._count_peers(versions, writers)
        parts = sorted({part for answer in answers for (part,) in answer})
        return parts, Heads(versions[:], positions, backlog[0])

    def _count_peers(self, versions: list[int], writers: list[int]) -> None:
        now = clock.seconds()
        peers = {peer: at for peer, at in self._peers.items() if now - at < _PEER_MEMORY}
        for before, version, writer in zip(self._versions, versions, writers, strict=False):
            if version != before and writer != self.writer:
                peers[writer] = now
        self._peers, self._versions = peers, versions


def lock_timeout(seconds: float) -> Statement:
    return statement(f"SET LOCAL lock_timeout = {int(seconds * 1000)}")
