"""Reducing each cursor to one position, so that it holds for other partitions than its own.

Partitions commit in their own time, so a subscriber may have consumed position 6 while 5 was
still on its way. In the copy such events trade positions, until every subscriber has consumed
exactly those up to some position. Causes stay first: no cursor passes an effect before its cause.
"""

from sagacity.errors import StoreUnavailable
from sagacity.journal.queries import Session
from sagacity.journal.records import Cursor


class Renumbering:
    def __init__(self, source: Session) -> None:
        self._sql = source.sql
        cursors = [cursor for cursor in source.cursors().values() if cursor]
        self._parts: dict[int, int] = {}
        """The partition of each event that lies between a cursor's two edges."""
        for cursor in cursors:
            if unseen := self._neighbours(cursor, ">", "ASC"):
                sql = "SELECT position, part FROM stored_events WHERE position BETWEEN $1 AND $2"
                span = min(unseen), self._last(cursor)
                self._parts.update(self._sql.fetch(tuple[int, int], sql, span))

        def awaited_by(position: int) -> int:
            return sum(position > cursor[self._parts[position]] for cursor in cursors)

        places = sorted(self._parts)
        self.moved = dict(zip(sorted(places, key=awaited_by), places, strict=True))
        """New positions by old ones. Any other event keeps its position."""

    def last_seen(self, cursor: Cursor) -> int:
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
            f"SELECT position FROM stored_events WHERE part = $1 AND position {side} $2 "
            f"ORDER BY position {direction} LIMIT 1"
        )
        return [found for at in enumerate(cursor) for found in self._sql.fetch(int, sql, at)]
