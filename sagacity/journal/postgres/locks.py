"""Which partitions a transaction locks.

Alone, a process takes all that it wants. Among others it takes a share, those that it has waited
for longest first. The shares add up to less than the whole, so that partitions change hands.
"""

import secrets
import time
from collections.abc import Collection
from typing import Any

from sagacity.journal.postgres.connection import PostgresSession
from sagacity.journal.postgres.statements import statement
from sagacity.journal.postgres.wire import LockTimeout, Statement
from sagacity.journal.records import Heads
from sagacity.journal.sql import Values
from sagacity.journal.writes import Transaction

_PEER_MEMORY = 2.0
_PATIENCE = 0.25
"""The seconds for which a busy partition is passed over before it is queued for, and the
longest that a process stands in that queue."""

_FREE = (
    "SELECT part FROM partitions WHERE part = ANY (?) "
    "ORDER BY array_position(?, part::bigint) LIMIT ? FOR UPDATE SKIP LOCKED"
)
_QUEUE = "SELECT part FROM partitions WHERE part = ANY (?) ORDER BY part FOR UPDATE"
# A statement of its own, so that it sees all that was committed before the locks were had.
_HEADS = statement(
    "SELECT version, position, EXISTS (SELECT 1 FROM inbox), writer FROM partitions ORDER BY part"
)
# The server times out a transaction that is idle, but not one whose process froze halfway
# through sending or receiving. Only a store's own writers lock `partitions` in this mode.
_EVICT = (
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = current_user "
    "AND datname = current_database() AND state = 'active' AND wait_event_type = 'Client' "
    "AND state_change < clock_timestamp() - ? * interval '1 ms' AND pid = ANY (ARRAY("
    "SELECT pid FROM pg_locks WHERE relation = 'partitions'::regclass AND mode = 'RowShareLock'))"
)


class SignedTransaction(Transaction):
    """It leaves its process's mark on the partitions, by which the others count their peers."""

    writer = 0

    def seal(self) -> None:
        for part in self.parts:
            self.heads.versions[part] += 1
        self.session.run(
            "UPDATE partitions SET version = version + 1, position = v.position, writer = ? "
            "FROM v WHERE partitions.part = v.part",
            [self.writer],
            Values("part int, position int", [(p, self.heads.positions[p]) for p in self.parts]),
        )


class Locks:
    def __init__(self, partitions: int, lease: float) -> None:
        self.writer = secrets.randbits(62)
        self._partitions = partitions
        self._lease = lease
        self._versions: list[int] = []
        self._peers: dict[int, float] = {}
        self._wanted_since: dict[int, float] = {}
        self._rotation = list(range(partitions))
        self._next_queue = 0.0

    def take_all(self, session: PostgresSession, patience: float) -> list[int]:
        """Lock every partition, or none if one stays busy."""
        return self._queue(session, list(range(self._partitions)), patience)

    def take(self, session: PostgresSession, wanted: Collection[int]) -> list[int]:
        """Lock some of the partitions, or none if all stay busy."""
        now = time.monotonic()
        since = {part: self._wanted_since.get(part, now) for part in wanted}
        order = sorted((part for part in self._rotation if part in since), key=since.__getitem__)
        share = -(-self._partitions // (len(self._peers) + 2)) if self._peers else len(order)
        free = statement(_FREE, [order, order, share])._replace(prepare=True)
        parts: list[int] = []
        if order and now - since[order[0]] > _PATIENCE and now >= self._next_queue:
            parts = self._queue(session, order[:1], _PATIENCE, free)
        if not parts:
            parts = self._begin(session, free)
        if order and not parts:
            session.end()
            parts = self._queue(session, order[:1], _PATIENCE, free) or self._begin(session, free)
        self._wanted_since = {part: at for part, at in since.items() if part not in parts}
        # One that it has just kept for a second batch comes last, and so is let go next time.
        served = [part for part in order if part in parts]
        self._rotation = [part for part in self._rotation if part not in parts] + served
        return parts

    def _queue(
        self, session: PostgresSession, parts: list[int], patience: float, *then: Statement
    ) -> list[int]:
        """Wait for `parts` in ascending order and with no other lock, which cannot deadlock."""
        try:
            return self._begin(
                session,
                _lock_timeout(patience),
                statement(_QUEUE, [parts]),
                _lock_timeout(2 * self._lease),
                *then,
            )
        except LockTimeout:
            session.end()
        # Its holder is slow or frozen. The other partitions get most of the time meanwhile.
        self._next_queue = time.monotonic() + 3 * _PATIENCE
        session.fetch(".", _EVICT, [int(self._lease * 1000)])
        return []

    def _begin(self, session: PostgresSession, *locking: Statement) -> list[int]:
        *answers, rows = session.begin(*locking, _HEADS)
        versions = [row[0] for row in rows]
        session.known_heads = Heads(versions[:], [row[1] for row in rows], rows[0][2])
        self._count_peers(rows)
        self._versions = versions
        return sorted({row[0] for answer in answers for row in answer})

    def _count_peers(self, rows: list[Any]) -> None:
        now = time.monotonic()
        peers = {peer: at for peer, at in self._peers.items() if now - at < _PEER_MEMORY}
        for before, (version, _, _, writer) in zip(self._versions, rows, strict=False):
            if version != before and writer != self.writer:
                peers[writer] = now
        self._peers = peers


def _lock_timeout(seconds: float) -> Statement:
    return statement(f"SET LOCAL lock_timeout = {int(seconds * 1000)}")
