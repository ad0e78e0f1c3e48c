"""Noticing when the store's clock jumps or stands still, and when the store cannot be reached.

Events and timers follow the store's clock. A process measures its own durations in ticks, which
only run forward. When the clock jumps, stored waits, such as the pause before a retry, are shifted
to match. Each process adds up the jumps that it sees, and the store records how far its waits have
been shifted, so that no jump is applied twice.
"""

from collections.abc import Collection
from copy import copy

from sagacity.config import Config
from sagacity.journal.queries import Session
from sagacity.journal.records import Changes, ClockRow
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction
from sagacity.model import NEVER, SECOND

_MIN_JUMP = SECOND // 20
"""The smallest change in the offset between the store's clock and ticks that counts as a jump."""


class Timekeeper:
    """Detects clock jumps and store outages, and shifts stored waits after a jump."""

    def __init__(self, store: Store, config: Config, clocks: dict[int, ClockRow]) -> None:
        self._store, self.ticks = store, store.ticks
        self._long_wait = int(config.claim_time * SECOND / 4)
        self._offset = store.now() - self.ticks()
        self._waiting_since = self.steady_since = self.ticks()
        """`steady_since` is the tick of the last store outage's end, or of the last large clock
        jump, or else of this process's start."""
        self._is_failing = False
        self._outage_end: int | None = None
        self._has_looked_back = False
        self._seen = [copy(clocks.get(part, ClockRow(part))) for part in range(store.partitions)]
        self.to_move: set[int] = set()
        """The partitions whose stored waits may still need shifting after a clock jump."""
        self.is_large_jump = False

    def tick_of(self, time: int) -> int:
        """Convert a time on the store's clock to ticks."""
        return time if time in (0, NEVER) else time - self._offset

    def has_jumped(self, now: int, tick: int) -> bool:
        """Return whether the store's clock has jumped since the last call, and record any jump."""
        jump = now - tick - self._offset
        if -_MIN_JUMP < jump < _MIN_JUMP:
            return False
        self._offset += jump
        if abs(jump) > SECOND:
            self.steady_since, self.is_large_jump = tick, True
        self._count(jump)
        return True

    def look_back(self, session: Session, now: int) -> None:
        """On the first call, check whether the clock jumped back while no process was running."""
        if not self._has_looked_back:
            newest = session.newest_message_time()
            is_known = any(row.newest >= newest for row in session.clocks().values())
            if newest - now > SECOND and not (is_known or self.to_move):
                self._count(now - newest)
            self._has_looked_back = True

    def _count(self, jump: int) -> None:
        for row in self._seen:
            row.back, row.forward = row.back + max(-jump, 0), row.forward + max(jump, 0)
            self.to_move.add(row.part)

    def move_waits(self, tx: Transaction) -> None:
        """Shift the locked partitions' stored waits by the clock jumps that this process has seen.

        Any part of those jumps that another process has already applied is left out.
        """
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
        """Note that the shift of these partitions' waits has committed."""
        self.to_move.difference_update(parts)
        self.is_large_jump &= bool(self.to_move)

    def unsettled_for(self, span: int) -> int:
        """Return the time left until `span` has passed since the end of the last outage."""
        return 0 if self._outage_end is None else max(self._outage_end + span - self.ticks(), 0)

    def begin_wait(self, tick: int) -> None:
        """Start timing a wait for the store, unless an outage is already being timed."""
        if not self._is_failing:
            self._waiting_since = tick

    def failed(self) -> None:
        self._is_failing = True

    def end_wait(self) -> int:
        """Note that the store has responded. Return how long it failed or kept this process
        waiting, or 0 after an ordinary short wait."""
        tick = self.ticks()
        waited, self._waiting_since = tick - self._waiting_since, tick
        if self._is_failing or waited > self._long_wait:
            self.steady_since, self._outage_end, self._is_failing = tick, tick, False
            return waited
        return waited if waited > SECOND else 0
