"""Noticing when the store's clock steps or stands still, and when the store cannot be reached.

Events and timers follow the store's clock. Whatever a process times for itself is in ticks, which
only run forward. Waits that are stored, such as a retry's pause, move when the clock steps:
each process counts the steps that it sees, and the store how far its waits have been moved.
"""

from collections.abc import Collection
from copy import copy

from sagacity.config import Config
from sagacity.journal.queries import Session
from sagacity.journal.records import Changes, ClockRow
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction
from sagacity.model import NEVER, SECOND

_STEP = SECOND // 20
"""The least change in the difference of the two clocks that counts."""


class Timekeeper:
    def __init__(self, store: Store, config: Config, clocks: dict[int, ClockRow]) -> None:
        self._store, self.ticks = store, store.ticks
        self._long_wait = int(config.claim_time * SECOND / 4)
        self._offset = store.now() - self.ticks()
        self._waiting_since = self.steady_since = self.ticks()
        """Since when this process has had the store within reach, and its clock has not stepped."""
        self._is_failing = False
        self._outage_end: int | None = None
        self._has_looked_back = False
        self._seen = [copy(clocks.get(part, ClockRow(part))) for part in range(store.partitions)]
        self.to_move: set[int] = set()
        """The partitions whose waits may have yet to be moved."""
        self.is_large_jump = False

    def tick_of(self, time: int) -> int:
        return time if time in (0, NEVER) else time - self._offset

    def has_jumped(self, now: int, tick: int) -> bool:
        step = now - tick - self._offset
        if -_STEP < step < _STEP:
            return False
        self._offset += step
        if abs(step) > SECOND:
            self.steady_since, self.is_large_jump = tick, True
        self._count(step)
        return True

    def look_back(self, session: Session, now: int) -> None:
        """Once: notice a step back that came while no process was running."""
        if not self._has_looked_back:
            newest = session.newest_message_time()
            is_known = any(row.newest >= newest for row in session.clocks().values())
            if newest - now > SECOND and not (is_known or self.to_move):
                self._count(now - newest)
            self._has_looked_back = True

    def _count(self, step: int) -> None:
        for row in self._seen:
            row.back, row.forward = row.back + max(-step, 0), row.forward + max(step, 0)
            self.to_move.add(row.part)

    def move_waits(self, tx: Transaction) -> None:
        """By as much as no other process has moved them already."""
        stored = tx.session.clocks()
        for part in sorted(self.to_move.intersection(tx.parts)):
            seen, row = self._seen[part], stored.get(part, ClockRow(part))
            back, forward = max(seen.back - row.back, 0), max(seen.forward - row.forward, 0)
            if back or forward:
                tx.move_waits(part, back, forward)
                newest = tx.session.newest_message_time() if back else row.newest
                moved = ClockRow(part, row.back + back, row.forward + forward, newest)
                tx.write(Changes(rows=[moved]))

    def moved(self, parts: Collection[int]) -> None:
        self.to_move.difference_update(parts)
        self.is_large_jump &= bool(self.to_move)

    def unsettled_for(self, span: int) -> int:
        """How much of a span has yet to pass since the last outage."""
        return 0 if self._outage_end is None else max(self._outage_end + span - self.ticks(), 0)

    def begin_wait(self, tick: int) -> None:
        if not self._is_failing:
            self._waiting_since = tick

    def failed(self) -> None:
        self._is_failing = True

    def end_wait(self) -> int:
        """The store has answered. Return for how long it was out of reach, if it was."""
        tick = self.ticks()
        waited, self._waiting_since = tick - self._waiting_since, tick
        if self._is_failing or waited > self._long_wait:
            self.steady_since, self._outage_end, self._is_failing = tick, tick, False
            return waited
        return waited if waited > SECOND else 0
