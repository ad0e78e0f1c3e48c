"""Noticing when the store's clock steps or stands still, and when the store cannot be reached.

Events and timers follow the store's clock. Whatever a process times for itself is in ticks, which
only run forward. Waits that are stored, such as a retry's pause, move when the clock goes back.
"""

from sagacity.config import Config
from sagacity.journal.queries import Session
from sagacity.journal.store import Store
from sagacity.model import NEVER, SECOND

_STEP = SECOND // 20
"""The least change in the difference of the two clocks that counts."""


class Timekeeper:
    def __init__(self, store: Store, config: Config) -> None:
        self._store, self.ticks = store, store.ticks
        self._long_wait = int(config.claim_time * SECOND / 4)
        self._offset = store.now() - self.ticks()
        self._waiting_since = self.steady_since = self.ticks()
        """Since when this process has had the store within reach, and its clock has not stepped."""
        self._is_failing = False
        self._has_looked_back = False
        self.setbacks: dict[int, int] = {}
        """By partition, how far its stored waits have yet to be moved back."""

    def tick_of(self, time: int) -> int:
        return time if time in (0, NEVER) else time - self._offset

    def has_stepped(self, now: int, tick: int) -> bool:
        step = now - tick - self._offset
        if -_STEP < step < _STEP:
            return False
        self._offset += step
        if abs(step) > SECOND:
            self.steady_since = tick
        if step < 0:
            self._set_back(-step)
        return True

    def look_back(self, session: Session, now: int) -> None:
        """Once: notice a step back that came while no process was running."""
        if not self._has_looked_back:
            if (lead := session.newest_message_time() - now) > SECOND:
                self._set_back(lead)
            self._has_looked_back = True

    def _set_back(self, span: int) -> None:
        for part in range(self._store.partitions):
            self.setbacks[part] = self.setbacks.get(part, 0) + span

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
            self.steady_since, self._is_failing = tick, False
            return waited
        return waited if waited > SECOND else 0
