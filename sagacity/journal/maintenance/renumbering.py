"""Reduces each cursor to a single position, so that it is valid in a copy with other partitions.

Partitions commit independently, so a subscriber may have consumed position 6 before position 5 was
committed. In the copy such events swap positions, until every subscriber has consumed exactly the
events up to some position. Causes still come before their effects, because no cursor passes an
effect before its cause.
"""

from sagacity.errors import StoreUnavailable
from sagacity.journal.queries import Session
from sagacity.journal.records import Cursor


class Renumbering:
    """The new positions that a store's events and cursors get in a copy."""

    def __init__(self, source: Session, events: str = "stored_events") -> None:
        self._sql, self._events = source.sql, events
        cursors = [cursor for cursor in source.cursors().values() if cursor]
        self._parts: dict[int, int] = {}
        """The partition of each event that may move, by position. Those events lie between some
        cursor's first unconsumed event and its last consumed event."""
        for cursor in cursors:
            if unseen := self._neighbours(cursor, ">", "ASC"):
                sql = f"SELECT position, part FROM {events} WHERE position BETWEEN $1 AND $2"
                span = min(unseen), self._last(cursor)
                self._parts.update(self._sql.fetch(tuple[int, int], sql, span))

        def awaited_by(position: int) -> int:
            return sum(position > cursor[self._parts[position]] for cursor in cursors)

        positions = sorted(self._parts)
        self.moved = dict(zip(sorted(positions, key=awaited_by), positions, strict=True))
        """Maps an event's old position to its new position. Events not listed keep theirs."""

    def last_seen(self, cursor: Cursor) -> int:
        """Return the new position up to which this cursor has consumed every event."""
        last = self._last(cursor)
        seen = [0 if last in self.moved else last]
        unseen: list[int] = []
        for old, new in self.moved.items():
            (seen if old <= cursor[self._parts[old]] else unseen).append(new)
        if unseen and min(unseen) < max(seen):
            raise StoreUnavailable(
                "two subscribers have each consumed an event that the other has not, so nothing "
                "was copied; let the application run until they catch up, and try again"
            )
        return max(seen)

    def _last(self, cursor: Cursor) -> int:
        return max(self._neighbours(cursor, "<=", "DESC"), default=0)

    def _neighbours(self, cursor: Cursor, side: str, direction: str) -> list[int]:
        """The nearest position on one side of the cursor, in each partition that has one."""
        sql = (
            f"SELECT position FROM {self._events} WHERE part = $1 AND position {side} $2 "
            f"ORDER BY position {direction} LIMIT 1"
        )
        return [found for at in enumerate(cursor) for found in self._sql.fetch(int, sql, at)]
