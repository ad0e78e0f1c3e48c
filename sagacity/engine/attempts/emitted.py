"""The items that this process's attempts have emitted, from `ctx.emit` until they have committed.

A batch stores all waiting items of the partitions that it has locked, after it has collected the
attempts' results. So no result commits before the items that its attempt emitted.
"""

import asyncio
import threading
from collections.abc import Callable
from typing import NamedTuple

from sagacity.engine.callers.futures import Future, Waiter
from sagacity.errors import Overloaded
from sagacity.journal import items
from sagacity.journal.records import ItemRow
from sagacity.journal.writes import Transaction
from sagacity.model import NEVER, Address

_ITEM_BYTES = 128
"""What an item counts for, in addition to the size of its value."""
_WAIT_AT, _REFUSE_AT = 1024 * 1024, 32 * 1024 * 1024
"""The bytes of waiting items at which a thread's `emit` waits, and at which any `emit` raises."""


class Source(NamedTuple):
    """The attempt that emits an item."""

    run: Address
    part: int
    ticket: int
    step: str
    attempt: int


class EmittedItems:
    """Keeps emitted items until a batch has stored them, each item exactly once.

    Items alone cause a batch at most once in `pace` ticks, so that many items share a commit.
    """

    def __init__(self, pace: int, wake: Callable[[], None]) -> None:
        self._pace, self._wake = pace, wake
        self._lock = threading.Lock()
        self.waiting: dict[Source, list[bytes]] = {}
        self._size = 0
        self._room: Future[None] | None = None
        """Completes when items next commit, for the threads that wait in `wait_for_room`."""
        self._next_batch = 0
        self._written: dict[Source, int] = {}
        """How many waiting items of each attempt are stored once the current batch commits."""
        self._first_positions: dict[Source, int] = {}
        """For each attempt with items in a batch that is not known to have committed, the position
        that the first such batch gave to the attempt's first waiting item."""

    # For workers

    def wait_for_room(self, waiter: Waiter, may_wait: Callable[[], bool]) -> None:
        """Slow a thread down to the store's speed. Return at once on an event loop."""
        while self._size >= _WAIT_AT and asyncio._get_running_loop() is None and may_wait():
            with self._lock:
                if self._size < _WAIT_AT:
                    return
                room = self._room = self._room or Future(waiter)
            waiter.block(room, 0.25)

    def add(self, source: Source, payload: bytes) -> None:
        with self._lock:
            if self._size >= _REFUSE_AT:
                raise Overloaded(
                    f"{_REFUSE_AT >> 20} MiB of emitted items are waiting to be stored, so this "
                    "item was not taken. Emit more slowly, or check that the store is up"
                )
            is_first = not self.waiting
            self.waiting.setdefault(source, []).append(payload)
            self._size += len(payload) + _ITEM_BYTES
        if is_first:
            self._wake()

    # For the dispatcher

    def next_time(self) -> int:
        """The tick at which the waiting items need a batch."""
        return self._next_batch if self.waiting else NEVER

    def parts(self) -> set[int]:
        with self._lock:
            return {source.part for source in self.waiting}

    def write(self, tx: Transaction, tick: int) -> None:
        """Store the items that steps have emitted, for the partitions that `tx` has locked.

        The items of a run that was erased or has expired are dropped.
        """
        with self._lock:
            taken = {key: some[:] for key, some in self.waiting.items() if key.part in tx.parts}
        if not taken:
            return
        self._next_batch, parts = tick + self._pace, {source.run: source.part for source in taken}
        standings, rows = items.standings(tx.session, [*parts]), []
        for source, payloads in taken.items():
            run, _, ticket, step, attempt = source
            self._written[source], standing = len(payloads), standings[run]
            if standing.edition < 0:
                continue
            if (first := self._first_positions.get(source)) is None:
                self._first_positions[source] = standing.last_position + 1
            else:  # An earlier commit raised an error, but may have stored some of these items.
                del payloads[: items.count_since(tx.session, run, ticket, first)]
            rows += [
                ItemRow(*run, position, ticket, step, attempt, payload)
                for position, payload in enumerate(payloads, standing.last_position + 1)
            ]
            standing.last_position += len(payloads)
        if rows:
            tx.wrote = True
            items.append(tx.session, tx.heads, rows, parts)

    def commit(self) -> list[Address]:
        """Forget the items that a committed batch has stored. Return their runs."""
        written, self._written = self._written, {}
        with self._lock:
            for source, count in written.items():
                payloads = self.waiting[source]
                self._size -= sum(map(len, payloads[:count])) + count * _ITEM_BYTES
                del payloads[:count]
                self._first_positions.pop(source, None)
                if not payloads:
                    del self.waiting[source]
            room, self._room = self._room, None
        if room is not None:
            room.set()
        return [source.run for source in written]

    def abort(self) -> None:
        self._written = {}
